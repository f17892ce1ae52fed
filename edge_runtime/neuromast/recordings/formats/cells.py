"""The cells of a text table, and their values however they are spelled."""

import csv
import math
import re
from collections.abc import Iterable

from neuromast.recordings import timing

MISSING = {"", "-", "--", "na", "n/a", "#n/a", "#num!", "#div/0!", "#value!", "null", "none", "nan"}
# Python would take 1_0 for ten, so the underscore is made invalid.
_TIDY = str.maketrans({"−": "-", "_": "!"})
_SPACED = re.compile(r"[-+]?\d{1,3}(?:[ '’\xa0\u202f]\d{3})+(?:[.,]\d*)?")
_OTHER = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_PLAIN = re.compile(r"[-+]?\d*([.,])\d*(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")
_DURATION = re.compile(r"\s*(.*\d) ?([^\W\d]+)\s*")


def split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(None if separator == " " else separator)
    return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))


def as_text(cell: str) -> str:
    """Keep a spreadsheet from taking a name for a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@")) else cell


def proven_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that shows it. An ambiguous 1,234 does not."""
    for cell in (_tidy(with_unit(cell)[0]) for cell in cells if "." in cell or "," in cell):
        if len(cell) > 1 and not _AMBIGUOUS.fullmatch(cell):
            if match := _PLAIN.fullmatch(cell):
                return match[1]
            if match := _GROUPED.fullmatch(cell):
                return _OTHER[match[1]]
    return None


def number(cell: str, mark: str) -> float:
    """A cell's value, or NaN if it is empty. Raises ValueError if it is no number.

    The decimal `mark` is needed only for an ambiguous cell, such as 1,234.
    """
    if not cell:
        return math.nan
    if _OTHER[mark] not in cell and "_" not in cell:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            pass
    if (cell := _tidy(cell)).lower() in MISSING:
        return math.nan
    if match := _GROUPED.fullmatch(cell):
        if not _AMBIGUOUS.fullmatch(cell):
            cell = cell.replace(match[1], "")
        elif match[1] != mark:
            raise ValueError(f"has a {match[1]!r} that could mark decimals or thousands")
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None


def seconds(cell: str, mark: str, unit: str = "s") -> float:
    """A date, a time of day, or a number with its unit. A bare number is in `unit`, if any."""
    if ":" in cell:
        return timing.clock_seconds(cell)
    digits, own = with_unit(cell)
    value = number(digits, mark)
    if not (own or unit) and abs(value) > 0:
        raise ValueError("has no unit, where other cells have one")
    return value * timing.UNITS[own or unit or "s"]


def with_unit(cell: str) -> tuple[str, str]:
    """`500 ms` as its number and its unit of time, which may be empty."""
    match = _DURATION.fullmatch(cell[:80])
    known = match and match[2].casefold() in timing.UNITS
    return (match[1], match[2].casefold()) if match and known else (cell, "")


def is_word(cell: str) -> bool:
    try:
        number(cell, "," if "," in cell else ".")
    except ValueError:
        return True
    return False


def _tidy(cell: str) -> str:
    cell = cell.strip().translate(_TIDY)
    return re.sub(r"[^-+.,\d]", "", cell) if _SPACED.fullmatch(cell) else cell
