"""The checks that a solver's fix must pass. Each is written so that NaN fails it."""

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.fixes import Reason
from neuromast.methods.fit.fitter import Fit, Fitter, Problem
from neuromast.methods.integrity.covariance import Uncertainty
from neuromast.physics.linalg import trace
from neuromast.thresholds import noise_bound

_MOTION_REASONS = (Reason.OUTSIDE_REGION, Reason.MISFIT, Reason.STRENGTH, Reason.IMPRECISE)
EXPLAINED_BY_MOTION = np.isin(list(Reason), [*_MOTION_REASONS, Reason.AMBIGUOUS])


class Checks:
    def __init__(self, fitter: Fitter) -> None:
        self._fitter, self._thresholds = fitter, fitter.thresholds
        self._least_spare = int(fitter.rig.source.amplitude is None)
        channels = np.array(fitter.rig.enabled.sum())
        self._quiet_power = float(fitter.thresholds.detection + noise_bound(channels))
        # In order of precedence.
        checks = {
            fitter.thresholds.undetected: self.detected,
            Reason.OUTSIDE_REGION: self.inside_region,
            Reason.MISFIT: self.fits_one_dipole,
            Reason.STRENGTH: self.strength_agrees,
            Reason.ONE_SENSOR: self.corroborated,
            Reason.AMBIGUOUS: self.unambiguous,
            Reason.IMPRECISE: self.precise,
        }
        self._checks = list(checks.values())
        self._reasons = np.array([*checks, Reason.OK], np.uint8)

    def apply(
        self, code: Array, evidence: Evidence, problem: Problem, fit: Fit, uncertainty: Uncertainty
    ) -> None:
        """Give each fix that has no reason yet that of the first check which it fails."""
        passed = np.zeros((len(self._reasons), len(code)), bool)
        for row, check in enumerate(self._checks):
            passed[row] = check(fit, uncertainty)
        np.putmask(code, np.logical_not(code), self._reasons.take(passed.argmin(axis=0)))
        if problem.weights is not None or problem.background is not None:
            too_few = problem.degrees_of_freedom < self._least_spare
            code[too_few & (code != Reason.GAP)] = Reason.TOO_FEW_CHANNELS
        if not np.count_nonzero(code):
            return
        undetected = code == self._thresholds.undetected
        code[undetected & ~self.quiet(evidence, problem)] = Reason.MISFIT
        if uncertainty.unsteady is not None:
            code[uncertainty.unsteady & EXPLAINED_BY_MOTION[code]] = Reason.UNSTEADY

    def quiet(self, evidence: Evidence, problem: Problem) -> Array:
        """`no_source` tells a vehicle that the water is clear, so it takes noise and no more."""
        if problem.variance is None:
            return np.zeros(len(evidence), bool)
        quiet = problem.variance * self._quiet_power > 1
        return quiet & ~evidence.excess_noise if isinstance(evidence, ToneEvidence) else quiet

    def detected(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        return 1 - fit.misfit > uncertainty.detection * uncertainty.noise

    def inside_region(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        return self._fitter.contains(fit.position)

    def fits_one_dipole(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        return fit.misfit < uncertainty.allowed_misfit

    def strength_agrees(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        plausible = fit.strength_cost <= self._thresholds.strength_gate * uncertainty.variance
        return plausible | (np.abs(fit.strength_error) < self._thresholds.strength_tolerance)

    def corroborated(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        """A source beside one sensor can mimic any fault of that sensor, so others must feel it."""
        explained = uncertainty.corroborating_power - fit.misfit
        return explained > self._thresholds.corroboration * uncertainty.noise

    def unambiguous(self, fit: Fit, uncertainty: Uncertainty) -> Array | bool:
        return fit.ambiguous is None or ~fit.ambiguous

    def precise(self, fit: Fit, uncertainty: Uncertainty) -> Array:
        relative_variance = np.abs(trace(uncertainty.covariance) * fit.inverse_range_squared)
        return relative_variance < self._thresholds.precision**2
