"""CSV and TSV as loggers and spreadsheets save them.

`numpy.loadtxt` reads each block of lines. Only a block that it refuses is read cell by cell.
"""

import csv
import io
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import charset_normalizer
import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import Layout, Names, Rows
from neuromast.recordings.formats import Progress, cells, reading_as
from neuromast.recordings.writer import as_text
from neuromast.rig import Rig

BLOCK_CHARACTERS = 2**21
MAX_LINE = 2**20
MAX_TITLE_LINES = 500
NEARBY_LINES = 200
SEPARATORS = (",", ";", "\t", "|", " ")
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
log = logging.getLogger(__name__)


def read(file: Path, rig: Rig, progress: Progress) -> Iterator[Rows]:
    size = file.stat().st_size
    with reading_as(file, "a text table"), file.open("rb", buffering=2**14) as raw:
        guess = charset_normalizer.from_bytes(raw.peek(), cp_isolation=ENCODINGS).best()  # type: ignore[attr-defined]
        encoding = guess.encoding if guess and guess.encoding != "ascii" else "utf_8"
        with io.TextIOWrapper(raw, encoding, errors="replace") as stream:
            table = None
            while text := stream.read(BLOCK_CHARACTERS):
                rest = stream.readline(MAX_LINE)
                if len(rest) == MAX_LINE:
                    raise NeuromastError(f"{file}: has an endless line; save one sample a row")
                text += rest
                if table is None:
                    table = _Table(file, rig, text.lstrip("\ufeff"))
                    text = table.body
                yield table.layout.split(table.parse(text))
                if size:
                    progress(raw.tell() / size)
    if table is None:
        raise NeuromastError(f"{file}: is empty; give a recording")


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    separator = "\t" if file.suffix.lower() == ".tsv" else ","
    line = separator.join(["%.13g", "%d", *["%.9g"] * (len(names) - 2)]) + "\n"
    with file.open("w", encoding="utf-8", newline="") as stream:
        header = csv.writer(stream, delimiter=separator, lineterminator="\n")
        header.writerow(map(as_text, names))
        for table in tables:
            stream.write(line * len(table) % tuple(table.ravel().tolist()))


def _split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(None if separator == " " else separator)
    return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))


class _Table:
    """The header and spelling of a file, learnt from its first block."""

    def __init__(self, file: Path, rig: Rig, text: str) -> None:
        self._file, self._rig = file, rig
        lines = text.split("\n", MAX_TITLE_LINES)
        self._line, self._separator, names = self._find_header(lines[:MAX_TITLE_LINES])
        self.layout = Layout(names, rig, file)
        self.body = "\n".join(lines[self._line :])
        rows = [self._cells(line) for line in self.body.split("\n", NEARBY_LINES)[:NEARBY_LINES]]
        self._mark = self._find_mark(rows)
        self._readers: list[Callable[[str], float]] = [self._number] * len(self.layout.places)
        # Only the time and the run may be words, and only then does loadtxt need help with them.
        self._converters: dict[int | str, Callable[[str], float]] = {}
        for role, reader in (("time", self._seconds), ("run", self._run)):
            if (column := self.layout.column_of(role)) is not None:
                self._readers[column] = reader
                if any(self._is_word(row[column]) for row in rows[2:]):
                    self._converters[self.layout.roles[role]] = reader
        self._run_names: dict[str, int] = {}
        self._empty_row: int | None = None
        self._started = self._warned = False
        self._recent: list[str] = []

    def parse(self, text: str) -> Array:
        """The layout's columns of the next lines. Only the file's last block may end mid-line."""
        *lines, unended = text.split("\n")
        self._recent = (self._recent + lines[-NEARBY_LINES:])[-NEARBY_LINES:]
        table = self._quickly(text[: len(text) - len(unended)], lines)
        if table is None:
            table = self._carefully(lines)
        self._line += len(lines)
        if unended.strip():
            table = np.concatenate([table, self._last_row(unended)])
        return table

    def _find_header(self, lines: list[str]) -> tuple[int, str, list[str]]:
        """The number of the line that names the most channels, its separator and its names."""
        best: tuple[tuple[int, int], int, str, list[str]] = ((-1, 0), 0, ",", [])
        for number, line in enumerate(lines, 1):
            for separator in SEPARATORS:
                names = _split(line[:MAX_LINE].lstrip("#% "), separator)
                score = Names(names).count_channels(self._rig)
                if (score, rank := len(names) * (separator != " ")) > best[0]:
                    best = (score, rank), number, separator, names
            if best[0][0] == self._rig.enabled.sum() and self._holds_numbers(lines, *best[1:3]):
                break
            if best[0][0] == self._rig.enabled.sum():
                # A title may list the channels too; a later line that does is the header.
                best = (best[0][0], -1), *best[1:]
        return best[1:]

    @staticmethod
    def _holds_numbers(lines: list[str], after: int, separator: str) -> bool:
        below = [line for line in lines[after : after + 2] if line.strip()]
        return bool(below) and below[0].lstrip(' "+-.,;\t')[:1].isdigit()

    def _find_mark(self, rows: list[list[str]]) -> str:
        mark = cells.decimal_mark(cell for row in rows for cell in row)
        if mark is None and self._separator != ";":
            raise NeuromastError(
                f"{self._file}: in numbers such as 1,234 the comma could mark decimals or "
                "thousands; save the file with decimal points and no grouping"
            )
        return mark or ","

    def _cells(self, line: str) -> list[str]:
        row = _split(line, self._separator)
        return [row[place] if place < len(row) else "" for place in self.layout.places]

    def _number(self, cell: str) -> float:
        return cells.number(cell, self._mark)

    def _seconds(self, cell: str) -> float:
        return cells.seconds(cell, self._mark)

    def _run(self, cell: str) -> float:
        if self._is_word(cell):
            return self._run_names.setdefault(cell.strip(), len(self._run_names))
        return self._number(cell)

    def _is_word(self, cell: str) -> bool:
        with suppress(ValueError):
            self._number(cell)
            return False
        return True

    def _quickly(self, text: str, lines: list[str]) -> Array | None:
        separator = self._separator
        if self._empty_row or not text or text.isspace():
            return None
        if self._mark == "," and separator != "," and not (self._converters and "." in text):
            text = text.replace(".", "!").replace(",", ".")
            lines = text.split("\n")[:-1]
        elif self._mark == ",":
            return None
        table = self._load(text, lines)
        if table is None and separator != " " and f"\n{separator * 2}" not in f"\n{text}":
            filled = text.replace(separator + "\n", separator + "nan\n")
            for _ in range(2):
                filled = filled.replace(separator * 2, f"{separator}nan{separator}")
            table = self._load(filled, filled.split("\n")[:-1])
        self._started |= table is not None
        return table

    def _load(self, text: str, lines: list[str]) -> Array | None:
        separator, width = self._separator, len(self.layout.names)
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
        surplus = text.count(separator) - len(table) * (width - 1)
        trailing = surplus == len(table) and text.count(separator + "\n") == surplus
        return table if surplus == 0 or trailing else None

    def _carefully(self, lines: list[str]) -> Array:
        rows = []
        for number, line in enumerate(lines, self._line + 1):
            if line.strip() and not line.lstrip().startswith("#"):
                rows += self._row(_split(line, self._separator), number)
        return np.array(rows).reshape(-1, len(self.layout.places))

    def _row(self, row: list[str], number: int) -> list[list[float]]:
        """One row of values, or none for a blank row, a repeated header or a row of units."""
        layout, place_in_file = self.layout, f"{self._file}, line {number}"
        if not any(cell.strip() for cell in row):
            if self._started and "time" not in layout.roles and self._rig.source.vibrating:
                self._empty_row = self._empty_row or number
            return []
        values, faults = [], []
        for reader, place in zip(self._readers, layout.places, strict=True):
            try:
                values.append(reader(row[place]) if place < len(row) else math.nan)
            except ValueError:
                values.append(math.nan)
                faults.append(place)
        known = [v for c, v in enumerate(values) if c != layout.column_of("run")]
        wordy = faults or len(row) <= min(layout.places) or self._is_word(row[0]) > len(row) - 1
        if wordy and all(map(math.isnan, known)):
            return []
        if any(cell.strip() for cell in row[len(layout.names) :]):
            raise NeuromastError(
                f"{place_in_file}: has {len(row)} cells under {len(layout.names)} names; correct "
                "that line, or if commas mark decimals, save the file with semicolons"
            )
        if faults:
            raise NeuromastError(
                f"{place_in_file}: {row[faults[0]].strip()[:40]!r} under "
                f"{layout.names[faults[0]].strip()!r} is not a number with {self._mark!r} as its "
                "decimal mark; correct it, or leave the cell empty"
            )
        if self._empty_row:
            raise NeuromastError(
                f"{self._file}, line {self._empty_row}: a row of empty cells could be a lost "
                "sample or none; add a time column, or delete the row, or fill it with nan"
            )
        if len(row) <= max(layout.places[: layout.channels]):
            # Nothing says which cells are the absent ones, so none can be trusted.
            values = [math.nan] * len(values)
            if not self._warned:
                log.warning("%s: too few cells, so such rows count as missing", place_in_file)
            self._warned = True
        self._started = True
        return [values]

    def _last_row(self, line: str) -> Array:
        """A line with no line end: whole as an editor saves it, or cut as a logger leaves it."""
        row, width = _split(line, self._separator), len(self.layout.names)
        above = [_split(line, self._separator) for line in self._recent]
        column = [cells[width - 1] for cells in above if len(cells) >= width]
        if len(row) < width or (len(row) == width and self._looks_cut(row[-1], column)):
            if len(row) < width and self._rig.window_samples == 1:
                row = []
            row = row[:-1] + [""] * (width - len(row) + 1)
        return np.array(self._row(row, self._line + 1)).reshape(-1, len(self.layout.places))

    def _looks_cut(self, cell: str, column: list[str]) -> bool:
        """Whether a number is unlike those above it in the way that its first part would be."""
        if len(self.layout.names) - 1 not in self.layout.places[: self.layout.channels]:
            return self._is_word(cell) and not any(map(self._is_word, column))
        above = {c.strip(" +-"): self._number(c) for c in column if not self._is_word(c)}
        above = {text: abs(value) for text, value in above.items() if math.isfinite(value)}
        if self._is_word(cell) or not above:
            return self._is_word(cell)
        digits, lengths = len(cell.strip(" +-")), [len(text) for text in above]
        lost_exponent = abs(self._number(cell)) > 100 * max(above.values())
        fixed_width = len(above) > 20 and min(lengths) == max(lengths)
        return digits < min(lengths) - (0 if fixed_width else 2) or (
            lost_exponent and digits <= max(lengths)
        )
