"""How far a fit can be trusted: its covariance, and whether it is valid."""

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes, Reason
from neuromast.methods.fit import STRENGTH_GATE, Fit, Fitter, Problem, noise_variance
from neuromast.physics.linalg import dot, gram, solve

# The fitted power must be this many noise variances.
DETECTION = 64.0
# Where few draws measure the noise, the bar rises to keep Student's tail this small.
DETECTION_TAIL = 1e-8
# Residual power, as a share of the signal's, that imperfect sensors may leave beyond the noise.
# A moving source also drags a wake, which potential flow lacks.
VIBRATING_TOLERANCE = 0.045**2
MOVING_TOLERANCE = 0.25**2
# With no measure of the noise, a fit must be so close that chance gives it at most this often.
CHANCE_FIT = 1e-6
# Such errors gather in the loudest channels, where the fit absorbs them. The residual that noise
# cannot explain is scaled from the other channels' power to theirs, by this factor at most.
MOST_EXCESS_WEIGHT = 10.0
# Deviations by which a residual may exceed its mean and still pass for noise. A moving source has
# no probes, so only the residual can show that the water is restless.
VIBRATING_SLACK, MOVING_SLACK = 2.0, 1.0
# Noise counts as correlated from this ratio of its measured effect to its expected one.
CORRELATED = 1.4
# Log of the ratio by which a stated strength may be off, however clear the data.
STRENGTH_TOLERANCE = 0.1
# The point dipole ignores the sphere's swing A. That shifts a fix by up to this times A²/distance,
# and by no more than A/10.
SWING_SHIFT = 1.0
DEFAULT_SWING = 0.002
# With a stated strength the ellipse is padded along the range. It then holds the truth too often
# unless the rest shrinks, here part of the way from χ²'s 95% point for two dimensions to one's.
PADDED_SHRINK = 0.75
# Beyond this share of the distance to the array, an error is no longer an ellipse.
PRECISION = 0.2


def noise_bound(freedom: Array) -> Array:
    """A sum of this many squared unit normals stays under this, but for about 1 in 2,000."""
    return freedom + 4 * np.sqrt(2 * freedom) + 4


class Verdict:
    """Fills in fixes from a fit."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter, self._size, self._source = fitter, fitter.size, fitter.rig.source
        source = self._source
        swing = source.amplitude or DEFAULT_SWING
        self.swing_variance, self.most_swing_variance = (
            (SWING_SHIFT * swing**2) ** 2,
            (swing / 10) ** 2,
        )
        self._signed = not source.vibrating or source.phase is not None
        self._identity = np.eye(self._size, dtype=fitter.dtype)[:, :, None]
        # In order of precedence.
        self._reasons = np.array(
            [
                Reason.NO_TONE if source.vibrating else Reason.NO_SOURCE,
                *(Reason.OUTSIDE_REGION, Reason.MISFIT, Reason.STRENGTH, Reason.AMBIGUOUS),
                *(Reason.IMPRECISE, Reason.OK),
            ],
            np.uint8,
        )
        # Limits by degrees of freedom, looked up because that is quicker than computing them.
        freedom = np.arange(fitter.field.channels + 1.0)
        some = np.maximum(freedom, 1)
        usual = VIBRATING_TOLERANCE if source.vibrating else MOVING_TOLERANCE
        slack = VIBRATING_SLACK if source.vibrating else MOVING_SLACK
        unmeasured = np.minimum(usual, CHANCE_FIT ** (2 / some))
        self.limits = np.array(
            [
                noise_bound(freedom),
                freedom + slack * np.sqrt(2 * some),
                np.full(len(some), usual) if source.vibrating else unmeasured,
                unmeasured,
                # Widens an ellipse from χ²'s 95% point to that of F(2, freedom).
                (20 ** (2 / some) - 1) / (2 * np.log(20)),
            ],
            fitter.dtype,
        )

    def fill(
        self,
        fixes: Fixes,
        evidence: Evidence,
        problem: Problem,
        fit: Fit,
        ambiguous: Array | bool = False,
        position: Array | None = None,
    ) -> Array:
        """Write the fixes, and return the noise variance that their ellipses rest on, (n,).

        `position`, if given, is another method's estimate, from which `fit` started.
        """
        size, misfit = self._size, fit.misfit
        bound, plausible, tolerance, unmeasured, student = self.limits.take(
            problem.freedom.astype(np.intp), axis=1, mode="clip"
        )
        if problem.variance is None:
            variance, noise, allowed = misfit * student, noise_variance(problem, misfit), unmeasured
        else:
            noise = problem.variance
            powers = np.square(problem.data.T, order="C")
            powers.sort()
            weight = powers[:, -1] / np.add.reduce(powers[:, : -2 * size], 1)
            excess = np.maximum(misfit - noise * plausible, 0)
            variance = noise + excess * np.minimum(weight, MOST_EXCESS_WEIGHT)
            allowed = noise * bound + tolerance
            if not self._source.vibrating:
                noise = noise_variance(problem, misfit)
        covariance = fit.spread * variance
        detection: Array | float = DETECTION
        widened = variance
        if evidence.probes is not None:
            noise, detection = self._heed_probes(evidence, problem, fit, covariance)
            widened = covariance.trace() / fit.spread.trace()
        # A weak signal cannot expose a wrong strength, so the ellipse never relies on it.
        if fit.pull is not None:
            covariance *= PADDED_SHRINK
            covariance += fit.pull[:, None] * fit.pull
        shift = dot(fit.step, fit.step)
        floor = self.swing_floor(fit.closeness)
        # A step leaves an error of about its square over the distance.
        covariance += self._identity * (floor + shift * shift * fit.closeness)
        if position is None:
            position = fit.position
        else:
            apart = position - fit.position
            covariance += apart[:, None] * apart
        snr = np.abs(1 - misfit) / noise

        # Each test is written so that NaN fails it.
        passed = np.empty((len(self._reasons), len(snr)), bool)
        np.greater(snr, detection, passed[0])
        low, high = self._fitter.low, self._fitter.high
        np.logical_and.reduce((fit.position > low) & (fit.position < high), 0, None, passed[1])
        np.less(misfit, allowed, passed[2])
        plausible_strength = fit.strength_cost <= STRENGTH_GATE * widened
        np.bitwise_or(
            plausible_strength, np.abs(fit.strength_error) < STRENGTH_TOLERANCE, passed[3]
        )
        passed[4] = not ambiguous if isinstance(ambiguous, bool) else ~ambiguous
        np.less(np.abs(covariance.trace() * fit.closeness), PRECISION**2, passed[5])
        passed[6] = False
        np.copyto(fixes.code, self._reasons[passed.argmin(axis=0)], where=fixes.code == 0)

        fixes.position[:, size:] = 0
        fixes.position[:, :size] = position.T
        fixes.covariance[:] = 0
        fixes.covariance[:, :size, :size] = ((covariance + covariance.swapaxes(0, 1)) / 2).T
        fixes.strength[:] = np.sqrt(dot(fit.moment, fit.moment)) * problem.scale
        fixes.snr[:] = 10 * np.log10(snr)
        fixes.azimuth[:] = self.azimuth(evidence, np.arctan2(fit.moment[1], fit.moment[0]))
        return widened

    def swing_floor(self, closeness: Array) -> Array:
        """The variance that the sphere's own swing adds along each axis."""
        return np.minimum(self.swing_variance * closeness, self.most_swing_variance)

    def azimuth(self, evidence: Evidence, angle: Array) -> Array:
        """An angle in [−π, π], wrapped to [0, 2π), or to [0, π) where the sign is unknown."""
        if evidence.signed is None:
            period: Array | float = 2 * np.pi if self._signed else np.pi
        else:
            period = np.where(evidence.signed, 2 * np.pi, np.pi)
        return np.fmod(np.add(angle, 2 * np.pi, dtype=np.float64), period)

    def _heed_probes(
        self, evidence: Evidence, problem: Problem, fit: Fit, covariance: Array
    ) -> tuple[Array, Array]:
        """Turbulence is alike at neighbouring sensors, so it can mimic or shift a source.

        Widen `covariance` by what the probes do to the position. Return the noise along the
        fitted pattern, and the SNR that a source then needs.
        """
        assert evidence.probes is not None
        assert evidence.probe_freedom is not None
        assert problem.variance is not None
        size = self._size
        weights = self._fitter.rig_weights[:, None] / problem.scale
        if problem.weights is not None:
            weights = weights * problem.weights
        pulls = (evidence.probes @ (fit.jacobian * weights).T).T
        along = (dot(pulls[:size], fit.moment[:, None]) ** 2).mean(axis=0)
        normal = gram(fit.jacobian, fit.jacobian)
        shifts = solve(np.concatenate([normal, pulls], axis=1))[size:]
        measured = gram(shifts, shifts) / pulls.shape[1]
        ratio = solve(np.concatenate([covariance, measured], axis=1)).trace() / size
        covariance += measured * np.clip(ratio - CORRELATED, 0, 1)
        draws = evidence.probe_freedom
        detection = np.maximum(draws * (DETECTION_TAIL ** (-2 / draws) - 1), DETECTION)
        return np.maximum(along, problem.variance), detection
