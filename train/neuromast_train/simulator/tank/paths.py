"""Paths across the region, and a body's passage along one."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.rig import Rig
from neuromast_train.simulator.tank.bodies import Body
from neuromast_train.simulator.tank.scene import Scene

PATH_POINTS = 257
MOST_DRAWS, SHORTEST_SHARE = 200, 0.2
# The plotter speeds up from rest, and slows down, over this share of a crossing's time.
RAMP = 0.06
APPROACH = 0.8
"""How far beyond the region's ends a fly-by begins and ends, as a share of the region's length."""
SLANT = 0.1
"""The rms angle between a fly-by and the vehicle's axis, in radians."""


@dataclass(frozen=True)
class Passage:
    """A body's motion in the array's frame, each (3, n), at each of its samples."""

    position: Array
    velocity: Array
    body: Body
    from_afar: bool = False
    """It is at speed throughout, with its wake grown, and fades in and out far from the array."""

    def __len__(self) -> int:
        return self.position.shape[1]


def random_path(
    rig: Rig, rng: np.random.Generator, curved: bool = False, parallel: float = 0.0
) -> Array:
    """Points (3, PATH_POINTS) from one end of the region to the other, either way.

    `parallel` is the chance that it keeps its distance. Where a hull is in the way, the path is
    its longest clear stretch.
    """
    for _ in range(MOST_DRAWS):
        path = _crossing(rig, rng, curved, parallel)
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


def _crossing(rig: Rig, rng: np.random.Generator, curved: bool, parallel: float) -> Array:
    low, high = rig.bounds
    sides = (high - low)[:2]
    along = np.linspace(0, 1, PATH_POINTS)
    first, last = rng.uniform(size=(2, rig.dimensions, 1))
    shares = first + (last - first) * along * (rng.random() > parallel)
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


def fly_by(
    rig: Rig, through: Array, radius: float, rng: np.random.Generator, slant: float = SLANT
) -> Array | None:
    """A path aft through a point, nearly along x. None if the body has no room on it."""
    beyond = APPROACH * np.ptp(rig.bounds, axis=0).max()
    x = np.linspace(rig.bounds[1, 0] + beyond, rig.bounds[0, 0] - beyond, PATH_POINTS)
    direction = np.r_[1, rng.normal(0, slant, 2) * [1, rig.dimensions == 3]]
    path = through[:, None] + direction[:, None] * (x - through[0])
    hull, points = rig.surroundings.hull, path.T[::8]
    clear = rig.in_water(points).all() and (not hull or hull.clearance(points).min() > radius)
    return path if clear else None


def travel(
    rig: Rig, scene: Scene, path: Array, body: Body, swing: Array, ramp: float = RAMP
) -> Passage:
    """The passage along a path, from rest to rest. `ramp` is in crossings.

    `swing` is the speed over the scene's, at each of the path's points.
    """
    steps = np.linalg.norm(np.diff(path), axis=0)
    # The path is timed at cruising speed, on a clock that runs slow during the two ramps.
    due = np.r_[0, (steps / (scene.speed * swing[1:])).cumsum()]
    ramp = min(ramp * scene.crossing, due[-1] / 2)
    duration = due[-1] + ramp
    time = np.arange(0.5, max(duration * rig.sample_rate, 2)) / rig.sample_rate
    rising, falling = np.minimum(time, ramp), np.maximum(time - due[-1], 0)
    clock = time - rising + (rising**2 - falling**2) / (2 * ramp)
    # Pressure feels the acceleration, so the path must have no corners.
    position = CubicSpline(due, path, axis=1)(clock)
    return Passage(position, np.gradient(position, axis=1) * rig.sample_rate, body)


def speed_swing(rng: np.random.Generator) -> Array:
    """Another speed, which rises and falls along the path."""
    level, swing, turns, phase = rng.uniform([0.7, 0, 0.5, 0], [1.4, 0.35, 2, 1])
    return level * (1 + swing * np.sin(2 * np.pi * (np.linspace(0, turns, PATH_POINTS) + phase)))
