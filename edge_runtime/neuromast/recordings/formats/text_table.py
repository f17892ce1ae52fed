"""From the lines of a text table to numbers.

`numpy.loadtxt` reads each block. Only the few lines that it refuses are read cell by cell.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings import timing
from neuromast.recordings.clock import check_rate, rate_agrees
from neuromast.recordings.columns import PREVIEW_ROWS, Columns
from neuromast.recordings.formats import cells, respelling, unknown_format
from neuromast.recordings.formats.header import MAX_TITLE_LINES, Header, find_header
from neuromast.recordings.layout import Layout, Rows
from neuromast.recordings.matching import ColumnsNotFound
from neuromast.recordings.schema import Schema

FEW_LINES = 64
log = logging.getLogger(__name__)


def read_blocks(file: Path, schema: Schema, blocks: Iterable[str]) -> Iterator[Rows]:
    """The rows of a text table. Only its last block may end in the middle of a line."""
    table = None
    for text in blocks:
        if table is None:
            table = TextTable(file, schema, text)
            text = table.body
        yield table.layout.split(table.parse(text))


def _seconds(cell: str, mark: str) -> float:
    if ":" in cell:
        return timing.clock_seconds(cell)
    # A unit in every cell is dropped. The column's name or the rate gives it again.
    return cells.number(cell.strip().rstrip("mµμuns") if cell.strip()[-1:] == "s" else cell, mark)


def _offered(header: Header, rows: list[list[str]]) -> Columns:
    def preview(place: int) -> Array:
        column = [row[place] for row in rows if place < len(row)]
        mark, values = cells.proven_mark(column) or ".", []
        for cell in column:
            try:
                values.append(_seconds(cell, mark))
            except ValueError:
                values.append(math.inf)
        return np.array(values)

    unnamed = [] if header.named else [place for place, n in enumerate(header.names) if not n]
    # A row of units may stand below the header.
    below = rows[0] if rows and header.named else []
    units = {place: cell.strip(" ()[]") for place, cell in enumerate(below)}
    return Columns(header.names, preview, unnamed=unnamed, units=units)


class TextTable:
    """The header and spelling of a file, learnt from its first block."""

    def __init__(self, file: Path, schema: Schema, text: str) -> None:
        self._file, self._schema, self._rig = file, schema, schema.rig
        lines = text.split("\n", MAX_TITLE_LINES + PREVIEW_ROWS)
        head = lines[: MAX_TITLE_LINES + PREVIEW_ROWS]
        if not (header := find_header(head, schema)):
            raise ColumnsNotFound(str(unknown_format(file)))
        self._line, self._separator = header.line, header.separator
        self.body = text[sum(map(len, lines[: self._line])) + self._line :]
        first = [
            cells.split(line, self._separator)
            for line in head[self._line :][:PREVIEW_ROWS]
            if line.strip()
        ]
        self.layout = layout = Layout(_offered(header, first), schema, file)
        for statement, rates in timing.title_rates(head[: self._line - header.named]):
            if schema.sampled and not any(rate_agrees(self._rig, rate) for rate in rates):
                check_rate(file, self._rig, rates[0], f"its title, {statement!r},")
        # The header may have a name, or just a separator, for cells that the rows leave off.
        self._least = max(layout.places[: layout.required]) + 1
        widths = Counter(map(len, first))
        self._width = max(range(len(layout.names), self._least - 1, -1), key=widths.__getitem__)
        self._learn_spelling(self._columns(first))
        self._empty_row: int | None = None
        self._started = self._warned = False
        self._recent: list[str] = []

    def _learn_spelling(self, columns: list[list[str]]) -> None:
        roles = self.layout.roles
        proven = [
            None if self._schema.holds_text(role) else cells.proven_mark(column)
            for role, column in zip(roles, columns, strict=True)
        ]
        usual = next(filter(None, proven), "," if self._separator == ";" else ".")
        marks = [mark or usual for mark in proven]
        self._marks = set(marks)
        self._readers: list[Callable[[str], float]] = []
        # Only times and names may be words, and only then does loadtxt need help with them.
        self._converters: dict[int, Callable[[str], float]] = {}
        for (role, place), mark, column in zip(roles.items(), marks, columns, strict=True):
            if self._schema.holds_text(role):
                self._readers.append(partial(self._schema.label, role))
                self._converters[place] = self._readers[-1]
                continue
            special = {"time": _seconds, "run": self._run}.get(role)
            self._readers.append(partial(special or cells.number, mark=mark))
            if special and any(map(cells.is_word, set(column[2:] or column))):
                self._converters[place] = self._readers[-1]
            if role == "time" and any(":" in cell for cell in column[-2:]):
                self.layout.expect_clock_stamps()

    def parse(self, text: str) -> Array:
        """The layout's columns of the next lines. Only the file's last block may end mid-line."""
        lines = text.split("\n")
        unended = lines.pop()
        self._recent = (self._recent + lines[-PREVIEW_ROWS:])[-PREVIEW_ROWS:]
        table = self._parse_block(text.removesuffix(unended), lines)
        if table is not None and not unended.strip():
            return table
        parts = [] if table is None else [table]
        for start in range(0, len(lines) if table is None else 0, FEW_LINES):
            few = lines[start : start + FEW_LINES]
            part = self._parse_block("\n".join(few) + "\n", few)
            parts.append(self._parse_cells(few) if part is None else part)
        return np.concatenate([*parts, self._last_row(unended)])

    def _columns(self, rows: list[list[str]]) -> list[list[str]]:
        return [[row[place] for row in rows if place < len(row)] for place in self.layout.places]

    def _run(self, cell: str, mark: str) -> float:
        return self._schema.label("run", cell) if cells.is_word(cell) else cells.number(cell, mark)

    def _parse_block(self, text: str, lines: list[str]) -> Array | None:
        separator, count = self._separator, len(lines)
        if self._empty_row or len(self._marks) > 1 or not text or text.isspace():
            return None
        plain = respelling.with_points(text, separator, commas=self._marks == {","})
        table = self._load(plain, lines, respelled=plain is not text)
        if table is None and (filled := respelling.with_nans(plain, separator)) != plain:
            table = self._load(filled, lines, respelled=True)
        if table is not None:
            self._started, self._line = True, self._line + count
        return table

    def _load(self, text: str, lines: list[str], respelled: bool) -> Array | None:
        separator, width, places = self._separator, self._width, self.layout.places
        load = partial(
            np.loadtxt,
            delimiter=None if separator == " " else separator,
            comments=None,
            quotechar='"',
            encoding=None,
            ndmin=2,
        )
        words: Any = self._converters
        try:
            if not respelled:
                table = load(lines, usecols=places, converters=words or None)
            else:
                # Names and stamps are read from the lines as they were written.
                skipped: Any = dict.fromkeys(words, len)
                table = load(text.split("\n"), usecols=places, converters=skipped or None)
                if words:
                    columns = [places.index(place) for place in words]
                    table[:, columns] = load(lines, usecols=list(words), converters=words)
        except ValueError:
            return None
        # loadtxt overlooks surplus cells, which may have pushed the others out of their columns.
        if separator == " ":
            return table if len(text.split()) == len(table) * width else None
        surplus = respelling.count(text, separator) - len(table) * (width - 1)
        trailing = surplus == len(table) and text.count(separator + "\n") == surplus
        return table if surplus == 0 or trailing else None

    def _parse_cells(self, lines: list[str]) -> Array:
        return self._rows(
            [cells.split(line, self._separator) if line.strip() else [] for line in lines]
        )

    def _last_row(self, line: str) -> Array:
        """Read a last line with no line end. An editor leaves it whole, and a logger may cut it."""
        if not line.strip():
            return self._rows([])
        row, width, layout = cells.split(line, self._separator), self._width, self.layout
        if not self._schema.sampled:
            return self._rows([row])
        cut = len(row) < width
        if len(row) == width and width - 1 in layout.places:
            column = layout.places.index(width - 1)
            above = self._columns([cells.split(ln, self._separator) for ln in self._recent])[column]
            # A run's number or a true position may rightly differ from all above it.
            cut = width - 1 not in self._converters and cells.is_word(row[-1])
            cut |= column < layout.required and cells.looks_cut(row[-1], above)
        if len(row) < width and self._rig.window_samples == 1:
            return self._rows([])
        return self._rows([row[:-1] + [""] * (width - len(row) + 1) if cut else row])

    def _rows(self, rows: list[list[str]]) -> Array:
        found = [self._row(row, number) for number, row in enumerate(rows, self._line + 1) if row]
        self._line += len(rows)
        return np.array([row for row in found if row]).reshape(-1, len(self.layout.places))

    def _row(self, row: list[str], number: int) -> list[float] | None:
        """None for a blank row, a comment, a repeated header, a row of units or a footer."""
        layout, where = self.layout, f"{self._file}, line {number}"
        if not any(map(str.strip, row)):
            untimed = self._schema.sampled and "time" not in layout.roles
            if self._started and untimed and self._rig.source.vibrating:
                self._empty_row = self._empty_row or number
            return None
        if self._is_remark(row):
            return None
        if any(map(str.strip, row[len(layout.names) :])):
            raise NeuromastError(
                f"{where}: has {len(row)} cells in a table of {len(layout.names)} columns; "
                "correct that line, or if commas mark decimals, save the file with semicolons"
            )
        if self._empty_row:
            raise NeuromastError(
                f"{self._file}, line {self._empty_row}: a row of empty cells could be a lost "
                "sample or none; add a time column, or delete the row, or fill it with nan"
            )
        self._started = True
        short = len(row) < len(layout.names) and len(row) not in (self._least, self._width)
        if short and self._schema.sampled:
            # Nothing says which cells are the absent ones, so none can be trusted.
            if not self._warned:
                log.warning("%s: too few cells, so such rows count as missing", where)
            self._warned = True
            return [math.nan] * len(layout.places)
        values = []
        for reader, place in zip(self._readers, layout.places, strict=True):
            try:
                values.append(reader(row[place]) if place < len(row) else math.nan)
            except ValueError as error:
                raise NeuromastError(
                    f"{where}: {row[place].strip()[:40]!r} under {layout.title(place)} "
                    f"{error}; write it as a plain number, or leave the cell empty"
                ) from None
        return values

    def _is_remark(self, row: list[str]) -> bool:
        if row[0].lstrip().startswith("#") and cells.is_word(row[0]):
            return True
        roles = self.layout.roles
        # A footer such as "Total" stands where the rows have their date or time.
        stamp = row[roles["time"]].strip() if roles.get("time", len(row)) < len(row) else "0"
        dated = roles.get("time") == 0 or self.layout.names[0].strip().casefold() == "date"
        worded = row[0].strip(" :").isalpha() and cells.is_word(row[0])
        if dated and worded and not stamp[:1].isdigit():
            return True
        numeric = [r for r in ("time", *self._schema.required) if not self._schema.holds_text(r)]
        places = [roles.get(role, len(row)) for role in numeric]
        filled = [row[p] for p in places if p < len(row) and row[p].strip(" -")]
        if not filled:
            # A sheet's row with a file and no position stands for empty water.
            words = all(map(cells.is_word, filter(str.strip, row)))
            return self._schema.sampled and (not self._started or words)
        return all(cells.is_word(cell) and not cell.strip()[:1].isdigit() for cell in filled)
