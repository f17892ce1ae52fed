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
from neuromast.physics.background import remove
from neuromast.recordings import Run
from neuromast.rig import parse_rig
from neuromast.thresholds import Thresholds, noise_bound
from neuromast_train.calibration.sources import SourceReader
from neuromast_train.coverage.region import limit_over_region

# Patterns are added until all but this share of the recorded fixes would be quiet water.
LEFT_OVER = 0.01
# A solver keeps at least this many spare channels.
KEPT_SPARE = 2
FEWEST_FIXES = 4


@dataclass(frozen=True)
class LearntBackground:
    text: str
    """The new rig file."""
    remarks: list[str]


def learn_background(rig: Rig, runs: Sequence[Run]) -> LearntBackground:
    """Patterns that the rig already states are replaced."""
    plain = replace(rig, stated_background=rig.stated_background._replace(patterns=()))
    parts = [SourceReader.of(plain).background(run.samples) for run in runs]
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
