"""What a port or a recording hands to the pipeline: numbered samples, and outages."""

from dataclasses import dataclass

from neuromast import limits
from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast.rig import Rig

MAX_GAP_FIXES = 10_000


@dataclass
class Piece:
    """Consecutive samples. Any that lie between the last piece and this one were lost."""

    run: int | float
    index: int
    """Of the first sample."""
    samples: Array
    fresh: bool = False
    """Whether it is unrelated to the last piece, so that no window may hold both."""
    truth: Array | None = None
    """x, y, z and azimuth of each source, side by side, (n, 4 × sources)."""
    origin: float = 0.0
    """The time of the run's sample 0 on the recording's own clock, in seconds."""
    keeps_phase: bool = True
    """False once the index is only a best guess at the time since the run's sample 0."""
    own_velocity: Array | None = None
    """The vehicle's true velocity, as in a Run."""

    @property
    def end(self) -> int:
        return self.index + len(self.samples)


@dataclass
class Outage:
    """One fix interval in which a live link brought nothing usable."""

    run: int
    time: float
    reason: Reason
    detail: str


def longest_gap(rig: Rig) -> int:
    """The most lost samples that are accounted for fix by fix. After more, a stream starts anew."""
    by_size = limits.MAX_WINDOW_VALUES // len(rig.channels)
    return min(by_size, round(MAX_GAP_FIXES * rig.samples_per_fix))
