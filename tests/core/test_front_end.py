from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neuromast import Fixes, Locator
from neuromast.fixes import Reason
from neuromast.rig import parse_rig
from neuromast_train.scoring import position_error
from neuromast_train.simulator.disturbances import Disturbances
from neuromast_train.simulator.tank import TankOptions, moving_runs
from neuromast_train.simulator.vibrating import Sphere, random_states, vibrating_flow, vibrating_run
from support import inside_ellipse, preset_with

PRESET = preset_with()
BAND = preset_with(frequency="[15.0, 120.0]", noise=None, radius=None, amplitude=None, phase=None)
COUNT = 100
STATES = random_states(
    preset_with(x="[-0.3, 0.3]", y="[0.05, 0.3]"), COUNT, np.random.default_rng(0)
)
NEAR = np.array([0.03, 0.12, 0.0, 1.0])


def flows(states=STATES, **changes):
    sphere = replace(Sphere.of(PRESET), **changes)
    return np.stack([vibrating_flow(PRESET, np.tile(s, (2048, 1)), sphere) for s in states])


def white(rng, count):
    return Disturbances(PRESET, count, rng).white()


def locate(rig, windows, method=None):
    return Locator(rig, method).locate(windows.reshape(-1, 16))


@pytest.fixture(scope="module")
def scene():
    return flows() + white(np.random.default_rng(1), COUNT)


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@settings(max_examples=6)
@given(st.lists(st.integers(0, 5000), max_size=30))
@pytest.mark.parametrize(
    ("rig", "method"),
    [
        (preset_with(fix_rate=7.0), "mle"),
        (preset_with(fix_rate=0.9, window=0.3), "qm"),
        (preset_with(fix_rate=4.0), "track"),
        (BAND, "mle"),
        (preset_with("tank", fix_rate=11.0), "track"),
    ],
)
def test_chunking_changes_nothing(rig, method, cuts):
    if rig.source.vibrating:
        samples = vibrating_run(rig, NEAR, 5000, np.random.default_rng(0)).samples
    else:
        samples = moving_runs(rig, 1, 0, TankOptions(ideal=True))[0].samples
    samples[700:705, 3] = np.nan
    locator = Locator(rig, method)
    whole, stream = locator.locate(samples), locator.stream()
    pieces = Fixes.join([stream.push(samples[a:b]) for a, b in pairwise([0, *sorted(cuts), None])])
    assert whole.valid.any()
    np.testing.assert_array_equal(pieces.time, whole.time)
    np.testing.assert_array_equal(pieces.code, whole.code)
    np.testing.assert_allclose(pieces.position, whole.position, rtol=0, atol=1e-9)


def test_in_white_noise_nothing_is_lost_to_a_plain_projection(scene):
    projected = Locator(PRESET).solve(
        np.cos(2 * np.pi * 45 * np.arange(2048) / 2048) @ scene / 1024
    )
    fixes = locate(PRESET, scene)
    errors = [np.median(position_error(f.position, STATES)) for f in (fixes, projected)]
    assert errors[0] < 1.05 * errors[1]
    np.testing.assert_allclose(fixes.time, np.arange(COUNT) + 2047 / 2048)


@pytest.mark.parametrize("rig", [PRESET, BAND], ids=["stated", "band"])
@pytest.mark.parametrize(
    "disturbance",
    [
        Disturbances.current,
        lambda water: water.hum(1000) + water.hum(100, 100.14),
        lambda water: water.hum(100, 59.7, spread=0),
        Disturbances.coloured,
    ],
    ids=["current", "50 Hz", "60 Hz", "coloured"],
)
def test_disturbances_neither_take_nor_spoil_the_fix(rig, disturbance, scene, rng):
    clean, fixes = (
        locate(rig, scene),
        locate(rig, scene + disturbance(Disturbances(PRESET, COUNT, rng))),
    )
    valid = fixes.valid
    assert valid.mean() > 0.95
    assert np.abs(fixes.frequency[valid] - 45).max() < 0.1
    errors = [np.median(position_error(f.position, STATES)) for f in (fixes, clean)]
    assert errors[0] < 2 * errors[1]
    assert (
        inside_ellipse(fixes.position[valid], fixes.covariance[valid], STATES[valid]).mean() > 0.88
    )


def test_ellipses_hold_in_turbulence(scene, rng):
    fixes = locate(PRESET, scene + Disturbances(PRESET, COUNT, rng).turbulence(0.02))
    kept = fixes[fixes.valid]
    assert len(kept) > 0.8 * COUNT
    assert inside_ellipse(kept.position, kept.covariance, STATES[fixes.valid]).mean() > 0.9


@pytest.mark.parametrize("rig", [PRESET, BAND], ids=["stated", "band"])
def test_empty_water_gives_no_fix(rig, rng):
    water = Disturbances(PRESET, 50, rng)
    noise = water.white()
    hums = (water.hum(level, spread=0) for level in (0.2, 100))
    eddies = (water.turbulence(10, reach) for reach in (0.05, 0.3))
    for extra in (0, water.coloured(), *hums, *eddies):
        assert not locate(rig, noise + extra).valid.any()


@pytest.mark.parametrize("hertz", [15.2, 37.41, 50.0, 88.5, 119.9])
def test_the_frequency_is_found_between_bins(hertz, rng):
    fixes = locate(BAND, flows([NEAR], frequency=hertz) + white(rng, 1))
    assert fixes.valid[0]
    assert fixes.frequency[0] == pytest.approx(hertz, abs=0.01)
    assert position_error(fixes.position, NEAR[None])[0] < 1e-3


def test_the_overtone_of_a_source_below_the_band_is_no_source(rng):
    rig = preset_with(frequency="[60.0, 120.0]", radius=None, amplitude=None, phase=None)
    assert not locate(rig, flows(STATES[:40]) + white(rng, 40)).valid.any()


@pytest.mark.parametrize("method", ["mle", "qm", "track"])
@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"phase": 0.6}, "source.phase"),
        ({"phase": -np.pi / 2}, "source.phase"),
        ({"frequency": 45.3}, "source.frequency"),
        ({"frequency": 47.0}, "source.frequency"),
        ({"frequency": 30.5}, "source.frequency"),
        ({"amplitude": 0.001}, "source.amplitude"),
    ],
)
def test_a_contradicted_key_is_named(method, change, key, rng):
    fixes = locate(PRESET, flows([NEAR], **change) + white(rng, 1), method)
    assert key in fixes.reason[0]


@pytest.mark.parametrize("method", ["mle", "qm"])
@pytest.mark.parametrize(
    ("fault", "spoil"),
    [
        ("flat", lambda x, rng: 0 * x + 0.3),
        ("missing", lambda x, rng: x * np.nan),
        ("clipped", lambda x, rng: np.clip(x, -1, 0.6 * x.max())),
        ("noisy", lambda x, rng: x + 1e-3 * rng.standard_normal(x.shape)),
    ],
)
def test_a_bad_channel_is_left_out_and_named(method, fault, spoil, rng):
    samples = vibrating_run(PRESET, NEAR, 2048, rng).samples
    samples[:, 9] = spoil(samples[:, 9], rng)
    (record,) = locate(PRESET, samples, method).records()
    assert record["left_out"] == {"s5_y": fault}
    assert (
        np.hypot(record["x"] - NEAR[0], record["y"] - NEAR[1]) < {"mle": 3e-4, "qm": 5e-3}[method]
    )


@pytest.mark.parametrize("fault", ["flat", "missing", "clipped", "noisy"])
def test_a_bad_channel_of_a_moving_source_too(fault, tank, rng):
    rig = parse_rig("noise = 1e-5\n" + tank.text.replace('name = "s5"', 'name = "s5"\nrange = 1'))
    samples = moving_runs(rig, 1, 0, TankOptions(ideal=True))[0].samples[640:656]
    bad = {"flat": 0.01, "missing": np.nan, "clipped": 1.0, "noisy": rng.normal(0, 0.05, 16)}
    samples[:, 9] = bad[fault]
    (record,) = locate(rig, samples).records()
    assert (record["valid"], record["left_out"]) == (True, {"s5_y": fault})


@pytest.mark.parametrize("step", [1e-5, 1e-6])
def test_counts_from_a_coarse_converter_are_not_clipped(step, rng):
    rig = parse_rig(
        PRESET.text.replace("noise = 1e-5", "#").replace(
            '\naxes = "xy"', f'\naxes = "xy"\ngain = {1 / step}\noffset = 2048'
        )
    )
    fixes = locate(rig, np.rint(vibrating_run(rig, NEAR, 8192, rng).samples).astype(np.int16))
    assert fixes.valid.all()
    assert not fixes.faults.any()


def test_a_few_missing_samples_are_bridged_and_many_are_a_gap(rng):
    samples = vibrating_run(PRESET, NEAR, 3 * 2048, rng).samples + 0.3
    samples[100:150] = samples[3000:3400] = np.nan
    fixes = locate(PRESET, samples)
    assert fixes.code.tolist() == [Reason.OK, Reason.GAP, Reason.OK]
    assert position_error(fixes.position, NEAR[None])[0] < 3e-4


@pytest.mark.parametrize("lost", [10, 2049, 2050, 9001])
def test_skipping_is_pushing_nothing_and_keeps_the_phase(lost, rng):
    rig = preset_with(fix_rate=3.0)
    samples = vibrating_run(rig, NEAR, 15_000, rng).samples
    stream = Locator(rig).stream()
    parts = [stream.push(samples[:2500]), stream.skip(lost), stream.push(samples[2500 + lost :])]
    samples[2500 : 2500 + lost] = np.nan
    skipped, whole = Fixes.join(parts), locate(rig, samples)
    np.testing.assert_array_equal(skipped.time, whole.time)
    np.testing.assert_array_equal(skipped.code, whole.code)
    assert skipped.valid[-1]
    assert skipped.azimuth[-1] == pytest.approx(NEAR[3], abs=0.01)


@pytest.mark.parametrize(
    "changes",
    [
        {"sample_rate": 100.0, "frequency": 4.0},
        {"sample_rate": 100.0, "frequency": 47.5},
        {"sample_rate": 333.3, "frequency": 41.7, "window": 0.37},
        {"sample_rate": 48_000.0, "window": 0.25},
        {"sample_rate": 128.0, "frequency": 32.0, "window": 0.25},
    ],
)
def test_any_rate_and_window(changes, rng):
    rig = preset_with(noise=1e-6, **changes)
    fixes = Locator(rig).locate(vibrating_run(rig, NEAR, int(3 * rig.sample_rate), rng).samples + 1)
    assert fixes.valid.all()
    assert position_error(fixes.position, NEAR[None]).max() < 1e-3
