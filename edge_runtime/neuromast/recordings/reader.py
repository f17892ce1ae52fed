"""Read a recording of any format as pieces of runs."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.recordings.clock import Clock, carry_forward
from neuromast.recordings.formats import format_of, open_table
from neuromast.recordings.layout import Rows
from neuromast.recordings.pieces import Outage, Piece, longest_gap
from neuromast.recordings.run import Run
from neuromast.recordings.schema import Schema
from neuromast.recordings.sheet import Track
from neuromast.rig import Rig

BACKWARD = 0.002
"""A stamp this many seconds before the last one means that the logger started again."""
LONGEST_TRACK = 20
"""A track that is so many times as long as its recording counts milliseconds or frames."""
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Recording(os.PathLike[str]):
    """A path that brings its truth along to `read_recording` and `load_runs`."""

    file: Path
    tracks: dict[float | None, Track] | None = None
    """From a sheet, by run. They take the place of the file's own truth."""

    def __fspath__(self) -> str:
        return str(self.file)

    __str__ = __fspath__


def read_recording(
    path: str | os.PathLike[str], rig: Rig, progress: Callable[[float], None] = lambda share: None
) -> Iterator[Piece | Outage]:
    """Stream a recording in bounded memory. Only a live log holds outages.

    `progress` is told the share of the file that has been read.
    """
    file = Path(path)
    events = open_table(file, Schema.recording(rig), "a recording", progress)
    if not hasattr(format_of(file, reading=True), "NUMBERED"):
        events = _number(events, file, rig)
    if isinstance(path, Recording) and path.tracks:
        events = _with_truth(events, path.tracks, file, rig)
    first = longest = 0
    for event in events:
        if isinstance(event, Piece):
            first = event.index if event.fresh else first
            longest = max(longest, event.end - first)
        yield event
    if longest < rig.window_samples:
        raise NeuromastError(
            f"{file}: its longest run has {longest:,} samples, which is shorter than one window "
            f"of {rig.window_samples:,}; record for longer"
        )


def load_runs(path: str | os.PathLike[str], rig: Rig, one_source: bool = False) -> list[Run]:
    """A whole recording, run by run. Lost samples are rows of NaN.

    With `one_source`, a recording whose truth has a second source is refused.
    """
    runs: list[list[Piece]] = []
    for piece in read_recording(path, rig):
        if isinstance(piece, Piece):
            if one_source and piece.truth is not None and np.isfinite(piece.truth[:, 4::4]).any():
                raise NeuromastError(f"{path}: has a second source; give recordings of one alone")
            if piece.fresh:
                runs.append([])
            runs[-1].append(piece)
    return [_join(pieces) for pieces in runs]


def _join(pieces: list[Piece]) -> Run:
    first, count = pieces[0], pieces[-1].end - pieces[0].index
    samples = np.full((count, first.samples.shape[1]), np.nan)
    truth = None if first.truth is None else np.full((count, first.truth.shape[1]), np.nan)
    for piece in pieces:
        rows = slice(piece.index - first.index, piece.end - first.index)
        samples[rows] = piece.samples
        if truth is not None:
            truth[rows] = piece.truth
    if truth is None or truth.shape[1] == 4:
        return Run(samples, truth)
    return Run(samples, truth[:, :4], truth[:, 4:])


def _with_truth(
    events: Iterable[Piece | Outage], tracks: dict[float | None, Track], file: Path, rig: Rig
) -> Iterator[Piece | Outage]:
    covered = total = 0
    last, end, shift = None, -np.inf, 0.0
    for piece in events:
        if isinstance(piece, Piece):
            if not (track := tracks.get(None) or tracks.get(piece.run)):
                raise NeuromastError(
                    f"{file}: the sheet has no row for its run {piece.run}; add one"
                )
            time = piece.origin + np.arange(piece.index, piece.end) / rig.sample_rate
            if track.time is not None:
                if track is not last:
                    shift = 0.0 if track.on_clock_of(piece.origin) else piece.origin
                elif piece.fresh and time[0] < end:
                    raise NeuromastError(
                        f"{file}: its time starts again with each run, so the sheet's times could "
                        "be in any; give the sheet a column run"
                    )
                last, end, time = track, time[-1], time - shift
                covered += int(((track.time[0] <= time) & (time <= track.time[-1])).sum())
                total += len(time)
            piece.truth = track.at(time)
        yield piece
    if not last or last.time is None:
        return
    if np.ptp(last.time) > LONGEST_TRACK * total / rig.sample_rate:
        raise NeuromastError(
            f"{file}: lasts {total / rig.sample_rate:.4g} s, and its rows of the sheet span "
            f"{np.ptp(last.time):.4g} s; if those are not seconds, name their unit, as in "
            "'time (ms)'"
        )
    if 2 * covered < total:
        message = (
            f"{file}: the sheet's times, {last.time[0]:.12g} to {last.time[-1]:.12g} s, cover "
            f"{covered / total:.0%} of its {total / rig.sample_rate:.4g} s. They must be on the "
            "recording's own clock, or count from its first sample"
        )
        if not covered:
            raise NeuromastError(message)
        log.warning("%s", message)


def _number(blocks: Iterable[Rows], file: Path, rig: Rig) -> Iterator[Piece]:
    """Give the rows their sample indices. A run's first row has index 0."""
    clock, index, nothing = Clock(file, rig), 0, np.empty(0)
    last_run, keeps_phase = None, True
    for part, following in pairwise(chain(_split_runs(blocks, file), [None])):
        assert part is not None
        run, fresh, rows = part
        if fresh:
            clock, index = Clock(file, rig, rows.time_source), 0
            # A step in the times may be the clock's, and so says nothing of the source's phase.
            keeps_phase, last_run = rows.keeps_phase and run != last_run, run
        lost = np.zeros(len(rows.samples), np.int64)
        if rows.time is not None:
            ahead = following[2].time if following and not following[1] else None
            lost = clock.lost_before(rows.time, nothing if ahead is None else ahead)
        for start, stop in pairwise([0, *(np.flatnonzero(lost[1:]) + 1).tolist(), len(lost)]):
            gap, piece = int(lost[start]), rows[start:stop]
            fresh = fresh or gap > longest_gap(rig)
            keeps_phase, origin = keeps_phase and not gap, clock.origin or 0.0
            yield Piece(run, index + gap, piece.samples, fresh, piece.truth, origin, keeps_phase)
            index, fresh = index + gap + stop - start, False


def _split_runs(blocks: Iterable[Rows], file: Path) -> Iterator[tuple[int | float, bool, Rows]]:
    """Each part lies within one run, and comes with its number and whether it starts it."""
    last_run, last_time, first, warned = 0.0, -np.inf, True, False
    for rows in blocks:
        count = len(rows.samples)
        if not count:
            continue
        runs = np.zeros(count) if rows.run is None else carry_forward(rows.run, last_run)
        starts = np.diff(runs, prepend=last_run) != 0
        starts[0] |= first
        if rows.time is not None:
            time = carry_forward(rows.time, last_time)
            backward = time < np.concatenate([[last_time], time[:-1]]) - BACKWARD
            # A run whose first stamps are empty has its step back a little later.
            backward[1:] &= np.isfinite(rows.time[:-1]) | (rows.run is None)
            if not warned and (unexplained := time[backward & ~starts]).size:
                log.warning("%s: time goes back to %g s, which starts a run", file, unexplained[0])
                warned = True
            starts, last_time = starts | backward, time[-1]
        for start, stop in pairwise([0, *(np.flatnonzero(starts[1:]) + 1).tolist(), count]):
            run = float(runs[start])
            yield int(run) if run.is_integer() else run, bool(starts[start]), rows[start:stop]
        last_run, first = runs[-1], False
