"""The figures and their confidence intervals, on fixes whose errors are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuromast import Fixes
from neuromast.fixes import Reason
from neuromast_train.evaluation.intervals import confidence_intervals
from neuromast_train.scoring import Outcomes


def fixes_at(offsets, sigma=0.001):
    fixes = Fixes.blank("mle", [], np.arange(len(offsets)))
    fixes.position[:, :2], fixes.position[:, 2] = offsets, 0
    fixes.covariance[:] = np.eye(3) * np.reshape(sigma, (-1, 1, 1)) ** 2
    return fixes


def test_each_figure_counts_the_fixes_that_it_should():
    errors = np.array([0.001, 0.009, 0.02, 0.03, 0.5, np.nan, 0.1, 0.1, 0.1])
    fixes = fixes_at(errors[:, None] * [0.6, 0.8], [0.001] * 3 + [0.02] + [0.001] * 5)
    fixes.code[[4, 5, 7]] = Reason.MISFIT, Reason.NO_SOURCE, Reason.NO_SOURCE
    fixes.azimuth[:4], fixes.signed[:4] = np.pi + 0.1, [True, False, False, False]
    truth = np.where(np.arange(9)[:, None] < 6, np.zeros(4), np.nan)
    outcomes = Outcomes.of(fixes, truth, 2, np.isin(np.arange(9), [6, 7]))
    assert outcomes.direction_error[:2] == pytest.approx([np.pi - 0.1, 0.1])
    assert outcomes.figures() == pytest.approx(
        {
            **{"fixes": 6, "valid_share": 4 / 6, "coverage": 0.5, "direction_error": 0.1},
            **{"median_error": 0.0145, "mean_error": 0.015, "p95_error": 0.0285},
            **{"rms_error": np.sqrt(1382 / 4) / 1000, "wrong": 1, "wrong_share": 1 / 4},
            **{"empty_fixes": 2, "false_fixes": 1, "false_alarm_share": 0.5},
            **{"found_share": 0.5, "ghosts": 0, "ghost_share": None},
            **{"median_error_all": 0.02, "mean_error_all": 0.112},
        }
    )


def clustered(rng, groups, each):
    """Most of a fix's error is shared by its whole recording."""
    offsets = rng.normal(0, 0.0009, (groups, 1, 2)) + rng.normal(0, 0.0003, (groups, each, 2))
    fixes = fixes_at(offsets.reshape(-1, 2), 0.0007)
    return Outcomes.of(fixes, np.zeros((len(fixes), 3)), 2), np.arange(groups).repeat(each)


def test_the_intervals_hold_the_true_figure_though_fixes_are_correlated():
    rng, names = np.random.default_rng(0), ("median_error", "rms_error", "coverage")
    true, held = clustered(rng, 100_000, 1)[0].figures(), []
    for _ in range(120):
        found = confidence_intervals(*clustered(rng, 20, 5))
        held.append([found[name][0] <= true[name] <= found[name][1] for name in names])
    assert ((np.mean(held, axis=0) > 0.87) & (np.mean(held, axis=0) < 1)).all()


@given(st.integers(1, 40), st.integers(1, 30), st.integers(0, 999))
def test_an_interval_holds_its_own_figure(groups, each, seed):
    outcomes, numbers = clustered(np.random.default_rng(seed), groups, each)
    figures, found = outcomes.figures(), confidence_intervals(outcomes, numbers)
    assert ("median_error" in found) == (groups > 1) and found["valid_share"][0] < 1
    for name, (low, high) in found.items():
        assert low - 1e-9 <= figures[name] <= high + 1e-9, name
