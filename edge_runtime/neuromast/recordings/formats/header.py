"""Find where the rows of a text table begin, their separator, and the header if there is one."""

import re
from collections import Counter
from typing import NamedTuple

from neuromast.recordings.formats import cells
from neuromast.recordings.schema import Schema

MAX_TITLE_LINES = 500
SAMPLE_LINES = 9
SEPARATORS = (",", ";", "\t", "|", " ")
_NUMBER = re.compile(
    r"[-+−]?(?:\d[\d.,']*\d|\d\.?|[.,]\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:inf|infinity)"
)
_CLOCK = re.compile(r"\d:\d\d")
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}")


class Header(NamedTuple):
    line: int
    """How many lines stand above the rows. The header is the last of them."""
    separator: str
    names: list[str]
    """Where there is no header, these are empty but for a leading `date` and `time`."""
    named: bool = True


def find_header(lines: list[str], schema: Schema) -> Header | None:
    """The line that names the most required columns, or else what the rows' own shape shows.

    None if there are neither names nor numbers.
    """
    best, best_rank, wanted = None, (0, 0), len(schema.required)
    for number, line in enumerate(lines[:MAX_TITLE_LINES], 1):
        if best and best_rank[0] == wanted and _is_row(cells.split(line, best.separator), schema):
            break
        if line.startswith(("X_Value\t", "X_Value,")):
            # LabVIEW's own header has rows that look like samples, and ends with this line.
            return Header(number, line[7], cells.split(line, line[7]))
        if not schema.hint.search(line.casefold()):
            continue
        for separator in SEPARATORS:
            names = cells.split(line.lstrip("#% "), separator)
            found = schema.count(names)
            # A title may list the channels too, so the last such line above the numbers wins.
            tie = number if found == wanted else len(names) * (separator != " ")
            if found and (found, tie) > best_rank:
                best, best_rank = Header(number, separator, names), (found, tie)
    if best_rank[0] == wanted:
        return best
    shaped = _by_shape(lines)
    # A title that mentions a channel or two is no header.
    return best if best and (not shaped or len(best.names) >= len(shaped.names) - 1) else shaped


def _is_row(row: list[str], schema: Schema) -> bool:
    numbers = sum(not cells.is_word(cell) for cell in row if cell)
    return numbers >= len(schema.required) - (not schema.sampled)


def _kind(cell: str) -> str:
    cell = cell.strip()
    if _CLOCK.search(cell):
        return "time"
    if _DATE.fullmatch(cell):
        return "date"
    if _NUMBER.fullmatch(cell):
        return "number"
    return "missing" if cell.lower() in (*cells.MISSING, "nan") else "word"


def _kinds(line: str, separator: str) -> list[str]:
    return [_kind(cell) for cell in cells.split(line, separator)]


def _by_shape(lines: list[str]) -> Header | None:
    filled = [line for line in lines if line.strip(" \t,;|")]
    late = filled[len(filled) // 2 :]
    sample = late[:: 1 + len(late) // SAMPLE_LINES]
    # Decimal commas also split into numbers, so the comma comes last and loses a tie.
    shapes = {s: [_kinds(line, s) for line in sample] for s in (*SEPARATORS[1:], ",")}
    separator = max(shapes, key=lambda s: sum(kinds.count("number") for kinds in shapes[s]))
    rows = [kinds for kinds in shapes[separator] if "number" in kinds]
    if 2 * len(rows) <= len(sample):
        return None
    width = Counter(map(len, rows)).most_common(1)[0][0]
    usual = max((kinds for kinds in rows if len(kinds) == width), key=lambda k: k.count("number"))

    def is_row(line: str) -> bool:
        kinds = _kinds(line, separator)
        leads_alike = kinds[:1] == usual[:1] or {*kinds[:1], usual[0]} == {"number", "missing"}
        mostly_numbers = 2 * kinds.count("number") >= usual.count("number")
        return len(kinds) == width and leads_alike and mostly_numbers

    first = next(number for number, line in enumerate(lines) if is_row(line))
    # A first row whose first cell is no number is still a row, and gets its message.
    above = cells.split(lines[first - 1], separator) if first else []
    if len(above) == width and re.search(r"\d[.,．]\d", above[0]):
        first -= is_row(separator.join(cells.split(lines[first], separator)[:1] + above[1:]))
    top = cells.split(lines[first], separator)
    # pandas numbers the columns of a table that has no names.
    counted = [cell.strip() for cell in top[not top[0] :]]
    if len(counted) > 2 and counted == list(map(str, range(len(counted)))):
        return Header(first + 1, separator, top)
    while not top[-1].strip() and all(kinds[-1] == "missing" for kinds in rows) and len(top) > 1:
        top.pop()
        rows = [kinds[:-1] or kinds for kinds in rows]
    for number in range(first, max(first - 4, 0), -1):
        names = cells.split(lines[number - 1].lstrip("#% "), separator)
        words = {name for name in names if _kind(name) == "word"}
        fits = len(names) == len(top) if separator == " " else len(names) >= len(top)
        if fits and len(words) >= max(2, usual.count("number") // 2 + 1):
            return Header(number, separator, names)
    # Whatever stands before a leading time of day is its date.
    dates = usual.index("time") if "time" in usual[:3] else 0
    kinds = ["date"] * dates + usual[dates : len(top)]
    numeric = {place for row in rows for place, kind in enumerate(row) if kind == "number"}
    names = [
        "" if kind in ("number", "missing") or (kind == "word" and place in numeric) else kind
        for place, kind in enumerate(kinds)
    ]
    return Header(first, separator, names, named=False)
