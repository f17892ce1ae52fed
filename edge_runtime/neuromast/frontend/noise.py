"""The noise variance by which each channel of a vibrating source is weighed.

One window measures a channel's noise roughly, and weights that rough would cost accuracy. So the
channels of one kind share a level, unless their own is clearly another.
"""

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Fault
from neuromast.frontend import health
from neuromast.frontend.spectrum import Tone
from neuromast.rig import Rig

# A channel's own noise estimate replaces the shared one between these ratios to it. An estimate
# from 48 draws errs by √(2/48) = 0.2, so the first is five deviations.
OWN_NOISE = (2.0, 4.0)
# The same, for the shared estimate against the rig's stated noise, which is a floor. A median
# of 16 channels errs by 0.065, so the first is three deviations.
LOUDER_THAN_STATED = (1.2, 1.5)
# A channel is left out at this many times its kind's noise power, unless its signal is far above.
NOISY_RATIO = 100.0
CLEAR_SIGNAL = 1e4
# Without noise to dither it, a converter misreads a value by this share of its step, rms: 1/√12.
STEP_BIAS = 0.3


def expected_variances(rig: Rig) -> Array:
    """The stated variances. Without them, those of equal noise in the samples' unit."""
    return rig.gains**-2.0 if rig.fix_noise is None else rig.fix_noise**2


def channel_variances(rig: Rig, tone: Tone, faults: Array) -> Array:
    """Each channel's noise variance, (n, channels). Marks the wildly noisy ones in `faults`."""
    expected = expected_variances(rig)
    signal = np.abs(tone.amplitude) ** 2 / expected
    variances = np.empty(signal.shape)
    for kind in rig.kinds:
        usable = health.usable_channels(rig, faults) & kind
        loudest = (signal * kind).max(axis=1, keepdims=True)
        own = tone.variance / expected + health.ROUNDING * loudest
        shared = health.masked_median(own, usable)
        if rig.fix_noise is not None:
            shared = _beyond_ramp(shared, LOUDER_THAN_STATED)
            own = np.maximum(own, 1)
        ratio = own / shared
        noisy = usable & (ratio > NOISY_RATIO) & (signal < CLEAR_SIGNAL * own)
        if noisy.any():
            # A large gain amplifies the noise too, so the verdict rests on calibrated units.
            noisy &= own * expected > NOISY_RATIO * health.masked_median(own * expected, usable)
            health.flag(faults, noisy, Fault.NOISY)
        level = shared * _beyond_ramp(ratio, OWN_NOISE) / _beyond_ramp(1 / ratio, OWN_NOISE)
        np.copyto(variances, expected * level, where=kind)
    return variances


def quantisation_variance(step: Array, sample_variance: Array) -> Array:
    """The squared bias that a converter with this step can leave in a mean or a faint tone.

    Noise of deviation σ dithers a step q, and shrinks the bias by exp(−2π²σ²/q²). No longer window
    removes it. `sample_variance` includes the converter's own q²/12. A step of 0 gives 0.
    """
    dither = np.fmax(sample_variance / step**2 - 1 / 12, 0)
    return (STEP_BIAS * step * np.exp(-2 * np.pi**2 * dither)) ** 2


def _beyond_ramp(ratio: Array, ramp: tuple[float, float]) -> Array:
    """1 below the ramp and the ratio itself above it, with no jump between."""
    low, high = ramp
    return np.maximum(np.minimum(1 + (ratio - low) * (high - 1) / (high - low), ratio), 1)
