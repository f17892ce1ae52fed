"""One unbroken stretch of samples, recorded or simulated."""

from dataclasses import dataclass

from neuromast.arrays import Array

TRUTH_COLUMNS = ("source_x", "source_y", "source_z", "source_azimuth")


@dataclass
class Run:
    samples: Array
    """Raw samples, (n, channels), in the rig's channel order. NaN is a missing sample."""
    truth: Array | None = None
    """TRUTH_COLUMNS for each sample, (n, 4). NaN where unknown, or where there is no source."""
