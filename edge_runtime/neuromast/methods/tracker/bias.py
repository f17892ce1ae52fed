"""The part of a track's error that no averaging removes.

Misplaced sensors and wrong gains leave the same residual in every window, and noise does not. So
the residual is averaged as the position is, and what remains of it shows the bias.
"""

import math

import numpy as np

from neuromast.arrays import Array

# A fit absorbs much of an error, and by chance nearly all. So what it leaves counts this often.
CAUTION = 2.0


class ResidualAverage:
    """Of a still source's windows, each scaled to a power of 1."""

    def __init__(self, channels: int) -> None:
        self._residual, self._data = np.zeros((2, channels))
        self._variance = 0.0

    def add(self, data: Array, residual: Array, variance: float, gain: float) -> None:
        """`gain` is this window's share in the track's position, from 0 to 1."""
        # Without a stated phase, the data's sign is arbitrary.
        sign = -1.0 if data @ self._data < 0 else 1.0
        self._data = sign * data
        self._residual += gain * (sign * residual - self._residual)
        self._variance = (1 - gain) ** 2 * self._variance + gain**2 * variance

    def bias_variance(self, degrees_of_freedom: float) -> float:
        """The noise variance that would move a fix as far as the bias does."""
        # Noise gives χ²: its mean, and here one deviation more.
        plausible = self._variance * (degrees_of_freedom + math.sqrt(2 * degrees_of_freedom))
        return CAUTION * max(float(self._residual @ self._residual) - plausible, 0.0)
