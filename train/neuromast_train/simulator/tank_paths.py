"""Paths across the region, and a sphere's passage along one."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.rig import Rig
from neuromast_train.simulator.tank_scene import Scene, TankOptions

PATH_POINTS = 257
MOST_DRAWS, SHORTEST_SHARE = 200, 0.2
# The plotter speeds up from rest, and slows down, over this share of a crossing's time.
RAMP = 0.06


@dataclass(frozen=True)
class Passage:
    """A sphere's motion, each (3, n), at each sample from its start to its stop."""

    position: Array
    velocity: Array
    acceleration: Array
    radius: float
    current: tuple[float, ...] = (0.0, 0.0, 0.0)
    """The water's velocity past the array. The sphere's own velocity is through the water."""

    def __len__(self) -> int:
        return self.position.shape[1]

    @property
    def truth(self) -> Array:
        azimuth = np.arctan2(self.velocity[1], self.velocity[0]) % (2 * np.pi)
        return np.column_stack([*self.position, azimuth])


def random_path(rig: Rig, rng: np.random.Generator, curved: bool = False) -> Array:
    """Points (3, PATH_POINTS) from one end of the region to the other, either way.

    Where a hull is in the way, the path is its longest clear stretch.
    """
    for _ in range(MOST_DRAWS):
        path = _crossing(rig, rng, curved)
        if is_clear(rig, path).all():
            return path
        edges = np.flatnonzero(np.diff(np.r_[False, is_clear(rig, path), False])).reshape(-1, 2)
        first, end = max(edges.tolist(), key=lambda run: run[1] - run[0], default=(0, 0))
        if end - first > SHORTEST_SHARE * PATH_POINTS:
            places = np.linspace(first, end - 1, PATH_POINTS)
            return np.array([np.interp(places, np.arange(PATH_POINTS), row) for row in path])
    raise NeuromastError(
        f"{rig.origin}: the hull leaves a moving source no way across the region; move the region "
        "into the water"
    )


def is_clear(rig: Rig, path: Array) -> Array:
    """Which of the points (3, n) are in the water, with room for the source."""
    return rig.in_water(path.T) & rig.has_room(path.T)


def _crossing(rig: Rig, rng: np.random.Generator, curved: bool) -> Array:
    low, high = rig.bounds
    sides = (high - low)[:2]
    along = np.linspace(0, 1, PATH_POINTS)
    first, last = rng.uniform(size=(2, rig.dimensions, 1))
    shares = first + (last - first) * along
    if curved:
        weight, turns, phase = rng.uniform([0.4, 0.5, 0], [1, 2, 1], (rig.dimensions, 3)).T[
            ..., None
        ]
        wave = 0.5 + 0.5 * np.sin(2 * np.pi * (turns * along + phase))
        shares += weight * (wave - shares)
    shares[rng.choice(np.flatnonzero(sides >= sides.max() / 2))] = along[:: rng.choice([-1, 1])]
    points = np.zeros((3, PATH_POINTS))
    points[: rig.dimensions] = low[:, None] + shares * (high - low)[:, None]
    return points


def travel(
    rig: Rig,
    scene: Scene,
    path: Array,
    rng: np.random.Generator,
    options: TankOptions,
    ramp: float = RAMP,
) -> Passage:
    """The passage along a path, from rest to rest. `ramp` is in crossings."""
    arc = np.r_[0, np.linalg.norm(np.diff(path), axis=0).cumsum()]
    cruise = np.full(len(arc), scene.speed)
    if options.varying_speed:
        level, swing, turns, phase = rng.uniform([0.7, 0, 0.5, 0], [1.4, 0.35, 2, 1])
        cruise *= level * (1 + swing * np.sin(2 * np.pi * (turns * arc / arc[-1] + phase)))
    # The path is timed at cruising speed, on a clock that runs slow during the two ramps.
    due = np.r_[0, (np.diff(arc) / cruise[1:]).cumsum()]
    ramp = min(ramp * scene.crossing, due[-1] / 2)
    duration = due[-1] + ramp
    time = np.arange(0.5, max(duration * rig.sample_rate, 2)) / rig.sample_rate
    rising, falling = np.minimum(time, ramp), np.maximum(time - due[-1], 0)
    clock = time - rising + (rising**2 - falling**2) / (2 * ramp)
    # Pressure feels the acceleration, so the path must have no corners.
    position = CubicSpline(due, path, axis=1)(clock)
    radius = options.radius or scene.radius
    if options.varying_size:
        radius *= np.exp(rng.uniform(*np.log([0.7, 1.5])))
    velocity = np.gradient(position, axis=1) * rig.sample_rate
    return Passage(position, velocity, np.gradient(velocity, axis=1) * rig.sample_rate, radius)
