"""The cells of a text table, and their values however they are spelled."""

import csv
import math
import re
from collections.abc import Iterable, Sequence

MISSING = {"", "-", "--", "na", "n/a", "#n/a", "#num!", "#div/0!", "#value!", "null", "none"}
# Python would take 1_0 for ten, so the underscore is made invalid.
_TIDY = str.maketrans({"−": "-", "'": "", "’": "", " ": "", "\xa0": "", "\u202f": "", "_": "!"})
_OTHER = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_PLAIN = re.compile(r"[-+]?\d*([.,])\d*(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")


def split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(None if separator == " " else separator)
    return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))


def as_text(cell: str) -> str:
    """Keep a spreadsheet from taking a name for a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@")) else cell


def proven_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that shows it. An ambiguous 1,234 does not."""
    for cell in (cell.translate(_TIDY).strip() for cell in cells if "." in cell or "," in cell):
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
    cell = cell.translate(_TIDY).strip()
    if cell.lower() in MISSING:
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


def is_word(cell: str) -> bool:
    try:
        number(cell, "," if "," in cell else ".")
    except ValueError:
        return True
    return False


def looks_cut(cell: str, above: Sequence[str]) -> bool:
    """Whether a number seems to have lost its end, judged by the cells above it."""

    def size(text: str) -> float:
        return abs(number(text, "," if "," in text else "."))

    known = [text.strip(" +-") for text in above if not is_word(text) and math.isfinite(size(text))]
    if is_word(cell) or not known:
        return is_word(cell)
    length, lengths = len(cell.strip(" +-")), [len(text) for text in known]
    fixed_width = len(known) > 20 and min(lengths) == max(lengths)
    lost_exponent = size(cell) > 100 * max(map(size, known)) and length <= max(lengths)
    return lost_exponent or length < min(lengths) - (0 if fixed_width else 2)
