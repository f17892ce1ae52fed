"""How real sensors differ from the rig's account of them. The same for every run."""

import numpy as np
from scipy.signal import bilinear_zpk, sosfilt

from neuromast.arrays import Array
from neuromast.physics.rotation import rotation_matrix
from neuromast.rig import Rig
from neuromast_train.simulator.tank_scene import Scene

GAIN_ERROR = 0.06
ROTATION_ERROR = np.radians(4)
OFFSET_SHARE = 0.2
"""Of the scene's typical reading, rms."""
LAG = (0.03, 0.07)
"""Seconds, through the protective tube."""
RESONANCE = (6.0, 10.0)
"""Hz, of the cantilever."""
DAMPING = (0.15, 0.3)


class TankSensors:
    """Each sensor's true axes and gains, its offsets, and its lag and resonance.

    `severity` scales the errors and the delays.
    """

    def __init__(
        self, rig: Rig, scene: Scene, rng: np.random.Generator, severity: float = 1.0
    ) -> None:
        self.axes = rig.axes.copy()
        self._filters = []
        # A pressure sensor has no axis, and follows the water at once.
        for rows in (sensor.channels for sensor in rig.sensors if sensor.kind == "velocity"):
            self.axes[rows] @= rotation_matrix(*rng.normal(0, severity * ROTATION_ERROR, 3)).T
            lag, hertz, damping = (rng.uniform(*span) for span in (LAG, RESONANCE, DAMPING))
            roots = 2 * np.pi * hertz * np.roots([1, 2 * damping, 1])
            poles = np.r_[-1 / lag, roots] / severity
            _, (slow, ring, _), gain = bilinear_zpk([], poles, -poles.prod().real, rig.sample_rate)
            lagging = [gain, gain, 0, 1, -slow.real, 0]
            ringing = [1, 2, 1, 1, -2 * ring.real, abs(ring) ** 2]
            self._filters.append((rows, np.array([lagging, ringing])))
        self.gains = rng.normal(1, severity * GAIN_ERROR, len(rig.channels))
        self.offsets = rng.normal(0, severity * OFFSET_SHARE * scene.levels)[:, None]

    def respond(self, flow: Array) -> Array:
        """What the sensors make of a flow (channels, n) that was steady before."""
        felt = flow.copy()
        for rows, sections in self._filters:
            before = flow[rows, :1]
            felt[rows] = sosfilt(sections, flow[rows] - before) + before
        return felt + self.offsets
