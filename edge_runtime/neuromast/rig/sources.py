"""The two kinds of source, and what follows from being one or the other."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from neuromast.arrays import Array
from neuromast.physics.dipole import dipole_moment


def dipole_strength(radius: float, amplitude: float, frequency: Any) -> Any:
    """A vibrating sphere's peak dipole moment, a³ωA/2, in m⁴/s."""
    return dipole_moment(radius, 2 * math.pi * frequency * amplitude)


@dataclass(frozen=True)
class Source:
    """What is known of the source. `frequency` and `band` exclude each other."""

    kind: ClassVar[str]
    vibrating: ClassVar[bool]
    networks: ClassVar[tuple[str, ...]]
    """Those that can locate it, the best first."""
    may_rest: ClassVar[bool]
    """Whether it can be felt while it keeps its place. Its fixes then share their errors."""
    has_wake: ClassVar[bool]
    """Whether it leaves flow behind that the sensor model lacks."""
    linear_pressure: ClassVar[bool]
    """Whether its pressure is linear in its moment, as the solvers need."""
    reads_offsets: ClassVar[bool]
    """Whether a sensor's offset stays in the values behind a fix."""
    noise_gain: ClassVar[float]
    """The variance of such a value, over that of the mean of its samples."""
    fewer_samples: ClassVar[tuple[str, str]]
    """The rig's key that sets the samples behind a fix, and the verb that makes them fewer."""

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
    def signed(self) -> bool:
        """Whether a fix can tell the direction of motion from its opposite."""
        raise NotImplementedError

    @property
    def nominal_frequency(self) -> float:
        """The frequency for which the sensor model states pressure, in Hz."""
        raise NotImplementedError

    def span_ends(self, starts: Array, next_starts: Callable[[], Array], window: int) -> Array:
        """Where the samples behind each fix end, from where they and the next fix's begin."""
        raise NotImplementedError

    def strength_at(self, frequency: Any) -> Any:
        """The peak dipole moment in m⁴/s, or None where the rig does not state it."""
        if self.radius is None or self.amplitude is None or frequency is None:
            return None
        return dipole_strength(self.radius, self.amplitude, frequency)

    @property
    def strength(self) -> float | None:
        return self.strength_at(self.frequency)


class VibratingSource(Source):
    """A fix rests on each channel's amplitude at its tone, over a window."""

    kind, vibrating, networks = "vibrating", True, ("mlp", "elm")
    may_rest, has_wake, linear_pressure = True, False, True
    reads_offsets, noise_gain, fewer_samples = False, 2.0, ("source.window", "shorten")

    @property
    def signed(self) -> bool:
        return self.phase is not None

    @property
    def nominal_frequency(self) -> float:
        """The front end scales a tone at another frequency to this one."""
        return self.frequency or math.sqrt(math.prod(self.band or ()))

    def span_ends(self, starts: Array, next_starts: Callable[[], Array], window: int) -> Array:
        return starts + window


class MovingSource(Source):
    """A fix rests on each channel's mean since the fix before."""

    kind, vibrating, networks = "moving", False, ("lstm", "elm", "mlp")
    may_rest, has_wake, linear_pressure = False, True, False
    reads_offsets, noise_gain, fewer_samples = True, 1.0, ("fix_rate", "raise")

    @property
    def signed(self) -> bool:
        return True

    @property
    def nominal_frequency(self) -> float:
        """One radian a second."""
        return 0.5 / math.pi

    def span_ends(self, starts: Array, next_starts: Callable[[], Array], window: int) -> Array:
        return next_starts()
