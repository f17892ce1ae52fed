"""What the formats share that store named arrays: .npz, .mat, HDF5 and TDMS.

A file is a list of variables. Its table is their vectors, or one of their matrices. Where several
groups each hold a table, each is a run.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings import timing
from neuromast.recordings.clock import check_rate, rate_agrees
from neuromast.recordings.columns import BLOCK_VALUES, PREVIEW_ROWS, Columns, listed
from neuromast.recordings.formats import Progress
from neuromast.recordings.formats.spool import Spool, Take
from neuromast.recordings.layout import Layout, Rows
from neuromast.recordings.matching import ColumnsNotFound, channel_counts
from neuromast.recordings.schema import Schema

MAX_WIDTH = 4096
MAX_VARIABLES = 100_000
NUMBERS, TEXT = "fiub", "USO"
log = logging.getLogger(__name__)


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


def read_variables(
    file: Path,
    schema: Schema,
    variables: Sequence[Variable],
    progress: Progress,
    ragged: bool = False,
) -> Iterator[Rows]:
    """With `ragged`, as after a logger was cut off, short vectors end in missing samples."""
    if len(variables) > MAX_VARIABLES:
        raise NeuromastError(f"{file}: holds over {MAX_VARIABLES:,} variables; split it")
    with Spool() as spool:
        tables = _Finder(file, schema, variables, spool).tables()
        for number, table in enumerate(tables):
            for share, rows in table.rows(ragged):
                if rows.run is None and len(tables) > 1:
                    rows.run = np.full(len(rows.samples), float(number))
                progress((number + share) / len(tables))
                yield rows


class _Reader:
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
        return [_text(value) for value in np.ravel(values).tolist()]

    def _next(self, count: int) -> Array:
        return as_numbers(np.asarray(self._take(count))).reshape(count, self.width)


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


class _Table:
    """Some variables as one table. `matrix` is the one whose columns go by order or by number."""

    def __init__(
        self, file: Path, schema: Schema, readers: list[_Reader], matrix: _Reader | None = None
    ) -> None:
        self._file, self._schema, self._readers = file, schema, readers
        self._sources = [(reader, k) for reader in readers for k in range(reader.width)]
        texts = [r for r in readers if r.variable.dtype.kind in "US" and r.length > 1]
        self._given = {id(r): _column_names(r, texts, schema) for r in readers if r.is_matrix}
        self.names = [self._name(reader, k) for reader, k in self._sources]
        self._matrix = matrix

    @cached_property
    def layout(self) -> Layout:
        """Raises ColumnsNotFound if these variables are no table of the schema's."""
        longest = max((reader.length for reader in self._readers), default=0)
        counted = [
            place
            for place, (reader, _) in enumerate(self._sources)
            if (reader is self._matrix if self._matrix else 2 * reader.length > longest > 1)
        ]
        unnamed = counted if self._matrix and not self._given[id(self._matrix)] else []
        return Layout(
            Columns(self.names, self._preview, counted, unnamed), self._schema, self._file
        )

    @property
    def rates(self) -> list[tuple[str, float]]:
        """Each statement of the sample rate that applies to the channels, with its source."""
        channels = [
            self._sources[p][0].variable for p in self.layout.places[: self.layout.required]
        ]
        rates = [(repr(channel.name), channel.rate) for channel in channels]
        for reader in self._readers:
            variable = reader.variable
            group, name = variable.path[:-1], variable.path[-1]
            if variable.shape or variable.dtype.kind not in NUMBERS:
                continue
            # A camera's struct may have a rate of its own.
            applies = any(channel.path[: len(group)] == group for channel in channels)
            if applies and timing.is_rate_name(name):
                rates += [(repr(variable.name), timing.named_rate(name, float(reader.head[0, 0])))]
        return [(source, rate) for source, rate in rates if rate]

    def rows(self, ragged: bool) -> Iterator[tuple[float, Rows]]:
        layout = self.layout
        for source, rate in self.rates if self._schema.sampled else ():
            check_rate(self._file, self._schema.rig, rate, source)
        sources = [self._sources[place] for place in layout.places]
        length = max(reader.length for reader, _ in sources[: layout.required])
        for column, (role, (reader, _)) in enumerate(zip(layout.roles, sources, strict=True)):
            # A single value, such as a source that stood still, holds for every row.
            single = reader.length == 1 and column >= layout.required
            self._check(role, reader, None if single or ragged else length)
        if (
            "time" in layout.roles
            and self._sources[layout.roles["time"]][0].variable.dtype.kind in "mM"
        ):
            layout.expect_clock_stamps()
        readers = list(dict.fromkeys(reader for reader, _ in sources))
        step = max(1024, BLOCK_VALUES // sum(reader.width for reader in readers))
        for start in range(0, length, step):
            stop = min(start + step, length)
            blocks = {r: r.head if r.length == 1 else r.block(start, stop) for r in readers}
            table = np.full((len(sources), stop - start), np.nan)
            for values, role, (reader, k) in zip(table, layout.roles, sources, strict=True):
                found = self._numbers(role, blocks[reader][:, k])
                if reader.length > 1 or length == 1:
                    values[: len(found)] = found
                elif role != "time":
                    values[:] = found
            yield stop / length, layout.split(table.T)

    def _name(self, reader: _Reader, column: int) -> str:
        if not reader.is_matrix:
            return reader.variable.name
        given = self._given[id(reader)]
        return f"{reader.variable.name}.{given[column] if given else column + 1}"

    def _preview(self, place: int) -> Array:
        reader, column = self._sources[place]
        longest = max(
            other.length for other in self._readers if other.variable.dtype.kind in NUMBERS
        )
        if reader.variable.dtype.kind not in NUMBERS + "mM" or 2 * reader.length <= longest:
            return np.empty(0)
        return reader.head[:, column].astype(float)

    def _numbers(self, role: str, values: Array) -> Array:
        if values.dtype.kind not in TEXT and not self._schema.holds_text(role):
            return values
        texts = map(_text, values.tolist())
        if role == "time":
            return np.array([timing.clock_seconds(text) for text in texts])
        return np.array([self._schema.label(role, text) for text in texts])

    def _check(self, role: str, reader: _Reader, length: int | None) -> None:
        variable, kind = reader.variable, reader.variable.dtype.kind
        may_be_text = role in ("run", "time") or self._schema.holds_text(role)
        if kind not in NUMBERS + "mM" + TEXT * may_be_text:
            held = "pickled or nested objects" if kind == "O" else variable.dtype.name
            raise NeuromastError(f"{self._file}: {variable.name!r} holds {held}; save real numbers")
        if length is not None and reader.length != length:
            raise NeuromastError(
                f"{self._file}: {variable.name!r} has {reader.length:,} values, and other columns "
                f"have {length:,}; save columns of one length"
            )


def _column_names(matrix: _Reader, texts: list[_Reader], schema: Schema) -> list[str]:
    """A list of text beside a matrix names its columns, if it names any that are wanted."""
    for reader in texts:
        if reader.variable.shape == (matrix.width,) and schema.count(names := reader.texts()):
            return names
    return []


class _Finder:
    """Finds the tables among a file's variables."""

    def __init__(
        self, file: Path, schema: Schema, variables: Sequence[Variable], spool: Spool
    ) -> None:
        self._file, self._schema, self._variables = file, schema, variables
        self._groups: dict[tuple[str, ...], list[_Reader]] = {}
        for variable in variables:
            reader = _Reader(variable, schema, spool)
            # LabVIEW keeps thinned copies of a log for its viewer.
            preview = "decimated data" in variable.name.casefold()
            if len(variable.shape) <= 2 and 0 < reader.width <= MAX_WIDTH and not preview:
                # Each matrix of a cell array is a table of its own.
                alone = reader.is_matrix and variable.path[-1].isdigit()
                key = variable.path if alone else variable.path[:-1]
                self._groups.setdefault(key, []).append(reader)
        self._all = [reader for group in self._groups.values() for reader in group]

    def tables(self) -> list[_Table]:
        wanted = len(self._schema.required)

        def is_named(readers: list[_Reader]) -> bool:
            return self._schema.count(self._table(readers).names) == wanted

        whole: dict[tuple[str, ...], _Reader | None]
        whole = {key: None for key, group in self._groups.items() if is_named(group)}
        if not whole and is_named(self._all):
            return [self._table(self._all)]
        if not whole and not self._schema.count(self._table(self._all).names):
            for key, group in self._groups.items():
                whole.update((key, matrix) for matrix in self._unnamed_table(group))
        if not whole:
            return [self._last_try()]
        tables = [self._table(self._around(key, whole), matrix) for key, matrix in whole.items()]
        return self._at_the_rate(tables, list(whole)) if len(tables) > 1 else tables

    def _table(self, readers: list[_Reader], matrix: _Reader | None = None) -> _Table:
        return _Table(self._file, self._schema, readers, matrix)

    def _around(self, key: tuple[str, ...], whole: dict[tuple[str, ...], Any]) -> list[_Reader]:
        """A table's group, and whatever else may hold its time, its truth or its rate."""
        if len(whole) == 1:
            others = [other for other in self._groups if other != key]
        else:
            others = [key[:depth] for depth in range(len(key)) if key[:depth] not in whole]
            others += [(*key, reader.variable.path[-1]) for reader in self._groups[key]]
        own = {reader.variable.path[-1] for reader in self._groups[key]}
        return self._groups[key] + [
            reader
            for other in others
            for reader in self._groups.get(other, [])
            if reader.variable.path[-1] not in own
        ]

    def _unnamed_table(self, group: list[_Reader]) -> list[_Reader | None]:
        """The matrix that fits, or None if the vectors do. Empty if nothing does."""
        matrices = [r for r in group if r.is_matrix and r.variable.dtype.kind in NUMBERS]
        longest = max((reader.length for reader in group), default=0)
        fitting: list[_Reader | None] = []
        long: list[_Reader | None] = [m for m in matrices if 2 * m.length > longest]
        for matrix in long or [None]:
            try:
                # The layout is found, or refused, when it is first asked for.
                _ = self._table(group, matrix).layout
            except ColumnsNotFound:
                continue
            fitting.append(matrix)
        if len(fitting) > 1:
            names = [matrix.variable.name for matrix in fitting if matrix]
            raise NeuromastError(
                f"{self._file}: the matrices {listed(names)} could each be the samples; save only "
                f'one, or name its columns in the rig, as in columns = ["{names[0]}.1"]'
            )
        return fitting

    def _last_try(self) -> _Table:
        """The table whose refusal says the most."""
        lookup = Columns([variable.name for variable in self._variables]).lookup
        for names in self._schema.required.values():
            for variable in (self._variables[place] for place in lookup.find(*names)):
                if len(variable.shape) > 1:
                    raise NeuromastError(
                        f"{self._file}: {variable.name!r} has the shape {variable.shape}; save "
                        "one vector per column, or one matrix of samples by channels"
                    )
        largest = max(self._all, key=lambda reader: reader.length * reader.width, default=None)
        named = self._schema.count(self._table(self._all).names)
        return self._table(
            self._all, largest if largest and largest.is_matrix and not named else None
        )

    def _at_the_rate(self, tables: list[_Table], keys: list[tuple[str, ...]]) -> list[_Table]:
        """Groups at another rate are previews, as long as some group has the rig's."""
        rig = self._schema.rig
        fits = [all(rate_agrees(rig, rate) for _, rate in table.rates) for table in tables]
        if not any(fits):
            return tables
        if skipped := [".".join(key) for key, fit in zip(keys, fits, strict=True) if not fit]:
            log.warning("%s: skipped %s, at another sample rate", self._file, listed(skipped))
        return [table for table, fit in zip(tables, fits, strict=True) if fit]
