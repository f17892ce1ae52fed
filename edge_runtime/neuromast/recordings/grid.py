"""The one step from stamped readings to samples on the rig's grid. Files and links share it."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.recordings.clock import Clock, carry_forward
from neuromast.recordings.pieces import Piece, longest_gap
from neuromast.rig import Rig

BACKWARD, BACKWARD_ACROSS_STREAMS = 0.002, 1.0
"""A stamp so many seconds before the last one means that the logger started again."""
PATIENCE, LIVE_PATIENCE = 5.0, 0.1
"""For so many seconds a sample waits for a stream that lags the others."""
REALIGN = 0.75
"""A stream that has drifted so many samples is moved. At 0.5 it could flip to and fro."""
log = logging.getLogger(__name__)


@dataclass
class Readings:
    """Rows as a file or a link has them. A row need not be a whole sample, nor the next one."""

    samples: Array
    """(n, channels), with NaN where a row has no reading. In a sheet, its required columns."""
    time: Array | None = None
    """In seconds."""
    count: Array | None = None
    """A counter that rises by one a sample."""
    stream: Array | None = None
    """Where topics or sensors send apart, the first channel of each row's sender. Needs `time`."""
    run: Array | None = None
    truth: Array | None = None
    time_source: str = "its times"
    """Where the times came from, for a message."""
    keeps_phase: bool = True
    """False where rows may have been lost without a trace."""
    own_velocity: Array | None = None
    wraps: Array | None = None
    """True where only a wrap joins a row to the last. It could as well be a restart."""

    def __getitem__(self, rows: slice | Array) -> "Readings":
        arrays = {name: a[rows] for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]


class _RunRows(NamedTuple):
    """Rows of one run."""

    run: int | float
    starts_run: bool
    rows: Readings
    skipped: Array
    """How many samples the counter has skipped in this run, up to each row."""
    time: Array
    """The stamps, less the time of those samples, so that the clock looks only for the rest."""


def on_grid(events: Iterable[Readings], rig: Rig, file: Path) -> Iterator[Piece]:
    grid = Grid(rig, file)
    for readings in events:
        yield from grid.feed(readings)
    yield from grid.finish()


class Grid:
    """Gives each reading its sample's index. A run's first row has index 0.

    Unless it is `live`, it holds a block back, since later stamps tell a delay from a loss.
    """

    def __init__(self, rig: Rig, origin: Path | str, live: bool = False) -> None:
        self._rig, self._origin, self._live = rig, origin, live
        self._held: list[_RunRows] = []
        self._run: _Run | None = None
        self._last_run, self._last_time, self._last_count = np.nan, -np.inf, np.nan
        self._skipped, self._warned = 0, False

    def feed(self, readings: Readings) -> list[Piece]:
        parts = [*self._held, *(self._split(readings) if len(readings.samples) else ())]
        self._held = [] if self._live else parts[-1:]
        pairs = pairwise([*parts, None] if self._live else parts)
        return [piece for part, after in pairs if part for piece in self._place(part, after)]

    def finish(self) -> list[Piece]:
        pieces = [piece for part in self._held for piece in self._place(part, None)]
        return pieces + (self._run.take(everything=True) if self._run else [])

    def _place(self, part: _RunRows, after: _RunRows | None) -> Iterator[Piece]:
        if part.starts_run or not self._run:
            yield from self._run.take(everything=True) if self._run else ()
            # A step in the times may be the clock's, and so says nothing of the source's phase.
            stepped = self._run is not None and self._run.number == part.run
            self._run = _Run(self._rig, self._origin, self._live, part.run)
            if stepped or not part.rows.keeps_phase:
                self._run.in_phase = 0
        self._run.add(part, after if after and not after.starts_run else None)
        yield from self._run.take()

    def _split(self, rows: Readings) -> Iterator[_RunRows]:
        count, unknown = len(rows.samples), np.full(len(rows.samples), np.nan)
        numbers = np.zeros(count) if rows.run is None else rows.run
        runs = carry_forward(numbers, np.nan_to_num(self._last_run))
        starts, back = np.diff(runs, prepend=self._last_run) != 0, np.zeros(count, bool)
        lost = np.zeros(count, np.int64)
        if rows.count is not None:
            lead = carry_forward(rows.count - np.arange(count), self._last_count + 1)
            lost[:] = np.nan_to_num(np.diff(lead, prepend=self._last_count + 1)).clip(-2, 2**40)
            self._last_count, back = lead[-1] + count - 1, lost < -1
            lost[back] = 0
        if rows.time is not None:
            time = carry_forward(rows.time, self._last_time)
            slack = BACKWARD if rows.stream is None else BACKWARD_ACROSS_STREAMS
            back = time < np.concatenate([[self._last_time], time[:-1]]) - slack
            # A run whose first stamps are empty has its step back a little later.
            back[1:] &= np.isfinite(rows.time[:-1]) | (rows.run is None)
            self._last_time = time[-1]
        if not self._warned and (back & ~starts).any():
            log.warning("%s: its time or its counter goes back, which starts a run", self._origin)
            self._warned = True
        starts, self._last_run = starts | back, runs[-1]
        lost[starts] = 0
        for start, stop in pairwise([0, *(np.flatnonzero(starts[1:]) + 1).tolist(), count]):
            skipped = lost[start:stop].cumsum() + (0 if starts[start] else self._skipped)
            self._skipped, run = int(skipped[-1]), float(runs[start])
            time = (unknown if rows.time is None else rows.time)[start:stop]
            time = time - skipped / self._rig.sample_rate
            number = int(run) if run.is_integer() else run
            yield _RunRows(number, bool(starts[start]), rows[start:stop], skipped, time)


class _Run:
    """Each stream has a clock of its own, and is aligned with the first that spoke."""

    def __init__(self, rig: Rig, origin: Path | str, live: bool, number: int | float) -> None:
        self._rig, self._origin, self._live = rig, origin, live
        self.number, self.in_phase = number, np.inf
        """Up to this index, it is sure how long after the run's first sample each one came."""
        self._clocks: dict[int, Clock] = {}
        self._shifts: dict[int, int] = {}
        self._unheard = rig.enabled.copy()
        self._waiting: list[list[Any]] = []
        self._end, self._complete, self._fresh, self._counted = 0, np.inf, True, True

    def add(self, part: _RunRows, after: _RunRows | None) -> None:
        rows, index = part.rows, part.skipped.copy()
        for stream in [0] if rows.stream is None else dict.fromkeys(rows.stream.tolist()):
            if stream not in self._clocks:
                self._clocks[stream] = Clock(self._origin, self._rig, rows.time_source, self._live)
            own, clock = _rows_of(rows, stream), self._clocks[stream]
            ahead = after.time[_rows_of(after.rows, stream)] if after else np.empty(0)
            index[own] += clock.indices(part.time[own], ahead) + self._shift(stream)
            self._counted &= rows.count is not None and not clock.lost
        if rows.wraps is not None:
            self.in_phase = min([self.in_phase, *index[rows.wraps & (index > 0)][:1]])
        self._waiting.append([index, rows.samples, rows.truth, rows.own_velocity])
        if rows.stream is not None:
            self._unheard &= np.isnan(rows.samples).all(axis=0)
            ends = [clock.index + self._shifts[stream] for stream, clock in self._clocks.items()]
            patience = (LIVE_PATIENCE if self._live else PATIENCE) * self._rig.sample_rate
            self._complete = max(0 if self._unheard.any() else min(ends), max(ends) - patience)

    def take(self, everything: bool = False) -> list[Piece]:
        """The samples to which no stream can still add a reading."""
        if not self._waiting:
            return []
        index, *tables = (
            parts[0] if len(parts) == 1 or parts[0] is None else np.concatenate(parts)
            for parts in zip(*self._waiting, strict=True)
        )
        if (np.diff(index) < 1).any():
            order = np.argsort(index, kind="stable")
            index, firsts = np.unique(index[order], return_index=True)
            tables = [t if t is None else np.fmax.reduceat(t[order], firsts) for t in tables]
        first, last = np.searchsorted(index, [self._end, np.inf if everything else self._complete])
        self._waiting = [_cut([index, *tables], last, None)] if last < len(index) else []
        apart = (np.diff(index[first:last]) > 1) | np.diff(index[first:last] < self.in_phase)
        breaks = (np.flatnonzero(apart) + first + 1).tolist()
        origin, pieces = next(iter(self._clocks.values())).origin or 0.0, []
        for start, stop in pairwise([first, *breaks, last]) if first < last else ():
            gap, (samples, truth, own) = index[start] - self._end, _cut(tables, start, stop)
            if gap and not self._counted:
                self.in_phase = min(self.in_phase, index[start])
            fresh = bool(self._fresh or gap > longest_gap(self._rig))
            rest = fresh, truth, origin, bool(index[start] < self.in_phase), own
            pieces.append(piece := Piece(self.number, int(index[start]), samples, *rest))
            self._end, self._fresh = piece.end, False
        return pieces

    def _shift(self, stream: int) -> int:
        """From the stream's own count to the grid's, by the nearest tick."""
        rig, lead = self._rig, next(iter(self._clocks))
        zero, leading = (self._clocks[k].zero - rig.delays[k] for k in (stream, lead))
        ticks = np.nan_to_num((zero - leading) * rig.sample_rate)
        if abs(ticks - self._shifts.get(stream, np.inf)) > REALIGN:
            self._shifts[stream] = round(ticks)
        return self._shifts[stream]


def _rows_of(readings: Readings, stream: int) -> slice | Array:
    return slice(None) if readings.stream is None else readings.stream == stream


def _cut(tables: list[Any], start: int, stop: int | None) -> list[Any]:
    return [table if table is None else table[start:stop] for table in tables]
