"""The covariance that one window's own data show, and the noise that its fit is judged against."""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.methods.fit.fitter import DipoleFit, Fitter
from neuromast.methods.fit.projection import FitProblem
from neuromast.physics.linalg import dot, gram, solve
from neuromast.thresholds import noise_bound, residual_limits

# Noise counts as correlated from this ratio of its measured effect to its expected one. That is
# 1 + 2√(2/48), for the 48 draws of the side bins.
CORRELATED = 1.4
# With a stated strength the ellipse is padded along the range. It then holds the truth too often
# unless the rest shrinks, here most of the way to 3.84/5.99, the ratio of χ²'s 95% points for
# one dimension and two.
PADDED_SHRINK = 0.75
# A change within the window counts as motion once it passes χ²'s 93% point for its three parts.
MOTION_GATE = 7.0


class Uncertainty(NamedTuple):
    """Per row, with powers on the scale of the problem's data, whose own power is 1."""

    covariance: Array
    """Of the position, (dimensions, dimensions, n), in m²."""
    variance: Array
    """The noise variance that the covariance rests on."""
    noise: Array
    """The noise variance along the fitted pattern."""
    test_variance: Array
    """The same or what the residual shows, raised to Student's tail where few draws measure it."""
    allowed_misfit: Array
    motion: Array | None
    """The part of `covariance` that is the source's own path within the window."""
    unsteady: Array | None
    """Whether the source clearly moved within the window. None if that cannot show."""


class CovarianceModel:
    def __init__(self, fitter: Fitter) -> None:
        rig = fitter.rig
        self._rig, self._thresholds, self._ndim = rig, fitter.thresholds, fitter.ndim
        # Looking the limits up is quicker than computing them.
        self._limits = residual_limits(rig).astype(fitter.dtype)
        self._has_wake, self._model_variance = rig.source.has_wake, rig.model_variance

    def estimate(
        self, evidence: Evidence, problem: FitProblem, fit: DipoleFit, gain_matrix: Array
    ) -> Uncertainty:
        noise = tested = problem.noise_variance(fit.misfit)
        variance, allowed_misfit = self._from_residual(problem, fit.misfit)
        if self._model_variance:
            variance += self._model_variance * np.square(problem.data).max(axis=0)
        covariance = fit.unit_covariance * variance
        motion = unsteady = None
        if isinstance(evidence, ToneEvidence):
            effects = self._noise_effects(problem, fit, gain_matrix)
            noise, student = self._add_correlated_noise(evidence, problem, effects, covariance)
            tested = np.maximum(tested, noise * student)
            variance = covariance.trace() / fit.unit_covariance.trace()
            motion, unsteady = self._motion(evidence, effects, covariance, noise)
        elif problem.variance is not None and not self._has_wake:
            noise = problem.variance
        # A weak signal cannot expose a wrong strength, so the ellipse never relies on it.
        if fit.constraint_step is not None:
            covariance *= PADDED_SHRINK
            covariance += fit.constraint_step[:, None] * fit.constraint_step
        if motion is not None:
            covariance += motion
        return Uncertainty(covariance, variance, noise, tested, allowed_misfit, motion, unsteady)

    def _from_residual(self, problem: FitProblem, misfit: Array) -> tuple[Array, Array]:
        """The variance behind the ellipse, and the misfit allowed.

        What noise cannot explain counts in full, since the fit may have absorbed as much again.
        """
        bound, plausible, unmeasured, student = self._limits.take(
            problem.degrees_of_freedom.astype(np.intp), axis=1, mode="clip"
        )
        noise = problem.variance
        if noise is None:
            return misfit * student, unmeasured
        expected = noise * plausible
        if self._model_variance:
            expected += self._model_variance
        allowed = unmeasured if self._has_wake else self._thresholds.misfit_share
        return noise + np.maximum(misfit - expected, 0), noise * bound + allowed

    def _noise_effects(self, problem: FitProblem, fit: DipoleFit, gain_matrix: Array) -> Array:
        """What a unit in each channel does to the position, and lastly along the fitted pattern.

        It is (n, channels, dimensions + 1).
        """
        weights = self._rig.channel_weights[:, None] / problem.scale
        if problem.weights is not None:
            weights = weights * problem.weights
        pattern = dot(fit.jacobian[: self._ndim], fit.moment[:, None])
        return (np.concatenate([gain_matrix, pattern[None]]) * weights).T

    def _add_correlated_noise(
        self, evidence: ToneEvidence, problem: FitProblem, effects: Array, covariance: Array
    ) -> tuple[Array, Array]:
        """Turbulence is alike at neighbouring sensors, so it can mimic or shift a source.

        Widen `covariance` by what the noise samples do to the position. Return the noise along
        the fitted pattern, and the factor on it that keeps noise from passing for a source.
        """
        assert problem.variance is not None
        ndim, thresholds = self._ndim, self._thresholds
        shifts = evidence.noise_samples @ effects
        products = (shifts.swapaxes(1, 2) @ shifts).T / shifts.shape[1]
        measured, along = products[:ndim, :ndim], products[ndim, ndim]
        ratio = solve(np.concatenate([covariance, measured], axis=1)).trace() / ndim
        covariance += measured * np.clip(ratio - CORRELATED, 0, 1)
        draws = evidence.noise_degrees_of_freedom
        student = draws * (thresholds.detection_tail ** (-2 / draws) - 1) / thresholds.detection
        return np.maximum(along, problem.variance), np.maximum(student, 1)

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
