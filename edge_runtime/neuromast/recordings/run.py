"""One unbroken stretch of samples, recorded or simulated."""

import math
from dataclasses import dataclass

import numpy as np

from neuromast.arrays import Array

TRUTH_COLUMNS = ("source_x", "source_y", "source_z", "source_azimuth")
_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_RADIANS = {"rad": 1.0, **dict.fromkeys(("deg", "degrees", "°"), math.pi / 180)}
ALL_TRUTH_COLUMNS = tuple(
    name.replace("source", f"source{number}") for number in ("", 2, 3) for name in TRUTH_COLUMNS
)
"""Those of the first source, then `source2_x` and so on."""
TRUTH_UNITS = {name: _RADIANS if "azimuth" in name else _METRES for name in ALL_TRUTH_COLUMNS}


@dataclass
class Run:
    samples: Array
    """Raw samples, (n, channels), in the rig's channel order. NaN is a missing sample."""
    truth: Array | None = None
    """TRUTH_COLUMNS for each sample, (n, 4). NaN where unknown, or where there is no source."""
    other_truth: Array | None = None
    """The same for a second and a third source, side by side, (n, 4) or (n, 8)."""

    @property
    def all_truth(self) -> Array | None:
        if self.truth is None or self.other_truth is None:
            return self.truth
        return np.column_stack([self.truth, self.other_truth])
