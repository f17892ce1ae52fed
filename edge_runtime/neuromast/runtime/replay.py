"""Run a recording through the pipeline, and set each fix beside its truth."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import REASON_TEXT, Fixes, Reason
from neuromast.locator import Locator
from neuromast.outputs.result import Result
from neuromast.recordings import read_recording
from neuromast.recordings.formats import Progress
from neuromast.recordings.pieces import Outage, Piece
from neuromast.rig import Rig
from neuromast.runtime.pipeline import Pipeline


@dataclass
class Replayed:
    result: Result
    truth: Array
    """x, y, z and azimuth at the time that each fix describes, (n, 4). NaN where unknown."""
    error: Array
    """Of each estimate, valid or not, in metres, (n,). NaN where it or the truth is absent."""


class Replay:
    """A pipeline that also keeps the truth of the samples behind the coming fixes."""

    def __init__(self, locator: Locator) -> None:
        self._pipeline, self._rig = Pipeline(locator), locator.rig
        self._truth, self._end = np.empty((0, 4)), 0

    def feed(self, event: Piece | Outage) -> Replayed:
        result, axes = self._pipeline.feed(event), self._rig.dimensions
        truth = np.full((len(result.fixes), 4), np.nan)
        if isinstance(event, Piece) and event.truth is not None:
            self._fill(truth, result, event)
        error = np.linalg.norm(result.fixes.position[:, :axes] - truth[:, :axes], axis=1)
        return Replayed(result, truth, error)

    def _fill(self, found: Array, result: Result, piece: Piece) -> None:
        assert piece.truth is not None
        rig, reach = self._rig, self._rig.window_samples + 1
        behind = self._truth[: 0 if piece.fresh else None]
        lost = np.full((0 if piece.fresh else min(piece.index - self._end, reach), 4), np.nan)
        truth = np.concatenate([behind, lost, piece.truth])
        self._truth, self._end = truth[-reach:], piece.end
        moments = (result.fixes.time - result.position_age) * rig.sample_rate
        places = moments.round(3) - (piece.end - len(truth))
        kept = places >= 0
        # The middle of an even number of samples lies between two of them.
        before, after = (truth[side(places[kept]).astype(int)] for side in (np.floor, np.ceil))
        found[kept, :3], found[kept, 3] = (before[:, :3] + after[:, :3]) / 2, after[:, 3]
        found[:, rig.dimensions : 3] = 0
        found[~np.isfinite(found[:, :3]).all(axis=1)] = np.nan


def replay(
    locator: Locator, recording: str | os.PathLike[str], progress: Progress
) -> Iterator[Replayed]:
    return map(Replay(locator).feed, read_recording(recording, locator.rig, progress))


class Tally:
    """Sums up replayed fixes. With `keep`, it also holds them for a plot."""

    def __init__(self, rig: Rig, keep: bool) -> None:
        self._rig, self._keep = rig, keep
        self._reasons: Counter[int] = Counter()
        self._errors: list[Array] = []
        self._kept: list[tuple[Fixes, Array]] = []

    def add(self, replayed: Replayed) -> None:
        if len(fixes := replayed.result.fixes):
            self._reasons.update(fixes.code.tolist())
            self._errors.append(replayed.error[fixes.valid & np.isfinite(replayed.error)])
            if self._keep:
                self._kept.append((fixes, replayed.truth))

    def kept(self) -> tuple[Fixes, Array | None]:
        fixes, truths = zip(*self._kept, strict=True)
        truth = np.concatenate(truths)
        return Fixes.join(fixes), truth if np.isfinite(truth).any() else None

    @property
    def total(self) -> int:
        return self._reasons.total()

    def summary(self) -> str:
        total, valid = self.total, self._reasons[Reason.OK]
        text = f"{total:,} fixes, {valid:,} valid ({valid / max(total, 1):.1%})"
        if len(errors := np.concatenate([np.empty(0), *self._errors])):
            text += f"; median error {np.median(errors) * 1000:.3g} mm"
        others = [(code, count) for code, count in self._reasons.most_common() if code]
        return text + "".join(f"\n{n:>9,} {REASON_TEXT[Reason(code)]}" for code, n in others)
