"""Flow and pressure in the tank: from the sphere, its wake and the restless water."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter

from neuromast.arrays import Array
from neuromast.physics.response import Response
from neuromast.rig import Rig
from neuromast_train.simulator.tank_paths import Passage

BLOCK = 2048
# The wake is a row of vortex rings, one per diameter travelled. Each acts as a dipole.
RING_ALONG, RING_SCATTER = 0.22, 0.3
"""A ring's moment as a share of the sphere's: along the path, and rms in each direction."""
RING_GROWTH, RING_LIFE = 1.0, 3.0
"""In units of the time that the sphere takes to travel its diameter."""
RING_DRIFT = 0.1
"""A ring's speed as a share of the sphere's."""
SWELL = ((0.02, 0.7), (0.2, 0.6), (2.0, 0.4))
"""Coloured noise: the correlation time in crossings, and the rms, of each part."""
SWELL_SHARED = 0.5


def dipole_readings(response: Response, motion: Sequence[Array], core: float) -> Array:
    """Readings (channels, n) from position, moment and the rates of both, each (3, n).

    The field stops growing at `core` from the centre.
    """
    readings = np.empty((response.channels, motion[0].shape[1]), response.dtype)
    for start in range(0, readings.shape[1], BLOCK):
        columns = slice(start, start + BLOCK)
        position, moment, velocity, rate = (a[:, columns].astype(response.dtype) for a in motion)
        readings[:, columns] = response.passing(position, moment, velocity, rate, core)
    return readings


def sphere_readings(response: Response, passage: Passage) -> Array:
    volume = passage.radius**3 / 2
    moment, rate = volume * passage.velocity, volume * passage.acceleration
    motion = passage.position, moment, passage.velocity, rate
    return dipole_readings(response, motion, passage.radius)


def wake_readings(
    response: Response, passage: Passage, sample_rate: float, time: Array, rng: np.random.Generator
) -> Array:
    """The wake's part, (channels, len(time)), at these seconds after the passage began.

    Pressure is summed ring by ring, which leaves out the products of their weak flows.
    """
    speed = np.linalg.norm(passage.velocity, axis=0)
    travelled = speed.cumsum() / sample_rate
    spacing = max(2 * passage.radius, travelled[-1] / 40)
    marks = np.arange(rng.uniform(0.2, 1.2) * spacing, travelled[-1], spacing)
    shed = np.searchsorted(travelled, marks)
    scatter = rng.standard_normal((3, len(shed))) * speed[shed]
    heading = RING_ALONG * passage.velocity[:, shed] + RING_SCATTER * scatter
    period = spacing / speed.mean()

    age = np.maximum(time - shed[:, None] / sample_rate, 0) / period
    fade, young = np.exp(-age / RING_LIFE), np.exp(-age / RING_GROWTH)
    full, pace = passage.radius**3 / 2 * heading[..., None], RING_DRIFT / RING_ALONG * heading
    growth = (age > 0) * fade * (young / RING_GROWTH - (1 - young) / RING_LIFE) / period
    position = passage.position[:, shed, None] + period * RING_LIFE * pace[..., None] * (1 - fade)
    motion = position, full * fade * (1 - young), pace[..., None] * fade, full * growth
    readings = dipole_readings(response, [a.reshape(3, -1) for a in motion], 2 * passage.radius)
    return readings.reshape(response.channels, len(shed), len(time)).sum(axis=1)


def uniform_patterns(rig: Rig) -> Array:
    """What all sensors feel alike, (channels, patterns): a current, and a change of depth."""
    absolute = np.array([c.kind == "pressure" and not c.reference for c in rig.channels])
    return np.column_stack([rig.axes, absolute]) if absolute.any() else rig.axes


def swell(patterns: Array, count: int, step: float, rng: np.random.Generator) -> Array:
    """Coloured noise of rms near 1, (channels, count), at steps of `step` crossings.

    Part of it is a sloshing that all the sensors feel, in the `uniform_patterns`.
    """
    shared = patterns.shape[1]
    noise = np.zeros((len(patterns) + shared, count))
    for correlation_time, rms in SWELL:
        noise += rms * red_noise(noise.shape, np.exp(-step / correlation_time), rng)
    return np.sqrt(1 - SWELL_SHARED**2) * noise[shared:] + SWELL_SHARED * patterns @ noise[:shared]


def red_noise(shape: tuple[int, ...], memory: float, rng: np.random.Generator) -> Array:
    """Stationary noise of rms 1 whose neighbours on the last axis correlate by `memory`."""
    kicks = rng.standard_normal(shape)
    kicks[..., 1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], kicks)
