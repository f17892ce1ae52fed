"""A saved serial monitor log: a sketch's lines, with a stamp before each or `label:value` pairs.

Such a log has messages and broken lines in it, which count as they do on the text wire.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.recordings import timing
from neuromast.recordings.columns import PREVIEW_ROWS, Columns
from neuromast.recordings.formats import cells, sketch
from neuromast.recordings.formats.header import MAX_TITLE_LINES
from neuromast.recordings.layout import Layout, Rows
from neuromast.recordings.schema import Schema

FEW_LINES = 256


def is_monitor_log(lines: list[str]) -> bool:
    filled = [line.encode() for line in lines if line.strip()]
    sample = filled[:: 1 + len(filled) // 9]
    marked = sum(
        bool(sketch.STAMP.match(line) or ((row := sketch.parse_line(line, 0)) and row.labels))
        for line in sample
    )
    return 2 * marked > len(sample)


def read(file: Path, schema: Schema, blocks: Iterable[str]) -> Iterator[Rows]:
    log = None
    for text in blocks:
        *lines, unended = text.encode().split(b"\n")
        pairs = [pair for pair in map(sketch.split_stamp, [*lines, unended]) if pair[1].strip()]
        if sketch.split_stamp(unended)[1].strip():
            pairs = _without_cut_end(pairs)
        log = log or _Log(file, schema, pairs[: MAX_TITLE_LINES + PREVIEW_ROWS])
        parts = [log.parse(pairs[k : k + FEW_LINES]) for k in range(0, len(pairs), FEW_LINES)]
        if parts:
            yield log.rows(np.concatenate(parts))


def _without_cut_end(pairs: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """A last line with no line end may have lost digits, and its last value is then missing."""
    *above, last = (re.split(rb"[\s,;:=]", line.strip())[-1] for _, line in pairs[-PREVIEW_ROWS:])
    if not cells.looks_cut(last.decode(), [cell.decode() for cell in above]):
        return pairs
    stamp, line = pairs[-1]
    return [*pairs[:-1], (stamp, line.strip().removesuffix(last) + b"nan")]


class _Log:
    """Its tables have the sketch's columns, then the stamp, then the number of resets."""

    def __init__(self, file: Path, schema: Schema, head: list[tuple[bytes, bytes]]) -> None:
        parsed = [sketch.parse_line(line, 0) for _, line in head]
        shapes = [row and (len(row.values), row.labels) for row in parsed]
        usual = Counter(filter(None, shapes)).most_common(1)
        self._width, self._labels = usual[0][0] if usual else (0, ())
        first = shapes.index(usual[0][0]) if usual else 0
        self._length = len(head[first][1])
        self._banners = {line for _, line in head[:first] if sketch.is_message(line)}
        self._started, self._resets = False, 0
        preview = self.parse(head[first : first + PREVIEW_ROWS])
        self._started, self._resets = False, 0

        names = [label.decode() for label in self._labels]
        for _, line in head[:first] if not names else ():
            words = re.split(r"\s*[,;\t]\s*" if re.search(b"[,;\t]", line) else " +", line.decode())
            words = [word for word in words if word.strip()]
            if len(words) == self._width and (schema.count(words) or b" " not in line):
                names = words
        own = range(self._width)
        columns = Columns(names or [""] * self._width, lambda place: preview[:, place], own)
        clocks = timing.time_columns(columns, ())
        # On the wire, too, labels that are not the channels' names leave only the order.
        if not names or (self._labels and not schema.count(names)):
            columns.unnamed = [place for place in own if place not in clocks]
        # The sketch's own clock is better than the monitor's.
        stamped = bool(head[first][0]) and not clocks
        columns = Columns(
            [*columns.names, *["time"] * stamped], columns.preview, own, columns.unnamed
        )
        self._layout = Layout(columns, schema, file)
        if self._layout.roles.get("time") == self._width:
            self._layout.expect_clock_stamps()

    def parse(self, pairs: list[tuple[bytes, bytes]]) -> Array:
        stamps = [_seconds(stamp) for stamp, _ in pairs]
        whole = sketch.parse_lines([line for _, line in pairs], self._width)
        if whole and whole.labels == self._labels and len(whole.values) == len(pairs):
            self._started = True
            return np.column_stack([whole.values, stamps, np.full(len(pairs), self._resets)])
        rows: list[list[float]] = []
        for stamp, (_, line) in zip(stamps, pairs, strict=True):
            row = sketch.parse_line(line, self._width)
            if row and (len(row.values), row.labels) == (self._width, self._labels):
                rows.append([*row.values, stamp, self._resets])
                self._started = True
            elif sketch.is_damaged(line, self._labels):
                lost = sketch.samples_in(line, self._length) * self._started
                rows += [[*[math.nan] * self._width, stamp, self._resets]] * lost
            elif self._started and (line in self._banners or sketch.BOOT.search(line)):
                self._started, self._resets = False, self._resets + 1
        return np.array(rows).reshape(-1, self._width + 2)

    def rows(self, table: Array) -> Rows:
        rows = self._layout.split(table[:, self._layout.places])
        rows.run = table[:, -1] if rows.run is None else rows.run
        rows.keeps_phase = False
        return rows


@lru_cache(maxsize=4)
def _seconds(stamp: bytes) -> float:
    return timing.clock_seconds(stamp.decode()) if stamp else math.nan
