"""The simulated tank's body, water and sensors, scaled from Wolf 2019 to any rig."""

import math
from dataclasses import dataclass

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.limits import MAX_SPEED
from neuromast.physics.dipole import dipole_moment
from neuromast.rig import Rig

PAPER_LENGTH = 0.62
PAPER_RADIUS = 0.03
PAPER_SPEED = 0.13
LEAST_FIXES_PER_CROSSING = 24
# White noise per sample, as a share of the reading for a sphere in the middle of the region.
NOISE_SHARE = 0.6
CRUISE = 3.0
"""A vehicle's speed over the body's, where the rig does not state the vehicle's."""
SWIMMING = 0.8
"""A body's speed over the vehicle's, where the rig states the vehicle's alone."""


@dataclass(frozen=True)
class TankOptions:
    """Departures from the paper's straight paths at one speed."""

    curved: bool = False
    varying_speed: bool = False
    radius: float | None = None
    """In metres. None is the rig's, or one that suits its region."""
    empty: bool = False
    ideal: bool = False
    """Potential flow and white noise alone: no wake, and sensors just as the rig states."""
    varying_size: bool = False
    """Each object gets its own radius, from 0.7 to 1.5 times the usual one."""
    under_way: bool = False
    """The array cruises along x and manoeuvres, and objects pass it. A rig that states the
    vehicle's speed is always under way."""
    own_flow: bool = True
    """False leaves the array's own flow out of the readings under way, as if it were removed."""
    parallel: float = 0.0
    """The share of paths that keep their distance. Slanting ones crowd the region's middle."""
    body: str = "sphere"
    """One of `bodies.BODIES`. Each object is drawn afresh from that kind."""


def states_under_way(rig: Rig) -> bool:
    return rig.stated_background.still is False or bool(rig.stated_background.speed)


@dataclass(frozen=True)
class Scene:
    """What stays the same from run to run. The rig's [simulation] table overrides it."""

    radius: float
    speed: float
    crossing: float
    """Seconds to cross the region's longest side, the tank's unit of time."""
    levels: Array
    """What each channel would typically read if it were the nearest, in m/s or Pa."""
    own_speeds: tuple[float, float]
    """The range of the vehicle's speed when it is under way."""
    sensor_seed: int
    ideal: bool

    @classmethod
    def of(cls, rig: Rig) -> "Scene":
        if rig.source.vibrating:
            raise NeuromastError(f'{rig.origin}: the tank needs source.kind = "moving"')
        table = rig.table("simulation")
        table.allow("speed", "seed", "ideal")
        seed = table.number("seed", most=2**32) or 0.0
        if seed < 0 or not seed.is_integer():
            table.fail("seed", f"must be a whole number, zero or more, not {seed:g}")

        low, high = np.pad(rig.bounds, ((0, 0), (0, 3 - rig.dimensions)))
        sensors, length = rig.positions[rig.enabled], float((high - low)[:2].max())
        clearance = np.linalg.norm(sensors - np.clip(sensors, low, high), axis=1).min()
        in_scale = PAPER_RADIUS * length / PAPER_LENGTH
        suited = float(np.clip(0.6 * clearance, in_scale / 4, in_scale))
        own_speeds, hull = rig.stated_background.speed, rig.surroundings.hull
        radius = rig.source.radius or (hull.radius / 2 if hull and own_speeds else suited)
        usual = max(PAPER_LENGTH / PAPER_SPEED, LEAST_FIXES_PER_CROSSING / rig.fix_rate)
        if own_speeds:
            usual = length / (SWIMMING * sum(own_speeds) / 2)
        simulated = table.number("speed", positive=True, most=MAX_SPEED)
        speed = simulated or rig.source.speed or length / usual
        if not 4 <= length / speed * rig.fix_rate <= 1e5:
            raise NeuromastError(
                f"{rig.origin}: {'simulation' if simulated else 'source'}.speed must let a "
                "crossing of the region take 4 to 100,000 fixes; change it, or fix_rate"
            )
        reach = max(np.linalg.norm(sensors - (low + high) / 2, axis=1).min(), 2 * radius)
        # Pressure is about ρ times the two speeds, and falls as the cube of the distance.
        spans = [math.dist(c.position, c.reference) if c.reference else reach for c in rig.channels]
        pressure = rig.density * speed * np.minimum(1, 3 * np.array(spans) / reach)
        levels = dipole_moment(radius, speed) / reach**3 * np.where(rig.pressure, pressure, 1)
        own_speeds, ideal = own_speeds or (CRUISE * speed,) * 2, table.flag("ideal", False)
        return cls(radius, speed, length / speed, levels, own_speeds, int(seed), ideal)
