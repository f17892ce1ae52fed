"""Time stamps: lost rows are found, and rounding, jitter and drift are not taken for them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuromast import NeuromastError
from neuromast.recordings import load_runs
from neuromast.recordings.clock import Clock
from support import preset_with

RATES = st.sampled_from([250.0, 900.0, 999.0, 1000.0, 2048.0, 5000.0])


def indices_of(time, rate, block=4000):
    clock = Clock("a.csv", preset_with("dipole", sample_rate=rate), "its times")
    starts = range(0, len(time), block)
    return np.concatenate([clock.indices(time[k : k + block], time[k + block :]) for k in starts])


@given(RATES, st.floats(0, 1e5), st.floats(-1e-4, 1e-4), st.sampled_from([3, 4, 9]))
def test_rounding_and_drift_are_no_gaps(rate, start, drift, digits):
    time = np.round(start + np.arange(20_000) / rate * (1 + drift * (rate > 1000)), digits)
    assert indices_of(time, rate)[-1] == 19_999


def test_a_computer_that_stamps_bursts_late_makes_no_gaps():
    delay = np.random.default_rng(0).exponential(0.001, 1000).clip(0, 0.007)
    time = np.repeat(np.arange(1, 1001) * 32 / 2048 + delay, 32)
    assert indices_of(time, 2048.0)[-1] == 31_999


@given(RATES, st.sets(st.integers(1, 8998), max_size=60))
def test_exact_stamps_place_every_lost_row(rate, lost):
    kept = np.delete(np.arange(9000), list(lost))
    assert np.array_equal(indices_of(kept / rate, rate), kept)


@given(st.integers(600, 7000), st.integers(1, 900))
def test_stamps_rounded_to_a_millisecond_still_give_the_phase_back(where, count):
    kept = np.delete(np.arange(9000), slice(where, where + count))
    wrong = np.flatnonzero(indices_of(np.round(kept / 2048, 3), 2048.0) != kept)
    assert len(wrong) < 50 and (abs(wrong - where) < 50).all()


@pytest.mark.parametrize(("true", "stated"), [(2000, 2048.0), (1600, 1000.0), (800, 1000.0)])
def test_a_wrong_rate_shows_through_rounding(true, stated):
    with pytest.raises(NeuromastError, match=f"sample rate of {true} Hz"):
        indices_of(np.round(np.arange(9000) / true, 3), stated)


@given(RATES, st.floats(0.01, 0.1), st.floats(-3e-3, 3e-3), st.integers(0, 999))
def test_a_serial_monitor_makes_no_gaps_and_shows_long_ones(rate, pause, drift, seed):
    rng, count = np.random.default_rng(seed), round(12 * rate)
    polls = np.cumsum(pause * rng.uniform(0.7, 1.4, round(20 / pause)))
    sent = np.arange(count) / rate * (1 + drift)
    stamps = (polls + rng.exponential(0.002, len(polls)).clip(0, 0.006)).round(3)
    time = stamps[np.searchsorted(polls, sent)]
    assert indices_of(time, rate, 30_000)[-1] == count - 1
    kept = np.delete(time, np.s_[count // 2 : count // 2 + round(rate / 2)])
    assert abs(indices_of(kept, rate, 30_000)[-1] - count) < 0.03 * rate
    with pytest.raises(NeuromastError, match="sample rate"):
        indices_of(time * 1.1, rate, 30_000)


def test_coarse_stamps_still_check_the_rate():
    assert indices_of(np.round(np.arange(9000) / 2500, 2), 2500.0)[-1] == 8999
    assert indices_of(np.arange(700, 9700) // 2048 * 1.0, 2048.0, 9000)[-1] == 8999
    with pytest.raises(NeuromastError, match="sample rate of 1500 Hz"):
        indices_of(np.arange(9000) // 1500 * 1.0, 2048.0, 9000)


def test_a_clock_that_restarts_or_leaps_begins_a_run(dipole, tmp_path):
    time = np.arange(3000) / 2048
    time = np.concatenate([time, time, time + 86_400])
    np.savez(tmp_path / "a.npz", time=time, **dict.fromkeys(dipole.channel_names, time))
    assert [len(run.samples) for run in load_runs(tmp_path / "a.npz", dipole)] == [3000] * 3
