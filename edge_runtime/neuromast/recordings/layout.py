"""The one table reader that every format ends in: from columns of numbers to rows with roles."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings import timing
from neuromast.recordings.clock import carry_forward
from neuromast.recordings.columns import Columns, split_unit
from neuromast.recordings.matching import match_required, only
from neuromast.recordings.run import ALL_TRUTH_COLUMNS, TRUTH_UNITS
from neuromast.recordings.schema import Schema

log = logging.getLogger(__name__)


@dataclass
class Rows:
    """Rows of a table, sorted into their roles."""

    samples: Array
    """The required columns. In a recording, these are all of the rig's channels."""
    time: Array | None
    """In seconds."""
    run: Array | None
    truth: Array | None
    time_source: str = "its times"
    """Where the times came from, for a message."""
    keeps_phase: bool = True
    """False where rows may have been lost without a trace."""

    def __getitem__(self, rows: slice) -> "Rows":
        time, run, truth = (a if a is None else a[rows] for a in (self.time, self.run, self.truth))
        return replace(self, samples=self.samples[rows], time=time, run=run, truth=truth)


class Layout:
    """Which of a file's columns are read, and what each one is."""

    def __init__(self, columns: Columns, schema: Schema, file: Path) -> None:
        self._schema, self._file, self.names = schema, file, columns.names
        self.roles = match_required(columns, schema, file)
        """The file's column for each role, the required ones first."""
        self.required = len(schema.required)
        unnamed_time = self.roles.pop("time", None)
        for role, names in schema.optional.items():
            if places := [p for p in columns.lookup.find(*names) if p not in self.roles.values()]:
                self.roles[role] = only(role, places, columns, file)
        if (place := self._find_time(columns, unnamed_time)) is not None:
            self.roles["time"] = place
            stated = columns.units.get(place, "").casefold()
            stated = stated if stated in timing.UNITS else ""
            self._time_unit = stated or timing.stated_unit(self.names[place])
            self._time_source = f"the times in {self.title(place)}"
            self._last_time, self._midnights = np.nan, 0
            self._of_day = False
        self.places = list(self.roles.values())
        self._scales = {
            role: self._scale(role, columns) for role in ALL_TRUTH_COLUMNS if role in self.roles
        }

    def title(self, place: int) -> str:
        """A column as a message names it."""
        name = self.names[place].strip()
        return repr(name[:60]) if name else f"column {place + 1}"

    def expect_clock_stamps(self) -> None:
        """The time column held dates or times of day, which the format turns into seconds."""
        self._time_unit, self._of_day = "s", True

    def split(self, table: Array) -> Rows:
        """Sort the next block of a table whose columns are `places`."""
        rig = self._schema.rig
        columns = dict(zip(self.roles, table.T, strict=True))
        columns |= {role: columns[role] * by for role, by in self._scales.items() if by != 1}
        samples = table[:, : self.required]
        if self._schema.sampled and not rig.enabled.all():
            samples = np.full((len(table), len(rig.channels)), np.nan)
            samples[:, rig.enabled] = table[:, : self.required]
        truth = self._truth(columns, len(table))
        if "time" not in columns or not len(table):
            return Rows(samples, None, columns.get("run"), truth)
        time = self._seconds(columns["time"])
        return Rows(samples, time, columns.get("run"), truth, self._time_source)

    def _truth(self, columns: dict[str, Array], count: int) -> Array | None:
        """Four columns for each source, up to the last one that the table has."""
        sources = [ALL_TRUTH_COLUMNS[k : k + 4] for k in range(0, len(ALL_TRUTH_COLUMNS), 4)]
        while sources and not set(sources[-1][:2]) <= columns.keys():
            sources.pop()
        if not sources:
            return None
        unknown = np.full(count, np.nan)
        for x, _, z, _ in sources:
            if self._schema.rig.dimensions == 2 and z not in columns:
                columns[z] = np.where(np.isnan(columns.get(x, unknown)), np.nan, 0.0)
        return np.array([columns.get(role, unknown) for roles in sources for role in roles]).T

    def _find_time(self, columns: Columns, unnamed: int | None) -> int | None:
        rig = self._schema.rig
        key = rig.time_column if self._schema.sampled else None
        if key is False:
            return None
        if isinstance(key, str) and (places := columns.lookup.find(key)):
            return only("the time", places, columns, self._file)
        # Our own files have a column `time`, whatever the logger's have.
        if key is not None and "time" not in self.names:
            if isinstance(key, int) and key <= len(columns.in_order):
                return columns.in_order[key - 1]
            raise NeuromastError(
                f"{self._file}: has no column {key!r}, which {rig.origin} gives as time_column; "
                "correct or remove that key"
            )
        taken = set(self.roles.values())
        found = next(iter(timing.time_columns(columns, taken, self._schema.sampled)), unnamed)
        for place, name in enumerate(self.names) if found is None else ():
            if timing.surely_time(name) and not np.isnan(columns.preview(place)).all():
                log.warning(
                    "%s: %s holds no times that run forwards, so it is not used",
                    self._file,
                    self.title(place),
                )
        return found

    def _seconds(self, time: Array) -> Array:
        if not self._time_unit:
            # A sheet has no rate that could decide its unit.
            step = timing.usual_step(time) if self._schema.sampled else np.nan
            self._time_unit = timing.likely_unit(step, self._schema.rig.sample_rate)
            self._time_source += f", which has no unit, fit best as {self._time_unit} and then"
        if self._of_day:
            known = carry_forward(time, self._last_time)
            fall = -np.diff(known, prepend=self._last_time)
            midnights = self._midnights + np.cumsum(abs(fall - timing.DAY) < timing.DAY / 100)
            self._last_time, self._midnights = known[-1], int(midnights[-1])
            return time + midnights * timing.DAY
        return time * timing.UNITS[self._time_unit]

    def _scale(self, role: str, columns: Columns) -> float:
        place, units = self.roles[role], TRUTH_UNITS[role]
        stem, unit = split_unit(self.names[place].casefold())
        suffix = stem.replace(" ", "_").replace("/", "_").rpartition("_")[2]
        stated = columns.units.get(place, "").casefold()
        unit = unit or next((word for word in (suffix, stated) if word in units), "")
        if unit and unit not in units:
            raise NeuromastError(
                f"{self._file}: the column {self.title(place)} has an unknown unit; "
                f"use one of {', '.join(units)}"
            )
        return units[unit] if unit else 1.0
