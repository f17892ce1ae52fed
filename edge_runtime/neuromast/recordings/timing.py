"""What a file says of time: which column holds it, in what unit, and the sample rate."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from neuromast.arrays import Array
from neuromast.recordings.columns import Columns, split_unit

DAY = 86_400.0
UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "usecs", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nsecs", "nanosec", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
    **dict.fromkeys(("d", "days"), DAY),
}
USUAL_UNITS = ("s", "ms", "us", "ns", "days")
"""Far enough apart for the sample rate to tell them. Excel and MATLAB count in days."""
_TIME_WORDS = {"time", "times", "timestamp", "timestamps", "stamp", "datetime", "elapsed"}
_SHORT_WORDS = {"t", "ts", "tt", "tout", "millis", "micros", "ms", "us", "seconds", "secs", "sec"}
_COUNTER_WORDS = {
    *("sample", "samples", "seq", "sequence", "count", "counter", "cnt", "index", "idx", "frame"),
    *("packet", "scan", "tick", "record", "row", "number", "num", "no", "nr", "id", "n", "i", "k"),
}
_QUALIFIERS = {
    *("abs", "absolute", "rel", "relative", "unix", "epoch", "utc", "local", "date", "in"),
    *("sample", "system", "sys", "host", "pc", "device", "boot", "log", "ros", "header"),
}
_RATE = r"(?:sampl(?:e|ing)|scan|acquisition)[ _-]?(?:rate|freq(?:uency)?)|samples per second"
_RATE += r"|fs|f_s|sr|srate|sfreq|sps|rate"
_INTERVAL = r"sampl(?:e|ing)[ _-]?(?:interval|period)|time[ _-]?step|dt|delta_[xt]"
_INTERVAL += r"|(?:wf_|x_?)?increment"
_HERTZ = {"": 1.0, "hz": 1.0, "sps": 1.0, "s/s": 1.0, "samples/s": 1.0, "khz": 1e3, "ks/s": 1e3}
_KEY = rf"(?:(?P<rate>{_RATE})|{_INTERVAL})(?:\s*[(\[_](?P<unit>[\w/]+)[)\]]?)?"
_RATE_NAME = re.compile(_KEY)
_STATEMENT = re.compile(
    rf"(?:^|[^\w\s]|\t|\s(?=sampl|fs\b))\s*{_KEY}[\s\"':=,;|]+"
    r"(?P<value>\d+(?:[ ']\d{3}\b)?(?:[.,]\d+)?(?:e[-+]?\d+)?) ?(?P<after>[^\W\d][\w/]*)?"
)
_CLOCK = re.compile(r"(?<![\d:])(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)(?::(\d{1,3}))?\s*([AaPp][Mm])?")


def time_columns(columns: Columns, taken: Collection[int], sampled: bool = True) -> list[int]:
    """The columns that hold the time, the best first.

    One called `time` always counts. Among `sampled` rows, other names count if the values run
    forwards, since `T` may be a temperature, and the one with the finest steps is the best.
    A serial monitor's stamp, which has no column number, comes after the sketch's own clock.
    """
    free = [place for place in range(len(columns.names)) if place not in taken]
    plain = [p for p in columns.lookup.find("time") if p in free and "." not in columns.names[p]]
    if len(plain) == 1:
        return plain
    ranked = []
    for place in free:
        name = columns.names[place]
        if not (sure := surely_time(name)) and not _perhaps_time(name):
            continue
        values = columns.preview(place)
        steps = np.diff(values[np.isfinite(values)])
        forwards, backwards = (steps > 0).sum(), (steps < 0).sum()
        rising = 4 * backwards <= forwards and (sure or forwards > len(steps) / 20)
        if len(steps) and (rising or not sampled):
            ranked.append((place not in columns.in_order, -forwards, not stated_unit(name), place))
    return [place for *_, place in sorted(ranked)]


def counter_columns(columns: Columns, taken: Collection[int]) -> list[int]:
    """The columns that are named as counters are, and rise as they do."""
    titles = ((p, (name, columns.units.get(p, ""))) for p, name in enumerate(columns.names))
    named = [p for p, texts in titles if p not in taken and any(map(_counter_name, texts))]
    return [place for place in named if counts_samples(columns.preview(place))]


def counts_samples(values: Array) -> bool:
    """Whether whole numbers mostly rise by one. The rows of several sensors may share one."""
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    return not (values % 1).any() and 2 * (steps == 1).sum() > max(np.count_nonzero(steps), 4)


def split_stamp(columns: Columns, chosen: int | None) -> tuple[int, int] | None:
    """Two columns side by side that hold whole seconds and their fraction, as ROS has them."""
    scales = [UNITS.get(stated_unit(name), 0) for name in columns.names]
    for place, (whole, part) in enumerate(pairwise(scales)):
        if whole == 1 and 0 < part < 1 and chosen in (None, place, place + 1):
            seconds, rest = (v[np.isfinite(v)] for v in map(columns.preview, (place, place + 1)))
            if len(seconds) and not (seconds % 1).any() and 0 < rest.max(initial=0) * part < 1:
                return place, place + 1
    return None


def is_stamp_name(name: str) -> bool:
    return surely_time(name) or _perhaps_time(name) or _counter_name(name)


def _counter_name(name: str) -> bool:
    words = set(_words(name)[0])
    return bool(words) and words <= _COUNTER_WORDS


def surely_time(name: str) -> bool:
    words = _words(name)[0]
    others = set(words) - _TIME_WORDS - UNITS.keys()
    return words == ["x", "value"] or (not _TIME_WORDS.isdisjoint(words) and others <= _QUALIFIERS)


def _perhaps_time(name: str) -> bool:
    words, unit = _words(name)
    return bool(words) and words[0] in _SHORT_WORDS and UNITS.keys() >= {*words[1:], unit or "s"}


def stated_unit(name: str) -> str:
    """The unit in a time column's name, if it is a known one."""
    words, unit = _words(name)
    if words == ["x", "value"]:
        return "s"
    return next((word for word in (unit, *words[::-1]) if word in UNITS), "")


def _words(name: str) -> tuple[list[str], str]:
    stem, unit = split_unit(name)
    leaf = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=time)(?=[mun]s$))", " ", stem.rpartition(".")[2])
    return re.findall(r"[^\W_]+", leaf.casefold()), unit.casefold()


def usual_step(time: Array) -> float:
    """How far the stamps advance per row, in their own unit. NaN if they do not show it."""
    rows = np.flatnonzero(np.isfinite(time))
    edges = rows[np.diff(time[rows], prepend=np.nan) != 0]
    # The first stamp's batch may have begun before the file did.
    edges = edges[1:] if len(edges) > 2 else edges
    steps = np.diff(time[edges]) / np.diff(edges)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else math.nan


def likely_unit(step: float, sample_rate: float) -> str:
    """The unit in which this step comes nearest to one sample."""
    if not 0 < step * sample_rate < math.inf:
        return "s"
    return min(USUAL_UNITS, key=lambda unit: abs(math.log(step * sample_rate * UNITS[unit])))


def named_rate(name: str, value: float) -> float | None:
    """The sample rate that a variable or an attribute states, such as `fs` or `dt`."""
    match = _RATE_NAME.fullmatch(name.strip().casefold())
    return _rate(match, value, match["unit"] or "") if match else None


def is_rate_name(name: str) -> bool:
    return named_rate(name, 2.0) is not None


def title_rates(lines: Iterable[str]) -> Iterator[tuple[str, list[float]]]:
    """Each statement such as `Sample rate: 2 kHz`, with its rate by each way to read the number."""
    for line in lines:
        for match in _STATEMENT.finditer(line[:1000].casefold()):
            digits = re.sub("[ ']", "", match["value"])
            readings = [digits.replace(",", "."), digits.partition(",")[0]]
            if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
                readings.append(digits[:-4] + digits[-3:])
            unit = match["after"] or match["unit"] or ""
            rates = [_rate(match, float(number), unit) for number in readings]
            if rates[0]:
                yield line[match.start() : match.end()].strip(" \t#%,;"), list(filter(None, rates))


def _rate(key: re.Match[str], value: float, unit: str) -> float | None:
    if not 0 < value < math.inf:
        return None
    if key["rate"]:
        return value * _HERTZ[unit] if unit in _HERTZ else None
    # LabVIEW writes an interval of 1 where it was given no timing.
    if not unit:
        return None if value == 1 else 1 / value
    return 1 / (value * UNITS[unit]) if unit in UNITS else None


def clock_seconds(stamp: str) -> float:
    """Unix time for an ISO 8601 stamp, and seconds since midnight for any other time of day.

    The date of the second kind is not needed, so 01/02/2026 leaves nothing to guess.
    """
    stamp = stamp.strip()
    if stamp[4:5] == "-":
        try:
            moment = datetime.fromisoformat(stamp)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            pass
    if not (match := _CLOCK.search(stamp)):
        raise ValueError("is neither seconds nor a time such as 12:00:00.125")
    hours, minutes, seconds, milliseconds, half = match.groups()
    hour = int(hours or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hours or 0)
    fraction = int(milliseconds or 0) / 1000
    return hour * 3600 + int(minutes) * 60 + float(seconds.replace(",", ".")) + fraction
