"""The one table reader that every format ends in: from columns of numbers to stamped readings."""

from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.physics.rotation import rotation_matrix
from neuromast.recordings.columns import Columns, split_unit
from neuromast.recordings.grid import Readings
from neuromast.recordings.matching import match_required, only
from neuromast.recordings.run import ALL_TRUTH_COLUMNS, OWN_COLUMNS, TRUTH_UNITS
from neuromast.recordings.schema import Schema
from neuromast.recordings.stamps import Stamps

SENTINELS = [whole + part for whole in (999, 9999, 99_999, 999_999) for part in (0, 0.9, 0.99)]
"""What loggers write for a failed read, with either sign."""


class Layout:
    """Which of a file's columns are read, and what each one is."""

    def __init__(self, columns: Columns, schema: Schema, file: Path) -> None:
        self._schema, self._file = schema, file
        self.names, self.title = columns.names, columns.title
        self.roles = match_required(columns, schema, file)
        """The file's column for each role, the required ones first."""
        self.required = len(schema.required)
        for role, names in schema.optional.items():
            if places := [p for p in columns.lookup.find(*names) if p not in self.roles.values()]:
                self.roles[role] = only(role, places, columns, file)
        self.stamps = Stamps(columns, schema, file, self.roles)
        self.roles |= self.stamps.roles
        self.places = list(self.roles.values())
        self._scales = {
            role: self._scale(role, columns) for role in TRUTH_UNITS if role in self.roles
        }
        self._senders: Array | None = None
        self._range = np.full((2, self.required), np.nan)

    def find_streams(self, filled: Array) -> None:
        """Channels that never share a row are sent apart. `filled` is (rows, required columns)."""
        together = filled.T.astype(int) @ filled + np.eye(self.required)
        first = (together > 0).argmax(axis=1)
        if len(set(first[filled.any(axis=0)])) > 1:
            if not self.stamps.roles:
                raise NeuromastError(
                    f"{self._file}: its sensors have rows of their own, and no time says which "
                    "belong together; add a time column"
                )
            self._senders = np.flatnonzero(self._schema.rig.enabled)[first]

    def split(self, table: Array) -> Readings:
        """Sort the next block of a table whose columns are `places`."""
        rig, values = self._schema.rig, table[:, : self.required]
        columns = dict(zip(self.roles, table.T, strict=True))
        columns |= {role: columns[role] * by for role, by in self._scales.items() if by != 1}
        samples = self._without_sentinels(values) if self._schema.sampled else values
        if self._schema.sampled and not rig.enabled.all():
            samples, enabled = np.full((len(table), len(rig.channels)), np.nan), samples
            samples[:, rig.enabled] = enabled
        time, count = self.stamps.read(columns)
        truth = self._truth(columns, len(table))
        rows = Readings(samples, time, count, None, columns.get("run"), truth, self.stamps.source)
        rows.own_velocity, rows.wraps = self._own_velocity(columns, len(table)), self.stamps.wraps
        if self._senders is None:
            return rows
        filled = ~np.isnan(values)
        rows.time = count / rig.sample_rate if time is None and count is not None else time
        rows.count, rows.stream = None, self._senders[filled.argmax(axis=1)]
        return rows[np.flatnonzero(filled.any(axis=1))]

    def _without_sentinels(self, values: Array) -> Array:
        """A converter may truly read -9999, so that is a failed read only far from the rest."""
        if not (large := np.abs(values) >= SENTINELS[0]).any():
            return values
        marked = large & np.isin(np.abs(values).round(2), SENTINELS)
        rest = np.concatenate([self._range, np.where(marked, np.nan, values)])
        self._range = low, high = np.array([np.fmin.reduce(rest), np.fmax.reduce(rest)])
        usual = (values >= 2 * low - high) & (values <= 2 * high - low)
        return np.where(marked & ~usual, np.nan, values)

    def _truth(self, columns: dict[str, Array], count: int) -> Array | None:
        """Four columns for each source, up to the last one that the table has."""
        sources = [ALL_TRUTH_COLUMNS[k : k + 4] for k in range(0, len(ALL_TRUTH_COLUMNS), 4)]
        while sources and columns.keys().isdisjoint(sources[-1][:2]):
            sources.pop()
        if not sources:
            return None
        unknown = np.full(count, np.nan)
        for x, _, z, _ in sources:
            if self._schema.rig.dimensions == 2 and z not in columns:
                columns[z] = np.where(np.isnan(columns.get(x, unknown)), np.nan, 0.0)
        return np.array([columns.get(role, unknown) for roles in sources for role in roles]).T

    def _own_velocity(self, columns: dict[str, Array], count: int) -> Array | None:
        if columns.keys().isdisjoint(OWN_COLUMNS):
            return None
        *parts, speed = (columns.get(role, np.full(count, np.nan)) for role in OWN_COLUMNS)
        velocity = np.transpose(parts)
        forward = rotation_matrix(*self._schema.rig.mount.rotation)[0]
        unstated = np.isnan(velocity).all(axis=1, keepdims=True)
        return np.where(unstated, speed[:, None] * forward, velocity)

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
