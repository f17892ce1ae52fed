"""Flow and pressure in the tank: from the sphere, its wake and the restless water."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter

from neuromast.arrays import Array
from neuromast.physics.dipole import dipole_moment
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
WAVELENGTHS, JET_WIDTHS = (0.25, 4.0), (0.05, 0.3)
"""As shares of the region's length."""
JET_REACH = 0.6
"""The same, from the region's middle. A jet that passes this starts again from the other end."""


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
    volume = dipole_moment(passage.radius, 1.0)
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
    full, pace = (
        dipole_moment(passage.radius, heading[..., None]),
        RING_DRIFT / RING_ALONG * heading,
    )
    growth = (age > 0) * fade * (young / RING_GROWTH - (1 - young) / RING_LIFE) / period
    position = passage.position[:, shed, None] + period * RING_LIFE * pace[..., None] * (1 - fade)
    position += np.reshape(passage.current, (3, 1, 1)) * age * period
    motion = position, full * fade * (1 - young), pace[..., None] * fade, full * growth
    readings = dipole_readings(response, [a.reshape(3, -1) for a in motion], 2 * passage.radius)
    return readings.reshape(response.channels, len(shed), len(time)).sum(axis=1)


def wave_patterns(rig: Rig, rng: np.random.Generator) -> Array:
    """The complex amplitude, of size 1 at most, at each channel in a random travelling wave.

    The water goes round in an ellipse of any shape and sense, mostly in the region's plane.
    """
    length = np.ptp(rig.bounds, axis=0).max() * np.exp(rng.uniform(*np.log(WAVELENGTHS)))
    heading = rng.choice([0, np.pi]) + rng.normal(0, 1) * (rng.random() < 0.5)
    forward = np.array([np.cos(heading), np.sin(heading), 0])
    tilt = rng.uniform(0, np.pi) * (rng.random() < 0.3)
    across = np.cos(tilt) * np.array([-forward[1], forward[0], 0]) + [0, 0, np.sin(tilt)]
    shape = rng.choice([-1, 1]) * np.pi / 4 if rng.random() < 0.5 else rng.uniform(0, np.pi)
    orbit = np.cos(shape) * forward + 1j * np.sin(shape) * across

    def phase(points: Array) -> Array:
        return np.exp(2j * np.pi / length * points @ forward)

    references = [phase(np.array(c.reference)) if c.reference else 0 for c in rig.channels]
    velocity = rig.axes @ orbit / np.abs(orbit).max()
    return np.where(rig.pressure, 1, velocity) * phase(rig.positions) - references


def jet_readings(rig: Rig, crossings: Array, rng: np.random.Generator) -> Array:
    """A patch of current sweeps along the array. Readings (n, channels), up to 1."""
    low, high = rig.bounds
    along, length = (high - low).argmax(), (high - low).max()
    travel = rng.choice([-1, 1]) * (crossings * rng.lognormal(0, 0.35) + rng.uniform(-JET_REACH, 0))
    wrapped = (travel[:, None] + JET_REACH) % (2 * JET_REACH) - JET_REACH
    centre = (low + high)[along] / 2 + length * wrapped
    # Drawn on a logarithmic scale, because the narrow jets are the ones that look like an object.
    width = length * np.exp(rng.uniform(*np.log(JET_WIDTHS)))
    direction = rng.standard_normal(3) * [1, 1, 0.3]
    felt = rig.axes @ direction / np.linalg.norm(direction)
    return felt * np.exp(-(((rig.positions[:, along] - centre) / width) ** 2))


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
