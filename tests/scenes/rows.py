"""One row of the trust table: how often a method's valid fixes are wrong in one scene."""

from typing import NamedTuple

import numpy as np

from neuromast import Fixes
from neuromast.arrays import Array
from neuromast_train.scoring import MOST_WRONG, Outcomes

LEAST_IN_ELLIPSE = 0.9


class Row(NamedTuple):
    scene: str
    method: str
    fixes: int
    valid: int
    wrong: int
    in_ellipse: int
    findable: bool = True
    """Whether the source should be found. If not, refusing is right, and all fixes count."""
    most_wrong: float = MOST_WRONG

    @classmethod
    def of(cls, scene: str, fixes: Fixes, truth: Array) -> "Row":
        """`truth` is (n, 2 or more), and NaN in empty water, where every valid fix is wrong."""
        found = Outcomes.of(fixes, np.pad(truth[:, :2], ((0, 0), (0, 1))), 2)
        wrong = found.wrong | (found.valid & ~found.labelled)
        counts = len(fixes), found.valid.sum(), wrong.sum(), found.inside.sum()
        return cls(scene, fixes.method, *map(int, counts), bool(found.labelled.any()))

    @property
    def passes(self) -> bool:
        if not self.findable:
            return self.wrong <= self.most_wrong * self.fixes
        honest = self.in_ellipse >= LEAST_IN_ELLIPSE * self.valid
        return self.wrong <= self.most_wrong * self.valid and honest

    def __str__(self) -> str:
        share = f"{self.in_ellipse / self.valid:.1%}" if self.valid else ""
        cells = self.scene, f"`{self.method}`", f"{self.fixes:,}", f"{self.valid / self.fixes:.1%}"
        return f"| {' | '.join(cells)} | {self.wrong} | {share} |" + " MISSED" * (not self.passes)
