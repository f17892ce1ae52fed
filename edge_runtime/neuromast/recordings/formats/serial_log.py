"""Lines as a sketch prints them, from the text wire or from a serial monitor's saved log.

They are rewritten as the rows of a plain table, which the table's parser reads. Unlike a table,
a log has messages and broken lines in it. A broken line stands for the samples that its length
could hold, which keeps the tone whole.
"""

import re
from collections import Counter
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuromast.recordings import timing
from neuromast.recordings.columns import Columns, Names, natural_order
from neuromast.recordings.formats.header import late_sample
from neuromast.recordings.formats.text_table import TextTable
from neuromast.recordings.grid import Readings
from neuromast.recordings.schema import Schema

_PREFIX = r"""((?x: [^>]{0,40}+>                          # 10:00:00.035 -> and Teleplot's >
      | .{0,120}\]: | \ *\[[^],]{0,60}(?:,\d+)?\](?=.*\d)  # [10:00:00.035], ROS, syslog
      | [IWEDV]\ \(\d+\)\ \S+:                            # ESP-IDF
      | (?:.{0,80}INFO|.{0,80}DEBUG)(?::[\w.]+:|[\ :|-]*\ )  # Python's logging
      | (?:[\d/-]{8,10}[\ T])?\d\d:\d\d:\d\d\.\d+:?\ (?=\S*\.\d+,)
    ){0,6}+)"""
_NUMBER = r"([-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++|(?i:nan|inf))(?:[eE][-+]?+[0-9]++)?+)"
_SEPARATOR = r"[\s,;\[\]]"
_NUMBERS = re.compile(f"{_SEPARATOR}*+(?:{_NUMBER}{_SEPARATOR}++)*")
_STAMPED = re.compile(f" *{_NUMBER}:")
_TO_SPACES = str.maketrans(",;[]", "    ")
_MISSING = re.compile(r"\bovf\b|(?<=,)(?=,)|(?<=[:=])(?= *(?:[,;]|$))")
_STAMP = re.compile(r"\d\d:\d\d:\d\d(?:[.,:]\d+)?|(?<=[(\[])\ *\d+\.?\d*(?=[)\]](?!:))")
_LABEL = re.compile(r"(?<![\w./])([A-Za-z_][\w/.]{0,60}(?: (?:\d+|[A-Za-z]))?) ?[:=]")
_BOOT = re.compile(r"(?<![a-z])((re)?(boot|start|init)|(reset|rst|ready|setup)\b)", re.IGNORECASE)
_WORDS = re.compile(r"[^\W\d_]{2}|^\W+$")
_NO_NUMBERS = str.maketrans("", "", "0123456789+-.,;eE \t")


class Shape(NamedTuple):
    """What the lines that differ only in their numbers have in common."""

    names: tuple[str, ...]
    """One for each number, which is empty where it has no label."""
    pattern: str
    """Matches those lines and a space after them, with a group for each number."""


class Line(NamedTuple):
    whole: str
    prefix: str
    text: str
    shape: Shape | None
    """None for a message, or junk."""

    @classmethod
    def of(cls, line: str) -> "Line":
        _, prefix, text = re.split(_PREFIX, line, maxsplit=1)
        return cls(line, prefix, text.strip(), _shape(_MISSING.sub("nan", text)))


def _shape(text: str) -> Shape | None:
    names: list[str] = []
    parts, pattern = ["", *_LABEL.split(text)], ""
    for label, rest in zip(parts[::2], parts[1::2], strict=True):
        pattern += f"{re.escape(label)} ?[:=]{_SEPARATOR}*+" if label else ""
        # Teleplot may put a stamp before the value.
        if label and (stamp := _STAMPED.match(rest)):
            names, pattern, rest = [*names, "time"], f"{pattern}{_NUMBER}:", rest[stamp.end() :]
        if not _NUMBERS.fullmatch(rest + " "):
            return None
        count = len(rest.translate(_TO_SPACES).split())
        names += (
            [f"{label}.{k + 1}" for k in range(count)] if label and count > 1 else [label] * count
        )
        pattern += f"{_NUMBER}{_SEPARATOR}++" * count
    return Shape(tuple(names), pattern) if names else None


def is_serial_log(head: list[str]) -> bool:
    """Whether most lines have a logger's prefix, `label:value` pairs or a list's brackets."""
    lines = list(map(Line.of, late_sample(head)))
    marks = [ln.prefix or any(ln.shape.names) or ln.text[0] == "[" for ln in lines if ln.shape]
    return 2 * sum(map(bool, marks)) > len(lines)


class SerialLog:
    """Learns from the first lines what a sample looks like. It may take several lines."""

    def __init__(self, file: Path, schema: Schema, head: list[Line]) -> None:
        counts = Counter(line.shape for line in head if line.shape)
        shapes = [shape for shape, count in counts.items() if 2 * count > max(counts.values())]
        shapes = _from_first_channel(shapes, schema)
        either = "|".join(shape.pattern for shape in shapes)
        # After the prefix, its groups are the table's columns.
        self._match = re.compile(f"{_PREFIX}{_SEPARATOR}*+(?:{either})").fullmatch
        ends = list(accumulate(len(shape.names) for shape in shapes))
        self._starts = dict(zip(ends, [0, *ends], strict=False))
        self._labels = [name for shape in shapes for name in shape.names]
        first = next(k for k, line in enumerate(head) if line.shape in shapes)
        self._banners = {line.text for line in head[:first] if self._is_message(line.text)}
        self._length = len(head[first].text)
        self._restart()
        rows, _ = self._rewritten([line.whole for line in head])
        self._restart()
        self._table = TextTable(file, schema, "\t", self._columns(schema, head[:first], rows), rows)

    def _columns(self, schema: Schema, above: list[Line], rows: list[str]) -> Columns:
        """The sketch's own, and then the prefix's stamp."""
        names, own = self._labels, range(len(self._labels))
        for line in above if not any(names) else ():
            words = re.split(r"\s*[,;\t]\s*" if re.search("[,;\t]", line.text) else " +", line.text)
            if len(words := list(filter(None, words))) == len(own) and schema.count(words):
                names = words
        # Teleplot's stamp comes with every line, and one column of it will do.
        names = ["-" if n == "time" and n in names[:k] else n for k, n in enumerate(names)]
        # Labels that are not the channels' names leave only the order.
        unnamed = [] if schema.count(names) else [place for place in own if names[place] != "-"]
        # A number in brackets may count the lines instead.
        stamps = [row.rpartition("\t")[2] for row in rows]
        counts = ":" not in "".join(stamps) and timing.counts_samples(np.array(stamps, float))
        return Columns([*names, "sample" if counts else "timestamp"], numbered=own, unnamed=unnamed)

    def _restart(self) -> None:
        self._row: list[str] = []
        self._place, self._count, self._resets = -1, 0, 0
        self.tally: Counter[str] = Counter()
        """What was no sample, under the names of a link's counters."""
        self.misfits = 0
        """How many lines of numbers in another shape have come since the last sample."""

    def read(self, text: str) -> Readings:
        rows, marks = self._rewritten(text.split("\n"))
        readings = self._table.read("\n".join(rows))
        count, run = np.array(marks, float).reshape(-1, 2).T
        readings.count = count if readings.count is None else readings.count
        readings.run = run if readings.run is None else readings.run
        readings.keeps_phase = False
        return readings

    def _rewritten(self, lines: list[str]) -> tuple[list[str], list[int]]:
        """A row for each sample that these lines complete, and its count and run in turn."""
        rows: list[str] = []
        marks: list[int] = []
        width = len(self._labels)
        for line in lines:
            if not (
                match := self._match(line + " ") or self._match(_MISSING.sub("nan", line) + " ")
            ):
                self._skip(Line.of(line))
                continue
            prefix, *numbers = match.groups("nan")
            start = self._starts[end := (match.lastindex or 1) - 1]
            # A line that comes no later in the round than the last one begins a sample.
            if self._row and start <= self._place:
                rows.append("\t".join(self._row))
                marks += self._count - 1, self._resets
            if self._row and start > self._place:
                self._row[start:end] = numbers[start:end]
            else:
                numbers.append(_stamp(prefix))
                self._row, self._count = numbers, self._count + 1
            self._place, self.misfits = start, 0
            if end == width:
                rows.append("\t".join(self._row))
                marks += self._count - 1, self._resets
                self._row = []
        return rows, marks

    def _skip(self, line: Line) -> None:
        if not line.whole.strip():
            return
        self.misfits += bool(line.shape)
        if self._is_message(line.text):
            self.tally["messages"] += 1
            if self._count and (line.text in self._banners or _BOOT.search(line.text)):
                self._row, self._count, self._resets = [], 0, self._resets + 1
            return
        self.tally.update(bad_frames=1, skipped_bytes=len(line.text))
        if self._count and len(self._starts) == 1:
            self._count += max(_mostly_numbers(line.text), round(len(line.text) / self._length))

    def _is_message(self, text: str) -> bool:
        """Whether a line that is no sample is words, rather than a sample that was damaged."""
        if _BOOT.search(text := text.expandtabs()):
            return True
        ours = any(label in self._labels for label in _LABEL.findall(text))
        words = text.isprintable() and "\ufffd" not in text and _WORDS.search(text)
        return bool(words and not ours and (text[0].isalpha() or not _mostly_numbers(text)))


def _mostly_numbers(text: str) -> bool:
    return 3 * len(_LABEL.sub("", text).translate(_NO_NUMBERS)) < len(text)


@lru_cache(maxsize=1)
def _stamp(prefix: str) -> str:
    return match[0].strip() if (match := _STAMP.search(prefix)) else "nan"


def _from_first_channel(shapes: list[Shape], schema: Schema) -> list[Shape]:
    """A log may begin in the middle of a round. That shows if the lines are otherwise in order."""
    names = [shape.names[-1] for shape in shapes]
    lookup = Names(names)
    order = [place for wanted in schema.required.values() for place in lookup.find(*wanted)]
    readings = [k for k, name in enumerate(names) if name.casefold() not in ("t", "time")]
    order = order or sorted(readings, key=lambda k: natural_order(names[k]))
    turned = (np.diff(order) < 0).sum() == 1 and order[-1] < order[0]
    return shapes[order[0] :] + shapes[: order[0]] if turned else shapes
