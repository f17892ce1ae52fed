"""The parts of a rig: its channels and sensors, its source, and its mount."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from neuromast.physics.dipole import dipole_moment

Vector = tuple[float, float, float]
Kind = Literal["velocity", "pressure"]


def dipole_strength(radius: float, amplitude: float, frequency: Any) -> Any:
    """A vibrating sphere's peak dipole moment, a³ωA/2, in m⁴/s."""
    return dipole_moment(radius, 2 * math.pi * frequency * amplitude)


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
class Source:
    """What is known of the source. `frequency` and `band` exclude each other."""

    kind: Literal["vibrating", "moving"]
    window: float | None = None
    frequency: float | None = None
    band: tuple[float, float] | None = None
    radius: float | None = None
    amplitude: float | None = None
    phase: float | None = None
    speed: float | None = None
    count: int = 1
    """The most sources to look for."""
    ignore: tuple[tuple[float, float], ...] = ()
    """Bands in which no tone is a source, in Hz."""

    @property
    def vibrating(self) -> bool:
        return self.kind == "vibrating"

    @property
    def signed(self) -> bool:
        """Whether a fix can tell the direction of motion from its opposite."""
        return not self.vibrating or self.phase is not None

    @property
    def nominal_frequency(self) -> float:
        """The frequency for which the sensor model states pressure, in Hz.

        The front end scales a tone at another frequency to it. A moving source takes 1 rad/s.
        """
        return self.frequency or (math.sqrt(math.prod(self.band)) if self.band else 0.5 / math.pi)

    def strength_at(self, frequency: Any) -> Any:
        """The peak dipole moment in m⁴/s, or None where the rig does not state it."""
        if self.radius is None or self.amplitude is None or frequency is None:
            return None
        return dipole_strength(self.radius, self.amplitude, frequency)

    @property
    def strength(self) -> float | None:
        return self.strength_at(self.frequency)


@dataclass(frozen=True)
class Mount:
    """The array's pose in the vehicle's frame (x forward, y left, z up)."""

    position: Vector = (0.0, 0.0, 0.0)
    rotation: Vector = (0.0, 0.0, 0.0)
