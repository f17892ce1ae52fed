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
from neuromast.frontend.spectrum import NOISE_BINS, TAPERS
from neuromast.frontend.vibrating import ToneExtractor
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

Solver = Callable[[Evidence], Fixes]


class BandExtractor(ToneExtractor):
    """`solver` tells which peaks a dipole explains. Without one, the loudest is kept."""

    def __init__(self, rig: Rig, solver: Solver | None) -> None:
        super().__init__(rig)
        self._solver = solver
        self._band = np.array(rig.source.band) * self.seconds
        self._band_bins = np.floor(self._band + 0.5).astype(int)
        angles = 2 * np.pi * self.demodulator.time
        self._taper = sum(term * np.cos(k * angles) for k, term in enumerate(TAPERS[-1]))

    def __call__(self, samples: Array, first_index: int, starts: Array, ends: Array) -> Evidence:
        rig, demodulator = self.rig, self.demodulator
        windows, faults, holed = self.cut(samples, starts - first_index)
        level = windows.copy() if holed.any() else windows
        if holed.any():
            level[holed] = self.bridge(windows[holed], self._band.mean())
        level = demodulator.without_drift(level)
        usable = health.usable_channels(rig, faults)
        rows, cycles, overtone = self._peaks(level, usable)
        tone = self.measure_at(windows, holed, rows, cycles, usable)
        steps = health.converter_steps(windows)[rows]
        peaks = self.evidence(tone, faults[rows], steps, ends[rows], cycles)
        peaks.code[overtone] = Reason.FREQUENCY
        return self._choose(peaks, rows)

    def _pooled_spectrum(self, windows: Array, usable: Array) -> tuple[Array, Array]:
        """Power summed over channels of equal noise, and its running median, each (n, bins)."""
        low, high = self._band_bins
        spectrum = np.fft.rfft(windows * self._taper)[..., : high + NOISE_BINS + 2]
        power = spectrum.real**2 + spectrum.imag**2
        typical = np.median(power[..., max(0, low - NOISE_BINS) :], axis=-1)
        pooled = np.einsum("ncb,nc->nb", power, usable / (typical + 1e-200)) + 1e-200
        padded = np.pad(pooled, ((0, 0), (NOISE_BINS, NOISE_BINS)), mode="reflect")
        return pooled, np.median(sliding_window_view(padded, 2 * NOISE_BINS + 1, axis=1), axis=-1)

    def _peaks(self, windows: Array, usable: Array) -> tuple[Array, Array, Array]:
        """Each peak's window, its frequency in bins, and whether it is another's overtone.

        Every window has at least one.
        """
        low, high = self._band_bins
        pooled, floor = self._pooled_spectrum(windows, usable)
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
