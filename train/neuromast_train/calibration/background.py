"""Learn the patterns that a vehicle's own motion and thrusters leave across the channels.

The recordings hold no source. Every interval of a moving rig, or every bin of a vibrating one's
spectra, is then noise plus a few fixed patterns, which a singular value decomposition finds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import tomlkit

from neuromast import Locator, NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.frontend.spectrum import TAPERS, Demodulator
from neuromast.locator import evidence_of
from neuromast.physics.background import remove
from neuromast.recordings import Run
from neuromast.rig import parse_rig
from neuromast.rig.reader import MIN_CYCLES
from neuromast.thresholds import Thresholds, noise_bound
from neuromast_train.coverage.region import limit_over_region

# Patterns are added until all but this share of the recorded fixes would be quiet water.
LEFT_OVER = 0.01
# A solver keeps at least this many spare channels.
KEPT_SPARE = 2
FEWEST_FIXES = 4
# Only the loudest bins of each window are kept.
LOUD_BINS = 32


@dataclass(frozen=True)
class LearntBackground:
    text: str
    """The new rig file."""
    remarks: list[str]


def learn_background(rig: Rig, runs: Sequence[Run]) -> LearntBackground:
    """Patterns that the rig already states are replaced."""
    plain = replace(rig, stated_background=rig.stated_background._replace(patterns=()))
    parts = [(_bins if rig.source.vibrating else _intervals)(plain, run.samples) for run in runs]
    readings, noise = (np.concatenate(column) for column in zip(*parts, strict=True))
    if len(readings) < FEWEST_FIXES:
        raise NeuromastError(
            f"the background recordings hold {len(readings)} fixes in which every channel works, "
            f"and learning takes {FEWEST_FIXES}; record for longer, or disable the faulty sensors"
        )
    deviations = np.median(noise, axis=0)
    if rig.fix_noise is not None:
        deviations = np.maximum(deviations, rig.fix_noise)
    weights = rig.enabled / np.where(deviations > 0, deviations, np.inf)
    known = np.linalg.qr((plain.background * weights).T)[0].T
    whitened = remove(known, (readings * weights).transpose(0, 2, 1))
    directions, noisy = _directions(plain, whitened)

    patterns = directions * np.where(rig.enabled, deviations, 0)
    patterns /= np.abs(patterns).max(axis=1, keepdims=True, initial=0)
    text = _with_patterns(rig.text, patterns)
    remarks = [
        f"background: {len(patterns)} pattern(s) learnt from {len(readings):,} fixes. Of those, "
        f"{noisy[0]:.0%} were not quiet water before, and {noisy[-1]:.0%} are not now."
    ]
    if noisy[-1] > LEFT_OVER:
        remarks.append("background: the array has too few channels for the rest; add sensors")
    return LearntBackground(text, remarks + _cost(plain, parse_rig(text, rig.origin)))


def _intervals(rig: Rig, samples: Array) -> tuple[Array, Array]:
    """Readings (fixes, 1, channels), and their noise (fixes, channels)."""
    evidence = evidence_of(rig, samples)
    whole = np.isfinite(evidence.values[:, rig.enabled]).all(axis=1)
    noise = evidence.noise
    if noise is None:
        # Intervals too short to show their own noise show it from one to the next.
        noise = np.abs(np.diff(evidence.values, axis=0, prepend=evidence.values[:1]))
    return np.nan_to_num(evidence.values[whole, None]), np.nan_to_num(noise[whole])


def _bins(rig: Rig, samples: Array) -> tuple[Array, Array]:
    """Amplitudes (windows, bins, channels) at every frequency, and their noise.

    A thruster's pattern is the same at any speed, so tones far from the source's count too.
    """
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


def _directions(rig: Rig, whitened: Array) -> tuple[Array, list[float]]:
    """The patterns that matter, and the share of noisy fixes with none of them, one, and so on.

    `whitened` is (fixes, channels, k), in noise deviations.
    """
    directions = np.linalg.eigh(np.einsum("nck,ndk->cd", whitened, whitened))[1].T[::-1]
    powers = (directions @ whitened) ** 2
    working = int(rig.enabled.sum()) - len(rig.background)
    threshold = Thresholds.of(rig).detection / 2 + noise_bound(np.array(working))
    most = rig.spare_channels - KEPT_SPARE if rig.spare_channels > 0 else working // 2 - 1
    noisy = []
    for count in range(max(most, 0) + 1):
        noisy.append(float((powers[:, count:].sum(axis=1).max(axis=1) > threshold).mean()))
        if noisy[-1] <= LEFT_OVER:
            break
    return directions[:count], noisy


def _with_patterns(text: str, patterns: Array) -> str:
    document = tomlkit.parse(text)
    name = next((key for key in document if key.lower() == "background"), "background")
    table = document.setdefault(name, tomlkit.table())
    for key in [key for key in table if key.lower() == "patterns"]:
        del table[key]
    if len(patterns):
        rows = tomlkit.array().multiline(True)
        rows.extend([float(f"{value:.7g}") for value in pattern] for pattern in patterns)
        table["patterns"] = rows
    return tomlkit.dumps(document)


def _cost(before: Rig, after: Rig) -> list[str]:
    """What the patterns take from the coverage, where a solver serves the rig."""
    try:
        Locator(before, "mle")
    except NeuromastError:
        return []
    Locator(after, "mle")
    limits = [limit_over_region(rig) for rig in (before, after)]
    shares, medians = (
        [f(limit) for limit in limits]
        for f in (
            lambda c: c.share_under(0.01),
            lambda c: np.median(c.errors[np.isfinite(c.errors)]),
        )
    )
    return [
        f"background: the share of the region within 1 cm goes from {shares[0]:.0%} to "
        f"{shares[1]:.0%}, and the median limit from {medians[0] * 1e3:.3g} to "
        f"{medians[1] * 1e3:.3g} mm."
    ]
