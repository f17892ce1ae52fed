"""Write a recording, in the format that its suffix names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.recordings.columns import BLOCK_VALUES
from neuromast.recordings.formats import format_of
from neuromast.recordings.run import TRUTH_COLUMNS, Run
from neuromast.rig import Rig
from neuromast.writing import replacing


def write_recording(
    path: str | os.PathLike[str], rig: Rig, runs: Iterable[tuple[int, Run]]
) -> None:
    """Stream (run number, next chunk) pairs to a file, which is replaced only once it is whole."""
    file = Path(path)
    writer = format_of(file, reading=False)
    names = ["time", "run", *(channel.column for channel in rig.channels), *TRUTH_COLUMNS]
    with replacing(file) as draft:
        writer.write(draft, rig, names, _tables(rig, runs))


def _tables(rig: Rig, runs: Iterable[tuple[int, Run]]) -> Iterator[Array]:
    last, index, step = None, 0, BLOCK_VALUES // len(rig.channels)
    for number, run in runs:
        index, last = index if number == last else 0, number
        for start in range(0, len(run.samples), step):
            samples = run.samples[start : start + step]
            count = len(samples)
            truth = np.full((count, 4), np.nan) if run.truth is None else run.truth[start:][:count]
            time = (index + np.arange(count)) / rig.sample_rate
            yield np.column_stack([time, np.full(count, number), samples, truth])
            index += count
