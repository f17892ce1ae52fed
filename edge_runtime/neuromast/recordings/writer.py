"""Write a recording, in the format that its suffix names."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import BLOCK_VALUES
from neuromast.recordings.formats import format_of
from neuromast.recordings.run import ALL_TRUTH_COLUMNS, OWN_COLUMNS, Run
from neuromast.rig import Rig
from neuromast.writing import replacing


def write_recording(
    path: str | os.PathLike[str], rig: Rig, runs: Iterable[tuple[int, Run]]
) -> None:
    """Stream (run number, next chunk) pairs to a file, which is replaced only once it is whole.

    The first chunk decides which truth columns there are.
    """
    file = Path(path)
    writer = format_of(file, reading=False)
    runs = iter(runs)
    first = list(islice(runs, 1))
    width = 4 + sum(run.other_truth.shape[1] for _, run in first if run.other_truth is not None)
    names = ["time", "run", *(c.column for c in rig.channels), *ALL_TRUTH_COLUMNS[:width]]
    own = any(run.own_velocity is not None for _, run in first)
    names += OWN_COLUMNS[:3] if own else ()
    with replacing(file) as draft:
        writer.write(draft, rig, names, _tables(rig, chain(first, runs), width, own))


def _tables(rig: Rig, runs: Iterable[tuple[int, Run]], width: int, own: bool) -> Iterator[Array]:
    last, index, step = None, 0, BLOCK_VALUES // len(rig.channels)
    for number, run in runs:
        index, last = index if number == last else 0, number
        known = np.empty((len(run.samples), 0)) if run.truth is None else run.all_truth
        assert known is not None
        if known.shape[1] > width:
            raise NeuromastError(f"run {number} has more sources than the first; put it first")
        for start in range(0, len(run.samples), step):
            samples = run.samples[start : start + step]
            count = len(samples)
            truth = np.full((count, width + 3 * own), np.nan)
            truth[:, : known.shape[1]] = known[start : start + count]
            if own and run.own_velocity is not None:
                truth[:, width:] = run.own_velocity[start : start + count]
            time = (index + np.arange(count)) / rig.sample_rate
            yield np.column_stack([time, np.full(count, number), samples, truth])
            index += count
