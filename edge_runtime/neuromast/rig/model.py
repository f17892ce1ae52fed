"""A validated rig and the quantities that follow from it."""

import math
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from neuromast.arrays import Array
from neuromast.rig.table import Table

Vector = tuple[float, float, float]
USUAL_BAUD = 115_200


@dataclass(frozen=True)
class Channel:
    """One column of samples: the flow at `position` along the unit vector `axis`.

    A sample is `gain * flow + offset`. `noise` and `range` are in the samples' unit.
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

    @property
    def vibrating(self) -> bool:
        return self.kind == "vibrating"

    def strength_at(self, frequency: Any) -> Any:
        """Peak dipole moment a³ωA/2 in m⁴/s, or None where the rig does not state it."""
        if self.radius is None or self.amplitude is None or frequency is None:
            return None
        return self.radius**3 * math.pi * frequency * self.amplitude

    @property
    def strength(self) -> float | None:
        return self.strength_at(self.frequency)


@dataclass(frozen=True)
class Mount:
    """The array's pose in the vehicle's frame (x forward, y left, z up)."""

    position: Vector = (0.0, 0.0, 0.0)
    rotation: Vector = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Rig:
    """An array, a region and a source. Per-channel arrays include disabled channels."""

    sample_rate: float
    fix_rate: float
    region: tuple[tuple[float, float], ...]
    source: Source
    channels: tuple[Channel, ...]
    mount: Mount = Mount()
    origin: str = field(default="rig", compare=False)
    text: str = field(default="", compare=False, repr=False)
    host_tables: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def table(self, name: str) -> Table:
        """A table that only a host command reads, such as `budget`. Empty if absent."""
        return Table(self.host_tables.get(name, {}), self.origin, f"{name}.")

    @property
    def baud(self) -> int:
        """The speed of a UART that carries this rig's samples."""
        return round(self.table("node").number("baud", positive=True, most=1e8) or USUAL_BAUD)

    @property
    def dimensions(self) -> int:
        return len(self.region)

    @property
    def channel_names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @cached_property
    def bounds(self) -> Array:
        """Lower and upper corner of the region, (2, dimensions)."""
        return np.array(self.region).T

    @cached_property
    def positions(self) -> Array:
        return np.array([channel.position for channel in self.channels])

    @cached_property
    def axes(self) -> Array:
        return np.array([channel.axis for channel in self.channels])

    @cached_property
    def gains(self) -> Array:
        return np.array([channel.gain for channel in self.channels])

    @cached_property
    def offsets(self) -> Array:
        return np.array([channel.offset for channel in self.channels])

    @cached_property
    def ranges(self) -> Array:
        """Lowest and highest sample of each channel, (2, channels)."""
        return np.array([channel.range for channel in self.channels]).T

    @cached_property
    def enabled(self) -> Array:
        return np.array([channel.enabled for channel in self.channels])

    @cached_property
    def reads_plain_flow(self) -> bool:
        """Whether every channel is enabled and needs no calibration."""
        return all(c.enabled and c.gain == 1 and c.offset == 0 for c in self.channels)

    @property
    def spare_channels(self) -> int:
        """Enabled channels less the unknowns, which are position and moment."""
        return int(self.enabled.sum()) - 2 * self.dimensions

    @property
    def fewest_channels(self) -> int:
        """Position and moment, plus one to check them by, which a stated strength can stand for."""
        return 2 * self.dimensions + (self.source.amplitude is None)

    @cached_property
    def sample_noise(self) -> Array | None:
        """Stated rms noise of one sample of each channel, as flow; None if it is not stated."""
        stated = [channel.noise for channel in self.channels if channel.noise is not None]
        if not stated:
            return None
        noise = [channel.noise or max(stated) for channel in self.channels]
        return np.array(noise) / np.abs(self.gains)

    @cached_property
    def fix_noise(self) -> Array | None:
        """Stated noise of the amplitude or interval mean behind one fix, per channel."""
        if self.sample_noise is None:
            return None
        return self.sample_noise * math.sqrt((1 + self.source.vibrating) / self.window_samples)

    @property
    def samples_per_fix(self) -> float:
        return self.sample_rate / self.fix_rate

    @property
    def window_samples(self) -> int:
        """Samples behind the first fix."""
        if self.source.window is None:
            return math.floor(self.samples_per_fix + 0.5)
        return round(self.source.window * self.sample_rate)

    def fix_spans(self, numbers: Array) -> tuple[Array, Array]:
        """First sample index of each numbered fix, and the index after its last."""

        def hops(count: Array) -> Array:
            return np.floor(count * self.samples_per_fix + 0.5).astype(np.int64)

        starts = hops(numbers)
        return starts, starts + self.window_samples if self.source.vibrating else hops(numbers + 1)

    def fix_count(self, samples: int) -> int:
        """How many fixes are complete after this many samples."""
        guess = max(0, math.floor((samples - self.window_samples) / self.samples_per_fix) - 1)
        return guess + int((self.fix_spans(guess + np.arange(5))[1] <= samples).sum())

    @cached_property
    def fingerprint(self) -> int:
        """CRC-32 of what a sample stream depends on: rate, channel names and positions.

        Calibration and the choice of region leave it alone, so they need no new sensor firmware.
        """
        parts = [f"{self.sample_rate:.9g}"]
        for channel in self.channels:
            parts += [channel.name, *(str(round(metres * 1e6)) for metres in channel.position)]
        return zlib.crc32("\n".join(parts).encode())
