"""The front end of a moving source, in Python and in C."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware.kit import random_network, write_c
from neuromast import Locator
from neuromast.fixes import Fault
from neuromast.locator import evidence_of
from neuromast.rig import parse_rig
from neuromast_export.firmware.native import NativeLibrary
from neuromast_train.networks.learning.layers import random_layers, rounded_layers
from neuromast_train.scoring import position_error
from neuromast_train.simulator.tank import TankOptions, moving_runs

RIG = parse_rig(
    "sample_rate = 100.0\nfix_rate = 6.0\n[region]\nx = [-0.2, 0.2]\ny = [0.05, 0.15]\n"
    '[source]\nkind = "moving"\n'
    + "".join(
        f'[[sensor]]\nname = "s{k}"\nposition = [{k / 20 - 0.2:.2f}, 0]\ndelay = {k / 1000}\n'
        + ('kind = "pressure"\n' if k > 2 else 'axes = "xy"\n')
        + ("gain = 50\n" if k in (1, 4) else "")
        for k in range(8)
    )
)
UNITS = np.where(RIG.pressure, 1.0, 1e-3)


def restless(count=3000):
    """A signal of 1 Pa and 1 mm/s, with a tenth of that in noise."""
    rng, time = np.random.default_rng(0), np.arange(count)[:, None] / 100
    phases = rng.uniform(0, 6, len(UNITS))
    return UNITS * (np.sin(time + phases) + 0.1 * rng.standard_normal((count, len(UNITS))))


def test_health_is_judged_in_calibrated_units_and_within_a_kind():
    felt = restless() + 1e5 * RIG.pressure
    evidence = evidence_of(RIG, felt * RIG.gains)
    assert not evidence.faults.any()
    np.testing.assert_allclose(np.median(evidence.noise, axis=0), 0.1 * UNITS / 4.1, rtol=0.15)
    felt[:, [0, 8]] += 10 * UNITS[[0, 8]] * np.random.default_rng(1).standard_normal((3000, 2))
    noisy = (evidence_of(RIG, felt * RIG.gains).faults == Fault.NOISY).mean(axis=0)
    assert np.flatnonzero(noisy).tolist() == [0, 8]
    assert noisy[[0, 8]].min() > 0.95


def test_an_amplified_sensor_costs_the_solver_no_accuracy(tank):
    (run,) = moving_runs(tank, 1, 0, TankOptions(ideal=True))
    gains = np.where(np.isin(np.arange(16), [8, 9]), 50.0, 1.0)
    plain = Locator(tank).locate(run.samples)
    amplified = Locator(tank.with_channels(gain=gains)).locate(run.samples * gains)
    assert not (amplified.faults == Fault.NOISY).any()
    both = amplified.valid & plain.valid
    assert both.sum() > 0.85 * plain.valid.sum() > 30
    errors = [
        position_error(fixes.position, run.truth[7::16][: len(both)])
        for fixes in (amplified, plain)
    ]
    assert np.median(errors[0][both]) < 1.2 * np.median(errors[1][both])


@given(st.floats(0, 1e7), st.integers(0, 99))
def test_the_fluctuation_is_the_deviation_whatever_the_static_pressure(static, seed):
    felt = UNITS * np.random.default_rng(seed).standard_normal((17, len(UNITS)))
    felt[seed % 17, seed % 11] = np.nan
    evidence = evidence_of(RIG, (felt + static * RIG.pressure) * RIG.gains)
    np.testing.assert_allclose(evidence.fluctuation[0], np.nanstd(felt, axis=0), rtol=1e-6)


def test_a_late_channel_is_brought_back_to_its_rows_tick():
    time = np.arange(100)[:, None] / 100
    late = evidence_of(RIG, (1 + time + RIG.delays) * UNITS * RIG.gains).values
    prompt = evidence_of(RIG.with_channels(delay=0 * UNITS), (1 + time) * UNITS * RIG.gains).values
    np.testing.assert_allclose(late, prompt, rtol=1e-12)


@pytest.mark.parametrize("high_pass_rate", [0.02, 0.0])
def test_c_agrees_and_loses_nothing_to_a_static_pressure(tmp_path, high_pass_rate):
    model, count = random_network(RIG, "lstm", [], 1.0), len(UNITS)
    rng = np.random.default_rng(1)
    model.config = config = replace(
        model.config,
        baseline=0 * UNITS,
        scale=0.3 * UNITS,
        high_pass_rate=high_pass_rate,
        fluctuation_noise=np.full(count, 0.3),
        background=np.linalg.qr(rng.standard_normal((count, 2)))[0].T,
        background_kept=np.array([0.0, 0.4]),
        normalised=bool(high_pass_rate),
        bumps=np.array([9, 0]) * bool(high_pass_rate),
    )
    plan = [("tanh", 12), ("lstm", 8), ("linear", config.output_count)]
    model.layers = rounded_layers(random_layers(config.feature_count, plan, rng))
    model.held_out[0].fluctuation = np.abs(model.held_out[0].values)
    felt = restless() + 1e5 * RIG.pressure * (high_pass_rate > 0)
    felt[500:560], felt[900:1000, 7], felt[1203, 2] = np.nan, np.nan, np.nan
    felt[2000:2200, 8] += 10 * rng.standard_normal(200)
    samples = (felt * RIG.gains).astype(np.float32)
    ours = Locator(RIG, model.method(RIG)).locate(samples)
    theirs = NativeLibrary(write_c(RIG, tmp_path, [model])).locate(RIG, "lstm", samples)
    assert (ours.faults == Fault.NOISY).any()
    np.testing.assert_array_equal(theirs.faults, ours.faults)
    assert (theirs.code == ours.code).mean() > 0.98
    assert np.nanstd(ours.position[:, 0]) > 0.002
    assert np.nanmedian(np.abs(theirs.position - ours.position)[:, :2]) < 1e-5
