"""Find a dead sensor that still gives noise. Only a fit shows that it should have felt more."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fault
from neuromast.methods.fit.fitter import Fit, Problem
from neuromast.physics.linalg import dot
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds, noise_bound

# A channel under this many noise variances may be silent.
SILENT_POWER = 16.0
# The fit must miss it by this many. Under a surface, far sensors are rightly quiet.
LEAST_MISSING = 4.0
# Leaving the sensor out must leave noise alone, or at most this share of the residual.
MOST_LEFT = 0.02
# Spare channels that must remain, so that the new fit still proves something.
SPARE_CHANNELS = 4
# Each trial is a whole fit, so a row tries only this many quiet sensors: those that fit worst.
MOST_TRIALS = 8

Solver = Callable[[Evidence], tuple[Array, Array]]
"""Whether each row's fix is valid, and its residual in noise variances."""


class SilenceCheck:
    def __init__(self, rig: Rig) -> None:
        self._sensors = rig.sensor_masks & rig.enabled
        self._weights = rig.channel_weights[:, None]
        self.bound = float(noise_bound(np.maximum(rig.spare_channels, 0)))
        self._least_gain = Thresholds.of(rig).silence_gain

    def exclude(
        self, evidence: Evidence, problem: Problem, fit: Fit, solve: Solver
    ) -> Evidence | None:
        """The evidence with at most one silent sensor a row left out, or None if there is none."""
        if problem.variance is None:
            return None
        residual = fit.residual / problem.variance
        (rows,) = (residual > self.bound).nonzero()
        if not len(rows) or not len(rows := rows[evidence.code[rows] == 0]):
            return None
        sensors, which = self._suspects(evidence, problem, fit, rows)
        if not len(which):
            return None
        rows = rows[which]
        channels = self._sensors[sensors] & np.isfinite(evidence.values[rows])
        lost = channels.sum(axis=1)
        testable = (lost > 0) & (problem.degrees_of_freedom[rows] - lost >= SPARE_CHANNELS)
        rows, channels = rows[testable], channels[testable]
        if not len(rows):
            return None

        valid, left = solve(_without(evidence[rows], channels))
        before = residual[rows]
        explained = valid & (left < np.maximum(self.bound, MOST_LEFT * before))
        trials = np.flatnonzero(explained & (before - left > self._least_gain))
        if not len(trials):
            return None
        trials = trials[np.argsort(left[trials], kind="stable")]
        best = trials[np.unique(rows[trials], return_index=True)[1]]
        dropped = np.zeros(evidence.values.shape, bool)
        dropped[rows[best]] = channels[best]
        return _without(evidence, dropped)

    def _suspects(
        self, evidence: Evidence, problem: Problem, fit: Fit, rows: Array
    ) -> tuple[Array, ...]:
        """The quiet sensors of these rows, and the place in `rows` of each."""
        assert problem.variance is not None
        felt = data = problem.data.take(rows, 1)
        if problem.background is not None:
            # Taking the background out spreads the other sensors' readings onto a silent one.
            felt = evidence.values[rows].T * self._weights / problem.scale[rows]
            felt = felt if problem.weights is None else felt * problem.weights[:, rows]
        quiet = ~(self._sensors @ (felt**2 > SILENT_POWER * problem.variance[rows]))
        basis = fit.jacobian[: len(fit.moment), :, rows]
        unexplained = self._sensors @ (data - dot(basis, fit.moment[:, None, rows])) ** 2
        quiet &= unexplained > LEAST_MISSING * problem.variance[rows]
        if len(quiet) > MOST_TRIALS:
            ranks = np.argsort(np.where(quiet, -unexplained, 1), axis=0).argsort(axis=0)
            quiet &= ranks < MOST_TRIALS
        return quiet.nonzero()


def _without(evidence: Evidence, channels: Array) -> Evidence:
    faults = np.where(channels, np.uint8(Fault.SILENT), evidence.faults)
    return replace(evidence, values=np.where(channels, np.nan, evidence.values), faults=faults)
