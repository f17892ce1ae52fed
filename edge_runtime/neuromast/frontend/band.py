"""Evidence of a vibrating source whose frequency is known only to lie in a band.

The strongest tone is often mains hum. So every clear peak is measured, and the one that a dipole
in the region explains is kept.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neuromast.arrays import Array
from neuromast.evidence import ToneEvidence
from neuromast.fixes import Fixes, Reason
from neuromast.frontend import health
from neuromast.frontend.close_tones import find_pair
from neuromast.frontend.retuning import MAINS_BINS, is_ignored, is_mains
from neuromast.frontend.spectrum import NOISE_BINS, TAPERING
from neuromast.frontend.vibrating import ToneExtractor
from neuromast.frontend.windows import Windows
from neuromast.physics.background import remove_weighted
from neuromast.rig import Rig

MOST_PEAKS = 8
# A peak is measured if it stands this many deviations above the spectrum around it.
PEAK_SIGMAS = 5.0
# Faint hum can pass for a far source, so at a mains frequency a fix needs this SNR, in dB.
MAINS_SNR = 30.0
# A near source has overtones, which are no dipoles. Its own tone has this many times the noise's
# power, and at least this share of theirs: a swing as wide as half its distance makes them as loud.
# Among several sources, two may well be in harmony, so there it must have that many times theirs.
OVERTONE_RATIO, LEAST_ROOT_SHARE = 10.0, 0.25
# It lies within this many bins of a half or a third of the overtone's frequency.
OVERTONE_BINS = 0.15
TAPER = np.trim_zeros(TAPERING[:, -1, NOISE_BINS])
"""The strongest taper, as weights on neighbouring bins."""
DIPOLE_LIKE = (Reason.OK, Reason.IMPRECISE, Reason.AMBIGUOUS)

Solver = Callable[[ToneEvidence], Fixes]


class Pooled(NamedTuple):
    """The band's spectrum in each window."""

    tapered: Array
    """(n, bins, channels)."""
    weights: Array
    """Each channel's inverse noise power, (n, channels)."""
    power: Array
    """Weighted and summed over the channels, (n, bins)."""
    floor: Array
    """Its running median."""


class BandExtractor(ToneExtractor):
    """`solver` tells which peaks a dipole explains. Without one, the loudest is kept."""

    def __init__(self, rig: Rig, solver: Solver | None) -> None:
        super().__init__(rig)
        self._solver = solver
        self._band = np.array(rig.source.band) * self.seconds
        self._band_bins = np.floor(self._band + 0.5).astype(int)

    def __call__(
        self, samples: Array, first_index: int, starts: Array, ends: Array
    ) -> ToneEvidence:
        windows = Windows(self.rig, samples, starts - first_index, may_share=False)
        spectra = windows.each(self.spectra.transform)
        faults, holed, steps = windows.survey()
        if holed.any():
            filled = self.bridge(windows.channels(holed), self._band.mean())
            spectra.swapaxes(1, 2)[holed] = self.spectra.transform(filled.T).T
        usable = health.usable_channels(self.rig, faults)
        spectra.swapaxes(1, 2)[~usable] = 0
        pooled = self._pool(spectra, usable)
        rows, cycles = self._peaks(pooled, usable)
        own, noise_gain = spectra[rows], None
        if self.rig.source.count > 1:
            rows, cycles, own, noise_gain = self._split(spectra, pooled, holed, rows, cycles)
        tone = self.measure_at(windows, own, holed, rows, cycles, usable)
        if noise_gain is not None:
            tone = tone._replace(
                variance=tone.variance * noise_gain[:, None],
                noise_bins=tone.noise_bins * np.sqrt(noise_gain)[:, None, None],
            )
        peaks = self.evidence(tone, faults[rows], steps[rows], ends[rows], cycles)
        peaks.code[self._overtones(pooled, rows, cycles)] = Reason.FREQUENCY
        return self.completed(self._choose(peaks, rows), windows, holed)

    def _tapered(self, spectra: Array, usable: Array) -> Array:
        """The band's bins under the strongest taper, less the background: (n, bins, channels)."""
        high = self._band_bins[1]
        count, reach = min(high + NOISE_BINS + 2, self.demodulator.length // 2 + 1), len(TAPER) // 2
        numbers = np.arange(-reach, count + reach)
        bins = self.spectra.centred(spectra, numbers[None])
        if len(self.rig.background):
            transfer = self.rig.transfer(np.maximum(np.abs(numbers), 1) / self.seconds)
            weights, bins = usable * self.rig.channel_weights**2, bins / transfer / self.rig.gains
            rest = remove_weighted(self.rig.background, weights, bins.swapaxes(1, 2))
            bins = np.ascontiguousarray(rest.swapaxes(1, 2) * np.abs(transfer))
        tapered = sliding_window_view(bins.view(np.float64), len(TAPER), axis=1) @ TAPER
        return np.ascontiguousarray(tapered).view(complex)

    def _pool(self, spectra: Array, usable: Array) -> Pooled:
        low = self._band_bins[0]
        tapered = self._tapered(spectra, usable)
        squares = np.square(tapered.view(np.float64))
        power = squares[..., ::2] + squares[..., 1::2]
        typical = _median(power[:, max(0, low - NOISE_BINS) :].swapaxes(1, 2).copy())
        weights = usable / (typical + 1e-200)
        pooled = (power @ weights[..., None])[..., 0] + 1e-200
        padded = np.pad(pooled, ((0, 0), (NOISE_BINS, NOISE_BINS)), mode="reflect")
        floor = _median(sliding_window_view(padded, 2 * NOISE_BINS + 1, axis=1))
        return Pooled(tapered, weights, pooled, floor)

    def _peaks(self, pooled: Pooled, usable: Array) -> tuple[Array, Array]:
        """Each peak's window and its frequency in bins. Every window has at least one."""
        (low, high), power, floor = self._band_bins, pooled.power, pooled.floor
        left, middle, right = (power[:, low + k : high + 1 + k] for k in (-1, 0, 1))
        height = np.where((middle > left) & (middle >= right), middle / floor[:, low : high + 1], 0)
        height[:, is_ignored(np.arange(low, high + 1) / self.seconds, self.rig.source)] = -1
        order = np.argsort(-height, axis=1, kind="stable")[:, :MOST_PEAKS]
        threshold = 1 + PEAK_SIGMAS / np.sqrt(usable.sum(axis=1, keepdims=True))
        clear = np.take_along_axis(height, order, axis=1) > threshold
        clear[:, 0] = True
        rows, bins = np.nonzero(clear)[0], low + order[clear]
        return rows, np.clip(bins + np.clip(_between(power, rows, bins), -0.5, 0.5), *self._band)

    def _split(
        self, spectra: Array, pooled: Pooled, holed: Array, rows: Array, cycles: Array
    ) -> tuple[Array, ...]:
        """The same for each tone, where a peak may hold two.

        Then each tone's spectrum without the other, and the factor on its noise variance.
        """
        tones: list[tuple[int, float, Array, float]] = []
        low, high = self._band
        for row, peak in zip(rows, cycles, strict=True):
            turn = self.rig.transfer(np.array([peak / self.seconds]))[0] * self.rig.gains
            weights = np.sqrt(pooled.weights[row]) * np.abs(turn) / turn
            # A bridge over lost samples holds one tone.
            bridged = holed[row].any()
            pair = None if bridged else find_pair(self.spectra, spectra[row], weights, peak)
            if pair is None or not low <= pair.cycles[0] <= high:
                tones.append((row, peak, spectra[row], 1.0))
                continue
            tones.append((row, pair.cycles[0], spectra[row] - pair.spectra[1], pair.noise_gain))
            known = [*cycles[(rows == row) & (cycles != peak)]]
            known += [tone[1] for tone in tones[-2 * MOST_PEAKS : -1] if tone[0] == row]
            if low <= pair.cycles[1] <= high and (np.abs(known - pair.cycles[1]) > 1).all():
                tones.append((row, pair.cycles[1], spectra[row] - pair.spectra[0], pair.noise_gain))
        return tuple(map(np.array, zip(*tones, strict=True)))

    def _overtones(self, pooled: Pooled, rows: Array, cycles: Array) -> Array:
        """Whether each tone is another's overtone."""
        tapered, weights, power, floor = pooled
        bins = np.rint(cycles).astype(int)
        overtone = np.zeros(len(rows), bool)
        share = OVERTONE_RATIO if self.rig.source.count > 1 else LEAST_ROOT_SHARE
        skirt = len(TAPER) // 2 / self.seconds
        for root in (cycles / 2, cycles / 3):
            at = rows, np.maximum(np.rint(root).astype(int), 1)
            least = np.maximum(share * power[rows, bins], OVERTONE_RATIO * floor[at])
            loud = (power[at] > least) & ~is_mains(root / self.seconds, skirt)
            overtone |= loud & (np.abs(at[1] + _between(power, *at) - root) < OVERTONE_BINS)
            if (unsure := loud & ~overtone).any():
                # The peak there is another tone's, but it may hide the overtone's own.
                hidden = _second_tone(tapered, weights, rows[unsure], at[1][unsure])
                overtone[unsure] = hidden > least[unsure]
        return overtone

    def _choose(self, peaks: ToneEvidence, rows: Array) -> ToneEvidence:
        """One row per window: a valid fix before an invalid one, then not mains, then loudest.

        A rig that looks for several sources keeps every peak.
        """
        mains = is_mains(peaks.frequency, MAINS_BINS / self.seconds)
        several = self.rig.source.count > 1
        code, snr = peaks.code.copy(), 10 * np.log10(peaks.snr)
        (contested,) = ((code == 0) & (mains | (np.bincount(rows)[rows] > 1))).nonzero()
        if self._solver and not several and len(contested):
            fixes = self._solver(peaks[contested])
            code[contested], snr[contested] = fixes.code, fixes.snr
        snr = np.nan_to_num(snr, nan=-np.inf)
        unwanted = (peaks.code == 0) & mains & (snr < MAINS_SNR)
        unwanted |= is_ignored(peaks.frequency, self.rig.source) & (peaks.code != Reason.GAP)
        peaks.code[unwanted] = Reason.NO_TONE
        if several:
            return peaks
        order = np.lexsort((-snr, mains, (code != 0) | unwanted, rows))
        best = order[np.flatnonzero(np.diff(rows[order], prepend=-1))]
        others = np.isin(code, DIPOLE_LIKE) & ~mains & ~unwanted & bool(self._solver)
        others[best], chosen = False, peaks[best]
        chosen.other_sources = np.bincount(rows[others], minlength=len(best))
        return chosen


def _between(pooled: Array, rows: Array, bins: Array) -> Array:
    """How far from these bins the top of a parabola through their log power lies."""
    before, top, after = (np.log(pooled[rows, bins + k]) for k in (-1, 0, 1))
    return np.nan_to_num((before - after) / (2 * (before - 2 * top + after)))


def _second_tone(tapered: Array, weights: Array, rows: Array, bins: Array) -> Array:
    """The power around these bins that one pattern across the channels does not explain."""
    around = np.clip(bins[:, None] + np.arange(-2, 3), 0, tapered.shape[1] - 1)
    values = np.nan_to_num(tapered[rows[:, None], around] * np.sqrt(weights[rows, None]))
    return np.sum(np.linalg.svd(values, compute_uv=False)[:, 1:] ** 2, axis=1)


def _median(values: Array) -> Array:
    """Over the last axis. For short rows, sorting is several times quicker than np.median."""
    return np.sort(values)[..., values.shape[-1] // 2]
