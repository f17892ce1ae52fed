"""The covariance of a fitted position, and the noise that the fit is judged against."""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.methods.fit import Fit, Fitter, Problem, noise_variance
from neuromast.physics.linalg import dot, gram, solve
from neuromast.thresholds import residual_limits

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


class Uncertainty(NamedTuple):
    """Per row, with powers on the scale of the problem's data."""

    covariance: Array
    """Of the position, (dimensions, dimensions, n), in m²."""
    variance: Array
    """The noise variance that the covariance rests on."""
    snr: Array
    """The fitted power over the noise along the fitted pattern."""
    detection: Array | float
    """The SNR that a source needs."""
    allowed_misfit: Array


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
        self._vibrating, self._unknowns = rig.source.vibrating, rig.unknowns

    def estimate(self, evidence: Evidence, problem: Problem, fit: Fit) -> Uncertainty:
        variance, noise, allowed_misfit = self._from_residual(problem, fit.misfit)
        covariance = fit.unit_covariance * variance
        detection: Array | float = self._thresholds.detection
        if evidence.noise_samples is not None:
            noise, detection = self._add_correlated_noise(evidence, problem, fit, covariance)
            variance = covariance.trace() / fit.unit_covariance.trace()
        # A weak signal cannot expose a wrong strength, so the ellipse never relies on it.
        if fit.constraint_step is not None:
            covariance *= PADDED_SHRINK
            covariance += fit.constraint_step[:, None] * fit.constraint_step
        # A step leaves an error of about its square over the distance.
        step_squared = dot(fit.step, fit.step)
        unconverged = step_squared * step_squared * fit.inverse_range_squared
        covariance += self._identity * (self.swing_floor(fit.inverse_range_squared) + unconverged)
        snr = np.abs(1 - fit.misfit) / noise
        return Uncertainty(covariance, variance, snr, detection, allowed_misfit)

    def swing_floor(self, inverse_range_squared: Array) -> Array:
        """The variance that the sphere's own swing adds along each axis."""
        return np.minimum(self.swing_variance * inverse_range_squared, self.most_swing_variance)

    def _from_residual(self, problem: Problem, misfit: Array) -> tuple[Array, Array, Array]:
        """The variance behind the ellipse, the noise behind the SNR, and the misfit allowed."""
        bound, plausible, unmeasured, student = self._limits.take(
            problem.degrees_of_freedom.astype(np.intp), axis=1, mode="clip"
        )
        noise = problem.variance
        if noise is None:
            return misfit * student, noise_variance(problem, misfit), unmeasured
        powers = np.square(problem.data.T, order="C")
        powers.sort()
        weight = powers[:, -1] / np.add.reduce(powers[:, : -self._unknowns], 1)
        excess = np.maximum(misfit - noise * plausible, 0)
        variance = noise + excess * np.minimum(weight, MOST_EXCESS_WEIGHT)
        if self._vibrating:
            return variance, noise, noise * bound + self._thresholds.misfit_share
        return variance, noise_variance(problem, misfit), noise * bound + unmeasured

    def _add_correlated_noise(
        self, evidence: Evidence, problem: Problem, fit: Fit, covariance: Array
    ) -> tuple[Array, Array]:
        """Turbulence is alike at neighbouring sensors, so it can mimic or shift a source.

        Widen `covariance` by what the noise samples do to the position. Return the noise along
        the fitted pattern, and the SNR that a source then needs.
        """
        assert evidence.noise_samples is not None
        assert evidence.noise_degrees_of_freedom is not None
        assert problem.variance is not None
        ndim, thresholds = self._ndim, self._thresholds
        weights = self._rig.channel_weights[:, None] / problem.scale
        if problem.weights is not None:
            weights = weights * problem.weights
        projections = (evidence.noise_samples @ (fit.jacobian * weights).T).T
        along = (dot(projections[:ndim], fit.moment[:, None]) ** 2).mean(axis=0)
        normal = gram(fit.jacobian, fit.jacobian)
        shifts = solve(np.concatenate([normal, projections], axis=1))[ndim:]
        measured = gram(shifts, shifts) / projections.shape[1]
        ratio = solve(np.concatenate([covariance, measured], axis=1)).trace() / ndim
        covariance += measured * np.clip(ratio - CORRELATED, 0, 1)
        draws = evidence.noise_degrees_of_freedom
        student = draws * (thresholds.detection_tail ** (-2 / draws) - 1)
        return np.maximum(along, problem.variance), np.maximum(student, thresholds.detection)
