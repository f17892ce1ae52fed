"""The array's own motion through the water, and what it does to the readings."""

from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast.rig import Rig
from neuromast_train.simulator.tank_paths import Passage
from neuromast_train.simulator.tank_scene import Scene

CRUISE, SWAY = 3.0, 0.4
"""The vehicle's speed along x, and the peak of that along y, over the sphere's speed."""
SURGE = 0.02
"""The swing of the speed, as a share of it."""
TURN = 1.4
"""The peak rate of turn, in radians per crossing."""
PERIODS = (0.25, 2.5)
"""Of each swing, in crossings."""


def own_motion(rig: Rig, scene: Scene, count: int, rng: np.random.Generator) -> Array:
    """The array's velocity and then its rate of turn, in its own frame, (6, count)."""
    crossings = np.arange(count) / (scene.crossing * rig.sample_rate)
    shortest, longest = np.log(PERIODS)
    periods, phases = np.exp(rng.uniform(shortest, longest, (3, 1))), rng.random((3, 1))
    surge, sway, turn = np.sin(2 * np.pi * (crossings / periods + phases))
    motion = np.zeros((6, count))
    motion[:2] = scene.speed * np.array([CRUISE * (1 + SURGE * surge), SWAY * sway])
    motion[5] = TURN / scene.crossing * turn
    return motion


def own_readings(rig: Rig, motion: Array) -> Array:
    """(channels, count). Pressure has the part that follows acceleration, and no dynamic part."""
    readings = rig.own_flow @ motion
    if rig.pressure.any() and motion.shape[1] > 1:
        rate = np.gradient(readings[rig.pressure], axis=1) * rig.sample_rate
        readings[rig.pressure] = -rig.density * rate
    return readings


def through_water(rig: Rig, passage: Passage, motion: Array) -> Passage:
    """A passage that was planned in the array's frame, with the velocity that stirs the water.

    `motion` begins with the passage, and is held at its last value if it ends first.
    """
    motion = motion[:, np.minimum(np.arange(len(passage)), motion.shape[1] - 1)]
    carried = motion[:3] + np.cross(motion[3:], passage.position, axis=0)
    return replace(
        passage,
        velocity=passage.velocity + carried,
        acceleration=passage.acceleration + np.gradient(carried, axis=1) * rig.sample_rate,
        current=tuple(-carried.mean(axis=1)),
    )
