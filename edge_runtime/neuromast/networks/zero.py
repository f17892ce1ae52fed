"""Follow the sensors' offsets: a level that stays still for long is the new zero."""

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig

# Times are in fixes at the usual pace, and powers are means over the channels in noise units.
LEVEL_TIME, STILL_TIME, CREEP_TIME = 16, 40, 150
STILL_POWER = 3.0
"""Noise alone moves a row by 1 from its level."""
JUMP_POWER = 3.0
"""Slow noise reaches half of this, and must not become the zero at once."""
UNEXPLAINED = 0.25
"""The power that a real body's best dipole leaves, over that which it explains, at most."""
BASIS_UNIT = 127


class Zero:
    """It jumps to a far level and creeps to a near one, which averages slow noise out.

    A level that a source explains is never the zero: a body can keep station beside a vehicle.
    """

    def __init__(self, config: ModelConfig) -> None:
        self._config, self._weights = config, 1 / (config.noise**2 * len(config.noise))
        self._bases = config.source_bases / BASIS_UNIT
        self._currents = config.currents.reshape(-1, len(config.noise))
        self.zero, self.level = np.zeros((2, len(config.noise)))
        self.still = 0

    def subtract(self, flow: Array, restart: Array) -> Array:
        """The next rows of flow, less the zero. A missing channel's level stays as it is."""
        pace, missing = self._config.pace, np.isnan(flow)
        zeros, gaps = np.empty_like(flow), missing.sum(axis=1).tolist()
        for step, anew in enumerate(restart.tolist()):
            change = flow[step] - self.level
            if gaps[step]:
                change[missing[step]] = 0
            self.level += change if anew else change / (LEVEL_TIME * pace)
            calm = not anew and (change * change).dot(self._weights) < STILL_POWER
            self.still = self.still + 1 if calm else 0
            if self.still >= round(STILL_TIME * pace):
                self._follow(self.level - self.zero)
            zeros[step] = self.zero
        return flow - zeros

    def _follow(self, drift: Array) -> None:
        power = (drift * drift).dot(self._weights)
        if power > 1 and len(self._bases) and self._is_source(drift / self._config.noise):
            return
        if power > JUMP_POWER:
            self.zero, self.still = self.level.copy(), 0
        else:
            self.zero += drift / (CREEP_TIME * self._config.pace)

    def _is_source(self, drift: Array) -> bool:
        """Slow noise may leave half of a row's noise power, and the wake its share."""
        drift = drift - self._currents @ drift @ self._currents
        power, explained = drift.dot(drift), ((self._bases @ drift) ** 2).sum(axis=1).max()
        return bool(
            power > len(drift) and power - explained < len(drift) / 2 + UNEXPLAINED * explained
        )
