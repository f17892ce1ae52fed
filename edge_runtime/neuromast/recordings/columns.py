"""Find a rig's channels among a recording's column names."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.run import TRUTH_COLUMNS
from neuromast.rig import Rig

BLOCK_VALUES = 2**19
"""About how many cells are read at a time."""
MAX_NAME = 200
_JOINERS = str.maketrans(" -.", "___")
_WITH_UNIT = re.compile(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]")
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}
_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_RADIANS = {"rad": 1.0, "deg": math.pi / 180, "°": math.pi / 180}
_UNITS = dict(zip(("time", *TRUTH_COLUMNS), (_SECONDS, *[_METRES] * 3, _RADIANS), strict=True))


@dataclass
class Rows:
    """Rows of a recording, sorted into their roles."""

    samples: Array
    time: Array | None
    run: Array | None
    truth: Array | None

    def __getitem__(self, rows: slice) -> "Rows":
        others = (None if a is None else a[rows] for a in (self.time, self.run, self.truth))
        return Rows(self.samples[rows], *others)


class Names:
    """Column names, looked up in any letter case. `S1 X (mm/s)` will do for `s1_x`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        self.units: dict[int, str] = {}
        for place, name in enumerate(names):
            key = name.strip().strip("\"'").casefold()
            self._exact.setdefault(key, []).append(place)
            if match := _WITH_UNIT.fullmatch(key[:MAX_NAME]):
                key, self.units[place] = match[1], match[2].strip()
            self._loose.setdefault(key.translate(_JOINERS), []).append(place)

    def find(self, *wanted: str) -> list[int]:
        """The places of the first of these names that is present."""
        for key in map(str.casefold, wanted):
            if places := self._exact.get(key) or self._loose.get(key.translate(_JOINERS)):
                return places
        return []

    def count_channels(self, rig: Rig) -> int:
        return sum(bool(self.find(c.column, c.name)) for c in rig.channels if c.enabled)


class Layout:
    """Which of a file's columns are read, and what each one is."""

    def __init__(self, names: Sequence[str], rig: Rig, file: Path) -> None:
        self._rig, self._file, self.names = rig, file, list(names)
        lookup = Names(names)
        found = {c.name: lookup.find(c.column, c.name) for c in rig.channels if c.enabled}
        if missing := [c.column for c in rig.channels if c.enabled and not found[c.name]]:
            raise NeuromastError(
                f"{file}: has no column for the channel {_listed(missing)}; its columns are "
                f"{_listed(names) or 'none'}. In {rig.origin}, give that sensor the logger's "
                "names with columns = [...], or enabled = false"
            )
        found |= {role: lookup.find(role) for role in ("time", "run", *TRUTH_COLUMNS)}
        for role, places in found.items():
            if len(places) > 1:
                raise NeuromastError(
                    f"{file}: the columns {_listed([names[place] for place in places])} could "
                    f"each be {role}; rename all but one"
                )
        self.roles = {role: places[0] for role, places in found.items() if places}
        """The file's column for each role, the channels first."""
        self.places = list(self.roles.values())
        self.channels = int(rig.enabled.sum())
        self._scales = {
            role: self._scale(role, lookup.units.get(place))
            for role, place in self.roles.items()
            if role in _UNITS
        }

    def column_of(self, role: str) -> int | None:
        """Where this role is among `places`."""
        return list(self.roles).index(role) if role in self.roles else None

    def split(self, table: Array) -> Rows:
        """Sort a table whose columns are `places`."""
        columns = dict(zip(self.roles, table.T, strict=True))
        columns |= {role: columns[role] * by for role, by in self._scales.items() if by != 1}
        enabled = self._rig.enabled
        samples = table[:, : self.channels]
        if not enabled.all():
            samples = np.full((len(table), len(enabled)), np.nan)
            samples[:, enabled] = table[:, : self.channels]
        truth = None
        if "source_x" in columns and "source_y" in columns:
            if self._rig.dimensions == 2 and "source_z" not in columns:
                columns["source_z"] = np.where(np.isnan(columns["source_x"]), np.nan, 0.0)
            unknown = np.full(len(table), np.nan)
            truth = np.array([columns.get(role, unknown) for role in TRUTH_COLUMNS]).T
        return Rows(samples, columns.get("time"), columns.get("run"), truth)

    def _scale(self, role: str, unit: str | None) -> float:
        if unit and unit not in _UNITS[role]:
            raise NeuromastError(
                f"{self._file}: the column {self.names[self.roles[role]]!r} has an unknown unit; "
                f"use one of {', '.join(_UNITS[role])}"
            )
        return _UNITS[role][unit] if unit else 1.0


def _listed(names: Sequence[str], most: int = 24) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
