"""Errors of a known size, which no window reveals and no averaging removes ("consider" parameters).

Each gives a covariance of the position. Those that are known per channel go through the fit's gain
matrix. They widen the ellipse, and make no fix invalid.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.fit.fitter import DipoleFit, Fitter
from neuromast.methods.fit.projection import LEAST_MISFIT, FitProblem
from neuromast.methods.integrity.body import body_variance, least_wake_misfit
from neuromast.physics.linalg import dot, gram, trace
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


def second_order_variance(covariance: Array, inverse_range_squared: Array) -> Array:
    """What the model's curvature adds along each axis, for covariances of the linear model."""
    return SECOND_ORDER * trace(covariance) ** 2 * inverse_range_squared


def model_misfit(rig: Rig, inverse_range_squared: Array) -> Array:
    """The share of the signal's power that one real source may leave unexplained.

    A swing A adds A²/8 times the field's second derivative, which is up to 2 (A/r)² of it.
    """
    swing = rig.source.amplitude or USUAL_SWING
    return LEAST_MISFIT + rig.model_variance + (2 * swing**2 * inverse_range_squared) ** 2


class FittedRows(NamedTuple):
    problem: FitProblem
    fit: DipoleFit
    gain_matrix: Array
    frequency: Array


class KnownErrors:
    def __init__(self, fitter: Fitter) -> None:
        rig = self._rig = fitter.rig
        self._identity: Array = np.eye(fitter.ndim, dtype=fitter.dtype)[..., None]
        self.planes = (
            []
            if rig.calibrated
            else plane_responses(rig, rig.channel_weights, PLANE_TOLERANCE, fitter.dtype)
        )
        table: dict[Callable[[FittedRows], Array], bool] = {
            self._gains: not rig.calibrated,
            self._planes: bool(self.planes),
            self._swing: not rig.source.has_wake,
            self._body: rig.source.has_wake,
        }
        self._rows = [row for row, applies in table.items() if applies]

    def covariance(
        self, problem: FitProblem, fit: DipoleFit, gain_matrix: Array, frequency: Array
    ) -> Array:
        solution = FittedRows(problem, fit, gain_matrix, frequency)
        total = self._rows[0](solution)
        for row in self._rows[1:]:
            total += row(solution)
        return total

    def _gains(self, solution: FittedRows) -> Array:
        shifts = solution.gain_matrix * solution.problem.data
        return gram(shifts, shifts) * GAIN_TOLERANCE**2

    def _planes(self, solution: FittedRows) -> Array:
        problem, fit, gain_matrix, _ = solution
        changes = np.array([plane.readings(fit.position, fit.moment) for plane in self.planes])
        shifts = gram(gain_matrix, problem.weigh(changes))
        return gram(shifts, shifts)

    def _swing(self, solution: FittedRows) -> Array:
        """A swing A shifts a fix by up to A²/r.

        The strength is πfa³A. Where neither it nor the model's error is stated, the sphere may
        swing by its own radius a.
        """
        (problem, fit, _, frequency), source = solution, self._rig.source
        variance = (source.amplitude or USUAL_SWING) ** 4 * fit.inverse_range_squared
        if source.amplitude or self._rig.calibrated:
            return self._identity * variance
        frequency = np.where(frequency > 0, frequency, source.nominal_frequency)
        fourth_power: Array = (
            np.sqrt(dot(fit.moment, fit.moment)) * problem.scale / (math.pi * frequency)
        )
        most = (
            MOST_SWING_VARIANCES * trace(fit.unit_covariance) * problem.noise_variance(fit.misfit)
        )
        return self._identity * np.maximum(
            np.minimum(fourth_power * fit.inverse_range_squared, most), variance
        )

    def _body(self, solution: FittedRows) -> Array:
        problem, fit = solution[:2]
        spare = problem.degrees_of_freedom
        shown = problem.noise_variance(fit.misfit) * np.maximum(spare, 1)
        share = np.minimum(shown / least_wake_misfit(spare), 1)
        variance = body_variance(self._rig.source.radius, fit.inverse_range_squared)
        return self._identity * (share * variance)
