"""Write a recording, in the format that its suffix names."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import BLOCK_VALUES
from neuromast.recordings.formats import format_of
from neuromast.recordings.run import TRUTH_COLUMNS, Run
from neuromast.rig import Rig


def write_recording(
    path: str | os.PathLike[str], rig: Rig, runs: Iterable[tuple[int, Run]]
) -> None:
    """Stream (run number, next chunk) pairs to a file, which is replaced only once it is whole."""
    file = Path(path)
    writer = format_of(file, reading=False)
    names = ["time", "run", *(channel.column for channel in rig.channels), *TRUTH_COLUMNS]
    with replacing(file) as draft:
        writer.write(draft, rig, names, _tables(rig, runs))


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `file` if all goes well."""
    file = file.resolve()
    if file.exists() and not file.is_file():
        raise NeuromastError(f"{file}: is not a file; choose another name")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.stem}.{os.getpid()}.part{file.suffix}")
    try:
        yield draft
        draft.replace(file)
    except OSError as error:
        if error.filename not in (None, str(draft)):
            raise
        raise NeuromastError(f"{file}: {error.strerror}; write it elsewhere") from None
    finally:
        draft.unlink(missing_ok=True)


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
