"""From a fit to fixes: find its covariance, check it, and write the result."""

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.fixes import Fixes
from neuromast.methods.fit.fitter import Fit, Fitter, Problem
from neuromast.methods.integrity.checks import Checks
from neuromast.methods.integrity.covariance import (
    CovarianceModel,
    Uncertainty,
    widen_for_nonlinearity,
)
from neuromast.physics.linalg import dot


class Assessor:
    """Shared by `mle`, `qm`, `track` and the published baselines."""

    def __init__(self, fitter: Fitter) -> None:
        self.covariance_model, self.checks = CovarianceModel(fitter), Checks(fitter)
        self._ndim, self._signed = fitter.ndim, fitter.rig.source.signed

    def assess(
        self,
        fixes: Fixes,
        evidence: Evidence,
        problem: Problem,
        fit: Fit,
        position: Array | None = None,
        floor: Array | None = None,
    ) -> Uncertainty:
        """Write the fixes. `position`, if given, is another method's estimate, which they keep.

        `floor`, (n,), is a further variance along each axis.
        """
        uncertainty = self.covariance_model.estimate(evidence, problem, fit)
        if position is not None:
            apart = position - fit.position
            uncertainty.covariance[:] += apart[:, None] * apart
        if floor is not None:
            uncertainty.covariance[:] += np.eye(self._ndim)[..., None] * floor
        self.checks.apply(fixes.code, evidence, problem, fit, uncertainty)
        widen_for_nonlinearity(uncertainty.covariance, fit.inverse_range_squared)
        uncertainty.covariance[:] += np.eye(self._ndim)[..., None] * uncertainty.body
        self._write(fixes, fit.position if position is None else position, uncertainty)
        fixes.snr[:] = 10 * np.log10(np.abs(1 - fit.misfit) / uncertainty.noise)
        fixes.strength[:] = np.sqrt(dot(fit.moment, fit.moment)) * problem.scale
        fixes.azimuth[:] = self.azimuth(evidence, np.arctan2(fit.moment[1], fit.moment[0]))
        return uncertainty

    def azimuth(self, evidence: Evidence, angle: Array) -> Array:
        """An angle in [−π, π], wrapped to [0, 2π), or to [0, π) where the sign is unknown."""
        if not isinstance(evidence, ToneEvidence):
            period: Array | float = 2 * np.pi if self._signed else np.pi
        else:
            period = np.where(evidence.signed, 2 * np.pi, np.pi)
        return np.fmod(np.add(angle, 2 * np.pi, dtype=np.float64), period)

    def _write(self, fixes: Fixes, position: Array, uncertainty: Uncertainty) -> None:
        ndim, covariance = self._ndim, uncertainty.covariance
        fixes.position[:, ndim:] = 0
        fixes.position[:, :ndim] = position.T
        fixes.covariance[:] = 0
        fixes.covariance[:, :ndim, :ndim] = (covariance + covariance.swapaxes(0, 1)).T * 0.5
