"""The covariance of a fitted position, and the noise that the fit is judged against."""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.methods.fit.fitter import Fit, Fitter, Problem, noise_variance
from neuromast.methods.integrity.body import body_variance, least_wake_misfit
from neuromast.physics.linalg import dot, gram, solve, trace
from neuromast.thresholds import noise_bound, residual_limits

# Sensor errors gather in the loudest channels, where the fit absorbs them. The residual that noise
# cannot explain is scaled from the other channels' power to theirs, by this factor at most.
MOST_EXCESS_WEIGHT = 10.0
# Noise counts as correlated from this ratio of its measured effect to its expected one.
CORRELATED = 1.4
# The point dipole ignores the sphere's swing A. That shifts a fix by up to this times A²/distance,
# and by no more than A/10.
SWING_SHIFT = 1.0
DEFAULT_SWING = 0.002
# With a stated strength the ellipse is padded along the range. It then holds the truth too often
# unless the rest shrinks, here part of the way from χ²'s 95% point for two dimensions to one's.
PADDED_SHRINK = 0.75
# A change within the window counts as motion once it passes this many of its own variances.
MOTION_GATE = 7.0
# The model is not linear across a wide ellipse. With r² its variance over the distance squared, the
# ellipse grows by this many r² of itself,
NONLINEAR_GROWTH = 25.0
# and across by this many r² of its variance, since the valley of good fits bends.
NONLINEAR_BEND = 4.0
# A fix with a larger r² is not valid, and its ellipse is widened no further.
MOST_NONLINEAR = 0.04
# A channel that the background explains wholly keeps this share, so that nothing divides by zero.
LEAST_ROOM = 1e-4


def widen_for_nonlinearity(covariance: Array, inverse_range_squared: Array | float) -> None:
    """In place, for covariances (dimensions, dimensions, ...) from the linear model."""
    variance = trace(covariance)
    relative = np.minimum(variance * inverse_range_squared, MOST_NONLINEAR)
    covariance *= 1 + NONLINEAR_GROWTH * relative
    bend = NONLINEAR_BEND * relative * variance
    for axis in range(len(covariance)):
        covariance[axis, axis] += bend


class Uncertainty(NamedTuple):
    """Per row, with powers on the scale of the problem's data, whose own power is 1."""

    covariance: Array
    """Of the position, (dimensions, dimensions, n), in m²."""
    variance: Array
    """The noise variance that the covariance rests on."""
    noise: Array
    """The noise variance along the fitted pattern."""
    detection: Array | float
    """The SNR that a source needs."""
    allowed_misfit: Array
    corroborating_power: Array
    """The data's power without its loudest sensor."""
    excess_weight: Array
    """The variance that each unit of unexplained residual adds."""
    motion: Array | None
    """The part of `covariance` that is the source's own path within the window."""
    unsteady: Array | None
    """Whether the source clearly moved within the window. None if that cannot show."""
    body: Array
    """The variance of a moving body's centre about its dipole, which `covariance` leaves out."""


class CovarianceModel:
    def __init__(self, fitter: Fitter) -> None:
        rig = fitter.rig
        self._rig, self._thresholds, self._ndim = rig, fitter.thresholds, fitter.ndim
        swing = rig.source.amplitude or DEFAULT_SWING
        self.swing_variance = (SWING_SHIFT * swing**2) ** 2
        self.most_swing_variance = (swing / 10) ** 2
        self._identity = np.eye(fitter.ndim, dtype=fitter.dtype)[:, :, None]
        # Looking the limits up is quicker than computing them.
        self._limits = residual_limits(rig).astype(fitter.dtype)
        self._has_wake, self._model_variance = rig.source.has_wake, rig.model_variance
        # Of the sorted powers: the loudest, and all but as many loud ones as there are unknowns.
        rank = np.arange(len(rig.channels))[::-1]
        self._ranked_sums = np.array([rank == 0, rank >= rig.unknowns], fitter.dtype)
        self._sensors = rig.sensor_masks.astype(fitter.dtype)
        most = max(len(sensor.channels) for sensor in rig.sensors)
        self._channels_of = np.array([np.resize(s.channels, most) for s in rig.sensors])

    def estimate(self, evidence: Evidence, problem: Problem, fit: Fit) -> Uncertainty:
        powers = np.square(problem.data.T, order="C")
        if problem.background is None:
            corroborating = 1 - np.maximum.reduce(self._sensors.dot(powers.T))
        else:
            corroborating = self._without_loudest_sensor(problem)
        powers.sort()
        loudest, quieter = self._ranked_sums.dot(powers.T)
        weight = np.minimum(loudest / quieter, MOST_EXCESS_WEIGHT)
        variance, noise, allowed_misfit = self._from_residual(problem, fit.misfit, weight)
        if self._model_variance:
            variance += self._model_variance * loudest
        covariance = fit.unit_covariance * variance
        detection: Array | float = self._thresholds.detection
        motion = unsteady = None
        if isinstance(evidence, ToneEvidence):
            effects = self._noise_effects(problem, fit)
            noise, detection = self._add_correlated_noise(evidence, problem, effects, covariance)
            variance = covariance.trace() / fit.unit_covariance.trace()
            motion, unsteady = self._motion(evidence, effects, covariance, noise)
        # A weak signal cannot expose a wrong strength, so the ellipse never relies on it.
        if fit.constraint_step is not None:
            covariance *= PADDED_SHRINK
            covariance += fit.constraint_step[:, None] * fit.constraint_step
        if motion is not None:
            covariance += motion
        # A step leaves an error of about its square over the distance.
        step_squared = dot(fit.step, fit.step)
        unconverged = step_squared * step_squared * fit.inverse_range_squared
        covariance += self._identity * (self.swing_floor(fit.inverse_range_squared) + unconverged)
        return Uncertainty(
            covariance,
            variance,
            noise,
            detection,
            allowed_misfit,
            corroborating,
            weight,
            motion,
            unsteady,
            self._body(problem, fit),
        )

    def _body(self, problem: Problem, fit: Fit) -> Array:
        if not self._has_wake:
            return np.zeros_like(fit.misfit)
        spare = problem.degrees_of_freedom
        shown = noise_variance(problem, fit.misfit) * np.maximum(spare, 1)
        share = np.minimum(shown / least_wake_misfit(spare), 1)
        return share * body_variance(self._rig.source.radius, fit.inverse_range_squared)

    def swing_floor(self, inverse_range_squared: Array | float) -> Array:
        """The variance that the sphere's own swing adds along each axis."""
        return np.minimum(self.swing_variance * inverse_range_squared, self.most_swing_variance)

    def _without_loudest_sensor(self, problem: Problem) -> Array:
        """Taking out a background spreads one channel's fault over the others, so undo that too."""
        assert problem.background is not None
        rest, rows = problem.data.copy(), np.arange(problem.data.shape[1])
        basis = np.atleast_3d(problem.background)
        basis = np.broadcast_to(basis, (len(basis), *rest.shape))
        room = np.maximum(1 - dot(basis, basis), LEAST_ROOM)
        for channel in self._channels_of[(self._sensors @ (rest * rest / room)).argmax(axis=0)].T:
            fault = -dot(basis, basis[:, channel, rows][:, None])
            fault[channel, rows] += 1
            power = dot(fault, fault)
            fault *= (power > LEAST_ROOM) / np.sqrt(power + LEAST_ROOM**2)
            rest -= fault * dot(fault, rest)
            basis = np.concatenate([basis, fault[None]])
        return dot(rest, rest)

    def _from_residual(
        self, problem: Problem, misfit: Array, weight: Array
    ) -> tuple[Array, Array, Array]:
        """The variance behind the ellipse, the noise behind the SNR, and the misfit allowed."""
        bound, plausible, unmeasured, student = self._limits.take(
            problem.degrees_of_freedom.astype(np.intp), axis=1, mode="clip"
        )
        noise = problem.variance
        if noise is None:
            return misfit * student, noise_variance(problem, misfit), unmeasured
        expected = noise * plausible
        if self._model_variance:
            expected += self._model_variance
        variance = noise + np.maximum(misfit - expected, 0) * weight
        if not self._has_wake:
            return variance, noise, noise * bound + self._thresholds.misfit_share
        return variance, noise_variance(problem, misfit), noise * bound + unmeasured

    def _noise_effects(self, problem: Problem, fit: Fit) -> Array:
        """What a unit in each channel does to the position, and lastly along the fitted pattern.

        It is (n, channels, dimensions + 1).
        """
        ndim, jacobian = self._ndim, fit.jacobian
        weights = self._rig.channel_weights[:, None] / problem.scale
        if problem.weights is not None:
            weights = weights * problem.weights
        effects = solve(np.concatenate([gram(jacobian, jacobian), jacobian], axis=1))[ndim:]
        pattern = dot(jacobian[:ndim], fit.moment[:, None])
        return (np.concatenate([effects, pattern[None]]) * weights).T

    def _add_correlated_noise(
        self, evidence: ToneEvidence, problem: Problem, effects: Array, covariance: Array
    ) -> tuple[Array, Array]:
        """Turbulence is alike at neighbouring sensors, so it can mimic or shift a source.

        Widen `covariance` by what the noise samples do to the position. Return the noise along
        the fitted pattern, and the SNR that a source then needs.
        """
        assert problem.variance is not None
        ndim, thresholds = self._ndim, self._thresholds
        shifts = evidence.noise_samples @ effects
        products = (shifts.swapaxes(1, 2) @ shifts).T / shifts.shape[1]
        measured, along = products[:ndim, :ndim], products[ndim, ndim]
        ratio = solve(np.concatenate([covariance, measured], axis=1)).trace() / ndim
        covariance += measured * np.clip(ratio - CORRELATED, 0, 1)
        draws = evidence.noise_degrees_of_freedom
        student = draws * (thresholds.detection_tail ** (-2 / draws) - 1)
        return np.maximum(along, problem.variance), np.maximum(student, thresholds.detection)

    def _motion(
        self, evidence: ToneEvidence, effects: Array, covariance: Array, noise: Array
    ) -> tuple[Array, Array]:
        """The covariance of the source's own path within the window, and whether it is clear.

        The amplitudes' change in the window maps to a change of position, as noise does.
        """
        changes, factor = (evidence.modulation @ effects).T, evidence.modulation_noise.T
        shifts, growth = changes[:-1], changes[-1]
        mahalanobis = dot(shifts, solve(np.concatenate([covariance, shifts], axis=1)))
        # A source that comes nearer mostly grows louder, so that counts as a sign of motion too.
        significance = (mahalanobis + growth**2 / noise) / factor
        share = np.maximum(1 - MOTION_GATE / significance, 0)
        motion = gram(shifts * share, shifts) + covariance * (share**2 * factor).sum(axis=0)
        unsteady = significance.sum(axis=0) > noise_bound(np.array(2 * self._ndim + 2))
        return motion, unsteady
