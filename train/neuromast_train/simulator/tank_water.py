"""Flow in the tank: the sphere's potential flow, its wake and the restless water."""

import numpy as np
from scipy.signal import lfilter

from neuromast.arrays import Array
from neuromast.physics.response import Response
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


def dipole_flow(field: Response, position: Array, moment: Array, radius: float) -> Array:
    """Flow (channels, n) of dipoles (3, n). It stops growing at `radius` from the centre."""
    flow = np.empty((field.channels, position.shape[1]), field.dtype)
    for start in range(0, position.shape[1], BLOCK):
        columns = slice(start, start + BLOCK)
        flow[:, columns] = field.readings(position[:, columns], moment[:, columns], radius)
    return flow


def sphere_flow(field: Response, passage: Passage) -> Array:
    moment = passage.radius**3 / 2 * passage.velocity
    return dipole_flow(field, passage.position, moment, passage.radius)


def wake_flow(
    field: Response, passage: Passage, sample_rate: float, time: Array, rng: np.random.Generator
) -> Array:
    """The wake's flow, (channels, len(time)), at these seconds after the passage began."""
    speed = np.linalg.norm(passage.velocity, axis=0)
    travelled = speed.cumsum() / sample_rate
    spacing = max(2 * passage.radius, travelled[-1] / 40)
    marks = np.arange(rng.uniform(0.2, 1.2) * spacing, travelled[-1], spacing)
    shed = np.searchsorted(travelled, marks)
    scatter = rng.standard_normal((3, len(shed))) * speed[shed]
    heading = RING_ALONG * passage.velocity[:, shed] + RING_SCATTER * scatter
    period = spacing / speed.mean()

    age = np.maximum(time - shed[:, None] / sample_rate, 0) / period
    fade = np.exp(-age / RING_LIFE)
    moment = passage.radius**3 / 2 * heading[..., None] * fade * -np.expm1(-age / RING_GROWTH)
    drift = RING_DRIFT / RING_ALONG * period * RING_LIFE * heading[..., None] * (1 - fade)
    position = passage.position[:, shed, None] + drift
    flow = dipole_flow(field, position.reshape(3, -1), moment.reshape(3, -1), 2 * passage.radius)
    return flow.reshape(field.channels, len(shed), len(time)).sum(axis=1)


def swell(axes: Array, count: int, step: float, rng: np.random.Generator) -> Array:
    """Coloured noise of rms near 1, (channels, count), at steps of `step` crossings.

    Part of it is one sloshing current that all the sensors feel.
    """
    noise = np.zeros((len(axes) + 3, count))
    for correlation_time, rms in SWELL:
        noise += rms * red_noise(noise.shape, np.exp(-step / correlation_time), rng)
    return np.sqrt(1 - SWELL_SHARED**2) * noise[3:] + SWELL_SHARED * axes @ noise[:3]


def red_noise(shape: tuple[int, ...], memory: float, rng: np.random.Generator) -> Array:
    """Stationary noise of rms 1 whose neighbours on the last axis correlate by `memory`."""
    kicks = rng.standard_normal(shape)
    kicks[..., 1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], kicks)
