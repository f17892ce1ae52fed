"""The parts of a rig: its channels and sensors, its mount and its stated background."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

Vector = tuple[float, float, float]
Kind = Literal["velocity", "pressure"]


@dataclass(frozen=True)
class Channel:
    """One column of samples: the flow at `position` along the unit vector `axis`, or the pressure.

    A sample is `gain * reading + offset`, for a reading in m/s or Pa. `noise` and `range` are in
    the samples' unit. A pressure channel's axis is zero.
    """

    name: str
    sensor: str
    position: Vector
    axis: Vector
    column: str
    gain: float = 1.0
    offset: float = 0.0
    noise: float | None = None
    range: tuple[float, float] = (-math.inf, math.inf)
    enabled: bool = True
    kind: Kind = "velocity"
    reference: Vector | None = None
    """The port whose pressure a differential sensor subtracts."""
    lag: float = 0.0
    """Radians by which the channel trails the water, at the source's frequency."""
    delay: float = 0.0
    """Seconds after its row's tick at which the channel is sampled."""
    column_number: int | None = None
    """Its column in a file that does not name it, counted from 1."""
    own_gain: float = 1.0
    own_bias: float = 0.0
    """Of the vehicle's own flow, the channel reads `own_gain` times the potential flow, plus
    `own_bias` times the forward speed u, or times ρu²/2."""


@dataclass(frozen=True)
class Sensor:
    """The channels that share one [[sensor]] table."""

    name: str
    kind: Kind
    position: Vector
    enabled: bool
    channels: list[int]
    """Their indices in the rig."""


@dataclass(frozen=True)
class Mount:
    """The array's pose in the vehicle's frame (x forward, y left, z up)."""

    position: Vector = (0.0, 0.0, 0.0)
    rotation: Vector = (0.0, 0.0, 0.0)


class Background(NamedTuple):
    """What the rig's [background] table states."""

    still: bool | None = None
    """None leaves it to the array's shape."""
    patterns: tuple[tuple[float, ...], ...] = ()
    """A value per channel, in m/s or Pa."""
    speed: tuple[float, float] | None = None
    """The vehicle's lowest and highest speed through the water, in m/s."""
