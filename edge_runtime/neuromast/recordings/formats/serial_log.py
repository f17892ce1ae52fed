"""Lines as a sketch prints them, from the text wire or from a serial monitor's saved log.

Unlike a table, these have messages and broken lines among them. A broken line stands for the
samples that its length could hold, which keeps the tone whole.
"""

import math
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.recordings import timing
from neuromast.recordings.columns import Columns, Names, natural_order
from neuromast.recordings.formats.header import late_sample
from neuromast.recordings.grid import Readings
from neuromast.recordings.layout import Layout
from neuromast.recordings.schema import Schema

_PREFIX = re.compile(
    r"""(?: [^>]{0,40}>                                   # 10:00:00.035 -> and Teleplot's >
      | .{0,120}\]: | \ *\[[^],]{0,60}(?:,\d+)?\](?=.*\d)  # [10:00:00.035], ROS, syslog
      | [IWEDV]\ \(\d+\)\ \S+:                            # ESP-IDF
      | .{0,80}?(?:INFO|DEBUG)(?::[\w.]+:|[\ :|-]*\ )      # Python's logging
      | (?:[\d/-]{8,10}[\ T])?\d\d:\d\d:\d\d\.\d+:?\ (?=\S*\.\d+,)
    ){0,6}""",
    re.VERBOSE,
)
_STAMP = re.compile(r"\d\d:\d\d:\d\d(?:[.,:]\d+)?|(?<=[(\[])\ *\d+\.?\d*(?=[)\]](?!:))")
_LABEL = re.compile(r"(?<![\w./])([A-Za-z_][\w/.]{0,60}(?: (?:\d+|[A-Za-z]))?) ?[:=]")
_BOOT = re.compile(r"(?<![a-z])((re)?(boot|start|init)|(reset|rst|ready|setup)\b)", re.IGNORECASE)
_WORDS = re.compile(r"[^\W\d_]{2}|^\W+$")
_TO_SPACES = str.maketrans(",;[]", "    ")
_NO_NUMBERS = str.maketrans("", "", "0123456789+-.,;eE \t")
Shape = tuple[str, ...]


class Line(NamedTuple):
    prefix: str
    text: str
    shape: Shape
    """A name for each number, which is empty where it has no label. Nothing for junk."""
    values: list[float]


def parse_line(line: str) -> Line:
    cut = match.end() if (match := _PREFIX.match(line)) else 0
    text = line[cut:].strip()
    first, *rest = _LABEL.split(text) if ":" in text or "=" in text else [text]
    try:
        values = _numbers(first)
        shape = [""] * len(values)
        for label, cell in zip(rest[::2], rest[1::2], strict=True):
            # Teleplot may put a stamp before the value.
            *stamp, cell = cell.split(":", 1)
            own = _numbers(cell) or [math.nan]
            values += [*map(float, stamp), *own]
            shape += ["time"] * len(stamp)
            shape += [f"{label}.{k + 1}" for k in range(len(own))] if own[1:] else [label]
    except ValueError:
        shape, values = [], []
    return Line(line[:cut], text, tuple(shape), values)


def parse_lines(lines: list[str]) -> list[Line]:
    return [parse_line(line) for line in lines if line.strip()]


def _numbers(text: str) -> list[float]:
    text = text.replace("ovf", "nan").replace(",,", ",nan,").replace(",,", ",nan,")
    return list(map(float, text.translate(_TO_SPACES).split()))


def is_serial_log(head: list[str]) -> bool:
    """Whether most lines have a logger's prefix or `label:value` pairs."""
    lines = list(map(parse_line, late_sample(head)))
    return 2 * sum(bool(ln.shape and (ln.prefix or any(ln.shape))) for ln in lines) > len(lines)


def is_message(line: Line, labels: Shape = ()) -> bool:
    """Whether a line that is no sample is words, rather than a sample that was damaged."""
    text = line.text.expandtabs()
    if _BOOT.search(text):
        return True
    ours = any(label in labels for label in _LABEL.findall(text))
    words = text.isprintable() and "\ufffd" not in text and _WORDS.search(text)
    return bool(words and not ours and (text[0].isalpha() or not _mostly_numbers(text)))


def _mostly_numbers(text: str) -> bool:
    return 3 * len(_LABEL.sub("", text).translate(_NO_NUMBERS)) < len(text)


class SerialLog:
    """Learns from the first lines what a sample looks like. It may take several lines.

    Its tables have the sketch's columns, then the prefix's stamp, the sample's count and the run.
    """

    def __init__(self, file: Path, schema: Schema, head: list[Line]) -> None:
        counts = Counter(line.shape for line in head if line.shape)
        shapes = [shape for shape, count in counts.items() if 2 * count > max(counts.values())]
        self._starts: dict[Shape, int] = {}
        self._labels: Shape = ()
        for shape in _from_first_channel(shapes, schema):
            self._starts[shape] = len(self._labels)
            self._labels += shape
        first = next(k for k, line in enumerate(head) if line.shape in self._starts)
        self._banners = {line.text for line in head[:first] if is_message(line)}
        self._length, width = len(head[first].text), len(self._labels)
        self._restart()
        preview = self._table(head)
        self._restart()

        # Teleplot's stamp comes with every line, and one column of it will do.
        names = list(self._labels)
        for place in [place for place, name in enumerate(names) if name == "time"][1:]:
            names[place] = "-"
        for line in head[:first] if not any(names) else ():
            words = re.split(r"\s*[,;\t]\s*" if re.search("[,;\t]", line.text) else " +", line.text)
            if len(words := list(filter(None, words))) == width and schema.count(words):
                names = words
        columns = Columns(names, lambda place: preview[:, place], range(width))
        times = timing.time_columns(columns, ())
        clocks = times + timing.counter_columns(columns, ())
        # Labels that are not the channels' names leave only the order.
        others = [p for p in range(width) if p not in clocks and names[p] != "-"]
        # The sketch's own clock is better than the monitor's.
        stamp = [] if times else ["timestamp"]
        time_of_day = ":" in _stamp(head[first].prefix)
        # A number in brackets may count the lines instead.
        if not time_of_day and timing.counts_samples(preview[:, width]):
            stamp = ["sample"]
        unnamed = [] if schema.count(names) else others
        columns = Columns(names + stamp, columns.preview, range(width), unnamed)
        self._layout = Layout(columns, schema, file)
        if self._layout.roles.get("time") == width and time_of_day:
            self._layout.stamps.expect_seconds()

    def _restart(self) -> None:
        self._row: list[float] = []
        self._place, self._count, self._resets = -1, 0, 0
        self.tally: Counter[str] = Counter()
        """What was no sample, under the names of a link's counters."""
        self.misfits = 0
        """How many lines of numbers in another shape have come since the last sample."""

    def read(self, lines: list[Line]) -> Readings:
        table = self._table(lines)
        rows = self._layout.split(table[:, self._layout.places])
        rows.count = table[:, -2] if rows.count is None else rows.count
        rows.run = table[:, -1] if rows.run is None else rows.run
        rows.keeps_phase = False
        return rows

    def _table(self, lines: list[Line]) -> Array:
        rows, width, prefix, stamp = [], len(self._labels), "", math.nan
        for line in lines:
            if (start := self._starts.get(line.shape)) is None:
                self._skip(line)
                continue
            if line.prefix != prefix:
                prefix, text = line.prefix, _stamp(line.prefix)
                stamp = timing.clock_seconds(text) if ":" in text else float(text or "nan")
            # A line that comes no later in the round than the last one begins a sample.
            if self._row and start <= self._place:
                rows.append(self._row)
                self._row = []
            if not self._row:
                self._row = [math.nan] * width + [stamp, self._count, self._resets]
                self._count += 1
            self._row[start : start + len(line.values)] = line.values
            self._place, self.misfits = start, 0
            if start + len(line.values) == width:
                rows.append(self._row)
                self._row = []
        return np.array(rows).reshape(-1, width + 3)

    def _skip(self, line: Line) -> None:
        self.misfits += bool(line.shape)
        if is_message(line, self._labels):
            self.tally["messages"] += 1
            if self._count and (line.text in self._banners or _BOOT.search(line.text)):
                self._row, self._count, self._resets = [], 0, self._resets + 1
            return
        self.tally.update(bad_frames=1, skipped_bytes=len(line.text))
        if self._count and len(self._starts) == 1:
            self._count += max(_mostly_numbers(line.text), round(len(line.text) / self._length))


def _stamp(prefix: str) -> str:
    return match[0] if (match := _STAMP.search(prefix)) else ""


def _from_first_channel(shapes: list[Shape], schema: Schema) -> list[Shape]:
    """A log may begin in the middle of a round. That shows if the lines are otherwise in order."""
    lookup = Names([shape[-1] for shape in shapes])
    order = [place for wanted in schema.required.values() for place in lookup.find(*wanted)]
    order = order or sorted(range(len(shapes)), key=lambda k: natural_order(shapes[k][-1]))
    turned = (np.diff(order) < 0).sum() == 1 and order[-1] < order[0]
    return shapes[order[0] :] + shapes[: order[0]] if turned else shapes
