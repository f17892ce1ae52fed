"""What the formats share that store each column as a named vector."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import BLOCK_VALUES, Layout, Rows
from neuromast.recordings.formats import Progress

RATE_NAMES = ("sample_rate", "fs")
"""A single number under one of these names states the sample rate."""


@dataclass
class Vector:
    length: int
    take: Callable[[int], Array]
    """The next so many values."""


def length_of(file: Path, name: str, shape: Sequence[int]) -> int:
    if sum(size > 1 for size in shape) > 1:
        raise NeuromastError(
            f"{file}: {name!r} has the shape {tuple(shape)}; save one vector per column"
        )
    return int(np.prod(shape))


def as_numbers(file: Path, name: str, values: Array) -> Array:
    """Real numbers as they are, and time stamps as seconds."""
    if values.dtype.kind in "mM":
        return (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    if values.dtype.kind not in "fiub":
        raise NeuromastError(f"{file}: {name!r} holds {values.dtype.name}; save real numbers")
    return values


def read_rows(
    file: Path, layout: Layout, vectors: Sequence[Vector], progress: Progress, ragged: bool = False
) -> Iterator[Rows]:
    """Blocks of rows from a vector for each of the layout's places.

    With `ragged`, as after a logger was cut off, short vectors end in missing samples.
    """
    names = [layout.names[place] for place in layout.places]
    length = max(vector.length for vector in vectors[: layout.channels])
    for name, vector in zip(names, vectors, strict=True):
        # A single value, such as a source that stood still, holds for every row.
        single = vector.length == 1 and name in names[layout.channels :]
        if vector.length != length and not (single or ragged):
            raise NeuromastError(
                f"{file}: {name!r} has {vector.length:,} values, and other columns have "
                f"{length:,}; save columns of one length"
            )
    step = max(1024, BLOCK_VALUES // len(vectors))
    singles = {c: v.take(1) for c, v in enumerate(vectors) if v.length == 1 and not ragged}
    for start in range(0, length, step):
        count = min(step, length - start)
        table = np.full((len(vectors), count), np.nan)
        for column, (name, vector) in enumerate(zip(names, vectors, strict=True)):
            if column in singles:
                if column != layout.column_of("time"):
                    table[column] = as_numbers(file, name, singles[column])
            elif (left := min(count, vector.length - start)) > 0:
                table[column, :left] = as_numbers(file, name, vector.take(left))
        progress((start + count) / length)
        yield layout.split(table.T)


class Spool:
    """Columns parked in a temporary file, so that none but the one in hand takes memory."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._parts: dict[int, list[tuple[int, int]]] = {}
        self._end = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, column: int, values: Array) -> None:
        self._file.seek(self._end)
        self._file.write(np.ascontiguousarray(values, np.float64).data)
        parts = self._parts.setdefault(column, [])
        start, count = self._end, len(values)
        if parts and parts[-1][0] + 8 * parts[-1][1] == start:
            start, count = parts[-1][0], count + parts.pop()[1]
        parts.append((start, count))
        self._end += 8 * len(values)

    def add_tables(self, tables: Iterable[Array]) -> None:
        for table in tables:
            for column, values in enumerate(table.T):
                self.add(column, values)

    def vector(self, column: int) -> Vector:
        parts = self._parts.get(column, [])[::-1]

        def take(count: int) -> Array:
            values, done = np.empty(count), 0
            while done < count:
                start, size = parts.pop()
                used = min(size, count - done)
                self._file.seek(start)
                self._file.readinto(values[done : done + used].data)
                if used < size:
                    parts.append((start + 8 * used, size - used))
                done += used
            return values

        return Vector(sum(size for _, size in parts), take)
