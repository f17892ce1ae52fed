"""The memory of one source, updated window by window.

Each window is linearised at the predicted position, which keeps a weak signal's measurements
unbiased.
"""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.fit.fitter import DipoleFit, Fitter
from neuromast.methods.fit.projection import FitProblem, linearise
from neuromast.methods.fit.strength import hold_strength
from neuromast.methods.integrity.errors import USUAL_SWING
from neuromast.methods.integrity.hypotheses import likelihood_ratio, threshold
from neuromast.methods.tracker.bias import ResidualAverage
from neuromast.methods.tracker.motion import MotionFilter

# The track is dropped after this many periods without a measurement.
LONGEST_COAST = 5.0
# A window that comes under this share of a period after the last shares 7/8 of its samples, and is
# passed over.
SHORTEST_STEP = 0.12
# The power that sensors beyond the loudest feel is summed over windows, with this memory. Noise
# alone gives a window about this many variances of it.
CORROBORATION_MEMORY, CHANCE_CORROBORATION = 0.75, 3.0


class Observations(NamedTuple):
    """Rows as `mle` saw each alone. Variances are (n,), on the scale of the problem's data."""

    time: Array
    """In periods: the longer of a window and the time between fixes."""
    problem: FitProblem
    fit: DipoleFit
    variance: Array
    bias_variance: Array
    """The part of `variance` that noise does not explain."""
    corroboration: Array
    """The fitted power beyond the loudest sensor, in noise variances."""
    unambiguous: Array
    motion: Array
    """The covariance of the source's path within the window, (n, dimensions, dimensions)."""
    lasting: Array
    """That of the known errors and the rivals that won."""
    rival_variance: Array
    stated: Array | None
    """The log of the stated strength."""


class Snapshot(NamedTuple):
    """A track after an update."""

    time: float
    state: Array
    """Position, log strength and velocity per period."""
    covariance: Array
    bias: Array
    """The covariance of the position's error that no averaging removes."""
    corroborated: bool


class Measurement(NamedTuple):
    """Position and log strength, from one window."""

    state: Array
    covariance: Array
    residual: Array


class Tracker:
    def __init__(self, fitter: Fitter) -> None:
        self._fitter, self._swing = fitter, fitter.rig.source.amplitude or USUAL_SWING
        self._least_ratio = threshold(fitter.rig.unknowns)
        self._rig, self._ndim, self._thresholds = fitter.rig, fitter.ndim, fitter.thresholds
        self._filter: MotionFilter | None = None
        self._residuals = ResidualAverage(len(fitter.rig.channels))
        self._time, self._corroboration = -np.inf, 0.0
        self._snapshot: Snapshot | None = None
        self._wanted = np.eye(fitter.ndim + 1, fitter.rig.unknowns, fitter.ndim)

    def follow(self, seen: Observations, row: int) -> Snapshot | None:
        """The track after this row. None while it rests on one window alone."""
        periods = seen.time[row] - self._time
        if self._filter is None or periods >= SHORTEST_STEP:
            try:
                self._snapshot = self._update(seen, row, periods)
            except np.linalg.LinAlgError:
                self._filter = self._snapshot = None
            self._time = seen.time[row]
        return self._snapshot

    def _update(self, seen: Observations, row: int, periods: float) -> Snapshot | None:
        ndim, one = self._ndim, slice(row, row + 1)
        problem, distance = seen.problem.take(one), seen.fit.inverse_range_squared[row] ** -0.5
        unambiguous = seen.unambiguous[row]
        track, self._filter = self._filter if periods <= LONGEST_COAST else None, None
        measurement = None
        if track is not None:
            track.predict(periods, distance)
            state, covariance = (part[None] for part in track.estimate())
            if seen.stated is not None:
                gate = self._thresholds.strength_gate
                state = constrain_strength(state, covariance, ndim, seen.stated[one], gate)
            measurement = self._measure(seen, row, problem, self._fitter.confine(state.T[:ndim]))
        if measurement is None and unambiguous:
            measurement = self._measure(seen, row, problem, seen.fit.position[:, one])
        if measurement is None:
            return None
        state, noise, residual = measurement
        unit_bias, bias = noise[:ndim, :ndim] / seen.variance[row], 0.0
        noise[:ndim, :ndim] += seen.motion[row]
        # Overlapping windows share their noise, so each counts for less.
        overlap = max(1.0, 1 / periods)
        if track is None or not track.update(state, noise * overlap):
            if unambiguous:
                self._filter = MotionFilter(state, noise, distance, self._rig.source.may_rest)
                self._corroboration = 0.0
                self._remember(seen, row, residual, 1.0, 1.0)
            return None
        self._filter, (state, covariance) = track, track.estimate()
        gain = covariance[:ndim, :ndim].trace() / noise[:ndim, :ndim].trace() / overlap
        self._remember(seen, row, residual, min(gain, 1.0), overlap)
        # A moving source passes other sensors all the time, so their errors do not last.
        if self._rig.source.may_rest:
            shown = self._residuals.bias_variance(problem.degrees_of_freedom[0])
            bias = max(seen.bias_variance[row], shown)
        # A sum with the memory λ varies 1/√(1 − λ²) times as much as one window does.
        corroborated = (
            self._corroboration * (1 - CORROBORATION_MEMORY**2) ** 0.5 > self._least_ratio
        )
        return Snapshot(seen.time[row], state, covariance, bias * unit_bias, corroborated)

    def _remember(
        self, seen: Observations, row: int, residual: Array, gain: float, overlap: float
    ) -> None:
        problem = seen.problem
        noise = 0.0 if problem.variance is None else problem.variance[row] * overlap
        self._residuals.add(problem.data[:, row], residual, noise, gain)
        felt = min(seen.corroboration[row], self._least_ratio / (1 - CORROBORATION_MEMORY))
        felt -= CHANCE_CORROBORATION
        self._corroboration = CORROBORATION_MEMORY * self._corroboration + felt

    def _measure(
        self, seen: Observations, row: int, problem: FitProblem, position: Array
    ) -> Measurement | None:
        """The window linearised at `position`, or None if that is too far off."""
        ndim, variance = self._ndim, seen.variance[row]
        here = linearise(self._fitter.response, problem, position)
        solved = here.inverse()[..., 0]
        change, inverse, moment = solved[:, 0], solved[:, 1:], here.coefficients[:, 0]
        residual, step = here.residual[:, 0] - change @ here.jacobian[..., 0], change[ndim:]
        inverse_range_squared = here.inverse_range_squared[0]
        power, wanted = moment @ moment, self._wanted.copy()
        wanted[ndim, :ndim] = moment / power
        noise = wanted @ inverse @ wanted.T * variance
        floor = self._swing**4 * inverse_range_squared
        # Linearising errs by about the step's square over the distance.
        if not (step @ step) ** 2 * inverse_range_squared <= noise[:ndim, :ndim].trace() + floor:
            return None
        # A position that fits clearly worse than the window's best is a false minimum.
        ratio = likelihood_ratio(residual @ residual, seen.fit.misfit[row], variance)
        if ratio > self._least_ratio:
            return None
        noise += np.diag([floor] * ndim + [floor * inverse_range_squared])
        state = wanted @ change
        state[:ndim] += position[:, 0]
        state[ndim] += np.log(np.sqrt(power) * problem.scale[0])
        return Measurement(state, noise, residual)


def constrain_strength(
    states: Array, covariances: Array, ndim: int, stated: Array, gate: float
) -> Array:
    """States (n, ...) given the stated log strength, where that is within `gate` variances."""
    error, variance = stated - states[:, ndim], covariances[:, ndim, ndim]
    cross = covariances[:, ndim].T
    return hold_strength(states.T, cross, error, variance, lambda cost: ~(cost <= gate))[0].T
