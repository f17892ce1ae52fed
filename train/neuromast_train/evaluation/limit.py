"""The Cramér-Rao limit at the places where a method gave valid fixes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuromast import NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.methods.registry import SOLVERS
from neuromast.physics.dipole import dipole_moment
from neuromast_train.coverage.bound import bound_errors
from neuromast_train.evaluation.trials import MethodTrial, Trials

DRAWS = 16_000


class Limit(NamedTuple):
    """Errors that an ideal unbiased method would make on single fixes, and where."""

    truth: Array
    error: Array


def measured_noise(trials: Trials) -> Array | None:
    """Each channel's typical noise per sample, in the samples' unit."""
    if not trials.noise:
        return None
    # One window's estimate is rough, and a median of those would run low.
    powers = np.ma.masked_invalid(np.square(trials.noise))
    usual = np.ma.masked_where(powers > 4 * np.ma.median(powers, axis=0), powers)
    noise = np.sqrt(usual.mean(axis=0).filled(np.nan))
    known = noise > 0
    return np.where(known, noise, np.median(noise[known])) if known.any() else None


def limits_of(rig: Rig, trials: Trials) -> tuple[dict[str, Limit], str]:
    """The limit for each method that has one, and a sentence on how it was found, or why not."""
    try:
        SOLVERS["mle"](rig, None)
    except NeuromastError:
        return {}, "There is no Cramér-Rao limit, because the sensor model cannot serve this rig."
    noise, source = "the rig's stated noise", rig.source
    if (rig.sample_noise is None or source.band) and (found := measured_noise(trials)) is not None:
        rig, noise = rig.with_channels(noise=found), "the noise measured in the recordings"
    if rig.sample_noise is None:
        return {}, (
            "There is no Cramér-Rao limit, because the rig states no noise. State it, or let "
            "`neuromast calibrate` measure it in quiet water."
        )
    stated = source.strength
    if source.radius and source.speed:
        stated = dipole_moment(source.radius, source.speed)
    everyone = list(trials.by_method.values())
    limits = {
        name: limit
        for name, trial in trials.by_method.items()
        if (limit := _limit(rig, trial, [trial, *everyone], stated))
    }
    if not limits:
        return {}, (
            "There is no Cramér-Rao limit, because it needs valid fixes, and the source's "
            "strength and direction from the rig, the truth or mle."
        )
    return limits, (
        "The Cramér-Rao limit is the median error of an ideal unbiased method on single fixes, at "
        f"the places of each method's valid fixes, for {noise} and the "
        f"{'stated' if stated else 'fitted'} strength. A method with memory, or one that is valid "
        "only where it was lucky, can beat it."
        + " It takes each source as if it were alone."
        * (source.count > 1)
    )


def _limit(
    rig: Rig, trial: MethodTrial, donors: Sequence[MethodTrial], stated: float | None
) -> Limit | None:
    """What the rig and the truth leave open is taken from the first donor that estimated it."""
    states = trial.outcomes.truth.copy()
    strength = np.full(len(states), stated or np.nan)
    for donor in donors:
        # Two methods need not put the same source in the same slot.
        if donor is trial or rig.source.count == 1:
            states[:, 3] = np.where(np.isnan(states[:, 3]), donor.azimuth, states[:, 3])
            strength = np.where(np.isnan(strength), donor.strength, strength)
    rows = np.flatnonzero(trial.outcomes.scored & np.isfinite(states[:, 3]) & (strength > 0))
    if not len(rows):
        return None
    rows = rows[np.arange(DRAWS) * len(rows) // DRAWS]
    # The limit is inversely proportional to the strength.
    typical = float(np.median(strength[rows]))
    errors = bound_errors(rig, states[rows], np.random.default_rng(0), typical)
    return Limit(states[rows], errors * typical / strength[rows])
