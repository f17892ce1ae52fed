"""Find a text table's separator, where its rows begin, and the header if there is one."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from neuromast.recordings.formats import cells
from neuromast.recordings.schema import Schema

MAX_TITLE_LINES = 500
SAMPLE_LINES = 9
SEPARATORS = (";", "\t", "|", " ", ",")
"""Decimal commas also split into numbers, so the comma comes last and loses a tie."""
_NUMBER = re.compile(r"[-+−]?(?:\d[\d.,']*\d|\d\.?|[.,]\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:inf)\w*")


class Header(NamedTuple):
    line: int
    """How many lines stand above the rows. The header is the last of them."""
    separator: str
    names: list[str]
    """Where there is no header, these are empty but for `date`, `time` and `word`."""
    named: bool = True


def late_sample(lines: list[str]) -> list[str]:
    """A few lines from the second half, which lies below any title."""
    filled = [line for line in lines if line.strip(" \t,;|")]
    return filled[len(filled) // 2 :: 1 + len(filled) // 2 // SAMPLE_LINES]


def find_header(lines: list[str], schema: Schema) -> Header | None:
    """None if there are neither names nor numbers."""
    sample = late_sample(lines)
    shapes = {s: [_kinds(line, s) for line in sample] for s in SEPARATORS}
    worded = [line for line in lines[: len(lines) // 2] if line[:1] not in "-0123456789"]

    def merit(separator: str) -> tuple[bool, int]:
        """A note such as `wall 3` also splits into numbers, but then fits no header."""
        numbers = sum(kinds.count("") for kinds in shapes[separator])
        header = _naming(worded, separator, schema, 0) if numbers else None
        named = header.names if header and schema.count(header.names) > 1 else []
        return len(named) in map(len, shapes[separator]), numbers

    separator = max(shapes, key=merit)
    rows = [kinds for kinds in shapes[separator] if "" in kinds]
    if not rows:
        headers = (_naming(lines, s, schema, 0) for s in SEPARATORS)
        return max(filter(None, headers), key=lambda h: schema.count(h.names), default=None)
    width = Counter(map(len, rows)).most_common(1)[0][0]
    usual = max((kinds for kinds in rows if len(kinds) == width), key=lambda k: k.count(""))

    def is_row(line: str) -> bool:
        kinds = _kinds(line, separator)
        values = len(kinds) - kinds.count("word")
        leads_alike = (kinds[:1] == ["word"]) == (usual[0] == "word")
        return len(kinds) == width and leads_alike and "" in kinds and 2 * values > usual.count("")

    first = next((number for number, line in enumerate(lines) if is_row(line)), len(lines) - 1)
    if header := _naming(lines[:first], separator, schema, width):
        return header
    top = cells.split(lines[first], separator)
    # pandas numbers the columns of a table that has no names.
    counted = top[not top[0] :] == list(map(str, range(max(3, len(top) - (not top[0])))))
    if counted or (schema.sampled and schema.count(top) == len(schema.required)):
        return Header(first + 1, separator, top)
    while len(usual) > 1 and not top[len(usual) - 1].strip() and usual[-1] == "missing":
        usual = usual[:-1]
    for number in range(first, max(first - 4, 0), -1):
        names = _names(lines[number - 1], separator)
        fits = len(names) == len(usual) if separator == " " else len(names) >= len(usual)
        words = {name for name in names if _kind(name) == "word"}
        # LabVIEW may number its channels too.
        if fits and (len(words) > max(1, usual.count("") / 2) or "X_Value" in words):
            return Header(number, separator, names)
    # A first row with one bad cell is still a row, and gets its message.
    above = _kinds(lines[first - 1], separator) if first else []
    first -= len(above) == width > 2 and above.count("word") == usual.count("word") + 1
    # Whatever stands before a leading time of day is its date.
    dates = usual.index("time") if "time" in usual[:3] else 0
    names = ["date"] * dates + [kind.replace("missing", "") for kind in usual[dates:]]
    return Header(first, separator, names, named=False)


def _naming(lines: list[str], separator: str, schema: Schema, width: int) -> Header | None:
    """The last line that names the most required columns. A title that mentions a few is none."""
    best, most = None, 1
    for number, line in enumerate(lines[:MAX_TITLE_LINES], 1):
        if schema.hint.search(line.casefold()):
            found = schema.count(names := _names(line, separator))
            if found >= most and (found == len(schema.required) or len(names) >= width - 1):
                best, most = Header(number, separator, names), found
    return best


def _names(line: str, separator: str) -> list[str]:
    return cells.split(line.lstrip("#% "), separator)


def _kinds(line: str, separator: str) -> list[str]:
    return [_kind(cell) for cell in cells.split(line, separator)]


@lru_cache(maxsize=1024)
def _kind(cell: str) -> str:
    """Empty for a number."""
    if _NUMBER.fullmatch(cell := cell.strip()):
        return ""
    if re.search(r"\d:\d\d", cell):
        return "time"
    if re.fullmatch(r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}", cell):
        return "date"
    return "missing" if cell.lower() in cells.MISSING else "word"
