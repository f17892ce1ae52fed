"""`track`: `mle` with memory.

A stated strength is applied to the filter's output alone, so that the evidence against a wrong one
adds up over time.
"""

import copy
from typing import Self

import numpy as np

from neuromast.evidence import Evidence
from neuromast.fixes import Fixes, Reason
from neuromast.methods.fit.fitter import DipoleFit
from neuromast.methods.fit.projection import FitProblem
from neuromast.methods.fit.search import SearchTable
from neuromast.methods.integrity.assessment import INFORMATIVE, Assessment, Assessor
from neuromast.methods.integrity.covariance import PADDED_SHRINK
from neuromast.methods.integrity.errors import second_order_variance
from neuromast.methods.mle import Mle
from neuromast.methods.tracker.memory import Observations, Snapshot, Tracker, constrain_strength
from neuromast.methods.tracker.motion import JUMP, transition
from neuromast.physics.linalg import dot, solve
from neuromast.rig import Rig


class TrackMethod(Mle):
    name, is_quick = "track", False
    follows_motion = True

    def __init__(self, rig: Rig, table: SearchTable | None = None) -> None:
        super().__init__(rig, table)
        self._period = max(rig.window_samples / rig.sample_rate, 1 / rig.fix_rate)
        # A moving source is reported where it is at the interval's end, not its middle.
        self._ahead = 0.0 if rig.source.may_rest else 0.5 - 0.5 / rig.window_samples
        self._thresholds = self.double.thresholds
        self._tracker = self.new_tracker()

    def new_tracker(self) -> Tracker:
        return Tracker(self.double)

    def fresh(self) -> Self:
        other = copy.copy(self)
        other._tracker = self.new_tracker()
        return other

    def fill(self, assessor: Assessor, evidence: Evidence, fixes: Fixes) -> None:
        seen = self.observe(fixes, *self.solve_block(self.assessors[self.double], evidence, fixes))
        rows = np.flatnonzero(INFORMATIVE[fixes.code] & np.isfinite(seen.variance)).tolist()
        self.report(fixes, seen, {row: self._tracker.follow(seen, row) for row in rows})

    def observe(
        self, fixes: Fixes, problem: FitProblem, fit: DipoleFit, found: Assessment
    ) -> Observations:
        """What a tracker needs of the rows that `mle` has written into `fixes`."""
        uncertainty, variance = found.uncertainty, found.uncertainty.variance
        motion = 0 * fit.unit_covariance if uncertainty.motion is None else uncertainty.motion
        return Observations(
            fixes.time / self._period,
            problem,
            fit,
            variance,
            np.maximum(variance - (0 if problem.variance is None else problem.variance), 0),
            found.corroboration,
            found.unambiguous,
            motion.T,
            found.lasting.T,
            found.rival_variance,
            None if problem.strength is None else np.log(problem.strength * problem.scale),
        )

    def report(self, fixes: Fixes, seen: Observations, tracks: dict[int, Snapshot | None]) -> None:
        """Overwrite the fixes of these rows with their tracks."""
        kept = {row: track for row, track in tracks.items() if track}
        if not kept:
            return
        ndim, thresholds, rows = self.rig.dimensions, self._thresholds, np.array(list(kept))
        times, states, covariances, bias, corroborated = map(
            np.array, zip(*kept.values(), strict=True)
        )
        steps = transition(ndim, (seen.time[rows] - times + self._ahead)[:, None, None])
        states = free = (steps @ states[..., None])[..., 0]
        covariances = steps @ covariances @ steps.swapaxes(1, 2)
        covariance, contradicted = covariances[:, :ndim, :ndim].T, np.zeros(len(rows), bool)
        if seen.stated is not None:
            stated = seen.stated[rows]
            states = constrain_strength(free, covariances, ndim, stated, thresholds.strength_gate)
            contradicted = np.abs(stated - states[:, ndim]) > thresholds.strength_tolerance
            step = (states - free).T[:ndim]
            covariance = covariance * PADDED_SHRINK + step[:, None] * step
        inverse_range_squared = seen.fit.inverse_range_squared[rows]
        covariance = covariance + (bias + seen.motion[rows]).T
        position = self.double.confine(states.T[:ndim])
        variance = covariance.trace() + seen.rival_variance[rows]
        failures = {
            Reason.OUTSIDE_REGION: ~self.double.contains(states.T[:ndim]),
            Reason.STRENGTH: contradicted,
            Reason.ONE_SENSOR: ~corroborated,
            Reason.IMPRECISE: variance * inverse_range_squared >= thresholds.precision**2,
        }
        code = np.select(list(failures.values()), list(failures), Reason.OK)
        curvature = second_order_variance(covariance.trace(), inverse_range_squared)
        covariance += np.eye(ndim)[..., None] * curvature

        # A window that the filter passed over keeps its own fix if it contradicts the track.
        apart = position - seen.fit.position[:, rows]
        both = covariance + fixes.covariance[rows, :ndim, :ndim].T
        cost = dot(apart, solve(np.concatenate([both, apart[:, None]], axis=1))[:, 0])
        agree = (times == seen.time[rows]) | (cost < JUMP)
        rows, covariance = rows[agree], covariance[..., agree].T + seen.lasting[rows[agree]]
        fixes.code[rows], fixes.position[rows, :ndim] = code[agree], position.T[agree]
        fixes.covariance[rows, :ndim, :ndim] = (covariance + covariance.swapaxes(1, 2)) / 2
        fixes.strength[rows] = np.exp(states[agree, ndim])
