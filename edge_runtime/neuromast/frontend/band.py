"""Evidence of a vibrating source whose frequency is known only to lie in a band.

The strongest tone is often mains hum. So every clear peak is measured, and the one that a dipole
in the region explains is kept.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes, Reason
from neuromast.frontend import health
from neuromast.frontend.retuning import MAINS_BINS, is_mains
from neuromast.frontend.spectrum import NOISE_BINS, TAPERING
from neuromast.frontend.vibrating import ToneExtractor
from neuromast.frontend.windows import Windows
from neuromast.rig import Rig

MOST_PEAKS = 8
# A peak is measured if it stands this many deviations above the spectrum around it.
PEAK_SIGMAS = 5.0
# The taper spreads a loud tone over this many bins.
TAPER_BINS = 3.0
# Faint hum can pass for a far source, so at a mains frequency a fix needs this SNR, in dB.
MAINS_SNR = 30.0
# A near source has overtones, which are no dipoles. Its own tone has this many times their power.
OVERTONE_RATIO = 10.0
TAPER = np.trim_zeros(TAPERING[:, -1, NOISE_BINS])
"""The strongest taper, as weights on neighbouring bins."""

Solver = Callable[[Evidence], Fixes]


class BandExtractor(ToneExtractor):
    """`solver` tells which peaks a dipole explains. Without one, the loudest is kept."""

    def __init__(self, rig: Rig, solver: Solver | None) -> None:
        super().__init__(rig)
        self._solver = solver
        self._band = np.array(rig.source.band) * self.seconds
        self._band_bins = np.floor(self._band + 0.5).astype(int)

    def __call__(self, samples: Array, first_index: int, starts: Array, ends: Array) -> Evidence:
        windows = Windows(self.rig, samples, starts - first_index, may_share=False)
        spectra = windows.each(self.spectra.transform)
        faults, holed, steps = windows.survey()
        if holed.any():
            filled = self.bridge(windows.channels(holed), self._band.mean())
            spectra.swapaxes(1, 2)[holed] = self.spectra.transform(filled.T).T
        usable = health.usable_channels(self.rig, faults)
        spectra.swapaxes(1, 2)[~usable] = 0
        rows, cycles, overtone = self._peaks(spectra, usable)
        tone = self.measure_at(windows, spectra[rows], holed, rows, cycles, usable)
        peaks = self.evidence(tone, faults[rows], steps[rows], ends[rows], cycles)
        peaks.code[overtone] = Reason.FREQUENCY
        return self._choose(peaks, rows)

    def _pooled_spectrum(self, spectra: Array, usable: Array) -> tuple[Array, Array]:
        """Power summed over channels of equal noise, and its running median, each (n, bins)."""
        low, high = self._band_bins
        count, reach = min(high + NOISE_BINS + 2, self.demodulator.length // 2 + 1), len(TAPER) // 2
        bins = self.spectra.centred(spectra, np.arange(-reach, count + reach)[None])
        tapered = sliding_window_view(bins.view(np.float64), len(TAPER), axis=1) @ TAPER
        tapered *= tapered
        power = tapered[..., ::2] + tapered[..., 1::2]
        typical = _median(power[:, max(0, low - NOISE_BINS) :].swapaxes(1, 2).copy())
        pooled = (power @ (usable / (typical + 1e-200))[..., None])[..., 0] + 1e-200
        padded = np.pad(pooled, ((0, 0), (NOISE_BINS, NOISE_BINS)), mode="reflect")
        return pooled, _median(sliding_window_view(padded, 2 * NOISE_BINS + 1, axis=1))

    def _peaks(self, spectra: Array, usable: Array) -> tuple[Array, Array, Array]:
        """Each peak's window, its frequency in bins, and whether it is another's overtone.

        Every window has at least one.
        """
        low, high = self._band_bins
        pooled, floor = self._pooled_spectrum(spectra, usable)
        left, middle, right = (pooled[:, low + k : high + 1 + k] for k in (-1, 0, 1))
        height = np.where((middle > left) & (middle >= right), middle / floor[:, low : high + 1], 0)
        order = np.argsort(-height, axis=1, kind="stable")[:, :MOST_PEAKS]
        bar = 1 + PEAK_SIGMAS / np.sqrt(usable.sum(axis=1, keepdims=True))
        clear = np.take_along_axis(height, order, axis=1) > bar
        clear[:, 0] = True
        rows, bins = np.nonzero(clear)[0], order[clear]
        before, top, after = (np.log(side[rows, bins]) for side in (left, middle, right))
        between = np.nan_to_num((before - after) / (2 * (before - 2 * top + after)))
        cycles = np.clip(low + bins + np.clip(between, -0.5, 0.5), *self._band)

        overtone = np.zeros(len(rows), bool)
        for root in (cycles / 2, cycles / 3):
            at = rows, np.rint(root).astype(int)
            loud = pooled[at] > OVERTONE_RATIO * np.maximum(middle[rows, bins], floor[at])
            overtone |= loud & ~is_mains(root / self.seconds, TAPER_BINS / self.seconds)
        return rows, cycles, overtone

    def _choose(self, peaks: Evidence, rows: Array) -> Evidence:
        """One row per window: a valid fix before an invalid one, then not mains, then loudest."""
        assert peaks.frequency is not None
        assert peaks.noise is not None
        if self._solver:
            fixes = self._solver(peaks)
            valid, snr = fixes.valid, fixes.snr
        else:
            valid = peaks.code == 0
            snr = 10 * np.log10(np.nansum((peaks.values / peaks.noise) ** 2, axis=1))
        mains = is_mains(peaks.frequency, MAINS_BINS / self.seconds)
        snr = np.nan_to_num(snr, nan=-np.inf)
        peaks.code[(peaks.code == 0) & mains & (snr < MAINS_SNR)] = Reason.NO_TONE
        valid &= peaks.code == 0
        order = np.lexsort((-snr, mains, ~valid, rows))
        return peaks[order[np.flatnonzero(np.diff(rows[order], prepend=-1))]]


def _median(values: Array) -> Array:
    """Over the last axis. For short rows, sorting is several times quicker than np.median."""
    return np.sort(values)[..., values.shape[-1] // 2]
