"""One unbroken stretch of samples, recorded or simulated."""

import math
from dataclasses import dataclass

from neuromast.arrays import Array

TRUTH_COLUMNS = ("source_x", "source_y", "source_z", "source_azimuth")
_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_RADIANS = {"rad": 1.0, **dict.fromkeys(("deg", "degrees", "°"), math.pi / 180)}
TRUTH_UNITS = dict(zip(TRUTH_COLUMNS, (_METRES, _METRES, _METRES, _RADIANS), strict=True))


@dataclass
class Run:
    samples: Array
    """Raw samples, (n, channels), in the rig's channel order. NaN is a missing sample."""
    truth: Array | None = None
    """TRUTH_COLUMNS for each sample, (n, 4). NaN where unknown, or where there is no source."""
