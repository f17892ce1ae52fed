"""The sensor node, in the real MicroPython interpreter with a fake board."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from firmware.kit import line_rig
from neuromast import NeuromastError
from neuromast.link import wire
from neuromast.rig import load_preset, parse_rig
from neuromast_export.firmware.node import write_node
from neuromast_train.simulator.vibrating import vibrating_run
from support import require_tool

STATE = np.array([0.04, 0.09, 0.0, 2.0])
COUNTING = {"top": "noise = 1.0", "sensor": "gain = 3e5\noffset = 2048\nrange = [0, 4095]"}


def node_rig(table, rate=256):
    return line_rig(**COUNTING, tables=f"[node]\n{table}", rate=rate)


def boot(rig, folder, seconds, stall="-9 0", block="0 0"):
    """The counts at the ADC's inputs, and the bytes that the node sends."""
    write_node(rig, folder / "node")
    driver = folder / "node" / "adc.py"
    driver.write_text(driver.read_text().replace("@micropython.viper", ""))
    run = vibrating_run(rig, STATE, round(seconds * rig.sample_rate), np.random.default_rng(0))
    counts = np.rint(run.samples).astype("<u2")
    counts.tofile(folder / "counts")
    board = {
        "MICROPYPATH": f"{Path(__file__).with_name('fake_board')}:{folder / 'node'}",
        "COUNTS": str(folder / "counts"),
        "RATE": f"{rig.sample_rate:.0f}",
        "STALL": stall,
        "BLOCK": block,
    }
    command = [require_tool("micropython"), "-X", "heapsize=8M", folder / "node" / "main.py"]
    done = subprocess.run(command, capture_output=True, env=os.environ | board, timeout=120)
    # The fake board ends the run with Ctrl-C.
    assert b"KeyboardInterrupt" in done.stdout, done.stdout[-500:]
    assert b"timer stopped" in done.stderr
    if "builtin" in rig.text:
        counts = counts << 4 | counts >> 8
    return counts, done.stdout.partition(b"Traceback")[0]


@pytest.mark.parametrize("table", ["", 'adc = "builtin"\nlink = "uart"'])
def test_the_node_feeds_the_runtime_through_to_correct_fixes(table, tmp_path):
    rig = node_rig(table)
    text = rig.text
    if "builtin" in table:
        # Its 12 bits are sent as 16.
        text = text.replace(COUNTING["sensor"], "gain = 48e5\noffset = 32776")
        text = text.replace(COUNTING["top"], "noise = 16")
    (tmp_path / "rig.toml").write_text(text)
    with socket.create_server(("127.0.0.1", 0)) as server:
        sent, url = boot(rig, tmp_path, 2.1)[1], f"socket://127.0.0.1:{server.getsockname()[1]}"
        command = [sys.executable, "-m", "neuromast", "run", tmp_path / "rig.toml", "--port", url]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as runtime:
            try:
                server.settimeout(120)
                with server.accept()[0] as link:
                    link.sendall(sent)
                    lines = (json.loads(line) for line in runtime.stdout)
                    valid = (fix for _, fix in zip(range(60), lines, strict=False) if fix["valid"])
                    fixes = [next(valid) for _ in range(4)]
            finally:
                runtime.terminate()
    assert [fix["time"] for fix in fixes] == pytest.approx(np.arange(1, 5) / 2 - 1 / 256)
    assert np.abs([[fix["x"], fix["y"]] - STATE[:2] for fix in fixes]).max() < 1e-3


def test_overruns_are_counted_and_keep_the_clock(tmp_path):
    # At this rate a period is no whole number of microseconds, and the index passes 16 bits.
    text = node_rig('adc = "builtin"', rate=2048).text
    rig = parse_rig(re.sub(r'(?s)\[\[sensor]]\nname = "s2".*(?=\[node])', "", text))
    counts, sent = boot(rig, tmp_path, 34.1, stall="100 7", block="3000 2000")
    decoder = wire.Decoder()
    frames, arrived = decoder.feed(sent), np.zeros(len(counts), bool)
    assert decoder.bad_frames == decoder.skipped_bytes == 0
    for frame in frames:
        assert frame.mismatch(rig) is None
        if frame.kind == wire.Kind.SAMPLES_U16:
            rows = slice(frame.sample_index, frame.sample_index + len(frame.samples()))
            assert (frame.samples() == counts[rows]).all()
            arrived[rows] = True
    last = [frame for frame in frames if frame.kind == wire.Kind.STATUS][-1]
    lost = np.flatnonzero(~arrived[: last.sample_index])
    assert last.sample_index > 2**16
    assert last.status() == (last.sample_index - len(lost), len(lost), 0, 0)
    assert lost[:7].tolist() == list(range(100, 107))
    assert 3400 < lost[8] < lost[-1] < 5010


@pytest.mark.parametrize(
    ("table", "rate", "message"),
    [
        ('link = "uart"', 2048, r"115,200 baud carries 10,368; raise node.baud to at least 5\d+"),
        ('adc = "builtin"', 30_000, "USB carries"),
        ("", 3000, "takes a Pico 367 µs, with 333 between samples; lower sample_rate to 2639"),
        ("cs_pins = [17, 18]", 256, "cs_pins holds 18, which is taken"),
        ("cs_pins = [17]", 256, "cs_pins must hold 2"),
        ("select_pins = [2, 3]", 256, "select_pins has no use"),
        ("bad = 9600", 256, "did you mean baud"),
    ],
)
def test_a_node_that_cannot_work_is_refused(table, rate, message, tmp_path):
    with pytest.raises(NeuromastError, match=message):
        write_node(node_rig(table, rate), tmp_path / "node")


def test_a_node_table_gives_each_enabled_channel_its_delay(dipole, tmp_path):
    text = dipole.text.replace('name = "s2"', 'name = "s2"\nenabled = false')
    rig = parse_rig(text.replace('name = "s4"', 'name = "s4"\ndelay = 0') + "[node]\n")
    turns = [0, 1, 2, 3, 0, 0, 6, 7, 8, 9, 10, 11, 12, 13]
    np.testing.assert_allclose(rig.delays[rig.enabled], 22.52e-6 * np.array(turns))
    assert not dipole.delays.any() and "add a [node] table" in write_node(dipole, tmp_path / "a")[0]


def test_a_rig_that_asks_for_no_node_still_exports(tmp_path):
    (note,) = write_node(line_rig(rate=30_000), tmp_path / "node")
    assert "left out: the data rate" in note
    assert not (tmp_path / "node").exists()


@pytest.mark.parametrize("preset", ["dipole", "pressure"])
def test_the_node_passes_micropythons_stubs(preset, tmp_path):
    stubs = Path(sys.prefix, "micropython-stubs")
    if not stubs.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run .ci/firmware-tools first")
    write_node(load_preset(preset), tmp_path / "node")
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {stubs}\ncustom_typeshed_dir = {stubs}\nno_site_packages = True\n"
        "follow_imports = silent\nfollow_imports_for_stubs = True\ndisallow_untyped_defs = True\n"
    )
    command = [sys.executable, "-m", "mypy", *tmp_path.glob("node/*.py")]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
