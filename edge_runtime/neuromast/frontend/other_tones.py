"""Whether a window that holds nothing at the source's frequency holds a source at another.

Mains hum, the rig's ignored bands, its background and a uniform flow or pressure are no source.
"""

import numpy as np

from neuromast.arrays import Array
from neuromast.frontend.retuning import MAINS_BINS, is_ignored, is_mains
from neuromast.frontend.spectrum import BINS, DRIFT_DEGREE, Demodulator
from neuromast.physics.background import orthonormal, remove
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds, noise_bound

# Hann's taper spreads a tone over this many bins to either side.
SKIRT = 3
# The sharpest peaks of the spectrum are examined, up to this many.
MOST_PEAKS = 4


class OtherTones:
    def __init__(self, rig: Rig, demodulator: Demodulator) -> None:
        self._rig, self._demodulator, length = rig, demodulator, demodulator.length
        self._taper = np.cos(np.pi * demodulator.time) ** 2
        bins = np.arange(length // 2 + 1)
        hertz, slack = (
            bins * rig.sample_rate / length,
            (0.5 + MAINS_BINS) * rig.sample_rate / length,
        )
        # A near source in an ignored band has overtones outside it.
        roots = [(hertz + side * slack) / order for side in (-1, 0, 1) for order in (1, 2, 3)]
        ignored = is_ignored(np.array(roots), rig.source)
        self._wanted = (bins > DRIFT_DEGREE) & ~is_mains(hertz, slack) & ~np.any(ignored, axis=0)
        # Only the phase and the kinds' balance matter, so the noise keeps its level across bins.
        transfer = rig.transfer(np.maximum(hertz, hertz[1])) * rig.gains
        sizes = np.abs(transfer * rig.gains**-1).max(axis=1, keepdims=True)
        self._calibration = (rig.channel_weights * sizes / transfer).T
        self._patterns = (
            np.concatenate([rig.background, rig.uniform_patterns]) * rig.channel_weights
        )

    def __call__(self, window: Array, usable: Array) -> bool:
        """For raw samples (samples, channels), and which of the channels work."""
        rows = np.where(usable[:, None], window.T, 0)
        if not np.isfinite(rows).all():
            rows = np.where(np.isfinite(rows), rows, np.nanmedian(rows, axis=1, keepdims=True))
        spectrum = np.fft.rfft(self._demodulator.without_drift(rows) * self._taper)
        spectrum *= self._calibration
        remove(orthonormal(self._patterns * usable), spectrum.view(np.float64)[None])
        power = (spectrum.real**2 + spectrum.imag**2).sum(axis=0)
        padded = np.pad(power, SKIRT, mode="reflect")
        (peaks,) = (
            self._wanted & (power > np.roll(power, 1)) & (power >= np.roll(power, -1))
        ).nonzero()
        heights = power[peaks] / (padded[peaks] + padded[peaks + 2 * SKIRT])
        peaks = peaks[np.argsort(-heights)[:MOST_PEAKS]]

        # Turbulence is alike at neighbouring sensors, so noise is taken along the peak's pattern.
        beside = np.abs(peaks[:, None] + BINS[np.abs(BINS) >= SKIRT])
        beside = np.minimum(beside, 2 * len(power) - 2 - beside).clip(1)
        along = np.abs(np.einsum("cp,cpk->pk", spectrum[:, peaks].conj(), spectrum[:, beside])) ** 2
        # The median of χ² with two degrees of freedom is 2 ln 2. So few bins may show half of that.
        variance = np.median(along, axis=1) / power[peaks] / np.log(2)
        least = Thresholds.of(self._rig).detection + noise_bound(2 * usable.sum())
        return bool((power[peaks] > least * variance).any())
