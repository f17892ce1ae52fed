"""The columns of a table that tell the time or count the samples, and their values."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings import timing
from neuromast.recordings.clock import carry_forward
from neuromast.recordings.columns import Columns
from neuromast.recordings.matching import only
from neuromast.recordings.schema import Schema

COUNTERS = sorted([*(2**k for k in range(3, 33)), *(10**k for k in range(1, 10))])
TIMERS = (2**16, 2**24, 2**32)
"""Where counters and a microcontroller's timers wrap."""
log = logging.getLogger(__name__)


class Stamps:
    """`roles` has the places of `time`, of its `fraction` of a second, and of a `count`."""

    def __init__(self, columns: Columns, schema: Schema, file: Path, taken: dict[str, int]) -> None:
        """`taken` has the other roles' places, and any unnamed `time` or `count`."""
        self._rig, self._sampled = schema.rig, schema.sampled
        self.unit, self.source = "", "its times"
        self._count, self._time = _Unwrapper(COUNTERS, 16), _Unwrapper(TIMERS)
        self.roles: dict[str, int] = {r: taken.pop(r) for r in ("time", "count") if r in taken}
        if schema.sampled and schema.rig.time_column is False:
            self.roles = {}
            return
        if (time := self._find_time(columns, file, taken.values())) is not None:
            self.roles["time"] = time
        if pair := timing.split_stamp(columns, self.roles.get("time")):
            self.roles["time"], self.roles["fraction"] = pair
            self._fraction = timing.UNITS[timing.stated_unit(columns.names[pair[1]])]
        used = {*taken.values(), *self.roles.values()}
        for place in timing.counter_columns(columns, used)[:1] if schema.sampled else ():
            self.roles.setdefault("count", place)
        if (time := self.roles.get("time")) is not None:
            stated, name = columns.units.get(time, "").casefold(), columns.names[time]
            self.unit = stated if stated in timing.UNITS else timing.stated_unit(name)
            self.source = f"the times in {columns.title(time)}"

    def expect_seconds(self) -> None:
        """The format turns the time column into seconds, perhaps since midnight."""
        self.unit, self._time = "s", _Unwrapper([timing.DAY])

    @property
    def wraps(self) -> Array | None:
        """The last rows at which a logger may have started again, though it looks like a wrap."""
        each = [own.wraps for own in (self._time, self._count) if own.wraps is not None]
        return np.all(each, axis=0) if each and len(each) == len(self.roles) else None

    def read(self, columns: dict[str, Array]) -> tuple[Array | None, Array | None]:
        """The seconds and the counts of the next rows."""
        count = self._count(columns["count"]) if "count" in columns else None
        if (time := columns.get("time")) is None or not len(time):
            return None, count
        if "fraction" in columns:
            return time + columns["fraction"] * self._fraction % 1, count
        if not self.unit:
            # A sheet has no rate that could decide its unit.
            step = timing.usual_step(time) if self._sampled else np.nan
            self.unit = timing.likely_unit(step, self._rig.sample_rate)
            self.source += f", which has no unit, fit best as {self.unit} and then"
        return self._time(time) * timing.UNITS[self.unit], count

    def _find_time(self, columns: Columns, file: Path, taken: Collection[int]) -> int | None:
        key = self._rig.time_column if self._sampled else None
        if isinstance(key, str) and (places := columns.lookup.find(key)):
            return only("the time", places, columns, file)
        # Our own files have a column `time`, whatever the logger's have.
        if key is not None and "time" not in columns.names:
            if isinstance(key, int) and key <= len(columns.in_order):
                return columns.in_order[key - 1]
            raise NeuromastError(
                f"{file}: has no column {key!r}, which {self._rig.origin} gives as time_column; "
                "correct or remove that key"
            )
        found = timing.time_columns(columns, set(taken), self._sampled)
        for place, name in enumerate(columns.names) if not found else ():
            if timing.surely_time(name) and not np.isnan(columns.preview(place)).all():
                unused = "%s: %s holds no times that run forwards, so it is not used"
                log.warning(unused, file, columns.title(place))
        return next(iter(found), None)


class _Unwrapper:
    """Adds a period wherever the values fall by nearly that much, as rows may be lost there."""

    def __init__(self, periods: Sequence[float], slack: float = np.inf) -> None:
        self._periods, self._last, self._added = np.array(periods), np.nan, 0.0
        self._slack = np.minimum(slack, 1 + self._periods / 20)
        self.wraps: Array | None = None

    def __call__(self, values: Array) -> Array:
        known = np.concatenate([[self._last], carry_forward(values, self._last)])
        falls, added = -np.diff(known), np.zeros(len(known))
        rows = np.flatnonzero(falls > 0)
        steps = self._periods - falls[rows, None]
        fitting = self._periods * ((steps > 0) & (steps <= self._slack))
        added[0], added[rows + 1] = self._added, fitting.max(axis=1)
        self._last, self._added = known[-1], added.sum()
        self.wraps = (added[1:] > 0) & (added[1:] != timing.DAY)
        return values + added.cumsum()[1:]
