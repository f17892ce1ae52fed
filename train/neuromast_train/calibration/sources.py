"""How calibration reads each kind of source: the tones of one, and the passages of the other."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice

import numpy as np

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.frontend.spectrum import TAPERS, Demodulator
from neuromast.locator import evidence_of
from neuromast.recordings import Run
from neuromast.rig.reader import MIN_CYCLES
from neuromast.thresholds import Thresholds, noise_bound

# A vibrating source counts as still if it moves under this share of its distance in a window.
STILL_SHARE = 0.02
# Without quiet water, this many runs with a source stand in for it.
QUIET_RUNS = 12
FEWEST_QUIET_FIXES = 8
# Water is not quiet if this share of its windows holds a tone.
LOUD_SHARE = 0.2
# With fewer recordings of a moving source than this, each is cut into stretches.
FEWEST_PLACES = 12
MOST_PLACES_PER_RUN = 200
# Only the loudest bins of each window are kept.
LOUD_BINS = 32


def has_truth(run: Run) -> bool:
    return run.truth is not None and bool(np.isfinite(run.truth[:, 0]).any())


class SourceReader(ABC):
    def __init__(self, rig: Rig) -> None:
        self.rig, self._unstated = rig, rig.with_channels(noise=[None] * len(rig.channels))

    @staticmethod
    def of(rig: Rig) -> "SourceReader":
        return (ToneReader if rig.source.vibrating else PassageReader)(rig)

    def evidence(self, run: Run) -> Evidence:
        """With the noise that the run shows, and not the rig's."""
        return evidence_of(self._unstated, run.samples)

    @abstractmethod
    def loud(self, runs: Sequence[Run], evidence: dict[int, Evidence]) -> list[int]:
        """Which of the runs with this evidence hold a source."""

    @abstractmethod
    def stand_ins(self, runs: Sequence[Run]) -> Sequence[Run]:
        """The runs with a source that can serve where there is no quiet water."""

    @abstractmethod
    def noise_variance(self, evidence: Evidence, samples: int) -> tuple[Array, int]:
        """Of each channel's value in quiet water, and how many draws that rests on."""

    @abstractmethod
    def usable(self, evidence: Evidence, middle: Array, edges: Array) -> Array:
        """The fixes that show their source. `edges` has the truth at both ends of each."""

    @abstractmethod
    def places(self, evidence: Evidence, truth: Array, runs: int) -> list[Array]:
        """The fixes at each place, in one of so many runs."""

    @abstractmethod
    def sightings(self, evidence: Evidence, truth: Array) -> tuple[Array, Array, Array, Array]:
        """The values, truth, windows and frequency of one place's rows."""

    @abstractmethod
    def background(self, samples: Array) -> tuple[Array, Array]:
        """Readings (fixes, k, channels) that show the vehicle's patterns, and their noise."""


class ToneReader(SourceReader):
    """A vibrating source, which rests at each place."""

    def loud(self, runs: Sequence[Run], evidence: dict[int, Evidence]) -> list[int]:
        return [k for k, part in evidence.items() if self._has_tone(part).mean() > LOUD_SHARE]

    def stand_ins(self, runs: Sequence[Run]) -> Sequence[Run]:
        """A tone leaves the mean and the nearby spectrum alone."""
        return [runs[k] for k in range(0, len(runs), 1 + len(runs) // QUIET_RUNS)]

    def noise_variance(self, evidence: Evidence, samples: int) -> tuple[Array, int]:
        assert isinstance(evidence, ToneEvidence)
        gains = np.abs(self.rig.transfer(evidence.frequency))
        powers = (evidence.noise_samples**2).mean(axis=1) * gains**2
        variance = np.ma.masked_where(np.isnan(evidence.values), powers).mean(axis=0)
        windows = samples // self.rig.window_samples
        return variance.filled(np.nan), windows * evidence.noise_samples.shape[1] // 2

    def usable(self, evidence: Evidence, middle: Array, edges: Array) -> Array:
        distance = np.linalg.norm(middle[:, None, :3] - self.rig.ports, axis=2).min(axis=1)
        still = np.linalg.norm((edges - middle)[..., :3], axis=2) < STILL_SHARE * distance
        return self._has_tone(evidence) & still.all(axis=0)

    def places(self, evidence: Evidence, truth: Array, runs: int) -> list[Array]:
        """Runs of fixes with one place and one pattern across the channels."""
        assert isinstance(evidence, ToneEvidence)
        pattern = np.nan_to_num(evidence.amplitudes) / np.nanmedian(evidence.noise, axis=0).clip(
            1e-300
        )
        pattern = np.nan_to_num(pattern)
        power = (np.abs(pattern) ** 2).sum(axis=1)
        shared = np.abs((pattern[1:] * pattern[:-1].conj()).sum(axis=1)) ** 2 / power[:-1]
        noise = 3 * noise_bound(np.array(2 * pattern.shape[1]))
        turned = power[1:] - shared > noise + 0.01 * power[1:]
        # Rounding keeps a slow drift from passing for one place.
        moved = np.diff(np.round(np.nan_to_num(truth) * [2e3, 2e3, 2e3, 100]), axis=0).any(axis=1)
        parts = np.split(np.arange(len(truth)), 1 + np.flatnonzero(moved | turned))
        return parts[:: 1 + len(parts) // MOST_PLACES_PER_RUN]

    def sightings(self, evidence: Evidence, truth: Array) -> tuple[Array, Array, Array, Array]:
        """The windows are turned to the phase of the first, which keeps its own, and averaged."""
        assert isinstance(evidence, ToneEvidence)
        rig = self.rig
        values = evidence.amplitudes * np.exp(1j * evidence.phase)[:, None]
        values[np.isnan(evidence.values)] = np.nan
        weighted = np.nan_to_num(values) * rig.channel_weights
        values *= np.exp(-1j * np.angle(weighted @ weighted[0].conj()))[:, None]
        counts = np.isfinite(values).sum(axis=0)
        mean = np.where(counts, np.nansum(values, axis=0) / np.maximum(counts, 1), np.nan)
        windows = 1 + (len(values) - 1) * min(1, rig.samples_per_fix / rig.window_samples)
        return mean[None], truth[:1], np.array([windows]), evidence.frequency.mean(keepdims=True)

    def background(self, samples: Array) -> tuple[Array, Array]:
        """Amplitudes (windows, bins, channels) at every frequency, and their noise.

        A thruster's pattern is the same at any speed, so tones far from the source's count too.
        """
        rig = self.rig
        length, demodulator = rig.window_samples, Demodulator(rig.window_samples)
        numbers = np.arange(MIN_CYCLES, length // 2 - 1)
        taper = np.cos(2 * np.pi * np.outer(demodulator.time, range(len(TAPERS[-1])))) @ TAPERS[-1]
        transfer = rig.transfer(numbers * rig.sample_rate / length) * rig.gains
        whole = samples[: len(samples) // length * length]
        windows = whole.reshape(-1, length, samples.shape[1]).swapaxes(1, 2)
        amplitudes, noise = [], []
        for window in windows:
            window = np.where(rig.enabled[:, None], window, 0)
            if np.isfinite(window).all():
                spectrum = np.fft.rfft(demodulator.without_drift(window) * taper)[:, numbers].T
                spectrum *= np.sqrt(4 / length / (taper @ taper))
                # The median of a complex normal's magnitude is 1.177 deviations of its parts.
                level = np.median(np.abs(spectrum), axis=0) / 1.177
                loudest = np.argsort((np.abs(spectrum / (level + 1e-300)) ** 2).sum(axis=1))[
                    -LOUD_BINS:
                ]
                amplitudes.append(
                    (spectrum / transfer * np.abs(transfer / rig.gains).min(axis=1, keepdims=True))[
                        loudest
                    ]
                )
                noise.append(level / np.abs(rig.gains))
        channels = len(rig.channels)
        found = np.reshape(amplitudes, (len(amplitudes), min(LOUD_BINS, len(numbers)), channels))
        return np.concatenate([found.real, found.imag], axis=1), np.reshape(noise, (-1, channels))

    def _has_tone(self, evidence: Evidence) -> Array:
        assert isinstance(evidence, ToneEvidence)
        power = np.nansum(np.abs(evidence.amplitudes / evidence.noise) ** 2, axis=1)
        chance = noise_bound(np.array(2 * len(self.rig.channels)))
        return power > Thresholds.of(self.rig).detection + chance


class PassageReader(SourceReader):
    """A moving source, whose every fix is at another place."""

    def loud(self, runs: Sequence[Run], evidence: dict[int, Evidence]) -> list[int]:
        rig = self.rig

        def variance(values: Array) -> Array:
            return np.ma.masked_invalid(values).var(axis=0).filled(np.nan)

        def exceeds(own: Array, other: Array, factor: float) -> bool:
            return bool(np.ma.median(np.ma.masked_invalid(own / (other + 1e-300))) > factor)

        # A passing source varies far more than white noise, and about as much as the known ones.
        labelled = islice(filter(has_truth, runs), 8)
        known = [self.evidence(run).values for run in labelled]
        levels = {k: variance(part.values) for k, part in evidence.items()}
        loud = []
        for k, level in levels.items():
            white = variance(np.diff(runs[k].samples / rig.gains, axis=0)) / 2 * rig.noise_factor**2
            like_known = (
                exceeds(level, variance(np.concatenate(known)), 0.1)
                if known
                else exceeds(level, white, 30)
            )
            louder = any(exceeds(level, other, 10) for other in levels.values())
            if louder or (like_known and exceeds(level, white, 6)):
                loud.append(k)
        return loud

    def stand_ins(self, runs: Sequence[Run]) -> Sequence[Run]:
        return []

    def noise_variance(self, evidence: Evidence, samples: int) -> tuple[Array, int]:
        variance = np.ma.masked_invalid(evidence.values).var(axis=0, ddof=1).filled(np.nan)
        return np.where(len(evidence) >= FEWEST_QUIET_FIXES, variance, np.nan), len(evidence)

    def usable(self, evidence: Evidence, middle: Array, edges: Array) -> Array:
        return np.ones(len(evidence), bool)

    def places(self, evidence: Evidence, truth: Array, runs: int) -> list[Array]:
        return np.array_split(np.arange(len(truth)), min(len(truth), -(-FEWEST_PLACES // runs)))

    def sightings(self, evidence: Evidence, truth: Array) -> tuple[Array, Array, Array, Array]:
        return evidence.values, truth, np.ones(len(truth)), np.full(len(truth), np.nan)

    def background(self, samples: Array) -> tuple[Array, Array]:
        """Readings (fixes, 1, channels), and their noise (fixes, channels)."""
        evidence = evidence_of(self.rig, samples)
        whole = np.isfinite(evidence.values[:, self.rig.enabled]).all(axis=1)
        noise = evidence.noise
        if noise is None:
            # Intervals too short to show their own noise show it from one to the next.
            noise = np.abs(np.diff(evidence.values, axis=0, prepend=evidence.values[:1]))
        return np.nan_to_num(evidence.values[whole, None]), np.nan_to_num(noise[whole])
