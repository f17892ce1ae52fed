"""95% confidence intervals of the figures, by resampling whole recordings.

The fixes of one recording share its place and its errors, so they are not independent. This is the
cluster bootstrap, with the percentiles widened by Student's t for few recordings.
"""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast_train.evaluation.trials import MethodTrial
from neuromast_train.scoring import Outcomes

RESAMPLES = 1000
ENOUGH_GROUPS = 5
MOST_GROUPS = 1000
STRETCHES = 10
RANKS = 512
"""Quantiles are resolved to this share of the fixes."""
Z_95 = 1.96


class Groups(NamedTuple):
    """What is resampled."""

    numbers: Array
    """The group of each fix."""
    kind: str
    with_truth: int
    """How many of the groups hold any truth."""


def groups_of(trial: MethodTrial) -> Groups:
    """Recordings or, where there are too few, their runs. One run is cut into stretches."""
    labelled = trial.outcomes.labelled
    recordings, runs = (
        Groups(numbers, kind, len(np.unique(numbers[labelled])))
        for numbers, kind in ((trial.recording, "recordings"), (trial.run_numbers, "runs"))
    )
    if runs.with_truth == 1:
        stretch = (labelled.cumsum() - 1) * STRETCHES // labelled.sum()
        numbers = np.where(labelled, stretch, STRETCHES + runs.numbers)
        return Groups(numbers, "stretches of one run", len(np.unique(stretch[labelled])))
    return recordings if recordings.with_truth >= min(ENOUGH_GROUPS, runs.with_truth) else runs


def confidence_intervals(
    outcomes: Outcomes, groups: Array, *only: str
) -> dict[str, tuple[float, float]]:
    """For each of the outcomes' figures that rests on two groups or more, and for every share."""
    # Imported late, so that the workers which read the recordings never hold SciPy.
    from scipy.special import ndtr, stdtrit

    rng, intervals = np.random.default_rng(0), {}
    for name, (rows, values, kind) in outcomes.samples().items():
        if not rows.any() or (only and name not in only):
            continue
        values, own = values[rows].astype(float), np.unique(groups[rows], return_inverse=True)[1]
        own = own * min(own.max() + 1, MOST_GROUPS) // (own.max() + 1)
        count, bounds = own.max() + 1, []
        if count > 1:
            weights = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES).astype(float)
            tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025))
            bounds += [*np.quantile(_resampled(values, own, weights, kind), [tail, 1 - tail])]
        if kind == "share":
            # Resampling gives no width to a share that is 0 or 1 in every group.
            bounds += _wilson(values.mean(), len(values))
        if bounds:
            intervals[name] = float(min(bounds)), float(max(bounds))
    return intervals


def _resampled(values: Array, groups: Array, weights: Array, kind: str | float) -> Array:
    """The statistic for each row of `weights`, which says how often each group was drawn."""
    if not isinstance(kind, float):
        power = 2 if kind == "rms" else 1
        mean = weights @ np.bincount(groups, values**power) / (weights @ np.bincount(groups))
        return mean ** (1 / power)
    order, bins = np.argsort(values), min(RANKS, len(values))
    ranks = np.arange(len(values)) * bins // len(values)
    counts = np.bincount(groups[order] * bins + ranks, minlength=weights.shape[1] * bins)
    below = (weights @ counts.reshape(-1, bins)).cumsum(axis=1)
    reached = (below >= kind * below[:, -1:]).argmax(axis=1)
    return (np.bincount(ranks, values[order]) / np.bincount(ranks))[reached]


def _wilson(share: float, count: int) -> list[float]:
    pull = Z_95**2 / count
    half = Z_95 * np.sqrt(share * (1 - share) / count + pull / (4 * count))
    return [np.clip((share + pull / 2 + side * half) / (1 + pull), 0, 1) for side in (-1, 1)]
