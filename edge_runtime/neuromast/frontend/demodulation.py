"""Raw bins: a window's spectrum at a tone and at whole bins around it, less the window's drift."""

import math

import numpy as np

from neuromast.arrays import Array
from neuromast.frontend.sliding import Segments
from neuromast.frontend.spectrum import DRIFT_DEGREE, RAW_BINS, Demodulator
from neuromast.frontend.windows import Windows

# Raw bins between whole frequencies are interpolated from this many of the spectrum's own. That
# loses at most half a percent of a tone's power.
INTERPOLATED_BINS = 96
POWERS = np.arange(DRIFT_DEGREE + 1)
BINOMIALS = np.array([[1, 1, 1], [0, 1, 2], [0, 0, 1]])


class FixedTone:
    """For a frequency that is known beforehand, in bins."""

    def __init__(self, demodulator: Demodulator, cycles: float, overlapping: bool) -> None:
        self._length = length = demodulator.length
        # A delay of -1 to 2 windows turns each bin by a product of two tabulated turns.
        turns, step = -2j * np.pi * (cycles + RAW_BINS) / length, math.isqrt(3 * length)
        self._coarse_turns = np.exp(np.arange(-length, 2 * length, step)[:, None] * turns)
        self._fine_turns = np.exp(np.arange(step)[:, None] * turns)
        table, powers = demodulator.table(cycles), demodulator.time[:, None] ** POWERS
        self._drift_bins = np.linalg.lstsq(powers, table, rcond=None)[0]
        self._table = np.concatenate([table, powers], axis=1) if overlapping else table[:0]
        # The table is even or odd about the window's centre, so folding a window halves the work.
        half = (length + 1) // 2
        folded = table[:half] - powers[:half] @ self._drift_bins
        folded[length // 2 :] /= 2
        self._mirror = length - 1 - np.arange(half)
        # Float32 halves it again, and rounds each window alike in any chunk. Overlapping windows
        # are summed in two ways, which agree closely enough only in doubles.
        self._dtype: type[np.floating] = np.float64 if overlapping else np.float32
        # BLAS is a quarter quicker with 32 columns than with 31.
        folded = np.pad(folded, ((0, 0), (0, 2)))
        # The even part is summed by parts, so that no offset reaches float32.
        self._even: Array = np.array(folded[:-1, ::2].cumsum(axis=0), self._dtype, order="C")
        self._odd: Array = np.array(folded[:, 1::2], self._dtype, order="C")
        self.response = self.bins_of(demodulator.carrier(cycles))[None]
        """The raw bins of the tones whose amplitudes are 1 and i."""

    def bins(self, windows: Windows) -> Array:
        """Complex, (windows, channels, raw bins)."""
        if windows.segments:
            return self._sliding(windows.segments, windows.starts - windows.starts[0])
        return windows.each(self._folded)

    def bins_of(self, signals: Array) -> Array:
        """The same for signals (n, samples)."""
        return self._folded(signals.T)

    def _folded(self, window: Array) -> Array:
        first, second = window[: len(self._mirror)], window.take(self._mirror, axis=0)
        bins = np.empty((window.shape[1], self._odd.shape[1]), complex)
        bins.imag = (first - second).astype(self._dtype, copy=False).T @ self._odd
        second += first
        bins.real = (second[:-1] - second[1:]).astype(self._dtype, copy=False).T @ self._even
        return bins[:, : len(RAW_BINS)]

    def _sliding(self, segments: Segments, starts: Array) -> Array:
        products = segments.products(self._table)
        bins, moments = self._delayed(
            products[..., : -len(POWERS)].view(complex),
            products[..., -len(POWERS) :],
            segments.offsets,
        )
        bins, moments = (segments.combine(np.add, part) for part in (bins, moments))
        bins, moments = self._delayed(bins, moments, -starts)
        drift = moments.reshape(-1, len(POWERS)) @ self._drift_bins
        return bins - drift.view(complex).reshape(bins.shape)

    def _delayed(self, bins: Array, moments: Array, samples: Array) -> tuple[Array, Array]:
        """The sums, had each signal come this many samples later. Overwrites `bins`."""
        shift = (samples / self._length)[:, None, None]
        pascal = BINOMIALS * shift ** np.maximum(POWERS - POWERS[:, None], 0)
        coarse, fine = np.divmod(samples + self._length, len(self._fine_turns))
        turns = self._coarse_turns.take(coarse, axis=0) * self._fine_turns.take(fine, axis=0)
        bins *= turns[:, None]
        return bins, moments @ pascal


class Spectra:
    """For frequencies that are known only once a window has been seen."""

    def __init__(self, demodulator: Demodulator, highest: float) -> None:
        """`highest` is the greatest frequency that will be asked for, in bins."""
        self._demodulator, length = demodulator, demodulator.length
        self._count = min(INTERPOLATED_BINS, length)
        self._kept = min(int(highest) + self._count // 2 + 5, length // 2 + 1)
        # The drift is fitted to these bins rather than to the samples, which are far more.
        drift = np.fft.rfft(demodulator.drift.T)[:, : self._kept].copy().view(np.float64)
        self._drift = np.ascontiguousarray(np.linalg.qr(drift.T)[0].T)

    def transform(self, window: Array) -> Array:
        """The lower part of a window's spectrum, less its drift: (bins, channels)."""
        return self._without_drift(np.fft.rfft(window.T)[:, : self._kept].copy()).T

    def _without_drift(self, spectra: Array) -> Array:
        """In place, for spectra (..., bins)."""
        parts = spectra.view(np.float64).reshape(-1, 2 * self._kept)
        parts -= (parts @ self._drift.T) @ self._drift
        return spectra

    def _dirichlet(self, cycles: Array, bins: Array) -> Array:
        """What whole bins (n or 1, k) hold of unit complex tones (n,), at the window's centre."""
        length, nearest = self._demodulator.length, np.rint(cycles).astype(int)[:, None]
        # A tone exactly on a bin would divide zero by zero.
        beside = cycles[:, None] - nearest + 1e-30
        apart = nearest - bins
        top = np.sin(np.pi * beside) / length
        return np.where(apart & 1, -top, top) / np.sin((apart + beside) * (np.pi / length))

    def carriers(self, cycles: Array) -> Array:
        """`transform` of each of `Demodulator.carrier`'s tones, (n, bins, 2), in closed form."""
        length, bins = self._demodulator.length, np.arange(self._kept)
        own, image = self._dirichlet(cycles, bins), self._dirichlet(-cycles, bins)
        spectra = np.stack([own + image, 1j * (own - image)], axis=1)
        spectra *= np.exp(-1j * np.pi * bins * (1 - 1 / length)) * (length / 2)
        return self._without_drift(spectra).swapaxes(1, 2)

    def centred(self, spectra: Array, bins: Array) -> Array:
        """Whole bins (n or 1, k) of spectra (n, bins, channels), as amplitudes at the centre.

        The bins may lie below zero or above half of the sample rate.
        """
        length = self._demodulator.length
        wrapped = bins % length
        mirrored = wrapped > length // 2
        columns = np.where(mirrored, length - wrapped, wrapped)
        values = spectra[np.arange(len(spectra))[:, None], columns]
        np.conjugate(values, out=values, where=mirrored[..., None])
        values *= (np.exp(1j * np.pi * bins * (1 - 1 / length)) * (2 / length))[..., None]
        return values

    def raw_bins(self, spectra: Array, cycles: Array) -> tuple[Array, Array]:
        """Raw bins (n, channels, raw bins) at a frequency per spectrum, and the tones' response."""
        bins = np.rint(cycles).astype(int)[:, None] + np.arange(self._count) - self._count // 2
        # Dirichlet's kernel depends only on the distance between two bins.
        lags = RAW_BINS[:, None] - np.arange(self._count)
        kernel = self._dirichlet(cycles, bins[:, :1] - np.arange(lags.min(), lags.max() + 1))
        kernel = kernel.take(lags - lags.min(), axis=1)
        raw, response = (
            (kernel @ self.centred(part, bins).view(np.float64)).view(complex).swapaxes(1, 2)
            for part in (spectra, self.carriers(cycles))
        )
        return raw, response
