"""Score the fixes' own velocity against a truth, such as a carriage's speed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neuromast import Fixes, Rig
from neuromast.arrays import Array
from neuromast.recordings.pieces import Piece

# The 95% point of χ² with 1, 2 and 3 degrees of freedom.
ELLIPSOIDS = np.array([3.841, 5.991, 7.815])
# Below this true speed in m/s, a share of it and an angle mean nothing.
LEAST_SPEED = 0.02
HEADER = ["own velocity", "fixes", "error (mm/s)", "speed (%)", "angle (°)", "in ellipsoid (%)"]
CAPTION = (
    "Median errors of the own velocity, which is the same for every method: of the vector, of the "
    "speed and of the flow angle. The last column is how often the 95% ellipsoid holds the truth."
)


@dataclass
class OwnTrial:
    """A row per fix interval with a truth. A part of the truth that is unknown is NaN."""

    truth: Array
    velocity: Array
    covariance: Array
    recording: Array

    @classmethod
    def join(cls, parts: Sequence["OwnTrial"]) -> "OwnTrial":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def of_recording(self, number: int) -> "OwnTrial":
        return OwnTrial(*(column[self.recording == number] for column in vars(self).values()))

    def figures(self) -> dict[str, Any]:
        """Over the parts of the velocity that the truth has. None where no fix gives a figure."""
        rows = np.isfinite(self.velocity[:, 0])
        known = np.isfinite(self.truth[rows])
        truth, found = (np.where(known, part[rows], 0) for part in (self.truth, self.velocity))
        miss = (found - truth)[..., None]
        covariance = np.where(known[:, None] & known[..., None], self.covariance[rows], np.eye(3))
        distances = (miss.swapaxes(1, 2) @ np.linalg.solve(covariance, miss)).ravel()
        speeds = np.linalg.norm([found, truth], axis=2)
        moving = speeds[1] > LEAST_SPEED
        across = np.linalg.norm(np.cross(found, truth), axis=1)
        angles = np.where(speeds[0] > 0, np.arctan2(across, (found * truth).sum(axis=1)), np.pi / 2)
        samples = {
            "median_error": np.linalg.norm(found - truth, axis=1),
            "median_speed_share": np.abs(speeds[0, moving] / speeds[1, moving] - 1),
            "median_angle": angles[moving & (known.sum(axis=1) > 1)],
        }
        inside = distances < ELLIPSOIDS[known.sum(axis=1) - 1]
        return {
            "fixes": len(rows),
            "estimates": len(truth),
            **{name: float(np.median(a)) if len(a) else None for name, a in samples.items()},
            "in_ellipsoid": float(inside.mean()) if len(inside) else None,
        }

    def cells(self, label: str) -> list[str]:
        """A row under HEADER."""
        figures = self.figures()
        scaled = zip(list(figures.values())[2:], (1e3, 100, 180 / np.pi, 100), strict=True)
        texts = ("-" if value is None else f"{value * scale:.3g}" for value, scale in scaled)
        return [label, f"{figures['fixes']:,}", *texts]

    def advice(self) -> list[str]:
        figures = self.figures()
        if not figures["estimates"]:
            return ["this rig gives none; that takes velocity sensors, or pressure on a [hull]"]
        if figures["in_ellipsoid"] < 0.85 or (figures["median_speed_share"] or 0) > 0.02:
            return ["`neuromast calibrate` fits the sensors to runs at known speeds, such as these"]
        return []


class OwnCollector:
    """Pairs the fixes of one recording with the truth at the middle of their samples."""

    def __init__(self, rig: Rig, recording: int) -> None:
        self._rig, self._recording, self._held = rig, recording, np.empty((0, 3))
        self._end = 0
        self.parts: list[OwnTrial] = []

    def feed(self, piece: Piece, fixes: Fixes, first_time: float) -> None:
        if piece.own_velocity is None:
            return
        rig = self._rig
        before = self._held if piece.index == self._end and not piece.fresh else self._held[:0]
        truth = np.concatenate([before, piece.own_velocity])
        self._held, self._end = truth[-rig.window_samples :], piece.end
        fixes = fixes[(fixes.source == 0) & (fixes.time >= first_time)]
        rows = np.rint(fixes.time * rig.sample_rate).astype(int) - rig.window_samples // 2
        rows -= piece.end - len(truth)
        truth = np.where(rows[:, None] < 0, np.nan, truth[np.maximum(rows, 0)])
        kept = np.isfinite(truth).any(axis=1)
        columns = (
            truth,
            fixes.own_velocity,
            fixes.own_covariance,
            np.full(len(kept), self._recording),
        )
        if kept.any():
            self.parts.append(OwnTrial(*(column[kept] for column in columns)))
