"""Columns parked in a temporary file, so that none but the one in hand takes memory."""

import tempfile
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Self

import numpy as np

from neuromast.arrays import Array

Take = Callable[[int], Array]
"""Gives the next so many rows."""


class Spool:
    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._parts: dict[Hashable, list[tuple[int, int]]] = {}
        self._end = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, column: Hashable, values: Array) -> None:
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

    def park(self, chunks: Iterable[Array]) -> Take:
        """Store one more column, and read it back."""
        key = object()
        for chunk in chunks:
            self.add(key, chunk)
        return self.reader(key)

    def length(self, column: Hashable) -> int:
        return sum(size for _, size in self._parts.get(column, []))

    def reader(self, column: Hashable) -> Take:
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

        return take
