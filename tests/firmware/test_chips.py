"""Digital pressure sensors: the drivers against models of the chips, and on to correct fixes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware.fake_bus.chip_models import EXAMPLES, Bus, crc4, make_chip, te_pressure
from neuromast import Locator, NeuromastError
from neuromast.chips import drivers
from neuromast.chips.catalogue import CHIPS
from neuromast.chips.scanner import Scanner
from neuromast.chips.schedule import fastest_rate
from neuromast.link.binary import BinaryReceiver
from neuromast.rig import load_preset, parse_rig
from neuromast.rig.node import scan_settings
from neuromast_export.firmware.node import write_node
from support import neuromast, require_tool

HERE = Path(__file__).parent
SOURCE, AZIMUTH = np.array([0.06, 0.09]), 1.0


class Clock:
    """It wraps as a Pico's does, half a second after the start."""

    now = 0

    def ticks_us(self):
        return (self.now - 500_000) % 2**30

    def ticks_add(self, ticks, delta):
        return (ticks + delta) % 2**30

    def ticks_diff(self, later, earlier):
        return (later - earlier + 2**29) % 2**30 - 2**29

    def sleep_us(self, microseconds):
        self.now += microseconds


def chip_rig(chip="ms5837-02ba", count=10, rate=100, top="", node="", kind='kind = "pressure"'):
    sensors = "".join(
        f'[[sensor]]\nname = "p{k}"\nposition = [{k / 20}, 0]\n{kind}\n' for k in range(count)
    )
    return parse_rig(
        f"sample_rate = {rate}\nfix_rate = 1\n{top}\n[region]\nx = [0, 0.4]\ny = [0.04, 0.2]\n"
        f'[source]\nkind = "moving"\n[node]\nchip = "{chip}"\n{node}\n{sensors}'
    )


class Array:
    """A rig's scanner on a bus of models, all in the same water."""

    def __init__(self, rig, water, *noise):
        name = rig.table("node").text("chip")
        self.chips = [make_chip(name, water, *noise) for _ in rig.channels]
        self.clock, self.rig = Clock(), rig
        self.bus = Bus(list(self.chips), self.clock)
        scan = scan_settings(rig.table("node"), rig.channels, rig.sample_rate)
        driver = getattr(drivers, scan["DRIVER"])
        self.scanner = Scanner(self.bus, driver, scan, self.clock, self.bus.reset)

    def read(self, samples):
        rows = np.empty((samples, len(self.chips)))
        self.indices = np.array([self.scanner.sweep(row) for row in rows])
        assert not any(chip.spoilt for chip in self.chips)
        return rows / 16


def test_the_models_give_the_data_sheets_examples():
    for name, (words, d1, d2, pascals) in EXAMPLES.items():
        # The data sheets round down, to 0.01 or 0.1 mbar.
        step = 10 if name[-4:] in ("14ba", "30ba") else 1
        assert -0.1 < (te_pressure(name, words, d1, d2) - pascals) / step < 1
    assert crc4([0x3132, 0x3334, 0x3536, 0x3738, 0x3940, 0x4142, 0x4344, 0x4500]) == 0xB


@pytest.mark.parametrize("celsius", [2.0, 20.0, 31.0])
@pytest.mark.parametrize("chip", CHIPS)
def test_each_chip_gives_the_waters_pressure(chip, celsius):
    rows = Array(chip_rig(chip, count=2), lambda time: (109_876.5, celsius)).read(60)
    assert np.abs(rows[30:] - 109_876.5).max() < (1 if chip[-4:] in ("14ba", "30ba") else 0.2)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(list(CHIPS)), st.integers(1, 24), st.floats(0.1, 1))
def test_any_allowed_rate_is_kept_and_each_channel_has_its_stated_delay(chip, count, share):
    rig = chip_rig(chip, count, share * fastest_rate(CHIPS[chip], count, 400_000))
    # The pressure tells the time, at 10 µs a Pa.
    array = Array(rig, lambda time: (50_000 + time / 10 % 50_000, 20.0))
    rows = array.read(40)[30:]
    times = array.indices[30:, None] / rig.sample_rate + rig.delays
    errors = (10 * rows - 1e6 * times) % 500_000
    assert np.ptp(errors) < 30 and array.scanner.overruns == 0


def test_temperature_leaves_no_step_and_no_tone():
    """The water cools by 3 °C in 10 s, which would be 700 Pa. Only the temperature is noisy."""
    rng = np.random.default_rng(0)
    array = Array(
        chip_rig(count=4),
        lambda time: (110_000, 13.5 - 1.5 * np.tanh(time / 4e6 - 2)),
        lambda job, level: (job == 2) * rng.normal(0, 0.012),
    )
    rows = array.read(2000)[30:] - 110_000
    assert np.abs(rows).max() < 110 and np.abs(rows[-100:]).max() < 4
    # No reading jumps, and nothing above 2 Hz comes near a tenth of the 0.4 Pa of noise in a fix.
    assert np.abs(np.diff(rows, 2, axis=0)).max() < 0.4
    amplitudes = np.abs(np.fft.rfft(rows[570:1070].T * np.hanning(500))) / 125
    assert amplitudes[:, 10:].max() < 0.04


def test_a_dive_is_followed_at_once():
    rig = chip_rig("ms5837-30ba", count=2)
    array = Array(rig, lambda time: (100_000 + time / 100, 8.0))
    rows = array.read(500)[30:] - 1e4 * (array.indices[30:, None] / 100 + rig.delays)
    assert np.ptp(rows) < 2


@pytest.mark.parametrize("chip", ["ms5837-02ba", "lps28dfw"])
@pytest.mark.parametrize("fault", ["unplugged", "shorted"])
def test_a_chip_that_stops_answering_is_missing_and_tried_again(chip, fault):
    array = Array(chip_rig(chip), lambda time: (110_000, 15.0))
    array.read(30)
    array.bus.chips[7], array.bus.shorted = None, 7 if fault == "shorted" else -1
    without = array.read(150)[1:]
    assert np.isnan(without[:, 7]).all() and array.scanner.stations[7].problem
    assert np.abs(np.delete(without, 7, axis=1) - 110_000).max() < 0.2
    # Its replacement has other calibration words.
    array.bus.chips[7], array.bus.shorted = (
        make_chip(chip, array.chips[0].water, lambda *_: 0, 900),
        -1,
    )
    assert np.abs(array.read(140)[-10:] - 110_000).max() < 0.2


@pytest.mark.parametrize("chip", ["ms5837-30ba", "ms5803-14ba"])
def test_damaged_calibration_words_give_no_pressure(chip):
    array = Array(chip_rig(chip, count=3), lambda time: (110_000, 15.0))
    array.chips[0].prom[3] ^= 0x0100
    array.chips[1].prom = [0] * 8
    assert np.isnan(array.read(60)[30:]).mean(axis=0).tolist() == [1, 1, 0]
    assert "CRC" in str(array.scanner.stations[0].problem)


def test_a_stall_costs_samples_and_never_their_time():
    rig, rng = chip_rig(), np.random.default_rng(0)
    array = Array(rig, lambda time: (50_000 + time / 100, 20.0))
    array.read(30)

    def sleep_us(microseconds):
        array.clock.now += microseconds + (rng.random() < 0.01) * int(rng.choice([600, 3e3, 5e4]))

    array.scanner._sleep = sleep_us
    errors = 100 * array.read(300) - 1e6 * (array.indices[:, None] / 100 + rig.delays)
    assert 0.01 < np.isnan(errors).mean() < 0.15 and array.scanner.overruns > 20
    assert np.nanmax(errors) - np.nanmin(errors) < 1000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 16, "rate": 200}, r"16 sensors at most 8\d samples a second"),
        ({"node": "i2c_hz = 100000"}, "bus of 100 kHz; lower sample_rate"),
        ({"node": 'adc = "builtin"'}, "chip and adc are both given"),
        ({"node": "cs_pins = [17]"}, "cs_pins has no use"),
        ({"kind": 'axes = "x"'}, "absolute pressure, which p0 does not"),
        ({"count": 49, "rate": 10}, "serves 48 sensors"),
        ({"chip": "ms5837"}, "must be 'ms5837-02ba' or"),
        ({"chip": "ms5837-30ba", "top": "noise = 2.8"}, "a noise of 38 Pa"),
    ],
)
def test_what_the_bus_cannot_give_is_refused(change, message, tmp_path):
    with pytest.raises(NeuromastError, match=message):
        write_node(chip_rig(**change), tmp_path / "node")


@pytest.mark.parametrize("preset", ["pressure", "auv"])
def test_the_presets_state_their_chips_noise(preset):
    rig = load_preset(preset)
    level = scan_settings(rig.table("node"), rig.channels, rig.sample_rate)["LEVEL"]
    assert set(rig.sample_noise) == {CHIPS["ms5837-02ba"].noise[level]}


def sphere_scene(rig, **more):
    """p = ρ·a³·(acceleration · r)/(2r³), which the plate doubles."""
    source, away = rig.source, np.array([c.position[:2] for c in rig.channels]) - SOURCE
    acceleration = source.amplitude * (2 * np.pi * source.frequency) ** 2
    along = away @ [np.cos(AZIMUTH), np.sin(AZIMUTH)] / np.linalg.norm(away, axis=1) ** 3
    tones = np.outer(1000 * source.radius**3 * acceleration * along, [0.6, 0.8]).tolist()
    scene = {"chip": "ms5837-02ba", "noise": 2.8, "frequency": source.frequency, "tones": tones}
    return scene | {"seconds": 4.1} | more


def test_the_pico_node_gives_correct_fixes(tmp_path):
    rig = load_preset("pressure")
    write_node(rig, tmp_path / "node")
    path = f"{HERE / 'fake_bus'}:{HERE / 'fake_board'}:{tmp_path / 'node'}"
    done = subprocess.run(
        [require_tool("micropython"), tmp_path / "node" / "main.py"],
        env=os.environ | {"MICROPYPATH": path, "SCENE": json.dumps(sphere_scene(rig))},
        capture_output=True,
        timeout=120,
    )
    assert b"KeyboardInterrupt" in done.stdout, done.stdout[-500:]
    receiver = BinaryReceiver(rig)
    samples = np.concatenate([piece.samples for piece in receiver.feed(done.stdout)])
    assert receiver.counters.lost_samples == receiver.counters.node_overruns == 0
    fixes = Locator(rig).locate(samples)[1:]
    assert len(fixes) == 3 and fixes.valid.all() and not fixes.faults.any()
    assert np.abs(fixes.position[:, :2] - SOURCE).max() < 0.003
    assert samples[-120:].mean() == pytest.approx(111_000, abs=5)


def run_on_the_bus(rig, scene, folder):
    (folder / "rig.toml").write_text(rig.text)
    (folder / "device").touch()
    path = f"{HERE / 'fake_linux'}:{HERE / 'fake_bus'}:{os.environ.get('PYTHONPATH', '')}"
    fake = {"PYTHONPATH": path, "SCENE": json.dumps(scene), "DEVICE": str(folder / "device")}
    return subprocess.Popen(
        [
            "timeout",
            "60",
            sys.executable,
            "-m",
            "neuromast",
            "run",
            "rig.toml",
            "--port",
            "i2c://7",
        ],
        cwd=folder,
        env=os.environ | fake,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_computers_own_bus_gives_correct_fixes_and_names_a_dead_chip(tmp_path):
    rig = load_preset("pressure")
    scene = sphere_scene(rig)
    scene["tones"][0] = None
    with run_on_the_bus(rig, scene, tmp_path) as runtime:
        valid = (fix for fix in map(json.loads, runtime.stdout) if fix["valid"])
        fixes = [next(valid) for _ in range(3)]
        assert any("p1 is tried again each second: Remote I/O" in line for line in runtime.stderr)
        runtime.terminate()
    assert all(fix["left_out"] == {"p1": "missing"} for fix in fixes)
    assert np.abs([[fix["x"], fix["y"]] - SOURCE for fix in fixes]).max() < 0.003


def test_a_bus_left_at_100_khz_is_named(tmp_path):
    rig = load_preset("pressure")
    with run_on_the_bus(rig, sphere_scene(rig, hertz=100_000), tmp_path) as runtime:
        assert any("i2c_arm_baudrate" in line for line in runtime.stderr)
        runtime.terminate()


def test_the_bus_needs_a_chip(dipole, tmp_path):
    (tmp_path / "rig.toml").write_text(dipole.text)
    done = neuromast("run", tmp_path / "rig.toml", "--port", "i2c://7", timeout=60)
    assert done.returncode == 1 and "add a [node] table" in done.stderr
