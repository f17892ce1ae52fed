"""What a real array feels besides the source. The simulator and training both draw here."""

from collections.abc import Iterable

import numpy as np
from scipy.signal import lfilter

from neuromast.arrays import Array
from neuromast.rig import Rig
from neuromast_train.simulator.sensors import simulated_noise

SWELL = ((0.02, 0.7), (0.2, 0.6), (2.0, 0.4))
"""The correlation time in crossings, and the rms, of each part."""
SWELL_SHARED = 0.5
# Lengths are shares of the region's, and times are in crossings.
WAVELENGTHS, WAVE_PERIODS = (0.25, 4.0), (0.07, 2.0)
JET_WIDTHS, EDDY_WIDTHS, EDDY_TIMES = (0.04, 0.3), (0.03, 0.12), (0.1, 1.0)
JET_REACH = 0.6
"""From the region's middle. A jet that passes this starts again from the other end."""
THRUSTER_BEHIND = 0.3
"""As a share of the array's length."""
SIDE_FORCE, HARMONIC = 0.3, 0.2
"""A thruster's, over its push. The side force is a quarter turn from the push."""


class Disturbances:
    """Draws independent stretches of flow, (stretches, samples, channels), in m/s and Pa.

    A stretch is one window, unless `time` gives its evenly spaced ticks. `crossing` is the time in
    which an object crosses the region, which sets the pace of what could pass for one.
    """

    def __init__(
        self,
        rig: Rig,
        stretches: int,
        rng: np.random.Generator,
        time: Array | None = None,
        crossing: float = 1.0,
        noise: Array | None = None,
    ) -> None:
        self.rig, self._rng = rig, rng
        self.noise = simulated_noise(rig) if noise is None else noise
        time = np.arange(rig.window_samples) / rig.sample_rate if time is None else time
        self._time, self._crossings = time[:, None], time[:, None] / crossing
        self._shape = (stretches, len(time), len(rig.channels))
        self._step = float(np.ptp(time) / max(len(time) - 1, 1)) / crossing
        self._length = float(np.ptp(rig.bounds, axis=0).max())

    # The levels of these are multiples of `noise`, the white noise in one sample.

    def white(self) -> Array:
        return self.noise * self._rng.standard_normal(self._shape)

    def hum(self, level: float, hertz: float = 50.07, spread: float = 0.5) -> Array:
        """Mains pick-up, whose size differs between channels by the share `spread`."""
        stretches, _, channels = self._shape
        sizes = level * self.noise * self._rng.normal(1, spread, (stretches, 1, channels))
        return sizes * np.cos(2 * np.pi * hertz * self._time + self._uniform(0, 2 * np.pi))

    def coloured(self) -> Array:
        """Power that falls as the cube of frequency, at another level in each channel."""
        noise = self.noise * self._rng.uniform(0, 2, len(self.noise))
        return noise * self._middle(self._tilted(self._rng.standard_normal(self._long), 3))

    def turbulence(self, level: float, reach: float = 0.15) -> Array:
        """Heavy-tailed, steeply coloured, in bursts, and alike at sensors within `reach` metres."""
        rig, rng = self.rig, self._rng
        apart = np.linalg.norm(rig.positions[:, None] - rig.positions, axis=2)
        directions = np.column_stack([rig.axes, rig.pressure])
        alike = np.exp(-((apart / reach) ** 2) / 2) * (directions @ directions.T)
        eddies = (
            rng.standard_t(3, self._long) @ np.linalg.cholesky(alike + 1e-9 * np.eye(len(alike))).T
        )
        memory = 1 - 4 / max(rig.window_samples, 5)
        kicks = 1.5 * np.sqrt(1 - memory**2) * rng.standard_normal((*self._long[:2], 1))
        bursts = np.exp(lfilter([1], [1, -memory], kicks, axis=1))
        return level * self.noise * self._middle(self._tilted(eddies, 4) * bursts)

    # These have a size of their own.

    def current(self) -> Array:
        """A steady 0.4 m/s that drifts by a few centimetres a second."""
        return np.broadcast_to(0.4 + 0.05 * self._time + 0.02 * np.sin(2 * self._time), self._shape)

    def thruster(self, hertz: float, strength: float) -> Array:
        """The vehicle's own, of this dipole moment. Its pattern is the same at any blade rate."""
        rig = self.rig
        low, high = rig.ports.min(axis=0), rig.ports.max(axis=0)
        place = (low + high) / 2
        place[0] = low[0] - THRUSTER_BEHIND * np.linalg.norm(high - low)
        if hull := rig.surroundings.hull:
            place[0] = min(place[0], hull.extent[0, 0] - hull.radius)
        push, side = rig.response().basis(place[:, None])[:2, :, 0]
        flow = np.zeros(self._shape)
        for frequency, size in ((hertz, strength), (2 * hertz, HARMONIC * strength)):
            if frequency < rig.sample_rate / 2:
                amplitude = size * (push + 1j * SIDE_FORCE * side) * rig.transfer(frequency)
                flow += (np.exp(2j * np.pi * frequency * self._time) * amplitude).real
        return flow

    # These are slow enough to pass for a moving object, and have a size near 1.

    def swell(
        self, parts: Iterable[tuple[float, float]] = SWELL, share: float = SWELL_SHARED
    ) -> Array:
        """Coloured noise. Part of it is a sloshing that all sensors feel alike."""
        rig, (stretches, samples, channels) = self.rig, self._shape
        absolute = [c.kind == "pressure" and not c.reference for c in rig.channels]
        uniform = np.column_stack([rig.axes, absolute])
        shape = stretches, samples, channels + 4
        noise = sum(rms * self._red_noise(shape, time) for time, rms in parts)
        own, shared = np.split(noise, [channels], axis=2)
        return np.sqrt(1 - share**2) * own + share * shared @ uniform.T

    def waves(self) -> Array:
        """A travelling wave, and now and then a second one across it."""
        period = self._log_uniform(WAVE_PERIODS)
        other = np.where(self._uniform() < 0.5, 1, self._uniform(0.6, 1.6))
        share = self._uniform() * (self._uniform() < 0.3)
        return self._wave(period) + share * self._wave(other * period)

    def jets(self) -> Array:
        """A patch of current sweeps along the array. Only velocity sensors feel it."""
        speed = self._rng.choice([-1, 1], self._shape[0])[:, None, None]
        travel = speed * (
            self._crossings * self._log_uniform((0.4, 2)) - self._uniform(0, JET_REACH)
        )
        centre = (travel + JET_REACH) % (2 * JET_REACH) - JET_REACH
        return self._patch(centre, self._log_uniform(JET_WIDTHS), self._uniform() ** 3)

    def eddies(self) -> Array:
        """An eddy of an old wake drifts over a sensor or two, and dies away."""
        since = self._crossings - self._crossings[0]
        since = since - self._uniform() * since[-1]
        centre = self._uniform(-0.45, 0.45) + self._uniform(-0.15, 0.15) * since
        present = np.exp(-((since / self._log_uniform(EDDY_TIMES)) ** 2))
        return present * self._patch(centre, self._log_uniform(EDDY_WIDTHS), self._uniform())

    def _wave(self, period: Array) -> Array:
        """The water goes round in an ellipse of any shape and sense, mostly in the plane z = 0."""
        rig, number = self.rig, 2 * np.pi / (self._length * self._log_uniform(WAVELENGTHS))
        heading = np.pi * (self._uniform() < 0.5) + self._uniform(-1.5, 1.5) * (
            self._uniform() < 0.5
        )
        tilt = self._uniform(0, np.pi) * (self._uniform() < 0.3)
        circle = np.pi / 4 * np.sign(self._uniform(-1, 1))
        shape = np.where(self._uniform() < 0.5, circle, self._uniform(0, np.pi))
        forward = np.concatenate([np.cos(heading), np.sin(heading), 0 * heading], axis=2)
        across = np.cos(tilt) * forward[..., [1, 0, 2]] * [-1, 1, 0] + np.sin(tilt) * [0, 0, 1]
        orbit = np.cos(shape) * forward + 1j * np.sin(shape) * across
        velocity = orbit @ rig.axes.T / np.abs(orbit).max(axis=2, keepdims=True)
        pattern = np.where(rig.pressure, 1, velocity) * np.exp(
            1j * number * forward @ rig.positions.T
        )
        for k, channel in enumerate(rig.channels):
            if channel.reference:
                pattern[..., k] -= np.exp(1j * number[..., 0] * (forward @ channel.reference))
        return (np.exp(-2j * np.pi * (self._crossings / period + self._uniform())) * pattern).real

    def _patch(self, centre: Array, width: Array, unsteadiness: Array) -> Array:
        """A bell of flow about a place along the region, whose direction may waver."""
        rig, along = self.rig, np.ptp(self.rig.bounds, axis=0).argmax()
        places = (rig.positions[:, along] - rig.bounds[:, along].mean()) / self._length
        offsets = (places - centre) / width
        directions = self._rng.standard_normal((3, self._shape[0], 1, 3)) * [1, 1, 0.3]
        steady, *turning = (
            directions / np.linalg.norm(directions, axis=3, keepdims=True) @ rig.axes.T
        )
        turns = self._uniform(-3, 3) * offsets + self._uniform(-25, 25) * self._crossings
        unsteady = turning[0] * np.cos(turns) + turning[1] * np.sin(turns)
        return np.exp(-(offsets**2)) * (steady + unsteadiness * unsteady)

    def _uniform(self, low: float = 0.0, high: float = 1.0) -> Array:
        """One draw for each stretch."""
        return self._rng.uniform(low, high, (self._shape[0], 1, 1))

    def _log_uniform(self, span: tuple[float, float]) -> Array:
        return np.exp(self._uniform(*np.log(span)))

    def _red_noise(self, shape: tuple[int, ...], correlation_time: float) -> Array:
        """Stationary, and of rms 1."""
        memory, kicks = np.exp(-self._step / correlation_time), self._rng.standard_normal(shape)
        kicks[:, 1:] *= np.sqrt(1 - memory**2)
        return lfilter([1], [1, -memory], kicks, axis=1)

    @property
    def _long(self) -> tuple[int, int, int]:
        """Coloured noise is cut from a longer stretch, or each would join up with itself."""
        return self._shape[0], 2 * self._shape[1], self._shape[2]

    def _tilted(self, noise: Array, slope: float) -> Array:
        """The power at the source's frequency stays as it is."""
        hertz = np.maximum(np.fft.rfftfreq(noise.shape[1], 1 / self.rig.sample_rate), 1)[:, None]
        tilt = (hertz / max(self.rig.source.nominal_frequency, 1)) ** (-slope / 2)
        return np.fft.irfft(np.fft.rfft(noise, axis=1) * tilt, axis=1)

    def _middle(self, long: Array) -> Array:
        return long[:, self._shape[1] // 2 :][:, : self._shape[1]]
