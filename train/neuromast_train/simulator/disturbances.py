"""What a real array feels besides the source, as flow (windows, samples, channels)."""

import numpy as np
from scipy.signal import lfilter

from neuromast.arrays import Array
from neuromast.rig import Rig
from neuromast_train.simulator.sensors import simulated_noise
from neuromast_train.simulator.vibrating import Sphere


class Disturbances:
    """Independent windows of a vibrating-source rig. Levels are multiples of its white noise."""

    def __init__(self, rig: Rig, windows: int, rng: np.random.Generator) -> None:
        self.rig, self._rng, self._noise = rig, rng, simulated_noise(rig)
        self._shape = (windows, rig.window_samples, len(rig.channels))
        # Coloured noise is cut from a longer stretch, or each window would join up with itself.
        self._long = (windows, 2 * rig.window_samples, len(rig.channels))
        self._time = np.arange(rig.window_samples)[:, None] / rig.sample_rate

    def white(self) -> Array:
        return self._noise * self._rng.standard_normal(self._shape)

    def current(self) -> Array:
        """A steady 0.4 m/s that drifts by a few centimetres a second."""
        return np.broadcast_to(0.4 + 0.05 * self._time + 0.02 * np.sin(2 * self._time), self._shape)

    def hum(self, level: float, hertz: float = 50.07, spread: float = 0.5) -> Array:
        """Mains pick-up, whose size differs between channels by the share `spread`."""
        windows, _, channels = self._shape
        sizes = level * self._noise * self._rng.normal(1, spread, (windows, 1, channels))
        phases = self._rng.uniform(0, 2 * np.pi, (windows, 1, 1))
        return sizes * np.cos(2 * np.pi * hertz * self._time + phases)

    def coloured(self) -> Array:
        """Power that falls as the cube of frequency, at another level in each channel."""
        noise = self._noise * self._rng.uniform(0, 2, len(self._noise))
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
        memory = 1 - 4 / rig.window_samples
        kicks = 1.5 * np.sqrt(1 - memory**2) * rng.standard_normal((*self._long[:2], 1))
        bursts = np.exp(lfilter([1], [1, -memory], kicks, axis=1))
        return level * self._noise * self._middle(self._tilted(eddies, 4) * bursts)

    def _tilted(self, noise: Array, slope: float) -> Array:
        """The power at the source's frequency stays as it is."""
        hertz = np.maximum(np.fft.rfftfreq(noise.shape[1], 1 / self.rig.sample_rate), 1)[:, None]
        tilt = (hertz / Sphere.of(self.rig).frequency) ** (-slope / 2)
        return np.fft.irfft(np.fft.rfft(noise, axis=1) * tilt, axis=1)

    def _middle(self, long: Array) -> Array:
        return long[:, self._shape[1] // 2 :][:, : self._shape[1]]
