"""How far an array reaches: the source that is assumed, and the ranges at which it is felt."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.physics.dipole import dipole_moment
from neuromast.thresholds import Thresholds
from neuromast_train.coverage.bound import position_bound, signal_power
from neuromast_train.coverage.passing_bound import passing_bound
from neuromast_train.simulator.tank.scene import SWIMMING, Scene
from neuromast_train.simulator.vibrating import Sphere

# Beside a hull, a source of unstated size is in scale with it: a body of half its radius, or a
# shaker of a quarter that swings by a fifth of its own.
BODY_SHARE, SHAKER_SHARE, SWING_SHARE = 0.5, 0.25, 0.2
BODY_SPEED = 0.5  # m/s, where the vehicle's is not stated either
RAYS, BISECTIONS = 96, 9
NEAREST, FARTHEST = 0.002, 30.0  # m


@dataclass(frozen=True)
class AssumedSource:
    """A sphere. A vibrating one's `speed` is its peak."""

    radius: float
    speed: float
    frequency: float | None
    guessed: tuple[str, ...]
    """Those of "radius" and "speed" that neither the rig nor the user stated."""

    @classmethod
    def of(
        cls, rig: Rig, radius: float | None, speed: float | None, strength: float | None
    ) -> "AssumedSource":
        """What the user gives, else the rig's, else what suits the hull or the simulator."""
        source, hull, frequency = rig.source, rig.surroundings.hull, None
        radius, speed = radius or source.radius, speed or source.speed
        if source.vibrating:
            sphere = Sphere.of(rig)
            frequency, size = (
                sphere.frequency,
                SHAKER_SHARE * hull.radius if hull else sphere.radius,
            )
            omega = 2 * math.pi * sphere.frequency
            speed = speed or (source.amplitude and omega * source.amplitude)
            pace = omega * SWING_SHARE * (radius or size)
        elif hull:
            own = rig.stated_background.speed
            size, pace = BODY_SHARE * hull.radius, SWIMMING * sum(own) / 2 if own else BODY_SPEED
            pace = rig.table("simulation").number("speed", positive=True) or pace
        else:
            scene = Scene.of(rig)
            size, pace = scene.radius, scene.speed
        guessed = tuple(name for name, given in (("radius", radius), ("speed", speed)) if not given)
        radius, speed = radius or size, speed or pace
        if strength:
            radius, guessed = (
                (2 * strength / speed) ** (1 / 3),
                () if rig.is_linear else guessed[1:],
            )
        return cls(radius, speed, frequency, guessed)

    @property
    def strength(self) -> float:
        return dipole_moment(self.radius, self.speed)

    def __str__(self) -> str:
        motion = f"moves at {self.speed:.3g} m/s"
        if self.frequency:
            swing = 1e3 * self.speed / (2 * math.pi * self.frequency)
            motion = f"swings by {swing:.3g} mm at {self.frequency:.3g} Hz"
        return (
            f"a sphere of {100 * self.radius:.3g} cm radius that {motion}: {self.strength:.3g} m⁴/s"
        )


class Reach(NamedTuple):
    """Metres from the skin to the source's centre along each ray. Without a hull, from a sensor."""

    detected: Array
    located: Array


def reach_of(rig: Rig, source: AssumedSource) -> Reach:
    """On rays through the region, which they may leave. The rig must state its noise."""
    rng, thresholds = np.random.default_rng(0), Thresholds.of(rig)
    places = np.pad(rig.random_places(RAYS, rng), ((0, 0), (0, 3 - rig.dimensions)))
    azimuths, hull = rng.uniform(0, np.pi, RAYS), rig.surroundings.hull
    sensors = rig.ports[np.linalg.norm(places[:, None] - rig.ports, axis=2).argmin(axis=1)]
    feet = hull.nearest(places) if hull else sensors
    # In a plane region the rays stay in the plane.
    starts = feet * (np.arange(3) < rig.dimensions)
    ways = (places - starts) / np.linalg.norm(places - starts, axis=1, keepdims=True)

    def felt(lengths: Array) -> tuple[Array, Array]:
        """Whether each source is detected, and whether it is located too."""
        points = starts + lengths[:, None] * ways
        if rig.is_linear:
            states = np.c_[points, azimuths]
            power = signal_power(rig, states, source.strength)
            bound = position_bound(rig, states, source.strength, anywhere=True)
        else:
            power, bound = passing_bound(rig, points, source.radius, source.speed)
        ranges = np.linalg.norm(points[:, None] - rig.ports, axis=2).min(axis=1)
        detected = rig.in_water(points) & (power > thresholds.detection)
        variance = np.abs(np.trace(bound, axis1=1, axis2=2))
        return detected, detected & (variance < (thresholds.precision * ranges) ** 2)

    def farthest(holds: Callable[[Array], Array]) -> Array:
        # From the ray's own place, since a source right at a sensor may be harder to locate.
        first = np.maximum(np.linalg.norm(places - starts, axis=1), source.radius)
        outward = holds(first)
        near = np.where(outward, first, max(NEAREST, source.radius))
        far, found = np.where(outward, FARTHEST, first), outward
        for _ in range(BISECTIONS):
            middle = np.sqrt(near * far)
            good = holds(middle)
            near, far, found = (
                np.where(good, middle, near),
                np.where(good, far, middle),
                found | good,
            )
        return found * np.linalg.norm(starts + near[:, None] * ways - feet, axis=1)

    return Reach(farthest(lambda at: felt(at)[0]), farthest(lambda at: felt(at)[1]))
