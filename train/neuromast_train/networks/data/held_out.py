"""The recorded samples that training never saw, as a model and a bundle keep them."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.rig import Rig

MODEL_VALUES, BUNDLE_VALUES = 2**22, 2**18
"""Samples times channels that are kept: in a model for scoring, and in a bundle for HIL."""
LEAST_FIXES = {"moving": 250, "vibrating": 3}


class Stretch(NamedTuple):
    """Raw samples from one run, and the truth of each."""

    samples: Array
    truth: Array
    first_index: int
    """Within the run. It keeps a tone's phase and the fixes' intervals."""


def stretch_arrays(rig: Rig, stretches: Sequence[Stretch], most_values: int) -> dict[str, Array]:
    """The arrays of a file of about so many samples. Every stretch is shortened before any goes."""
    most_rows = most_values // len(rig.channels)
    fixes = LEAST_FIXES[rig.source.kind]
    rows = max(most_rows // len(stretches), rig.window_samples + round(fixes * rig.samples_per_fix))
    if sum(len(stretch.samples) for stretch in stretches) > most_rows:
        stretches = [_shortened(stretch, rows) for stretch in stretches]
    edges = np.cumsum([0, *(len(stretch.samples) for stretch in stretches)])
    kept = stretches[: max(1, int((edges[1:] <= most_rows).sum()))]
    return {
        "samples": np.concatenate([stretch.samples for stretch in kept]),
        "truth": np.concatenate([stretch.truth for stretch in kept], dtype="f4"),
        "edges": edges[: len(kept) + 1],
        "first_indices": np.array([stretch.first_index for stretch in kept]),
    }


def _shortened(stretch: Stretch, rows: int) -> Stretch:
    """It begins a little before its first truth."""
    start = max(0, int(np.isfinite(stretch.truth[:, 0]).argmax()) - rows // 10)
    span = slice(start, start + rows)
    return Stretch(stretch.samples[span], stretch.truth[span], stretch.first_index + start)


def bundled_file(bundle: Path, name: str) -> Path:
    return bundle / "models" / f"{name}_held_out.npz"


def read_stretches(file: Path) -> list[Stretch]:
    """None are stored for a model from the simulator, or in format 1."""
    if not file.exists():
        return []
    with np.load(file) as stored:
        samples, truth = stored["samples"], stored["truth"]
        places = zip(pairwise(stored["edges"]), stored["first_indices"].tolist(), strict=True)
        return [Stretch(samples[a:b], truth[a:b], first) for (a, b), first in places]
