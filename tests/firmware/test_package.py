"""A bundle's library/ folder, built as PlatformIO and Arduino do: every file, and one sketch."""

import json
import re
import subprocess

import numpy as np
import pytest

from firmware.kit import line_rig, prepare
from neuromast_export.firmware import write_firmware
from neuromast_export.firmware.emulator import Emulator
from neuromast_export.firmware.toolchain import build_image
from neuromast_train.simulator.vibrating import vibrating_run
from support import ROOT, require_tool

RIG = line_rig(top="noise = 1e-5")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = prepare(RIG, tmp_path_factory.mktemp("bundle"))
    return folder, write_firmware(RIG, folder, {}, {})


def test_every_source_links_with_the_sketch_which_finds_the_source(bundle, tmp_path):
    library = bundle[0] / "library"
    sources = [file for file in (library / "src").rglob("*") if file.suffix != ".h"]
    subprocess.run([require_tool("gcc"), "-c", *sources], cwd=tmp_path, check=True)
    (sketch,) = library.glob("examples/*/*.ino")
    words = [f"-I{library / 'src'}", f'-DSKETCH="{sketch}"', "-Wall", "-Werror"]
    words += [ROOT / "tests" / "firmware" / "fake_arduino.cc", *tmp_path.glob("*.o")]
    subprocess.run([require_tool("g++"), *words], cwd=tmp_path, check=True)
    state = np.array([0.03, 0.08, 0, 2])
    samples = vibrating_run(RIG, state, 3 * 128, np.random.default_rng(0)).samples.astype("f4")
    done = subprocess.run(tmp_path / "a.out", input=samples.tobytes(), capture_output=True)
    found = [list(map(float, line.split()[:3])) for line in done.stdout.splitlines()]
    np.testing.assert_allclose(found, [state[:3]] * 3, atol=1e-3)
    assert sketch.stem == sketch.parent.name
    name = json.loads((library / "library.json").read_text())["name"]
    assert f"name={name}\n" in (library / "library.properties").read_text()


def test_the_stated_stack_covers_what_the_self_test_uses(bundle, tmp_path):
    folder, figures = bundle
    header = (folder / "library" / "src" / "neuromast.h").read_text()
    assert int(re.search(r"#define NM_STACK_BYTES (\d+)", header)[1]) == figures["stack_bytes"]
    emulator = Emulator(build_image(folder / "c", tmp_path / "firmware.elf"))
    assert emulator.call("nm_self_test", emulator.symbols["board_link"]) == 0
    measured = figures["measured_stack_bytes"]
    assert 0.7 * measured < emulator.stack_bytes <= measured < figures["stack_bytes"] < 1500
