"""Columns parked in a temporary file, so that none but the one in hand takes memory."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from neuromast.arrays import Array

Take = Callable[[int], Array]
"""Gives the next so many rows."""


class Spool:
    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def park(self, chunks: Iterable[Array]) -> Take:
        """Store one more column, and read it back."""
        place = self._file.seek(0, os.SEEK_END)
        self._file.writelines(np.ascontiguousarray(chunk, float).data for chunk in chunks)

        def take(count: int) -> Array:
            nonlocal place
            self._file.seek(place)
            place += 8 * count
            return np.frombuffer(self._file.read(8 * count))

        return take


def by_column(tables: Iterable[Array], folder: Path) -> Iterator[tuple[int, Iterator[Array]]]:
    """Turn blocks of rows into columns: the length of each, and its parts. Read them in turn."""
    with closing(Spool(folder)) as spool:
        parts, width = [], 0
        for table in tables:
            parts.append((spool.park(table.T), len(table)))
            width = table.shape[1]
        for _ in range(width):
            yield sum(count for _, count in parts), (take(count) for take, count in parts)
