"""Leave out a dead sensor that still gives noise. Only a fit shows that it should have felt more.

It is the hypothesis of a faulty sensor, in the one case whose position is adopted: a dead sensor
foretells what it reads.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fault
from neuromast.methods.fit.fitter import DipoleFit
from neuromast.methods.fit.projection import FitProblem
from neuromast.methods.integrity.hypotheses import likelihood_ratio, threshold
from neuromast.physics.linalg import dot
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds, noise_bound

# A channel under 4σ may be silent.
SILENT_POWER = 16.0
# Spare channels that must remain, so that the new fit still proves something.
SPARE_CHANNELS = 4
# Each trial is a whole fit, so a row tries only this many quiet sensors: those that fit worst.
MOST_TRIALS = 8

Solver = Callable[[Evidence], tuple[Array, FitProblem, DipoleFit]]
"""Whether each row's fix is valid, and what it rests on."""


def without_silent_sensor(
    rig: Rig,
    evidence: Evidence,
    problem: FitProblem,
    fit: DipoleFit,
    suspects: Array,
    solve: Solver,
) -> Evidence | None:
    """The evidence with at most one sensor of each suspect row left out, or None if none is."""
    if problem.variance is None or not len(suspects):
        return None
    large = fit.residual[suspects] / problem.variance[suspects] > noise_bound(
        problem.degrees_of_freedom[suspects]
    )
    if not len(rows := suspects[large & (evidence.code[suspects] == 0)]):
        return None
    sensors, which = _quiet_sensors(rig, evidence[rows], problem.take(rows), fit.take(rows))
    rows = rows[which]
    channels = rig.sensor_masks[sensors] & np.isfinite(evidence.values[rows])
    testable = channels.any(axis=1) & (
        problem.degrees_of_freedom[rows] - channels.sum(axis=1) >= SPARE_CHANNELS
    )
    if not testable.any():
        return None

    rows, channels = rows[testable], channels[testable]
    before = fit.residual[rows] / problem.variance[rows]
    valid, smaller, refit = solve(_without(evidence[rows], channels))
    left = refit.residual / smaller.variance
    variance = smaller.noise_variance(refit.residual) / smaller.variance
    least = Thresholds.of(rig).exclusion
    wins = np.flatnonzero(valid & (likelihood_ratio(before, left, variance) > least))
    if not len(wins):
        return None
    wins = wins[np.argsort(left[wins], kind="stable")]
    best = wins[np.unique(rows[wins], return_index=True)[1]]
    dropped = np.zeros(evidence.values.shape, bool)
    dropped[rows[best]] = channels[best]
    return _without(evidence, dropped)


def _quiet_sensors(
    rig: Rig, evidence: Evidence, problem: FitProblem, fit: DipoleFit
) -> tuple[Array, ...]:
    """The sensors that read noise alone where the fit expects more, and the row of each."""
    # Taking a background out of the data spreads the other sensors' readings onto a silent one.
    felt = evidence.values.T * rig.channel_weights[:, None] / problem.scale
    felt = felt if problem.weights is None else felt * problem.weights
    quiet = ~(rig.sensor_masks @ (felt**2 / problem.variance > SILENT_POWER))
    residual = problem.data - dot(fit.jacobian[: len(fit.moment)], fit.moment[:, None])
    unexplained = rig.sensor_masks @ residual**2 / problem.variance
    quiet &= unexplained > threshold(1)
    if len(quiet) > MOST_TRIALS:
        quiet &= np.argsort(np.where(quiet, -unexplained, 1), axis=0).argsort(axis=0) < MOST_TRIALS
    return quiet.nonzero()


def _without(evidence: Evidence, channels: Array) -> Evidence:
    faults = np.where(channels, np.uint8(Fault.SILENT), evidence.faults)
    return replace(evidence, values=np.where(channels, np.nan, evidence.values), faults=faults)
