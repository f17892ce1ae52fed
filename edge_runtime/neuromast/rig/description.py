"""What a rig file states, and what follows from that alone. The physics is built from it."""

import math
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.physics.surroundings import Surroundings
from neuromast.rig.parts import Background, Channel, Mount, Sensor
from neuromast.rig.solutions import Solutions
from neuromast.rig.sources import Source
from neuromast.rig.table import Table

USUAL_BAUD = 115_200
FRESH_WATER_DENSITY = 1000.0
# A source of unstated size keeps this share of the hull's radius from its skin.
LEAST_ROOM = 0.1
MOST_DRAWS = 2000


@dataclass(frozen=True)
class Description:
    """All of a `Rig` that needs no flow to be solved."""

    sample_rate: float
    fix_rate: float
    region: tuple[tuple[float, float], ...]
    source: Source
    channels: tuple[Channel, ...]
    mount: Mount = field(default_factory=Mount)
    density: float = FRESH_WATER_DENSITY
    model_error: float = 0.0
    """How far the readings stray from the sensor model beyond the noise, as a share of the signal.

    It is the length of the error over that of the readings, both under `channel_weights`.
    """
    calibrated: bool = False
    """Whether `model_error` is stated. If not, gains and planes have their default tolerances."""
    time_column: str | int | Literal[False] | None = field(default=None, compare=False)
    """The name or number of a recording's time column. False sets a recording's timing aside."""
    surroundings: Surroundings = field(default_factory=Surroundings)
    stated_background: Background = field(default_factory=Background)
    solutions: Solutions = field(default_factory=Solutions, compare=False, repr=False)
    whole: "Description | None" = field(default=None, compare=False, repr=False)
    """The rig that this one is a subset of."""
    origin: str = field(default="rig", compare=False)
    text: str = field(default="", compare=False, repr=False)
    host_tables: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def table(self, name: str) -> Table:
        """A table that only a host command reads, such as `budget`. Empty if absent."""
        return Table(self.host_tables.get(name, {}), self.origin, f"{name}.")

    @cached_property
    def uniform_patterns(self) -> Array:
        """What the channels read of a uniform flow along each axis, and of a uniform pressure."""
        absolute = self.pressure & np.array([c.reference is None for c in self.channels])
        return np.array([*(self.axes.T * ~self.pressure), absolute])

    def with_one_source(self) -> Self:
        """This rig with `source.count` set to 1."""
        return (
            self if self.source.count == 1 else replace(self, source=replace(self.source, count=1))
        )

    def in_water(self, places: Array) -> Array:
        """False for those of the places (..., 2 or 3) inside the hull or beyond a boundary."""
        points = np.zeros((*places.shape[:-1], 3))
        points[..., : places.shape[-1]] = places
        low, high = self.surroundings.box
        wet = ((points >= low) & (points <= high)).all(axis=-1)
        return wet & ~hull.contains(points) if (hull := self.surroundings.hull) else wet

    def has_room(self, places: Array) -> Array:
        """Whether the source fits beside the hull at each of the places (n, 2 or 3)."""
        if (hull := self.surroundings.hull) is None:
            return np.ones(len(places), bool)
        points = np.pad(places, ((0, 0), (0, 3 - places.shape[1])))
        return hull.clearance(points) > (self.source.radius or LEAST_ROOM * hull.radius)

    def random_places(self, count: int, rng: np.random.Generator, margin: float = 0.0) -> Array:
        """Places (count, dimensions) with room for the source, uniform over the region.

        `margin` is a share of the region's size that is left out at each side.
        """
        low, high = self.bounds
        places = np.empty((0, self.dimensions))
        for _ in range(MOST_DRAWS):
            drawn = low + rng.uniform(margin, 1 - margin, (count, self.dimensions)) * (high - low)
            places = np.concatenate([places, drawn[self.has_room(drawn)]])
            if len(places) >= count:
                return places[:count]
        raise NeuromastError(
            f"{self.origin}: the hull leaves the source hardly any room in the region; move the "
            "region into the water"
        )

    def transfer(self, frequency: ArrayLike) -> Array:
        """A tone's complex amplitude over the sensor model's, (..., channels), at these Hz.

        Pressure trails velocity by a quarter turn, and grows with the frequency.
        """
        hertz = np.asarray(frequency)[..., None]
        kind = np.where(self.pressure, -1j * hertz / self.source.nominal_frequency, 1)
        return kind * np.exp(1j * (2 * np.pi * hertz * self.delays - self.lags))

    def subset(self, channels: ArrayLike) -> Self:
        """This rig with only these channels, given as a mask or as indices."""
        kept = np.arange(len(self.channels))[np.asarray(channels)]
        patterns = tuple(tuple(row[k] for k in kept) for row in self.stated_background.patterns)
        return replace(
            self,
            channels=tuple(self.channels[k] for k in kept),
            stated_background=self.stated_background._replace(patterns=patterns),
            whole=self.whole or self,
        )

    def with_channels(self, **columns: Any) -> Self:
        """This rig with fields of its channels replaced. Each value has an entry per channel."""
        rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        changes: Any = ([tuple(v) if isinstance(v, list) else v for v in row] for row in rows)
        channels = (
            replace(channel, **dict(zip(columns, change, strict=True)))
            for channel, change in zip(self.channels, changes, strict=True)
        )
        return replace(self, channels=tuple(channels))

    @property
    def baud(self) -> int:
        """The speed of a UART that carries this rig's samples."""
        return round(self.table("node").number("baud", positive=True, most=1e8) or USUAL_BAUD)

    @property
    def dimensions(self) -> int:
        """2 for a region in the plane z = 0, and otherwise 3."""
        return len(self.region)

    @property
    def channel_names(self) -> list[str]:
        """In the order of the samples' columns."""
        return [channel.name for channel in self.channels]

    @cached_property
    def sensors(self) -> tuple[Sensor, ...]:
        """One for each [[sensor]] table."""
        sensors: dict[str, Sensor] = {}
        for index, c in enumerate(self.channels):
            sensor = Sensor(c.sensor, c.kind, c.position, c.enabled, [])
            sensors.setdefault(c.sensor, sensor).channels.append(index)
        return tuple(sensors.values())

    @cached_property
    def sensor_masks(self) -> Array:
        """Which channels each sensor has, (sensors, channels)."""
        return np.array([np.isin(np.arange(len(self.channels)), s.channels) for s in self.sensors])

    @cached_property
    def pressure(self) -> Array:
        """Which channels feel pressure."""
        return np.array([channel.kind == "pressure" for channel in self.channels])

    @cached_property
    def kinds(self) -> tuple[Array, ...]:
        """A mask of the channels for each kind in the rig. Only those of one kind compare."""
        return tuple(mask for mask in (~self.pressure, self.pressure) if mask.any())

    @cached_property
    def ports(self) -> Array:
        """The distinct points at which enabled sensors feel the water, (points, 3)."""
        enabled = [channel for channel in self.channels if channel.enabled]
        return np.unique([p for c in enabled for p in (c.position, c.reference) if p], axis=0)

    @cached_property
    def lags(self) -> Array:
        """Radians by which each channel trails the water."""
        return np.array([channel.lag for channel in self.channels])

    @cached_property
    def delays(self) -> Array:
        """Seconds after its row's tick at which each channel is sampled."""
        return np.array([channel.delay for channel in self.channels])

    @cached_property
    def bounds(self) -> Array:
        """Lower and upper corner of the region, (2, dimensions)."""
        return np.array(self.region).T

    @cached_property
    def positions(self) -> Array:
        """In metres, (channels, 3)."""
        return np.array([channel.position for channel in self.channels])

    @cached_property
    def axes(self) -> Array:
        """Unit vectors, (channels, 3). A pressure channel's is zero."""
        return np.array([channel.axis for channel in self.channels])

    @cached_property
    def gains(self) -> Array:
        """Of each channel, in the samples' unit per m/s or Pa."""
        return np.array([channel.gain for channel in self.channels])

    @cached_property
    def offsets(self) -> Array:
        """Each channel's sample where it reads zero."""
        return np.array([channel.offset for channel in self.channels])

    @cached_property
    def ranges(self) -> Array:
        """Lowest and highest sample of each channel, (2, channels)."""
        return np.array([channel.range for channel in self.channels]).T

    @cached_property
    def enabled(self) -> Array:
        """Which channels the rig uses."""
        return np.array([channel.enabled for channel in self.channels])

    @cached_property
    def reads_plain_flow(self) -> bool:
        """Whether every channel is enabled and needs no calibration."""
        return all(c.enabled and c.gain == 1 and c.offset == 0 for c in self.channels)

    @property
    def unknowns(self) -> int:
        """What a solver fits: the source's moment and its position."""
        return 2 * self.dimensions

    @cached_property
    def sample_noise(self) -> Array | None:
        """Stated rms noise of one sample of each channel, in m/s or Pa; None if it is not stated.

        A channel that states none takes the largest of its kind.
        """
        noise = np.array([channel.noise or 0.0 for channel in self.channels])
        if not noise.any():
            return None
        for kind in self.kinds:
            noise[kind & (noise == 0)] = noise[kind].max() or noise.max()
        return noise / np.abs(self.gains)

    @property
    def noise_factor(self) -> float:
        """From the white noise in one sample to that in the amplitude or mean behind one fix."""
        return math.sqrt(self.source.noise_gain / self.window_samples)

    @property
    def fix_offsets(self) -> Array:
        """What the amplitudes or means behind a fix read in still water, in the samples' unit."""
        return self.offsets * self.source.reads_offsets

    @property
    def is_linear(self) -> bool:
        """Whether every working channel's reading is linear in the source's moment."""
        return self.source.linear_pressure or not (self.pressure & self.enabled).any()

    @cached_property
    def fix_noise(self) -> Array | None:
        """Stated noise of the amplitude or interval mean behind one fix, per channel."""
        return None if self.sample_noise is None else self.sample_noise * self.noise_factor

    @property
    def samples_per_fix(self) -> float:
        """From one fix to the next. It need not be whole."""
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
        return starts, self.source.span_ends(starts, lambda: hops(numbers + 1), self.window_samples)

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
