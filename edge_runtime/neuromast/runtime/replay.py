"""Run a recording through the pipeline, and set each fix beside its truth."""

import os
from collections import Counter
from collections.abc import Iterator

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import REASON_TEXT, Fixes, Reason
from neuromast.locator import Locator
from neuromast.outputs.result import Replayed, Result
from neuromast.recordings import read_recording
from neuromast.recordings.formats import Progress
from neuromast.recordings.pieces import Outage, Piece
from neuromast.rig import Rig
from neuromast.runtime.association import associate
from neuromast.runtime.pipeline import Pipeline


class Replay:
    """A pipeline that also keeps the truth of the samples behind the coming fixes."""

    def __init__(self, locator: Locator) -> None:
        self._pipeline, self._rig = Pipeline(locator), locator.rig
        self._truth: Array | None = None
        self._end = 0

    def feed(self, event: Piece | Outage) -> Replayed:
        result, axes = self._pipeline.feed(event), self._rig.dimensions
        fixes = result.fixes
        if isinstance(event, Piece) and event.truth is not None:
            sources = self._sources(result, event, event.truth)
        else:
            sources = np.full((len(fixes), 1, 4), np.nan)
        match = associate(fixes, sources, axes)
        truth = np.where(match[:, None] < 0, np.nan, sources[np.arange(len(fixes)), match])
        error = np.linalg.norm(fixes.position[:, :axes] - truth[:, :axes], axis=1)
        return Replayed(result, sources, match, truth, error)

    def _sources(self, result: Result, piece: Piece, truth: Array) -> Array:
        rig, reach, width = self._rig, self._rig.window_samples + 1, truth.shape[1]
        if not piece.fresh and self._truth is not None:
            lost = np.full((min(piece.index - self._end, reach), width), np.nan)
            truth = np.concatenate([self._truth, lost, truth])
        self._truth, self._end = truth[-reach:], piece.end
        moments = (result.fixes.time - result.position_age) * rig.sample_rate
        places = moments.round(3) - (piece.end - len(truth))
        # The middle of an even number of samples lies between two of them.
        before, after = (
            truth[side(places).clip(0).astype(int)].reshape(-1, width // 4, 4)
            for side in (np.floor, np.ceil)
        )
        found = (before + after) / 2
        found[..., 3], found[..., rig.dimensions : 3] = after[..., 3], 0
        found[(places < 0)[:, None] | np.isnan(found[..., :3].sum(axis=2))] = np.nan
        return found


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
        self._present = self._ghosts = 0
        self._kept: list[tuple[Fixes, Array]] = []

    def add(self, replayed: Replayed) -> None:
        if len(fixes := replayed.result.fixes):
            self._reasons.update(fixes.code.tolist())
            self._errors.append(replayed.error[fixes.valid & np.isfinite(replayed.error)])
            if fixes.slots > 1 or replayed.sources.shape[1] > 1:
                present = np.isfinite(replayed.sources[:, :, 0])
                self._present += int(present[:: fixes.slots].sum())
                self._ghosts += int(
                    (fixes.valid & present.any(axis=1) & (replayed.match < 0)).sum()
                )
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
        if self._present:
            found = len(errors) / self._present
            text += f"; {found:.1%} of the sources have a valid fix, with {self._ghosts:,} ghosts"
        others = [(code, count) for code, count in self._reasons.most_common() if code]
        return text + "".join(f"\n{n:>9,} {REASON_TEXT[Reason(code)]}" for code, n in others)
