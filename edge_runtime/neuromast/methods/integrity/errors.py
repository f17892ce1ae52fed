"""Errors of a known size, which no window reveals and no averaging removes ("consider" parameters).

Each gives a covariance of the position. Those that are known per channel go through the fit's gain
matrix. They widen the ellipse, and make no fix invalid.
"""

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.fit.fitter import DipoleFit, Fitter
from neuromast.methods.fit.projection import LEAST_MISFIT, FitProblem
from neuromast.methods.integrity.body import body_variance
from neuromast.physics.linalg import dot, gram, trace
from neuromast.physics.response import Response
from neuromast.rig import Rig
from neuromast.rig.response import plane_responses

# What a data sheet and a ruler give a rig that `calibrate` has not written: 3%, and 1 cm.
GAIN_TOLERANCE, PLANE_TOLERANCE = 0.03, 0.01
# The swing, in metres, that is always allowed for where the rig states none.
USUAL_SWING = 0.002
# Samples in an unknown unit make any swing seem large. One of unstated size therefore moves a fix
# by at most three deviations of the noise that the residual shows.
MOST_SWING_VARIANCES = 9.0
# A field that falls as 1/r³ has f″/2f′ = 2/r, so an error ε of the linear model hides another of
# 2ε²/r. At the 95% ellipse's edge ε² is 6σ², so σ² grows by 24 (σ/r)² of itself.
SECOND_ORDER = 24.0


def second_order_variance(variance: Array, inverse_range_squared: Array) -> Array:
    """What the model's curvature adds along each axis, for the linear model's total variance."""
    return SECOND_ORDER * variance * variance * inverse_range_squared


def model_misfit(rig: Rig, inverse_range_squared: Array) -> Array:
    """The share of the signal's power that one real source may leave unexplained.

    A swing A adds A²/8 times the field's second derivative, which is up to 2 (A/r)² of it.
    """
    swing = rig.source.amplitude or USUAL_SWING
    return LEAST_MISFIT + rig.model_variance + (2 * swing**2 * inverse_range_squared) ** 2


class KnownErrors:
    def __init__(self, fitter: Fitter) -> None:
        rig = self._rig = fitter.rig
        self._identity: Array = np.eye(fitter.ndim, dtype=fitter.dtype)[..., None]
        self.planes: list[Response] = []
        """The change in the readings when each plane moves by its tolerance."""
        if not rig.calibrated:
            self.planes = plane_responses(rig, rig.channel_weights, PLANE_TOLERANCE, fitter.dtype)

    def covariance(
        self, problem: FitProblem, fit: DipoleFit, gain_matrix: Array, frequency: Array
    ) -> Array:
        """Of the source's own extent, the gains and the planes, (dimensions, dimensions, n)."""
        if self._rig.source.has_wake:
            total = self._identity * body_variance(self._rig.source.radius, problem, fit)
        else:
            total = self._identity * self._swing(problem, fit, frequency)
        if not self._rig.calibrated:
            shifts = gain_matrix * (GAIN_TOLERANCE * problem.data)
            total += gram(shifts, shifts)
        for plane in self.planes:
            change = problem.weigh(plane.readings(fit.position, fit.moment)[None])
            shifts = gram(gain_matrix, change)
            total += gram(shifts, shifts)
        return total

    def _swing(self, problem: FitProblem, fit: DipoleFit, frequency: Array) -> Array:
        """A swing A shifts a fix by up to A²/r.

        The strength is πfa³A. Where neither it nor the model's error is stated, the sphere may
        swing by its own radius a.
        """
        source, nearness = self._rig.source, fit.inverse_range_squared
        least = (source.amplitude or USUAL_SWING) ** 4 * nearness
        if source.amplitude or self._rig.calibrated:
            return least
        frequency = np.where(frequency > 0, frequency, source.nominal_frequency)
        fourth_power = np.sqrt(dot(fit.moment, fit.moment)) * problem.scale / (np.pi * frequency)
        shown = trace(fit.unit_covariance) * problem.noise_variance(fit.misfit)
        return np.maximum(np.minimum(fourth_power * nearness, MOST_SWING_VARIANCES * shown), least)
