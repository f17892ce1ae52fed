"""From the array's frame to the vehicle's: x forward, y left, z up."""

from itertools import product

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.rotation import rotation_matrix
from neuromast.rig import Rig


class VehicleFrame:
    def __init__(self, rig: Rig) -> None:
        self._rotation = rotation_matrix(*rig.mount.rotation)
        self._origin = np.array(rig.mount.position)
        self._box = np.zeros((2, 3))
        self._box[:, : rig.dimensions] = rig.bounds

    def position(self, position: Array) -> Array:
        return position @ self._rotation.T + self._origin

    def covariance(self, covariance: Array) -> Array:
        return self._rotation @ covariance @ self._rotation.T

    def heading(self, azimuth: float) -> tuple[float, float, float, float]:
        """A quaternion x, y, z, w that turns the x axis along the source's motion."""
        x, y, z = self._rotation @ [np.cos(azimuth), np.sin(azimuth), 0.0]
        yaw, pitch = np.arctan2(y, x) / 2, np.arctan2(-z, np.hypot(x, y)) / 2
        cy, sy, cp, sp = np.cos(yaw), np.sin(yaw), np.cos(pitch), np.sin(pitch)
        return -sy * sp, cy * sp, sy * cp, cy * cp

    def reach(self) -> tuple[float, float]:
        """The least and the greatest distance from the vehicle's origin to the region."""
        nearest = np.clip(-self._origin @ self._rotation, *self._box)
        points = self.position(np.array([nearest, *product(*self._box.T)]))
        distances = np.linalg.norm(points, axis=1)
        return float(distances[0]), float(distances.max())
