"""Named arrays, as .npz, .mat, HDF5 and TDMS store them, and how one is read as rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.recordings.columns import PREVIEW_ROWS
from neuromast.recordings.formats.spool import Spool, Take
from neuromast.recordings.matching import channel_counts
from neuromast.recordings.schema import Schema

NUMBERS, TEXT = "fiub", "USO"
"""Kinds of NumPy dtype."""


@dataclass(eq=False)
class Variable:
    path: tuple[str, ...]
    """Its groups or structs, and then its own name."""
    shape: tuple[int, ...]
    """Without the axes of length 1."""
    dtype: np.dtype
    open: Callable[[int, Spool], Take]
    """Starts reading along the given axis. A matrix then gives (rows, width) at a time."""
    rate: float | None = None
    """The sample rate that the variable's own attributes state."""

    @classmethod
    def of(cls, path: tuple[str, ...], values: Any) -> "Variable":
        """One that is in memory."""
        array = np.squeeze(values)
        return cls(path, array.shape, array.dtype, lambda axis, spool: sliced(array, axis))

    @property
    def name(self) -> str:
        return ".".join(self.path)


def by_field(
    path: tuple[str, ...], shape: tuple[int, ...], dtype: np.dtype, start: Callable[..., Take]
) -> list[Variable]:
    """An array, or each field of its records. `start` takes the field before `open`'s arguments."""
    if not dtype.names:
        return [Variable(path, shape, dtype, partial(start, None))]
    return [Variable((*path, f), shape, dtype[f], partial(start, f)) for f in dtype.names]


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def sliced(array: Any, axis: int) -> Take:
    """Read anything that can be sliced, along one of its axes that are longer than 1."""
    long, start = [k for k, size in enumerate(array.shape) if size != 1], 0

    def take(count: int) -> Array:
        nonlocal start
        index: list[Any] = [slice(None) if k in long else 0 for k in range(len(array.shape))]
        if long:
            index[long[axis]], start = slice(start, start + count), start + count
        block = np.atleast_1d(array[tuple(index)])
        return block.T if axis else block

    return take


def as_numbers(values: Array) -> Array:
    """Time stamps as seconds."""
    if values.dtype.kind in "mM":
        return (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    return values


class Reader:
    """A variable as rows, of which the first can be looked at before they are read."""

    def __init__(self, variable: Variable, schema: Schema, spool: Spool) -> None:
        self.variable, self._spool = variable, spool
        shape, counts = (*variable.shape, 1, 1)[:2], channel_counts(schema.rig)
        self.is_matrix = len(variable.shape) == 2
        across = shape[1] not in counts and (shape[0] in counts or shape[0] < shape[1])
        self._axis = int(self.is_matrix and across)
        self.length, self.width = shape[::-1] if self._axis else shape

    @cached_property
    def head(self) -> Array:
        self._take = self.variable.open(self._axis, self._spool)
        return self._next(min(PREVIEW_ROWS, self.length))

    def block(self, start: int, stop: int) -> Array:
        """Consecutive calls give consecutive rows, (rows, width)."""
        stop, head = min(stop, self.length), self.head
        if stop <= max(start, len(head)):
            return head[start:stop]
        rest = self._next(stop - max(start, len(head)))
        return rest if start else np.concatenate([head, rest])

    def texts(self) -> list[str]:
        values = self.variable.open(0, self._spool)(self.length)
        return [as_label(value) for value in np.ravel(values).tolist()]

    def _next(self, count: int) -> Array:
        return as_numbers(np.asarray(self._take(count))).reshape(count, self.width)


def as_label(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
