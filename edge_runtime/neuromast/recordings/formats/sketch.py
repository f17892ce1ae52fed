"""Lines as an Arduino sketch prints them. The text wire and saved monitor logs both use this."""

import re
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array

STAMP = re.compile(rb"\s*(?:\[(\d\d:\d\d:\d\d[.,:]\d+)\]|(\d\d:\d\d:\d\d[.,:]\d+) -?>) ?")
"""What a serial monitor puts before a line: `10:00:00.035 -> `, or the same in brackets."""
BOOT = re.compile(rb"(?<![a-z])((re)?(boot|start|init)|(reset|rst|ready|setup)\b)", re.IGNORECASE)
_TO_SPACES = bytes.maketrans(b",;", b"  ")
_TO_WORDS = bytes.maketrans(b",;:=", b"    ")
_LABEL = re.compile(rb"([A-Za-z_][\w/]*(?: [A-Za-z0-9]+)?) ?[:=] *")
_NUMERIC = b"0123456789+-.,;eE \t"
_WORDS = re.compile(r"[^\W\d_]{2}|^\W+$")


class Sample(NamedTuple):
    """The numbers of one line, or a table of them, with the Serial Plotter's labels if any."""

    values: list[float] | Array
    labels: tuple[bytes, ...] = ()


def split_stamp(line: bytes) -> tuple[bytes, bytes]:
    """A line's time stamp, which may be empty, and the rest."""
    match = STAMP.match(line)
    return (match[1] or match[2], line[match.end() :]) if match else (b"", line)


def parse_line(line: bytes, width: int) -> Sample | None:
    """However many numbers a line holds; `width` only decides on empty fields. None for junk."""
    try:
        values = list(map(float, line.translate(_TO_SPACES).split()))
        if len(values) == width:
            return Sample(values)
    except ValueError:
        pass
    # Rarer spellings: labels, Arduino's overflow, and empty fields.
    labels = tuple(_LABEL.findall(line))
    line = _LABEL.sub(b"", line).replace(b"ovf", b"nan")
    fields = line.split(b",")
    if len(fields) != width or not fields[-1].strip():
        fields = line.translate(_TO_SPACES).split()
    if labels and len(labels) != len(fields):
        return None
    try:
        return Sample([float(field.strip() or "nan") for field in fields], labels)
    except ValueError:
        return None


def parse_lines(lines: list[bytes], width: int) -> Sample | None:
    """All lines at once, if all are sound and alike. Blank ones give no row."""
    text = b"\n".join(lines)
    first = parse_line(next(filter(bytes.strip, lines), b""), width)
    if not first or len(first.values) != width:
        return None
    step = 2 if first.labels else 1
    plain = text.translate(_TO_WORDS if first.labels else _TO_SPACES)
    try:
        if first.labels:
            words, count = plain.split(), sum(map(bool, map(bytes.strip, lines)))
            if words[::step] != list(first.labels) * count:
                return None
            table = np.array(list(map(float, words[1::step]))).reshape(count, width)
        else:
            table = np.loadtxt(plain.split(b"\n"), comments=None, ndmin=2)
    except ValueError:
        return None
    return Sample(table, first.labels) if table.shape[1] == width else None


def is_message(line: bytes) -> bool:
    """Whether a line that is no sample is words, rather than a sample that was damaged."""
    text = line.decode(errors="surrogateescape").expandtabs()
    whole_words = text.isprintable() and _WORDS.search(text)
    return bool(BOOT.search(line) or (whole_words and (not _numeric(line) or text[0].isalpha())))


def samples_in(line: bytes, usual_length: int) -> int:
    """A broken line stands for the samples that its length could hold, which keeps the phase."""
    return max(int(_numeric(line)), round(len(line) / usual_length))


def is_damaged(line: bytes, labels: tuple[bytes, ...]) -> bool:
    """Whether a line that is no sample was one. Labels are words, but make no message."""
    labelled = sum(label in labels for label in _LABEL.findall(line)) if labels else 0
    return not is_message(line) or (labelled > 0 and not BOOT.search(line))


def _numeric(line: bytes) -> bool:
    line = _LABEL.sub(b"", line) if line.count(b":") > 1 else line
    return 3 * len(line.translate(None, _NUMERIC)) < len(line)
