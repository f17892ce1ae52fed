"""From the lines of a text table to numbers.

`numpy.loadtxt` reads each block. Only the few lines that it refuses are read cell by cell.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import Layout
from neuromast.recordings.formats import cells, respelling
from neuromast.recordings.formats.header import find_header
from neuromast.rig import Rig

MAX_TITLE_LINES = 500
NEARBY_LINES = 200
"""The spelling is learnt from this many rows, and a last line is compared with as many."""
FEW_LINES = 64
log = logging.getLogger(__name__)


class TextTable:
    """The header and spelling of a file, learnt from its first block."""

    def __init__(self, file: Path, rig: Rig, text: str) -> None:
        self._file, self._rig = file, rig
        lines = text.split("\n", MAX_TITLE_LINES)
        self._line, self._separator, names = find_header(lines[:MAX_TITLE_LINES], rig)
        self.layout = Layout(names, rig, file)
        self.body = "\n".join(lines[self._line :])
        first = self.body.split("\n", NEARBY_LINES)[:NEARBY_LINES]
        # The header may have a name, or just a separator, for cells that the rows leave off.
        self._least = max(self.layout.places[: self.layout.channels]) + 1
        widths = Counter(len(cells.split(line, self._separator)) for line in first)
        self._width = max(range(len(names), self._least - 1, -1), key=widths.__getitem__)
        columns = self._columns(first)
        proven = [cells.proven_mark(column) for column in columns]
        usual = next(filter(None, proven), "," if self._separator == ";" else ".")
        marks = [mark or usual for mark in proven]
        self._marks = set(marks)
        self._readers: list[Callable[[str], float]] = []
        # Only the time and the run may be words, and only then does loadtxt need help with them.
        self._converters: dict[int | str, Callable[[str], float]] = {}
        for (role, place), mark, column in zip(
            self.layout.roles.items(), marks, columns, strict=True
        ):
            special = {"time": cells.seconds, "run": self._run}.get(role)
            self._readers.append(partial(special or cells.number, mark=mark))
            if special and any(map(cells.is_word, column[2:])):
                self._converters[place] = self._readers[-1]
        self._run_names: dict[str, int] = {}
        self._empty_row: int | None = None
        self._started = self._warned = False
        self._recent: list[str] = []

    def parse(self, text: str) -> Array:
        """The layout's columns of the next lines. Only the file's last block may end mid-line."""
        lines = text.split("\n")
        unended = lines.pop()
        self._recent = (self._recent + lines[-NEARBY_LINES:])[-NEARBY_LINES:]
        table = self._quickly(text.removesuffix(unended), lines)
        if table is not None and not unended.strip():
            return table
        parts = [] if table is None else [table]
        for start in range(0, len(lines) if table is None else 0, FEW_LINES):
            few = lines[start : start + FEW_LINES]
            part = self._quickly("\n".join(few) + "\n", few)
            parts.append(self._carefully(few) if part is None else part)
        return np.concatenate([*parts, self._last_row(unended)])

    def _columns(self, lines: list[str]) -> list[list[str]]:
        rows = [cells.split(line, self._separator) for line in lines]
        return [[row[place] for row in rows if place < len(row)] for place in self.layout.places]

    def _run(self, cell: str, mark: str) -> float:
        if cells.is_word(cell):
            return self._run_names.setdefault(respelling.key(cell), len(self._run_names))
        return cells.number(cell, mark)

    def _quickly(self, text: str, lines: list[str]) -> Array | None:
        separator, count = self._separator, len(lines)
        if self._empty_row or len(self._marks) > 1 or not text or text.isspace():
            return None
        plain = respelling.with_points(text, separator, commas=self._marks == {","})
        table = self._load(plain, lines if plain is text else plain.split("\n")[:-1])
        if table is None and (filled := respelling.with_nans(plain, separator)) != plain:
            table = self._load(filled, filled.split("\n")[:-1])
        if table is not None:
            self._started, self._line = True, self._line + count
        return table

    def _load(self, text: str, lines: list[str]) -> Array | None:
        separator, width = self._separator, self._width
        try:
            table = np.loadtxt(
                lines,
                delimiter=None if separator == " " else separator,
                usecols=self.layout.places,
                converters=self._converters or None,
                comments=None,
                quotechar='"',
                encoding=None,
                ndmin=2,
            )
        except ValueError:
            return None
        # loadtxt overlooks surplus cells, which may have pushed the others out of their columns.
        if separator == " ":
            return table if len(text.split()) == len(table) * width else None
        surplus = respelling.count(text, separator) - len(table) * (width - 1)
        trailing = surplus == len(table) and text.count(separator + "\n") == surplus
        return table if surplus == 0 or trailing else None

    def _carefully(self, lines: list[str]) -> Array:
        return self._rows(
            [cells.split(line, self._separator) if line.strip() else [] for line in lines]
        )

    def _last_row(self, line: str) -> Array:
        """A line with no line end: whole as an editor saves it, or cut as a logger leaves it."""
        if not line.strip():
            return self._rows([])
        row, width, layout = cells.split(line, self._separator), self._width, self.layout
        cut = len(row) < width
        if len(row) == width and width - 1 in layout.places:
            column = layout.places.index(width - 1)
            above = self._columns(self._recent)[column]
            # A run's number or a true position may rightly differ from all above it.
            cut = width - 1 not in self._converters and cells.is_word(row[-1])
            cut |= column < layout.channels and cells.looks_cut(row[-1], above)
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
            if self._started and "time" not in layout.roles and self._rig.source.vibrating:
                self._empty_row = self._empty_row or number
            return None
        if self._is_remark(row):
            return None
        if any(map(str.strip, row[len(layout.names) :])):
            raise NeuromastError(
                f"{where}: has {len(row)} cells under {len(layout.names)} names; correct that "
                "line, or if commas mark decimals, save the file with semicolons"
            )
        if self._empty_row:
            raise NeuromastError(
                f"{self._file}, line {self._empty_row}: a row of empty cells could be a lost "
                "sample or none; add a time column, or delete the row, or fill it with nan"
            )
        self._started = True
        if len(row) < len(layout.names) and len(row) not in (self._least, self._width):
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
                    f"{where}: {row[place].strip()[:40]!r} under {layout.names[place].strip()!r} "
                    f"{error}; write it as a plain number, or leave the cell empty"
                ) from None
        return values

    def _is_remark(self, row: list[str]) -> bool:
        if row[0].lstrip().startswith("#") and cells.is_word(row[0]):
            return True
        roles = ("time", *list(self.layout.roles)[: self.layout.channels])
        places = [self.layout.roles.get(role, len(row)) for role in roles]
        filled = [row[p] for p in places if p < len(row) and row[p].strip(" -")]
        if not filled:
            return not self._started or all(map(cells.is_word, filter(str.strip, row)))
        return all(cells.is_word(cell) and not cell.strip()[:1].isdigit() for cell in filled)
