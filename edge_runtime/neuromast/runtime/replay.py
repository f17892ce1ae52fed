"""Run a recording through the pipeline, and keep score against its truth."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import REASON_TEXT, Fixes, Reason
from neuromast.locator import Locator
from neuromast.outputs.result import Result
from neuromast.recordings import read_recording
from neuromast.recordings.formats import Progress
from neuromast.recordings.pieces import Piece
from neuromast.rig import Rig
from neuromast.runtime.pipeline import Pipeline


def replay(locator: Locator, recording: Path, progress: Progress) -> Iterator[Result]:
    return map(Pipeline(locator).feed, read_recording(recording, locator.rig, progress))


class Score:
    """Sums up the fixes of a recording. With `keep`, it also holds them for a plot."""

    def __init__(self, rig: Rig, keep: bool) -> None:
        self._rig, self._keep = rig, keep
        self._reasons: Counter[int] = Counter()
        self._errors: list[Array] = []
        self._kept: list[tuple[Fixes, Array]] = []
        self._truth, self._truth_end = np.empty((0, 4)), 0

    def add(self, result: Result) -> None:
        fixes, truth = result.fixes, self._truth_of(result)
        if len(fixes):
            self._reasons.update(fixes.code.tolist())
            axes = self._rig.dimensions
            errors = np.linalg.norm(fixes.position[:, :axes] - truth[:, :axes], axis=1)
            self._errors.append(errors[fixes.valid & np.isfinite(errors)])
            if self._keep:
                self._kept.append((fixes, truth))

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

    def _truth_of(self, result: Result) -> Array:
        """The truth at the middle of the samples behind each fix."""
        piece, rig = result.event, self._rig
        found = np.full((len(result.fixes), 4), np.nan)
        if not isinstance(piece, Piece) or piece.truth is None:
            return found
        behind, reach = self._truth[: 0 if piece.fresh else None], rig.window_samples
        lost = np.full((0 if piece.fresh else min(piece.index - self._truth_end, reach), 4), np.nan)
        truth = np.concatenate([behind, lost, piece.truth])
        self._truth, self._truth_end = truth[-reach:], piece.end
        middles = np.rint(result.fixes.time * rig.sample_rate).astype(np.int64) - (reach - 1) // 2
        rows = middles - (piece.end - len(truth))
        found[rows >= 0] = truth[rows[rows >= 0]]
        return found
