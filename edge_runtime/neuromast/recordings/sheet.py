"""A truth sheet: where the source was in each file, once or over time."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.formats import open_table
from neuromast.recordings.matching import ColumnsNotFound
from neuromast.recordings.pieces import Piece
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

DROPOUT_STEPS = 10
DROPOUT_METRES = 0.01
"""A track is not interpolated across so many of its usual steps, if the source moved this far."""
FAR_REGIONS = 10
"""Positions that are typically so many times the region's size away from it are in another unit."""


@dataclass(frozen=True)
class TruthTrack:
    """The truth of one recording, or of one of its runs."""

    truth: Array
    """x, y, z and azimuth of each source, (n, sources, 4). NaN throughout is empty water."""
    time: Array | None = None
    """Rising seconds, (n,). None where one row holds for every sample."""
    own_velocity: Array | None = None
    """(n, 3), where the sheet has it."""
    has_positions: bool = True

    def label(self, piece: Piece, time: Array) -> None:
        """Give samples at these times whatever truth the sheet has."""
        piece.truth = self.at(time) if self.has_positions else piece.truth
        if self.own_velocity is not None:
            ends = () if self.time is None else (np.nan, np.nan)
            times = [0] if self.time is None else self.time
            parts = [np.interp(time, times, part, *ends) for part in self.own_velocity.T]
            piece.own_velocity = np.transpose(parts)

    def on_clock_of(self, origin: float) -> bool:
        """Whether the times are on the clock of a recording that starts at `origin`.

        Otherwise they count from its first sample.
        """
        assert self.time is not None
        first, last = self.time[[0, -1]]
        return max(first - origin, origin - last, 0) <= max(first, -last, 0)

    def at(self, time: Array) -> Array:
        """The truth at these times, (n, 4 × sources). Outside the track it is unknown."""
        if self.time is None:
            return np.broadcast_to(self.truth[0].ravel(), (len(time), self.truth[0].size))
        after = np.searchsorted(self.time, time).clip(1, len(self.time) - 1)
        start, gap = self.time[after - 1], self.time[after] - self.time[after - 1]
        share, change = (time - start) / gap, self.truth[after] - self.truth[after - 1]
        change[..., 3] = (change[..., 3] + math.pi) % math.tau - math.pi
        truth = self.truth[after - 1] + share[:, None, None] * change
        long = gap > DROPOUT_STEPS * self._usual_step
        truth[long[:, None] & (np.abs(change[..., :3]).max(axis=2) > DROPOUT_METRES)] = np.nan
        truth[abs(share - 0.5) > 0.5 + 1e-9] = np.nan
        return truth.reshape(len(time), -1)

    @cached_property
    def _usual_step(self) -> float:
        return 0.0 if self.time is None else float(np.median(np.diff(self.time)))


def read_sheet(file: Path, rig: Rig) -> dict[str, dict[float | None, TruthTrack]]:
    """For each name in the column `file`, its track by run. The key None serves every run."""
    refusals = []
    for needs in ((), ("own_speed",), ("own_vx",)):
        try:
            return _read_tracks(file, Schema.sheet(rig, *needs))
        except ColumnsNotFound as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _read_tracks(file: Path, schema: Schema) -> dict[str, dict[float | None, TruthTrack]]:
    rig = schema.rig
    parts: dict[float, list[Array]] = {}
    for rows in open_table(file, schema, "a truth sheet"):
        unknown, labels = np.full(len(rows.samples), np.nan), rows.samples[:, 0]
        time, run = (unknown if values is None else values for values in (rows.time, rows.run))
        truth = np.tile(unknown, (4, 1)).T if rows.truth is None else rows.truth
        moving = np.tile(unknown, (3, 1)).T if rows.own_velocity is None else rows.own_velocity
        if np.isfinite(truth[np.isnan(labels)][:, ::4]).any():
            raise NeuromastError(f"{file}: a row has a position but no file; name it in every row")
        table = np.column_stack([labels, run, time, moving, truth])[~np.isnan(labels)]
        table = table[np.argsort(table[:, 0], kind="stable")]
        for own in np.split(table, np.flatnonzero(np.diff(table[:, 0])) + 1) if len(table) else ():
            parts.setdefault(own[0, 0], []).append(own)
    if not parts:
        raise NeuromastError(f"{file}: has no rows; give a row per recording")
    some = (own[:: 1 + len(own) // 10, 6:] for each in parts.values() for own in each)
    _check_units(file, rig, np.concatenate([rows.reshape(-1, 4) for rows in some]))

    names = list(schema.labels["file"])
    sheet: dict[str, dict[float | None, TruthTrack]] = {}
    for label in list(parts):
        own = np.concatenate(parts.pop(label))
        name, runs = names[int(label)], np.unique(own[:, 1])
        where = f"{file}: {name!r}"
        if len(runs) == 1:
            sheet[name] = {None: _track(where, schema, own)}
        elif schema.labels.get("run") or np.isnan(runs).any():
            raise NeuromastError(f"{where} has several runs; give each of its rows a run's number")
        else:
            each = (own[own[:, 1] == run] for run in runs)
            sheet[name] = {r[0, 1]: _track(where, schema, r) for r in each}
    return sheet


def _track(where: str, schema: Schema, rows: Array) -> TruthTrack:
    """From rows of the file's label, the run, the time, the own velocity and the sources."""
    rig, time, placed = schema.rig, rows[:, 2], "source_x" in schema.required
    truth, own = rows[:, 6:].reshape(len(rows), -1, 4), rows[:, 3:6]
    moving = np.isfinite(own).any()
    known = np.isfinite(truth[..., : rig.dimensions])
    whole = known.all(axis=2)
    if rig.dimensions == 2:
        truth[..., 2] = np.nan_to_num(truth[..., 2])
    truth[~whole] = np.nan
    timed = np.isfinite(time)
    times, first, place = np.unique(time[timed], return_index=True, return_inverse=True)
    # A camera may lose one coordinate now and then, but not throughout.
    partial = (known.any(axis=2) != whole).any(axis=0)
    if (partial & ((len(times) < 2) | ~whole.any(axis=0))).any():
        raise NeuromastError(
            f"{where} has only part of a position; fill in the rest, or leave it all empty for "
            "quiet water"
        )
    if len(times) < 2:
        if not np.isclose(rows[:, 3:], rows[0, 3:], equal_nan=True).all():
            raise NeuromastError(
                f"{where} has {len(truth):,} rows that differ; keep one, or give each its time"
            )
        return TruthTrack(truth[:1], None, own[:1] if moving else None, placed)
    if np.isfinite(truth[~timed, :, 0]).any():
        raise NeuromastError(f"{where} has a row without a time; give each of its rows one")
    truth = truth[timed]
    if (np.abs(truth - truth[first][place])[..., :3] > DROPOUT_METRES).any():
        raise NeuromastError(
            f"{where} has two positions at one time; correct that, or add a column run"
        )
    return TruthTrack(truth[first], times, own[timed][first] if moving else None, placed)


def _check_units(file: Path, rig: Rig, truth: Array) -> None:
    places = truth[np.isfinite(truth[:, : rig.dimensions]).all(axis=1), : rig.dimensions]
    outside = np.linalg.norm(places - places.clip(*rig.bounds), axis=1)
    if len(places) and np.median(outside) > FAR_REGIONS * np.ptp(rig.bounds, axis=0).max():
        raise NeuromastError(
            f"{file}: its positions lie some {np.median(outside):.3g} m outside the region of "
            f"{rig.origin}; if they are not in metres, name their unit, as in 'source_x (mm)'"
        )
    if (np.abs(truth[:, 3]) > 2 * math.tau).any():
        raise NeuromastError(
            f"{file}: has an azimuth of {np.nanmax(np.abs(truth[:, 3])):g} radians; if these are "
            "degrees, name the column 'source_azimuth (deg)'"
        )
