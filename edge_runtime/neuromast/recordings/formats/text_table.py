"""The one parser of text. A workbook and a serial log are rewritten as tables for it.

`TextTable._row` says what a line means. Lines of plain numbers mean the same to `read_numbers`,
which is quicker.
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import chain
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings import timing
from neuromast.recordings.clock import check_rate, rate_agrees
from neuromast.recordings.columns import PREVIEW_ROWS, Columns, Names
from neuromast.recordings.formats import cells, unknown_format
from neuromast.recordings.formats.header import MAX_TITLE_LINES, find_header
from neuromast.recordings.formats.instances import Instances
from neuromast.recordings.formats.numbers import read_numbers
from neuromast.recordings.grid import Readings
from neuromast.recordings.layout import Layout
from neuromast.recordings.matching import ColumnsNotFound
from neuromast.recordings.schema import Schema

HEAD_LINES = MAX_TITLE_LINES + PREVIEW_ROWS
FEW_LINES = 128
"""Where a block is not all plain numbers, so many lines at a time may still be."""
log = logging.getLogger(__name__)


def head_of(text: str, lines: int = HEAD_LINES) -> list[str]:
    return text.split("\n", lines)[:lines]


def read_table(file: Path, schema: Schema, blocks: Iterator[str]) -> Iterator[Readings]:
    """Each block holds whole lines, and no line end after its last."""
    head = head_of(first := next(blocks))
    if not (header := find_header(head, schema)):
        raise ColumnsNotFound(str(unknown_format(file)))
    line, separator, names, named = header
    body = list(filter(str.strip, head[line:]))
    # A row of units may stand below the header. An oscilloscope has its timing there.
    below = cells.split(body[0], separator) if body and named else []
    units = {place: cell.strip(" ()[]") for place, cell in enumerate(below)}
    stated = [f"Increment = {units.get(place)}" for place in Names(names).find("increment")]
    unnamed = [] if named else [place for place, name in enumerate(names) if not name]
    table = TextTable(file, schema, separator, Columns(names, unnamed=unnamed, units=units), body)
    for text, rates in timing.title_rates([*head[: line - named], *stated]):
        if schema.sampled and not any(rate_agrees(schema.rig, rate) for rate in rates):
            check_rate(file, schema.rig, rates[0], f"its title, {text!r},")
    table.line = line
    yield from map(table.read, chain([first[sum(map(len, head[:line])) + line :]], blocks))


class TextTable:
    """Learns from the first lines of its `body` what the columns hold, and how they are spelled."""

    def __init__(
        self, file: Path, schema: Schema, separator: str, columns: Columns, body: list[str]
    ) -> None:
        self._file, self._schema, self._separator = file, schema, separator
        self.line = 0
        """How many lines stand above the next block."""
        self._preview = rows = [cells.split(line, separator) for line in body[:PREVIEW_ROWS]]
        self._cells, widths = len(columns.names), Counter(map(len, rows))
        # The header may have a name, or just a separator, for cells that the rows leave off.
        self._width = max(widths, key=widths.__getitem__, default=0)
        self._instances = None if columns.unnamed else Instances.find(columns.names, rows, schema)
        if self._instances:
            self._preview = list(map(self._instances.spread, rows))
            columns = replace(
                columns, names=self._instances.names, unnamed=self._instances.in_order
            )
        self.layout = Layout(replace(columns, preview=self._values), schema, file)
        self._learn_spelling()
        self._empty_row, self._started, self._warned = 0, False, False

    def _column(self, place: int) -> list[str]:
        return [row[place] for row in self._preview if place < len(row)]

    def _values(self, place: int) -> Array:
        column, values = self._column(place), []
        mark = cells.proven_mark(column) or "."
        for cell in column:
            try:
                values.append(cells.number(cell, mark))
            except ValueError:
                try:
                    values.append(cells.seconds(cell, mark))
                except ValueError:
                    values.append(math.inf)
        return np.array(values)

    def _learn_spelling(self) -> None:
        schema, layout = self._schema, self.layout
        columns = {role: self._column(place) for role, place in layout.roles.items()}
        proven = {r: cells.proven_mark(c) for r, c in columns.items() if not schema.holds_text(r)}
        usual = next(filter(None, proven.values()), "," if self._separator == ";" else ".")
        self._marks = {mark or usual for mark in proven.values()}
        self._readers: dict[int, Callable[[str], float]] = {}
        # Only names and stamps may be words.
        self._converters: dict[int, Callable[[str], float]] = {}
        for role, place in layout.roles.items():
            mark, column = proven.get(role) or usual, columns[role]
            reader: Callable[[str], float] = partial(cells.number, mark=mark)
            if schema.holds_text(role):
                reader = self._converters[place] = partial(schema.label, role)
            elif role == "run":
                reader = partial(self._run, mark=mark)
                self._converters |= {place: reader} if any(map(cells.is_word, set(column))) else {}
            elif role == "time" and any(":" in c or cells.with_unit(c)[1] for c in column):
                unit = layout.stamps.unit or "s" * any(":" in cell for cell in column)
                # A batch of rows may share a stamp.
                reader = lru_cache(maxsize=1)(partial(cells.seconds, mark=mark, unit=unit))
                self._converters[place] = reader
                layout.stamps.expect_seconds()
            self._readers[place] = reader
        self._channels = layout.places[: layout.required]
        self._least = min(max(self._channels) + 1, self._cells)
        numeric = [r for r in ("time", *schema.required) if not schema.holds_text(r)]
        self._numeric = [layout.roles[role] for role in numeric if role in layout.roles]
        readings = chain(*(columns[role] for role in schema.required))
        if schema.sampled and not all(map(str.strip, readings)):
            rows = [row for row in self._preview if not _all_words(_filled(row, self._numeric))]
            filled = [[bool(_filled(row, [place])) for place in self._channels] for row in rows]
            layout.find_streams(np.array(filled, bool).reshape(len(rows), layout.required))
        # A footer, or LabVIEW's next header, has a word where the rows have their time or date.
        dated = layout.roles.get("time") == 0 or layout.names[0].casefold() in ("date", "x_value")
        self._dated = dated or (layout.roles.get("count") == 0)

    @cached_property
    def _foreign(self) -> list[int]:
        """The columns of other topics, which the rows with readings leave empty."""
        sampled = [row for row in self._preview if _filled(row, self._channels)]
        unread = (place for place in range(self._cells) if place not in self._readers)
        return [place for place in unread if not any(_filled(row, [place]) for row in sampled)]

    def _run(self, cell: str, mark: str) -> float:
        return self._schema.label("run", cell) if cells.is_word(cell) else cells.number(cell, mark)

    def read(self, text: str) -> Readings:
        first = self.line + 1
        self.line = first + text.count("\n")
        if (table := self._plain_numbers(text)) is None:
            lines = text.split("\n")
            starts = range(0, len(lines), FEW_LINES)
            table = np.concatenate([self._few(lines[k : k + FEW_LINES], first + k) for k in starts])
        return self.layout.split(table)

    def _few(self, lines: list[str], first: int) -> Array:
        if (table := self._plain_numbers("\n".join(lines))) is not None:
            return table
        rows = [self._row(line, number) for number, line in enumerate(lines, first) if line.strip()]
        return np.array([row for row in rows if row]).reshape(-1, len(self._readers))

    def _plain_numbers(self, text: str) -> Array | None:
        separator, places = self._separator, self.layout.places
        if self._instances or self._empty_row or not text or text.isspace():
            return None
        surplus = self._width > self._cells and re.search(f"(?m)[^\n{separator}]$", text)
        if surplus or self._width > self._cells + 1 or self._width <= max(places):
            return None
        if self._marks != {"."}:
            if self._converters or separator == "," or self._marks != {","}:
                return None
            text = text.replace(".", "!").replace(",", ".")
        try:
            table = read_numbers(text, separator, self._width, places, self._converters)
        except ValueError:
            return None
        # A row with no reading may be no row at all.
        if np.isnan(table[:, : self.layout.required]).all(axis=1).any():
            return None
        self._started = True
        return table

    def _row(self, line: str, number: int) -> list[float] | None:
        """None for a line that holds no reading, such as a comment or a repeated header."""
        row, layout, schema = cells.split(line, self._separator), self.layout, self._schema
        where, count = f"{self._file}, line {number}", len(row)
        if not line.strip(' \t,;|"'):
            timed = layout.stamps.roles or not (schema.sampled and schema.rig.source.vibrating)
            if self._started and not timed and count >= self._least:
                self._empty_row = self._empty_row or number
            return None
        surplus = any(map(str.strip, row[self._cells :]))
        row = self._instances.spread(row) if self._instances else row
        if self._is_text(row):
            return None
        if surplus:
            raise NeuromastError(
                f"{where}: has {count} cells in a table of {self._cells} columns; "
                "correct that line, or if commas mark decimals, save the file with semicolons"
            )
        if self._empty_row:
            raise NeuromastError(
                f"{self._file}, line {self._empty_row}: a row of empty cells could be a lost "
                "sample or none; add a time column, or delete the row, or fill it with nan"
            )
        self._started = True
        if schema.sampled and count < self._cells and count not in (self._least, self._width):
            # Nothing says which cells are the absent ones, so none can be trusted.
            if not self._warned:
                log.warning("%s: too few cells, so such rows count as missing", where)
            self._warned = True
            return [math.nan] * len(self._readers)
        row += [""] * (len(layout.names) - len(row))
        values = []
        for place, reader in self._readers.items():
            try:
                values.append(reader(row[place]))
            except ValueError as error:
                raise NeuromastError(
                    f"{where}: {row[place].strip()[:40]!r} under {layout.title(place)} "
                    f"{error}; write it as a plain number, or leave the cell empty"
                ) from None
        return values

    def _is_text(self, row: list[str]) -> bool:
        worded = self._dated and re.fullmatch(r"X0|\s*[^\W\d]\D*", row[0][:80])
        if (worded or row[0].lstrip().startswith("#")) and cells.is_word(row[0]):
            return True
        if not self._schema.sampled:
            # A sheet's row with a file and no position stands for empty water.
            return _all_words(_filled(row, self._numeric))
        if not _filled(row, self._channels) and (_filled(row, self._foreign) or not self._started):
            return True
        return _all_words(_filled(row, self._numeric) or _filled(row, range(len(row))))


def _filled(row: list[str], places: Iterable[int]) -> list[str]:
    return [row[place] for place in places if place < len(row) and row[place].strip(" -")]


def _all_words(row: list[str]) -> bool:
    return bool(row) and all(not cell.strip()[:1].isdigit() and cells.is_word(cell) for cell in row)
