"""Find a dead sensor that still gives noise. Only a fit shows that it should have felt more."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fault
from neuromast.methods.fit import Fit, Problem
from neuromast.methods.verdict import noise_bound
from neuromast.rig import Rig

# A channel under this many noise variances may be silent.
SILENT_POWER = 16.0
# Leaving the sensor out must remove this many variances from the residual. A moving source's wake
# often gives the smaller figure by chance.
VIBRATING_GAIN, MOVING_GAIN = 25.0, 50.0
# It must also leave noise alone, or at most this share of the residual.
MOST_LEFT = 0.02
# Spare channels that must remain, so that the new fit still proves something.
SPARE_CHANNELS = 4

Solver = Callable[[Evidence], tuple[Array, Array]]
"""Whether each row's fix is valid, and its residual in noise variances."""


class SilenceCheck:
    def __init__(self, rig: Rig) -> None:
        owners = np.array([channel.sensor for channel in rig.channels])
        self._sensors = (np.unique(owners[rig.enabled])[:, None] == owners) & rig.enabled
        self._bound = float(noise_bound(np.maximum(rig.spare_channels, 0)))
        self._least_gain = VIBRATING_GAIN if rig.source.vibrating else MOVING_GAIN

    def mend(
        self, evidence: Evidence, problem: Problem, fit: Fit, solve: Solver
    ) -> Evidence | None:
        """The evidence with at most one silent sensor a row left out, or None if there is none."""
        if problem.variance is None:
            return None
        residual = fit.residual / problem.variance
        (rows,) = (residual > self._bound).nonzero()
        if not len(rows):
            return None
        heard = problem.data.take(rows, 1) ** 2 > SILENT_POWER * problem.variance[rows]
        sensors, which = (~(self._sensors @ heard)).nonzero()
        if not len(which):
            return None
        rows = rows[which]
        channels = self._sensors[sensors] & np.isfinite(evidence.values[rows])
        lost = channels.sum(axis=1)
        worth = (lost > 0) & (problem.freedom[rows] - lost >= SPARE_CHANNELS)
        rows, channels = rows[worth], channels[worth]
        if not len(rows):
            return None

        valid, left = solve(_without(evidence[rows], channels))
        before = residual[rows]
        cured = valid & (left < np.maximum(self._bound, MOST_LEFT * before))
        trials = np.flatnonzero(cured & (before - left > self._least_gain))
        if not len(trials):
            return None
        trials = trials[np.argsort(left[trials], kind="stable")]
        best = trials[np.unique(rows[trials], return_index=True)[1]]
        dropped = np.zeros(evidence.values.shape, bool)
        dropped[rows[best]] = channels[best]
        return _without(evidence, dropped)


def _without(evidence: Evidence, channels: Array) -> Evidence:
    faults = np.where(channels, np.uint8(Fault.SILENT), evidence.faults)
    return replace(evidence, values=np.where(channels, np.nan, evidence.values), faults=faults)
