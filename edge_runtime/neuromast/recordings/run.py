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
OWN_COLUMNS = ("own_vx", "own_vy", "own_vz", "own_speed")
"""The vehicle's true velocity in the array's frame, or its speed along its own forward axis."""
TRUTH_UNITS = {name: _RADIANS if "azimuth" in name else _METRES for name in ALL_TRUTH_COLUMNS}
TRUTH_UNITS |= {name: {f"{unit}/s": m for unit, m in _METRES.items()} for name in OWN_COLUMNS}


@dataclass
class Run:
    samples: Array
    """Raw samples, (n, channels), in the rig's channel order. NaN is a missing sample."""
    truth: Array | None = None
    """TRUTH_COLUMNS for each sample, (n, 4). NaN where unknown, or where there is no source."""
    other_truth: Array | None = None
    """The same for a second and a third source, side by side, (n, 4) or (n, 8)."""
    own_velocity: Array | None = None
    """The true velocity through the water, in the array's frame, (n, 3). NaN where unknown."""

    @property
    def all_truth(self) -> Array | None:
        if self.truth is None or self.other_truth is None:
            return self.truth
        return np.column_stack([self.truth, self.other_truth])
