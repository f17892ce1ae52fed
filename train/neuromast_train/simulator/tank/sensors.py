"""How real sensors differ from the rig's account of them. The same for every run."""

import numpy as np
from scipy.signal import lfilter

from neuromast.arrays import Array
from neuromast.physics.rotation import rotation_matrix
from neuromast.rig import Rig
from neuromast_train.simulator.tank.scene import Scene

GAIN_ERROR = 0.06
ROTATION_ERROR = np.radians(4)
CALIBRATED = 1 / 30
"""What remains of those two on a vehicle, whose own flow would otherwise hide every source."""
OFFSET_SHARE = 0.2
"""Of the scene's typical reading, rms."""
LAG = (0.03, 0.07)
"""Seconds, through the protective tube."""
RESONANCE = (6.0, 10.0)
"""Hz, of the cantilever."""
DAMPING = (0.15, 0.3)


class TankSensors:
    """Each sensor's true axes and gains, its offsets, and its lag and resonance.

    `severity` scales the errors and the delays. `respond` takes flow at `rate` Hz.
    """

    def __init__(
        self,
        rig: Rig,
        scene: Scene,
        rate: float,
        rng: np.random.Generator,
        severity: float = 1.0,
        calibrated: bool = False,
    ) -> None:
        self.axes, error = rig.axes.copy(), severity * (CALIBRATED if calibrated else 1)
        self._filters = []
        # A pressure sensor has no axis, and follows the water at once.
        for rows in (sensor.channels for sensor in rig.sensors if sensor.kind == "velocity"):
            self.axes[rows] @= rotation_matrix(*rng.normal(0, error * ROTATION_ERROR, 3)).T
            lag, hertz, damping = (rng.uniform(*span) for span in (LAG, RESONANCE, DAMPING))
            ring = 2 * np.pi * hertz * complex(-damping, np.sqrt(1 - damping**2))
            poles = np.array([-1 / lag, ring, ring.conjugate()]) / severity
            # The bilinear transform keeps the delay of slow signals at any rate.
            denominator = np.poly((2 * rate + poles) / (2 * rate - poles)).real
            self._filters.append(
                (rows, np.array([1, 3, 3, 1]) * denominator.sum() / 8, denominator)
            )
        self.gains = rng.normal(1, error * GAIN_ERROR, (len(rig.channels), 1))
        self.offsets = rng.normal(0, severity * OFFSET_SHARE * scene.levels)[:, None]

    def respond(self, flow: Array) -> Array:
        """What the sensors make of a flow (channels, n) that was steady before."""
        felt = flow.copy()
        for rows, numerator, denominator in self._filters:
            before = flow[rows, :1]
            felt[rows] = lfilter(numerator, denominator, flow[rows] - before) + before
        return felt * self.gains + self.offsets
