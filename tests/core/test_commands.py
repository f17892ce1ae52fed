import json
import re
import socket
import subprocess
import sys

import numpy as np
import pytest

from neuromast.link.wire import Decoder
from neuromast.recordings import load_runs
from neuromast.rig import preset_text
from support import neuromast


@pytest.fixture
def folder(tmp_path):
    for name in ("dipole", "tank"):
        (tmp_path / f"{name}.toml").write_text(preset_text(name))
    return tmp_path


def test_a_simulated_recording_is_located_and_plotted(folder):
    words = ["simulate", "dipole.toml", "--position", "-0.1", "0.15", "--seconds", "2", "-o"]
    for name in ("a.csv", "b.csv"):
        assert neuromast(*words, name, cwd=folder).returncode == 0
    assert (folder / "a.csv").read_bytes() == (folder / "b.csv").read_bytes()
    done = neuromast("locate", "dipole.toml", "a.csv", "--plot", "a.png", cwd=folder)
    fixes = [json.loads(line) for line in done.stdout.splitlines()]
    np.testing.assert_allclose([[f["x"], f["y"]] for f in fixes], [[-0.1, 0.15]] * 2, atol=1e-3)
    assert (folder / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_port_gets_the_samples_that_a_file_gets(folder, tank):
    words = ["simulate", "tank.toml", "--seconds", "0.8", "--seed", "3"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"socket://127.0.0.1:{server.getsockname()[1]}"
        assert neuromast(*words, "--port", url, cwd=folder).returncode == 0
        with server.accept()[0].makefile("rb") as stream:
            frames = Decoder().feed(stream.read())
    neuromast(*words, "-o", "a.npz", cwd=folder)
    sent = np.concatenate([frame.samples() for frame in frames])[:, tank.enabled]
    np.testing.assert_allclose(
        sent, load_runs(folder / "a.npz", tank)[0].samples[:, tank.enabled], rtol=1e-6
    )


def test_coverage_prints_the_published_limit(folder):
    done = neuromast("coverage", "dipole.toml", cwd=folder)
    areas = [float(area) for area in re.findall(r"\(([\d.]+) m²", done.stdout)]
    np.testing.assert_allclose(areas, [0.323, 0.458, 0.503, 0.529], atol=0.01)
    assert (folder / "dipole-coverage.png").stat().st_size > 10_000
    assert re.search(r"a pulsating source +0.\d% +throughout", done.stdout)
    assert re.search(r"off the plane +[\d.]+% +within 1\d cm +\d\.\d cm", done.stdout)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("simulate nothing.toml -o a.csv", "nothing.toml: No such file"),
        ("simulate dipole.toml", "either -o FILE or --port"),
        ("simulate dipole.toml -o a.csv --curved", "--curved is not for the vibrating source"),
        ("simulate dipole.toml -o a.csv --seconds 1e12", "the limit is"),
        ("simulate dipole.toml -o tank.toml", "tank.toml: exists already"),
        ("locate . a.csv", "manifest.json: missing"),
    ],
)
def test_bad_input_gets_one_message(folder, words, message):
    done = neuromast(*words.split(), cwd=folder)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1
    assert message in done.stderr


def test_help_lists_every_command_without_loading_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "neuromast", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert {"init", "run", "simulate", "export", "hil", "study"} <= set(done.stdout.split())
    assert "numpy" not in done.stderr
