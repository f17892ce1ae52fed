"""`neuromast hil` passes a sound target of each kind, and fails an unsound one."""

import json
import re
import shutil
import subprocess
import sys
from functools import cache
from unittest.mock import Mock
from xml.etree import ElementTree

import numpy as np
import pytest

from firmware.kit import line_rig
from neuromast import load_bundle
from neuromast.bundle import checksum
from neuromast.cli.main import main
from neuromast.link import wire
from neuromast_export.bundle import export_bundle
from neuromast_export.hil import runner, targets
from neuromast_train.networks import load_trained
from neuromast_train.networks.learning.layers import integer_kernel
from support import ROOT, require_tool

STORED = ROOT / "tests/bundle/format1/trained"
SCENARIOS = ("sweep", "empty water", "dead sensor", "damaged frames", "reset")
pytestmark = pytest.mark.usefixtures("quick_scores", "one_image")


@pytest.fixture(scope="module")
def one_image(tmp_path_factory):
    """Three tests boot the same firmware, which is built once."""
    build = targets.build_image
    built = cache(lambda sources: build(sources, tmp_path_factory.mktemp("image") / "a.elf"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(targets, "build_image", lambda c, image: shutil.copy(built(c), image))
        yield


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("hil") / "line"
    export_bundle(line_rig(top="noise = 1e-5", fixes=3), path)
    return path


@pytest.fixture(scope="module")
def tank_bundle(tank, tmp_path_factory):
    home = tmp_path_factory.mktemp("hil")
    export_bundle(tank, home / "tank", [STORED])
    return home / "tank"


@pytest.fixture(scope="module")
def board(bundle, tmp_path_factory):
    require_tool(targets.QEMU)
    with targets.emulated_board(bundle / "c", tmp_path_factory.mktemp("board")) as (url, _):
        yield url


@pytest.fixture
def hil(tmp_path):
    """Runs the command, and gives each JUnit case's failure, or None where it passed."""

    def run(*words):
        code = main(["hil", *map(str, words), "-o", str(tmp_path / "out"), "--timeout", "120"])
        cases = ElementTree.parse(tmp_path / "out" / "junit.xml").iter("testcase")
        found = {(c.get("classname"), c.get("name")): c.find("failure") for c in cases}
        outcome = {key: None if f is None else f.get("message") for key, f in found.items()}
        assert code == any(outcome.values())
        return outcome

    return run


def all_passed(*methods, more=()):
    names = [(method, scenario) for method in methods for scenario in SCENARIOS]
    return dict.fromkeys([*names, ("link", "another rig"), *more])


def edited(bundle, home, name, change):
    """A copy with one file changed and its checksum renewed, as a faulty export would leave it."""
    copy = shutil.copytree(bundle, home / "edited")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    manifest = json.loads((copy / "manifest.json").read_bytes())
    manifest["files"][name] = checksum(copy / name)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    return copy


def test_the_runtime_passes_with_every_method(hil, bundle, tmp_path, capsys):
    assert hil(bundle) == all_passed("mle", "qm", "track", more=[("link", "standard output")])
    assert "median latency" in capsys.readouterr().out
    assert (tmp_path / "out" / "report.html").read_text().count("data:image/png") == 3
    load_bundle(bundle)


@pytest.mark.parametrize("target", ["runtime", "cortex-m4"])
def test_it_needs_no_terminal_and_no_inherited_socket(hil, bundle, target, monkeypatch):
    require_tool(targets.QEMU)
    monkeypatch.setattr(targets, "POSIX", False)
    monkeypatch.setitem(sys.modules, "tty", None)
    assert not any(hil(bundle, "--target", target, "--method", "qm", "--sweep", "4").values())


def test_a_solver_and_a_network_in_c_follow_an_object_under_way(hil, tank_bundle, capsys):
    assert hil(tank_bundle, "--target", "c", "--method", "mle,lstm") == all_passed(
        "mle", "lstm", more=[("mle", "under way"), ("lstm", "under way")]
    )
    assert int(re.search(r"mle +under way +(\d+)/", capsys.readouterr().out)[1]) > 5


def test_the_emulated_cortex_m4_passes(hil, bundle):
    require_tool(targets.QEMU)
    assert hil(bundle, "--target", "cortex-m4", "--method", "qm") == all_passed("qm")


def test_a_board_at_a_port_is_asked_for_its_methods(hil, bundle, board):
    assert hil(bundle, "--port", board, "--sweep", 2) == all_passed("mle", "qm")
    assert hil(bundle, "--port", board, "--method", "track") == {
        ("link", "handshake"): "it cannot run track"
    }


def test_firmware_for_another_rig_is_refused(hil, bundle, board, tmp_path):
    moved = edited(bundle, tmp_path, "rig.toml", lambda text: text.replace(b"-0.15", b"-0.16"))
    (failure,) = hil(moved, "--port", board).values()
    assert f"fingerprint {load_bundle(bundle).rig.fingerprint:08x}" in failure


def test_a_swapped_channel_fails(hil, bundle, monkeypatch):
    encode, crossed = wire.encode_samples, [0, 1, 2, 3, 5, 4, *range(6, 12)]
    monkeypatch.setattr(
        wire, "encode_samples", lambda rig, samples, *rest: encode(rig, samples[:, crossed], *rest)
    )
    assert "valid on one side only" in hil(bundle, "--method", "mle")["mle", "sweep"]


def test_a_damaged_model_fails(hil, tank_bundle, tmp_path, capsys):
    def scramble(content):
        first = load_trained(STORED).layers[0]
        weights = integer_kernel(first.kernel)[0].T.tobytes()
        assert weights in content
        return content.replace(weights, np.random.default_rng(0).bytes(len(weights)))

    damaged = edited(tank_bundle, tmp_path, "models/lstm.tflite", scramble)
    assert "a model is damaged" in hil(damaged, "--method", "lstm", "--sweep", 1)["lstm", "sweep"]
    shutil.copy(tank_bundle / "manifest.json", damaged)
    assert main(["hil", str(damaged)]) == 1
    assert "lstm.tflite: damaged" in capsys.readouterr().err


def test_a_silent_port_fails_with_a_report(bundle, tmp_path, capsys):
    junit = tmp_path / "deep" / "results.xml"
    assert main(["hil", str(bundle), "--port", "loop://", "--timeout", "1", "--junit", str(junit)])
    assert "no answer to a hello" in capsys.readouterr().err
    assert ElementTree.parse(junit).find("testsuite").get("failures") == "1"
    assert (bundle.with_name("line-hil") / "port" / "report.html").is_file()


def test_a_run_that_breaks_off_leaves_the_last_report_and_its_own_logs(
    hil, bundle, tmp_path, monkeypatch, capsys
):
    started, start, judge = [], subprocess.Popen, runner.judge

    def remembered(*words, **options):
        started.append(start(*words, **options))
        return started[-1]

    def kill_the_target(*parts):
        started[-1].kill()
        return judge(*parts)

    monkeypatch.setattr(subprocess, "Popen", remembered)
    monkeypatch.setattr(runner, "judge", kill_the_target)
    words = bundle, "--method", "qm", "--sweep", 2
    assert "ended with status" in hil(*words)["link", "answers"]
    before = {file: file.read_bytes() for file in (tmp_path / "out").glob("[!.]*")}

    monkeypatch.setattr(runner, "judge", Mock(side_effect=KeyboardInterrupt))
    assert main(["hil", *map(str, words), "-o", str(tmp_path / "out")]) == 130
    assert before == {file: file.read_bytes() for file in before}
    assert '"valid"' in (tmp_path / "out" / "unfinished" / "fixes.jsonl").read_text()
    assert "logs are in" in capsys.readouterr().err and started[-1].poll() is not None


def test_files_that_are_not_its_own_stay(bundle, tmp_path, capsys):
    mine = tmp_path / "report.html"
    mine.write_text("mine")
    for words in (["-o", tmp_path], ["--junit", mine], ["-o", bundle / "hil"], ["--method", "elm"]):
        assert main(["hil", str(bundle), *map(str, words)]) == 1
        assert capsys.readouterr().err.count("\n") == 1
    assert mine.read_text() == "mine"
