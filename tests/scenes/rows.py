"""One row of the trust table: how often a method's valid fixes are wrong in one scene."""

from typing import NamedTuple

import numpy as np

from neuromast import Fixes
from neuromast.arrays import Array

MOST_WRONG = 1 / 300
LEAST_IN_ELLIPSE = 0.9


class Row(NamedTuple):
    scene: str
    method: str
    fixes: int
    valid: int
    wrong: int
    in_ellipse: int

    @classmethod
    def of(cls, scene: str, fixes: Fixes, truth: Array, least_error: float = 0.01) -> "Row":
        """`truth` is (n, 2 or more), and NaN in empty water, where every valid fix is wrong.

        A fix is wrong if it lies outside its 4σ ellipse and over `least_error` metres off.
        """
        kept, error = fixes[fixes.valid], (fixes.position[:, :2] - truth[:, :2])[fixes.valid]
        weighted = np.linalg.solve(kept.covariance[:, :2, :2], error[..., None])[..., 0]
        mahalanobis = (error * weighted).sum(axis=1)
        right = (mahalanobis <= 16) | (np.linalg.norm(error, axis=1) <= least_error)
        counts = len(fixes), len(kept), (~right).sum(), (mahalanobis <= 5.991).sum()
        return cls(scene, fixes.method, *map(int, counts))

    @property
    def passes(self) -> bool:
        """So few valid fixes that all of them may be wrong say nothing of the ellipse."""
        allowed = MOST_WRONG * self.fixes
        honest = self.in_ellipse >= LEAST_IN_ELLIPSE * self.valid or self.valid <= allowed
        return self.wrong <= allowed and honest

    def __str__(self) -> str:
        share = f"{self.in_ellipse / self.valid:.1%}" if self.valid else ""
        cells = self.scene, f"`{self.method}`", f"{self.fixes:,}", f"{self.valid / self.fixes:.1%}"
        return f"| {' | '.join(cells)} | {self.wrong} | {share} |" + " MISSED" * (not self.passes)
