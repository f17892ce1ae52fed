"""A vibrating sphere in potential flow, its own displacement included (Bot 2021, section 2.1)."""

from dataclasses import dataclass

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.response import Response
from neuromast.recordings.run import Run
from neuromast.rig import Rig
from neuromast.rig.sources import dipole_strength
from neuromast_train.simulator.sensors import simulated_noise, to_samples

# The sphere of Bot 2021 stands in where the rig leaves the strength open.
DEFAULT_RADIUS = 0.01
DEFAULT_AMPLITUDE = 0.002
BLOCK = 4096
CYCLE_POINTS = 8
HELD_POINTS = 21


@dataclass(frozen=True)
class Sphere:
    radius: float
    amplitude: float
    frequency: float
    phase: float

    @classmethod
    def of(cls, rig: Rig) -> "Sphere":
        """The rig's source, with defaults for what it leaves open."""
        source = rig.source
        low, high = source.band or (0.0, 0.0)
        return cls(
            source.radius or DEFAULT_RADIUS,
            source.amplitude or DEFAULT_AMPLITUDE,
            source.frequency or low + 0.29 * (high - low),
            source.phase or 0.0,
        )

    @property
    def strength(self) -> float:
        return dipole_strength(self.radius, self.amplitude, self.frequency)


def random_states(rig: Rig, count: int, rng: np.random.Generator, margin: float = 0.0) -> Array:
    """States x, y, z, azimuth, (count, 4), uniform over the region less a share at each side."""
    states = np.zeros((count, 4))
    states[:, : rig.dimensions] = rig.random_places(count, rng, margin)
    states[:, 3] = rng.uniform(0, 2 * np.pi, count)
    return states


def flow_at(response: Response, states: Array, angles: Array, sphere: Sphere) -> Array:
    """Noiseless readings, (n, channels), for n states, each at its own angle of the cycle."""
    azimuth, omega = states[:, 3], 2 * np.pi * sphere.frequency
    direction = np.stack([np.cos(azimuth), np.sin(azimuth), np.zeros_like(azimuth)])
    sine, cosine = np.sin(angles) * direction, np.cos(angles) * direction
    centre, velocity = states[:, :3].T + sphere.amplitude * sine, sphere.amplitude * omega * cosine
    moment, moment_rate = sphere.strength * cosine, -omega * sphere.strength * sine
    return response.passing(centre, moment, velocity, moment_rate).T


def vibrating_flow(rig: Rig, states: Array, sphere: Sphere, first_index: int = 0) -> Array:
    """Noiseless readings, (n, channels), for a state per consecutive sample, (n, 4)."""
    time = (first_index + np.arange(len(states))) / rig.sample_rate
    angles = 2 * np.pi * sphere.frequency * time + sphere.phase
    leads = 2 * np.pi * sphere.frequency * rig.delays - rig.lags
    flow = np.empty((len(states), len(rig.channels)))
    for lead in np.unique(leads):
        response = rig.subset(leads == lead).response()
        if rig.surroundings and len(states) > HELD_POINTS and (states == states[0]).all():
            flow[:, leads == lead] = _held_flow(response, states[0], angles + lead, sphere)
            continue
        for start in range(0, len(states), BLOCK):
            rows = slice(start, start + BLOCK)
            flow[rows, leads == lead] = flow_at(response, states[rows], angles[rows] + lead, sphere)
    return flow


def _held_flow(response: Response, state: Array, angles: Array, sphere: Sphere) -> Array:
    """A source that stays put repeats one cycle, so that many taps cost little."""
    cycle = 2 * np.pi * np.arange(HELD_POINTS) / HELD_POINTS
    harmonics = np.fft.rfft(flow_at(response, np.tile(state, (HELD_POINTS, 1)), cycle, sphere).T).T
    harmonics[1:] *= 2
    return (np.exp(1j * np.outer(angles, np.arange(len(harmonics)))) @ harmonics).real / HELD_POINTS


def vibrating_run(
    rig: Rig,
    state: Array | None,
    count: int,
    rng: np.random.Generator,
    sphere: Sphere | None = None,
    first_index: int = 0,
) -> Run:
    """`count` noisy samples for one state (4,), a state per sample, or empty water (None)."""
    truth = np.broadcast_to(np.nan if state is None else state, (count, 4))
    flow = rng.standard_normal((count, len(rig.channels))) * simulated_noise(rig)
    if state is not None:
        flow += vibrating_flow(rig, truth, sphere or Sphere.of(rig), first_index)
    return Run(to_samples(rig, flow), truth)


def vibrating_amplitudes(
    rig: Rig, states: Array, rng: np.random.Generator | None, sphere: Sphere | None = None
) -> Array:
    """The signed amplitudes that one window per state gives, (n, channels), for `Locator.solve`.

    This skips the samples: a few points of one cycle give the fundamental, and white noise
    reaches it as σ√(2/N). Without `rng` there is no noise.
    """
    sphere, response = sphere or Sphere.of(rig), rig.response()
    amplitudes = np.zeros((len(states), len(rig.channels)))
    for start in range(0, len(states), BLOCK):
        block = states[start : start + BLOCK]
        # The swing back mirrors the swing forth, so half a cycle will do.
        for angle in ((np.arange(CYCLE_POINTS) + 0.5) / CYCLE_POINTS - 0.5) * np.pi:
            flow = flow_at(response, block, np.full(len(block), angle), sphere)
            carrier = np.where(rig.pressure, np.sin(angle), np.cos(angle))
            amplitudes[start : start + BLOCK] += flow * (2 * carrier / CYCLE_POINTS)
    if rng is not None:
        noise = simulated_noise(rig) * rig.noise_factor
        amplitudes += rng.standard_normal(amplitudes.shape) * noise
    return amplitudes * rig.gains * rig.enabled / np.abs(rig.transfer(sphere.frequency))
