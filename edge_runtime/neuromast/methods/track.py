"""`track`: `mle` with memory.

Each window is linearised at the predicted position, which keeps a weak signal's measurements
unbiased. A stated strength is applied to the filter's output alone, so that the evidence against a
wrong one adds up over time.
"""

import copy
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes, Reason
from neuromast.methods.base import Method
from neuromast.methods.bias import ResidualAverage
from neuromast.methods.covariance import PADDED_SHRINK, widen_for_nonlinearity
from neuromast.methods.fit import Fit, Fitter, Problem
from neuromast.methods.mle import Mle
from neuromast.methods.motion import MotionFilter
from neuromast.methods.search import SearchTable
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds

# Windows that `mle` cannot use alone, but that still inform a track.
INFORMATIVE = (
    *(Reason.OK, Reason.IMPRECISE, Reason.OUTSIDE_REGION),
    *(Reason.AMBIGUOUS, Reason.ONE_SENSOR),
)
# The track is dropped after this many periods without a measurement.
LONGEST_COAST = 5.0
# The prediction serves to linearise at while the error of doing so, the step's square over the
# distance, stays under this many deviations of the measurement.
LINEAR = 1.0
# Intervals over which a moving source's misfit is remembered.
MISFIT_MEMORY = 16
# Chance alone raises their mean variance above the noise's by up to this factor.
CHANCE_EXCESS = 2.0
# The power that sensors beyond the loudest feel is summed over windows, with this memory. Noise
# alone gives a window about this many variances of it.
CORROBORATION_MEMORY, CHANCE_CORROBORATION = 0.75, 3.0


class Window(NamedTuple):
    """One row, as `mle` saw it alone. Variances are on the scale of the problem's data."""

    problem: Problem
    fit: Fit
    variance: float
    bias_variance: float
    """The part of `variance` that noise does not explain."""
    excess_weight: float
    corroboration: float
    """The fitted power beyond the loudest sensor, in noise variances."""

    @property
    def ambiguous(self) -> bool:
        return self.fit.ambiguous is not None and bool(self.fit.ambiguous[0])


class Measurement(NamedTuple):
    """Position and log strength, from one window."""

    state: Array
    covariance: Array
    residual: Array


class Track(Mle):
    name = "track"

    def __init__(self, rig: Rig, table: SearchTable | None = None) -> None:
        super().__init__(rig, table)
        seconds = rig.window_samples / rig.sample_rate
        self._period = max(seconds, 1 / rig.fix_rate)
        # Overlapping windows share their noise, so each counts for less.
        self._overlap = self._period * rig.fix_rate
        # A moving source is reported where it is at the interval's end, not its middle.
        self._ahead = 0.0 if rig.source.vibrating else 0.5 - 0.5 / rig.window_samples
        # On an array with false minima, a moving source crosses places where two paths fit alike.
        # A track may go on along the wrong one, so it only refines the fixes that `mle` accepts.
        self._validates = rig.source.vibrating or self.table.starts == 1
        self._thresholds = Thresholds.of(rig)
        self._swing_floor = self.assessors[self.double].covariance_model.swing_floor
        self._forget()

    def _forget(self) -> None:
        self._filter: MotionFilter | None = None
        self._last_time = self._corroboration = 0.0
        self._residuals = ResidualAverage(len(self.rig.channels))
        self._usual_misfit, self._intervals = np.zeros(2), 0

    def fresh(self) -> Method:
        other = copy.copy(self)
        other._forget()
        return other

    def fill(self, fitter: Fitter, evidence: Evidence, fixes: Fixes) -> None:
        problem, fit, uncertainty = self.solve_block(self.double, evidence, fixes)
        lasting = variance = uncertainty.variance
        if not self.rig.source.vibrating and problem.variance is not None:
            lasting = self._usual_variance(variance, problem.variance)
            # In a wake an interval may fit by chance, so none is trusted more than is usual.
            widening = np.maximum(lasting / variance, 1)
            variance = variance * widening
            fixes.covariance[:] *= widening[:, None, None]
            spread = fit.unit_covariance.trace() * variance * fit.inverse_range_squared
            imprecise = (widening > 1) & (spread >= self._thresholds.precision**2)
            fixes.code[fixes.valid & imprecise] = Reason.IMPRECISE
        # What noise does not explain is a fault of the model, which no averaging removes.
        bias = np.maximum(lasting - (0 if problem.variance is None else problem.variance), 0)
        corroboration = (uncertainty.corroborating_power - fit.misfit) / uncertainty.noise
        columns = np.array([variance, bias, uncertainty.excess_weight, corroboration])
        for row in np.flatnonzero(np.isin(fixes.code, INFORMATIVE) & np.isfinite(variance)):
            one = np.array([row])
            window = Window(problem.take(one), fit.take(one), *columns[:, row].tolist())
            try:
                self._follow(fixes[row : row + 1], window)
            except np.linalg.LinAlgError:
                self._filter = None

    def _usual_variance(self, variance: Array, noise: Array) -> Array:
        """The last intervals' variance, against the noise or the signal, whichever is less."""
        units = np.column_stack([noise, np.ones(len(noise))])
        logs = np.log(variance[:, None] / units)
        for row in np.flatnonzero(np.isfinite(logs).all(axis=1)):
            self._intervals = min(self._intervals + 1, MISFIT_MEMORY)
            self._usual_misfit += (logs[row] - self._usual_misfit) / self._intervals
            logs[row] = self._usual_misfit
        return (np.exp(logs) * units / [CHANCE_EXCESS, 1]).min(axis=1)

    def _follow(self, fix: Fixes, window: Window) -> None:
        """Update the track with one window, and overwrite the fix that `mle` made of it."""
        ndim, problem = self.rig.dimensions, window.problem
        distance = float(window.fit.inverse_range_squared[0] ** -0.5)
        periods = (fix.time[0] - self._last_time) / self._period
        track = self._filter if periods <= LONGEST_COAST else None
        stated = None if problem.strength is None else np.log(problem.strength * problem.scale)[0]
        unambiguous = not window.ambiguous
        measurement = None
        if track is not None:
            track.predict(periods, distance)
            predicted = self._constrain(*track.estimate(), stated)[0][:ndim, None]
            measurement = self._measure(window, self.double.confine(predicted))
        if measurement is None and unambiguous:
            measurement = self._measure(window, window.fit.position)
        self._filter, self._last_time = None, fix.time[0]
        if measurement is None:
            return
        state, noise, _ = measurement
        if track is None or not track.update(state, noise * self._overlap):
            if unambiguous:
                self._filter = MotionFilter(state, noise, distance, self.rig.source.vibrating)
                self._corroboration = 0.0
                self._remember(window, measurement, 1.0)
            return
        self._filter = track
        gain = track.estimate()[1][:ndim, :ndim].trace() / noise[:ndim, :ndim].trace()
        self._remember(window, measurement, min(gain / self._overlap, 1.0))
        unseen = self._residuals.bias_variance(problem.degrees_of_freedom[0], window.excess_weight)
        bias = max(unseen, window.bias_variance) / window.variance * noise[:ndim, :ndim]
        bias += np.eye(ndim) * self._swing_floor(window.fit.inverse_range_squared)
        if fix.valid[0] or self._validates:
            self._report(fix, track, stated, bias, distance)

    def _remember(self, window: Window, measurement: Measurement, gain: float) -> None:
        problem = window.problem
        noise = 0.0 if problem.variance is None else problem.variance[0] * self._overlap
        self._residuals.add(problem.data[:, 0], measurement.residual, noise, gain)
        felt = min(window.corroboration, 4 * self._thresholds.corroboration) - CHANCE_CORROBORATION
        self._corroboration = CORROBORATION_MEMORY * self._corroboration + felt

    def _measure(self, window: Window, position: Array) -> Measurement | None:
        """The window linearised at `position`, or None if that is too far off."""
        ndim, problem = self.rig.dimensions, window.problem
        # Against a strength of one, the fit's strength error is minus its log strength.
        fit = self.double.descend(problem._replace(strength=1 / problem.scale), position, 1)
        assert fit.constraint_step is not None
        step = (fit.step - fit.constraint_step)[:, 0]
        jacobian, data = fit.jacobian[..., 0], problem.data[:, 0]
        normal, projections = jacobian @ jacobian.T, jacobian @ data
        moment = np.linalg.solve(normal[:ndim, :ndim], projections[:ndim])
        wanted = np.eye(ndim + 1, self.rig.unknowns, ndim)
        wanted[ndim, :ndim] = moment / (moment @ moment)
        inverse = np.linalg.inv(normal)
        noise = wanted @ inverse @ wanted.T * window.variance
        floor = self._swing_floor(fit.inverse_range_squared)[0]
        error = (step @ step) ** 2 * fit.inverse_range_squared[0]
        if not error <= LINEAR**2 * (noise[:ndim, :ndim].trace() + floor):
            return None
        # A position that fits clearly worse than the window's best is a false minimum.
        if fit.misfit[0] > window.fit.misfit[0] + self._thresholds.rival_cost * window.variance:
            return None
        noise += np.diag([floor] * ndim + [floor * fit.inverse_range_squared[0]])
        state = np.r_[position[:, 0] + step, -fit.strength_error]
        return Measurement(state, noise, data - projections @ inverse @ jacobian)

    def _report(
        self, fix: Fixes, track: MotionFilter, stated: float | None, bias: Array, distance: float
    ) -> None:
        ndim = self.rig.dimensions
        free, free_covariance = track.estimate(self._ahead)
        state, contradicted = self._constrain(free, free_covariance, stated)
        constraint_step = (state - free)[:ndim]
        covariance = free_covariance[:ndim, :ndim] * (1 if stated is None else PADDED_SHRINK)
        covariance += np.outer(constraint_step, constraint_step) + bias
        position = self.double.confine(state[:ndim, None])[:, 0]
        if (position != state[:ndim]).any():
            fix.code[0] = Reason.OUTSIDE_REGION
        elif contradicted:
            fix.code[0] = Reason.STRENGTH
        elif self._corroboration < 2 * self._thresholds.corroboration:
            fix.code[0] = Reason.ONE_SENSOR
        else:
            precise = covariance.trace() < (self._thresholds.precision * distance) ** 2
            fix.code[0] = Reason.OK if precise else Reason.IMPRECISE
        widen_for_nonlinearity(covariance, distance**-2)
        fix.position[0, :ndim] = position
        fix.covariance[0, :ndim, :ndim] = (covariance + covariance.T) / 2
        fix.strength[0] = np.exp(state[ndim])

    def _constrain(
        self, state: Array, covariance: Array, stated: float | None
    ) -> tuple[Array, bool]:
        """The state given the stated log strength, and whether the data contradict that."""
        if stated is None:
            return state, False
        error = stated - state[-1]
        if error**2 > self._thresholds.strength_gate * covariance[-1, -1]:
            return state, abs(error) > self._thresholds.strength_tolerance
        return state + covariance[-1] * (error / covariance[-1, -1]), False
