"""The checks that a solver's fix must pass. Each is written so that NaN fails it."""

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast.methods.covariance import Uncertainty
from neuromast.methods.fit import Fit, Fitter, Problem


class Checks:
    def __init__(self, fitter: Fitter) -> None:
        self._fitter, self._thresholds = fitter, fitter.thresholds
        self._least_spare = fitter.rig.fewest_channels - fitter.rig.unknowns
        # In order of precedence.
        checks = {
            fitter.thresholds.undetected: self.detected,
            Reason.OUTSIDE_REGION: self.inside_region,
            Reason.MISFIT: self.fits_one_dipole,
            Reason.STRENGTH: self.strength_agrees,
            Reason.AMBIGUOUS: self.unambiguous,
            Reason.IMPRECISE: self.precise,
        }
        self._checks = list(checks.values())
        self._reasons = np.array([*checks, Reason.OK], np.uint8)

    def apply(self, code: Array, problem: Problem, fit: Fit, uncertainty: Uncertainty) -> None:
        """Give each fix that has no reason yet that of the first check which it fails."""
        passed = np.zeros((len(self._reasons), len(code)), bool)
        for row, check in enumerate(self._checks):
            passed[row] = check(fit, uncertainty)
        np.copyto(code, self._reasons[passed.argmin(axis=0)], where=code == 0)
        if problem.weights is not None:
            too_few = problem.degrees_of_freedom < self._least_spare
            code[too_few & (code != Reason.GAP)] = Reason.TOO_FEW_CHANNELS

    def detected(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        return uncertainty.snr > uncertainty.detection

    def inside_region(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        return self._fitter.contains(fit.position)

    def fits_one_dipole(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        return fit.misfit < uncertainty.allowed_misfit

    def strength_agrees(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        plausible = fit.strength_cost <= self._thresholds.strength_gate * uncertainty.variance
        return plausible | (np.abs(fit.strength_error) < self._thresholds.strength_tolerance)

    def unambiguous(self, fit: Fit, uncertainty: Uncertainty) -> Array | bool:
        return fit.ambiguous is None or ~fit.ambiguous

    def precise(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        relative_variance = np.abs(uncertainty.covariance.trace() * fit.inverse_range_squared)
        return relative_variance < self._thresholds.precision**2
