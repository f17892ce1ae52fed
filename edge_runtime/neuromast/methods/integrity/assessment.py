"""From a fit to fixes: find its covariance, test it, and write the result."""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.fixes import Fixes, Reason
from neuromast.methods.fit.fitter import DipoleFit, Fitter
from neuromast.methods.fit.projection import FitProblem
from neuromast.methods.integrity import hypotheses
from neuromast.methods.integrity.covariance import CovarianceModel, Uncertainty
from neuromast.methods.integrity.errors import KnownErrors, model_misfit, second_order_variance
from neuromast.methods.integrity.hypotheses import ALTERNATIVES, Case, Patterns, likelihood_ratio
from neuromast.physics.linalg import dot, trace
from neuromast.thresholds import noise_bound

# Beside the cost of a window's samples, rivals can be tried often: whenever a statistic is in the
# worst fifth of those of clean fits, which begins at this normal deviate.
SUSPECT_SIGMAS = 0.84
PENDING = Reason.NO_DATA
"""Marks the rows that a screening assessor leaves for a full one."""

INFORMATIVE = np.isin(
    list(Reason),
    [Reason.OK, Reason.IMPRECISE, Reason.OUTSIDE_REGION, Reason.AMBIGUOUS, Reason.ONE_SENSOR],
)
"""By reason: whether a window holds a dipole, even if it is too weak for a fix of its own."""
EXPLAINED_BY_MOTION = np.isin(
    list(Reason),
    [Reason.OUTSIDE_REGION, Reason.MISFIT, Reason.STRENGTH, Reason.IMPRECISE, Reason.AMBIGUOUS],
)


class Assessment(NamedTuple):
    lasting: Array
    """The covariance that no averaging removes: of the known errors, and the rivals that won."""
    rival_variance: Array
    """The trace of those rivals' part."""
    uncertainty: Uncertainty
    corroboration: Array
    """The likelihood ratio by which the dipole beats one faulty sensor alone."""
    unambiguous: Array
    """Whether it beats a dipole elsewhere."""
    suspects: Array
    """The rows whose residual is more than noise."""


class Assessor:
    """Shared by `mle`, `qm`, `track` and the published baselines."""

    def __init__(self, fitter: Fitter, screens: bool = False) -> None:
        rig = self._rig = fitter.rig
        self.fitter, self._thresholds, self._screens = fitter, fitter.thresholds, screens
        self._noise, self._errors = CovarianceModel(fitter), KnownErrors(fitter)
        self._patterns = Patterns(fitter)
        # A wake would win as any rival, and it is among the known errors already.
        self._has_rivals = not rig.source.has_wake
        self._least_ratios = np.array([[row.least_ratio(rig)] for row in ALTERNATIVES])
        self._identity = np.eye(fitter.ndim, dtype=fitter.dtype)[..., None]
        self._chance_residuals = hypotheses.threshold_table(rig).astype(fitter.dtype)
        self._suspect_residuals = hypotheses.threshold_table(rig, SUSPECT_SIGMAS)
        self._none_spare = rig.spare_channels < 1
        self._quiet_power = float(fitter.thresholds.detection + noise_bound(rig.enabled.sum()))
        checks = (Reason.OUTSIDE_REGION, Reason.MISFIT, Reason.STRENGTH, Reason.ONE_SENSOR)
        reasons = fitter.thresholds.undetected, *checks, Reason.AMBIGUOUS, Reason.IMPRECISE
        self._reasons = np.array([*reasons, Reason.OK], np.uint8)

    def assess(
        self,
        fixes: Fixes,
        evidence: Evidence,
        problem: FitProblem,
        fit: DipoleFit,
        position: Array | None = None,
        floor: Array | None = None,
    ) -> Assessment:
        """Write the fixes. `position`, if given, is another method's estimate, which they keep.

        `floor`, (n,), is a further variance along each axis, which no averaging removes.
        """
        gain_matrix, code = fit.gain_matrix(), fixes.code
        found = self._noise.estimate(evidence, problem, fit, gain_matrix)
        covariance = found.covariance
        if position is not None:
            apart = position - fit.position
            covariance += apart[:, None] * apart
        variance, nearness = trace(covariance), fit.inverse_range_squared
        case = Case(self._patterns, problem, fit)
        residuals = np.empty((len(ALTERNATIVES), len(code)), fit.misfit.dtype)
        for number, row in enumerate(ALTERNATIVES):
            residuals[number] = row.account(case).residual
        ratios = likelihood_ratio(residuals, fit.misfit, found.test_variance)
        beaten = ratios > self._least_ratios
        self._object(code, fit, found, beaten, self._precise(variance, nearness))

        lasting = self._errors.covariance(problem, fit, gain_matrix, fixes.frequency)
        if floor is not None:
            lasting += self._identity * floor
            code[~self._precise(floor, nearness) & (code == Reason.OK)] = Reason.IMPRECISE
        suspects = self._suspects(evidence, problem, fit)
        rival_variance = np.zeros(len(code))
        if self._screens:
            code[suspects], suspects = PENDING, suspects[:0]
        rows = suspects[INFORMATIVE[code[suspects]]] if len(suspects) else suspects
        if self._has_rivals and len(rows):
            rows_of = problem.take(rows), fit.take(rows), found.noise[rows]
            covered = hypotheses.separation(self._patterns, *rows_of)
            lasting[..., rows] += covered
            rival_variance[rows] = trace(covered)
            vague = ~self._precise(variance + rival_variance, nearness)
            code[vague & np.logical_not(code)] = Reason.MISFIT
        self._reword(code, evidence, problem, found)

        # The last step leaves an error of about its square over the distance.
        unconverged = dot(fit.step, fit.step) ** 2 * nearness
        covariance += self._identity * (second_order_variance(variance, nearness) + unconverged)
        covariance += lasting
        self._write(fixes, fit.position if position is None else position, covariance)
        fixes.snr[:] = 10 * np.log10(np.abs(1 - fit.misfit) / found.noise)
        fixes.strength[:] = np.sqrt(dot(fit.moment, fit.moment)) * problem.scale
        fixes.azimuth[:] = self.azimuth(evidence, np.arctan2(fit.moment[1], fit.moment[0]))
        return Assessment(lasting, rival_variance, found, ratios[1], beaten[2], suspects)

    def azimuth(self, evidence: Evidence, angle: Array) -> Array:
        """An angle in [−π, π], wrapped to [0, 2π), or to [0, π) where the sign is unknown."""
        signed = evidence.signed if isinstance(evidence, ToneEvidence) else self._rig.source.signed
        return np.fmod(np.add(angle, 2 * np.pi, dtype=np.float64), np.pi * (1 + signed))

    def _suspects(self, evidence: Evidence, problem: FitProblem, fit: DipoleFit) -> Array:
        """The rows whose residual, or the pulsating part of it, is large enough to try rivals."""
        allowed = model_misfit(self._rig, fit.inverse_range_squared)
        if problem.variance is None:
            return (fit.misfit > allowed).nonzero()[0]
        tone = isinstance(evidence, ToneEvidence)
        bounds = self._suspect_residuals if tone else self._chance_residuals
        bound = bounds.take(problem.degrees_of_freedom.astype(np.intp), mode="clip")
        suspect = fit.misfit > allowed + problem.variance * bound
        if self._has_rivals:
            suspect |= fit.monopole_share > allowed + problem.variance * bounds[1]
        return suspect.nonzero()[0]

    def _object(
        self, code: Array, fit: DipoleFit, found: Uncertainty, beaten: Array, precise: Array
    ) -> None:
        """Give each fix without a reason that of the first check which it fails. NaN fails all."""
        thresholds, (detected, corroborated, unambiguous) = self._thresholds, beaten
        plausible = fit.strength_cost <= thresholds.strength_gate * found.variance
        passed = np.zeros((len(self._reasons), len(code)), bool)
        passed[:-1] = (
            detected,
            self.fitter.contains(fit.position),
            fit.misfit < found.allowed_misfit,
            plausible | (np.abs(fit.strength_error) < thresholds.strength_tolerance),
            corroborated,
            unambiguous,
            precise,
        )
        np.putmask(code, np.logical_not(code), self._reasons.take(passed.argmin(axis=0)))

    def _precise(self, variance: Array, inverse_range_squared: Array) -> Array:
        return np.abs(variance * inverse_range_squared) < self._thresholds.precision**2

    def _reword(
        self, code: Array, evidence: Evidence, problem: FitProblem, found: Uncertainty
    ) -> None:
        """Name the cause behind a reason. `no_source` takes noise and no more."""
        if problem.weights is not None or problem.background is not None or self._none_spare:
            # A stated strength checks a fit as a spare channel does, but cannot measure the noise.
            checked = problem.strength is not None and problem.variance is not None
            too_few = problem.degrees_of_freedom + checked < 1
            code[too_few & (code != Reason.GAP)] = Reason.TOO_FEW_CHANNELS
        if not np.count_nonzero(code):
            return
        undetected = code == self._reasons[0]
        if problem.variance is not None:
            quiet = problem.variance * self._quiet_power > 1
            if evidence.excess_noise is not None:
                quiet &= ~evidence.excess_noise
            undetected &= ~quiet
        code[undetected] = Reason.MISFIT
        if isinstance(evidence, ToneEvidence):
            code[evidence.other_tone & (code == Reason.NO_TONE)] = Reason.FREQUENCY
        if found.unsteady is not None:
            code[found.unsteady & EXPLAINED_BY_MOTION[code]] = Reason.UNSTEADY

    def _write(self, fixes: Fixes, position: Array, covariance: Array) -> None:
        ndim = len(position)
        fixes.position[:, ndim:] = 0
        fixes.position[:, :ndim] = position.T
        fixes.covariance[:] = 0
        fixes.covariance[:, :ndim, :ndim] = (covariance + covariance.swapaxes(0, 1)).T * 0.5
