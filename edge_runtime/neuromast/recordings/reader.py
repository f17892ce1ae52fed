"""Read a recording of any format as pieces of runs."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.recordings.formats import open_table
from neuromast.recordings.grid import Readings, on_grid
from neuromast.recordings.pieces import Outage, Piece
from neuromast.recordings.run import Run
from neuromast.recordings.schema import Schema
from neuromast.recordings.sheet import TruthTrack
from neuromast.rig import Rig

LONGEST_TRACK = 20
"""A track that is so many times as long as its recording counts milliseconds or frames."""
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Recording(os.PathLike[str]):
    """A path that brings its truth along to `read_recording` and `load_runs`."""

    file: Path
    tracks: dict[float | None, TruthTrack] | None = None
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
    # Only our own log knows its sample indices.
    head = list(islice(events, 1))
    events = chain(head, events)
    if head and isinstance(head[0], Readings):
        events = on_grid(events, rig, file)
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
    def whole(name: str) -> Any:
        if (some := getattr(pieces[0], name)) is None:
            return None
        first = pieces[0].index
        table = np.full((pieces[-1].end - first, some.shape[1]), np.nan)
        for piece in pieces:
            table[piece.index - first : piece.end - first] = getattr(piece, name)
        return table

    run = Run(whole("samples"), whole("truth"), own_velocity=whole("own_velocity"))
    if run.truth is not None and run.truth.shape[1] > 4:
        run.truth, run.other_truth = run.truth[:, :4], run.truth[:, 4:]
    return run


def _with_truth(
    events: Iterable[Piece | Outage], tracks: dict[float | None, TruthTrack], file: Path, rig: Rig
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
            track.label(piece, time)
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
