"""Some variables of a file, side by side as one table."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings import timing
from neuromast.recordings.clock import check_rate
from neuromast.recordings.columns import BLOCK_VALUES, Columns
from neuromast.recordings.formats.variables import NUMBERS, TEXT, Reader, as_label
from neuromast.recordings.grid import Readings
from neuromast.recordings.layout import Layout
from neuromast.recordings.schema import Schema


class VariableTable:
    """Some variables as one table. `matrix` is the one whose columns go by order or by number."""

    def __init__(
        self, file: Path, schema: Schema, readers: list[Reader], matrix: Reader | None = None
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

    def rows(self, ragged: bool) -> Iterator[tuple[float, Readings]]:
        layout = self.layout
        for source, rate in self.rates if self._schema.sampled else ():
            check_rate(self._file, self._schema.rig, rate, source)
        sources = [self._sources[place] for place in layout.places]
        length = max(reader.length for reader, _ in sources[: layout.required])
        for column, (role, (reader, _)) in enumerate(zip(layout.roles, sources, strict=True)):
            # A single value, such as a source that stood still, holds for every row.
            single = reader.length == 1 and column >= layout.required
            self._check(role, reader, None if single or ragged else length)
            if role == "time" and reader.variable.dtype.kind not in NUMBERS:
                layout.stamps.expect_seconds()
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

    def _name(self, reader: Reader, column: int) -> str:
        if not reader.is_matrix:
            return reader.variable.name
        given = self._given[id(reader)]
        return f"{reader.variable.name}.{given[column] if given else column + 1}"

    def _preview(self, place: int) -> Array:
        reader, column = self._sources[place]
        longest = max(
            other.length for other in self._readers if other.variable.dtype.kind in NUMBERS
        )
        if reader.variable.dtype.kind not in NUMBERS + "mMUS" or 2 * reader.length <= longest:
            return np.empty(0)
        try:
            return self._numbers("time", reader.head[:, column]).astype(float)
        except ValueError:
            return np.full(len(reader.head), np.inf)

    def _numbers(self, role: str, values: Array) -> Array:
        if values.dtype.kind not in TEXT and not self._schema.holds_text(role):
            return values
        texts = map(as_label, values.tolist())
        if role == "time":
            return np.array([timing.clock_seconds(text) for text in texts])
        return np.array([self._schema.label(role, text) for text in texts])

    def _check(self, role: str, reader: Reader, length: int | None) -> None:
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


def _column_names(matrix: Reader, texts: list[Reader], schema: Schema) -> list[str]:
    """A list of text beside a matrix names its columns, if it names any that are wanted."""
    for reader in texts:
        if reader.variable.shape == (matrix.width,) and schema.count(names := reader.texts()):
            return names
    return []
