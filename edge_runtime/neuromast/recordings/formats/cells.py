"""The value of one cell of a text table, however it is spelled."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

MISSING = {"", "-", "--", "na", "n/a", "#n/a", "#num!", "#div/0!", "#value!", "null", "none"}
_TIDY = str.maketrans({"−": "-", "'": "", "’": "", " ": "", "\xa0": "", "\u202f": "", "_": "!"})
_OTHER = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{_OTHER[mark]}\d{{3}})+(\{mark}\d*)?")
    for mark in _OTHER
}
_NUMERAL = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells prove. None if they only show the like of 1,234."""
    doubt = False
    for cell in (cell.translate(_TIDY) for cell in cells):
        marks = [letter for letter in cell if letter in _OTHER]
        if not marks or not _NUMERAL.fullmatch(cell):
            continue
        if marks.count(marks[-1]) > 1:
            return _OTHER[marks[-1]]
        if not _GROUPED[_OTHER[marks[-1]]].fullmatch(cell):
            return marks[-1]
        doubt |= marks == [","]
    return None if doubt else "."


def number(cell: str, mark: str) -> float:
    """NaN for an empty cell. Raises ValueError for anything else that is no number."""
    cell = cell.translate(_TIDY).strip()
    if cell.lower() in MISSING:
        return math.nan
    if _OTHER[mark] in cell:
        if not _GROUPED[mark].fullmatch(cell):
            raise ValueError(cell)
        cell = cell.replace(_OTHER[mark], "")
    return float(cell.replace(",", "."))


def seconds(cell: str, mark: str) -> float:
    """A number, a time of day, or an ISO 8601 date and time."""
    if ":" not in cell:
        return number(cell, mark)
    if match := _CLOCK.fullmatch(cell.strip()):
        return int(match[1] or 0) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", "."))
    moment = datetime.fromisoformat(cell.strip())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
