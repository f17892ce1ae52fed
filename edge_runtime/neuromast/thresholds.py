"""The thresholds that decide whether a solver's fix is valid. The firmware gets the same ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast.rig import Rig


@dataclass(frozen=True)
class Thresholds:
    misfit_share: float
    """Residual power, as a share of the signal's, that may remain beyond the noise."""
    residual_sigmas: float
    """Deviations by which a residual may exceed its mean and still pass for noise."""
    exclusion: float
    """The likelihood ratio by which leaving out a silent sensor must win."""
    undetected: Reason
    """The reason given where nothing stands out from the noise."""

    detection: float = 64.0
    """The fitted power must be this many noise variances."""
    detection_tail: float = 1e-8
    """Where few samples measure the noise, that rises to keep Student's tail this small."""
    chance_fit: float = 1e-6
    """With no measure of the noise, a fit must be so close that chance gives it this seldom."""
    excess_noise: float = 100.0
    """At this many times the stated noise power the water is not quiet, and may hide a source."""
    precision: float = 0.2
    """Beyond this share of the distance to the array, an error is no longer an ellipse."""

    strength_gate: float = 10.0
    """A stated strength is used while the data lie within this many variances of it."""
    strength_tolerance: float = 0.1
    """Log of the ratio by which a stated strength may be off, however clear the data."""
    frequency_tolerance: float = 0.05
    """Bins by which a stated frequency may be off, however clear the data."""
    frequency_reach: float = 2.0
    """Bins within which a tone is followed, where no phase is stated."""
    clock_tolerance: float = 2e-4
    """Until the data show less, the source's clock may run this share faster than the sensors'."""
    phase_tolerance: float = 0.2
    """Radians by which a stated phase may be off, however clear the data."""
    contradiction_sigmas: float = 4.0
    """The data contradict a frequency or phase beyond its tolerance plus this many deviations."""
    quadrature_share: float = 0.15**2
    """One source moves every channel in step. This share of the power may be out of step."""

    @staticmethod
    def of(rig: Rig) -> "Thresholds":
        """Those of the rig's kind of source, widened to what its stated model error leaves."""
        usual, error = MOVING if rig.source.has_wake else VIBRATING, 2 * rig.model_error
        return replace(
            usual,
            misfit_share=max(usual.misfit_share, error**2),
            quadrature_share=max(usual.quadrature_share, error**2),
            strength_tolerance=max(usual.strength_tolerance, 1.5 * error),
        )


# The misfit is 1.5 times a data sheet's gain error, and chance gives two channels 27.6 once in 1e6.
VIBRATING = Thresholds(0.045**2, residual_sigmas=2.0, exclusion=27.6, undetected=Reason.NO_TONE)
# A moving source drags a wake, which potential flow lacks and which can mimic a silent sensor. It
# has no side bins either, so only the residual can show that the water is not still.
MOVING = Thresholds(0.25**2, residual_sigmas=1.0, exclusion=64.0, undetected=Reason.NO_SOURCE)


def chi_squared_quantile(degrees_of_freedom: Any, sigmas: float) -> Any:
    """Passed as often as a normal deviate passes `sigmas` (Wilson and Hilferty 1931)."""
    spread = 2 / (9 * degrees_of_freedom)
    return degrees_of_freedom * (1 - spread + sigmas * spread**0.5) ** 3


def noise_bound(degrees_of_freedom: Array) -> Array:
    """A sum of this many squared unit normals stays under this, but for about 1 in 2,000."""
    return degrees_of_freedom + 4 * np.sqrt(2 * degrees_of_freedom) + 4


def residual_limits(rig: Rig) -> Array:
    """Limits on a fit's residual, (4, channels + 1), for each number of degrees of freedom.

    The rows are the most that noise gives and the most that it plausibly gives, both in noise
    variances; the share of the signal that may remain where the noise is unknown; and the factor
    from the residual to the variance there.
    """
    thresholds, count = Thresholds.of(rig), np.arange(len(rig.channels) + 1.0)
    some, stated_error = np.maximum(count, 1), (2 * rig.model_error) ** 2
    return np.array(
        [
            noise_bound(count),
            count + thresholds.residual_sigmas * np.sqrt(2 * some),
            np.clip(thresholds.chance_fit ** (2 / some), stated_error, thresholds.misfit_share),
            # This widens an ellipse from χ²'s 95% point to that of Fisher's F.
            (20 ** (2 / some) - 1) / (2 * np.log(20)),
        ]
    )
