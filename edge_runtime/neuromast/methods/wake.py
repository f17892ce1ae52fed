"""Tell an interval that fits by chance from one that fits.

A wake is a row of dipoles, and now and then one dipole fits it. Nothing in that interval shows it,
but the intervals before it fitted far worse.
"""

import math

import numpy as np

from neuromast.arrays import Array

# Intervals over which the misfit is remembered.
MEMORY = 16
# Chance alone raises their mean variance above the noise's by up to this factor.
CHANCE_EXCESS = 2.0


class MisfitMemory:
    def __init__(self) -> None:
        self._over_noise = self._over_signal = 0.0
        self._intervals = 0

    def usual(self, variance: Array, noise: Array) -> Array:
        """The last intervals' variance, against the noise or the signal, whichever is less.

        Both are (n,), as shares of each interval's power. Each row is remembered in turn.
        """
        usual = np.full(len(variance), np.nan)
        for row, (own, floor) in enumerate(zip(variance.tolist(), noise.tolist(), strict=True)):
            if 0 < own < math.inf and 0 < floor < math.inf:
                self._intervals = min(self._intervals + 1, MEMORY)
                self._over_noise += (math.log(own / floor) - self._over_noise) / self._intervals
                self._over_signal += (math.log(own) - self._over_signal) / self._intervals
                over_noise = math.exp(self._over_noise) * floor / CHANCE_EXCESS
                usual[row] = min(over_noise, math.exp(self._over_signal))
        return usual
