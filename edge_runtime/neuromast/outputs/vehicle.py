"""From the array's frame to the vehicle's: x forward, y left, z up."""

from itertools import product

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.rotation import rotation_matrix
from neuromast.rig import Rig

Quaternion = tuple[float, float, float, float]
"""x, y, z, w, as ROS orders them."""


class VehicleFrame:
    def __init__(self, rig: Rig) -> None:
        self._angles = rig.mount.rotation
        self._rotation = rotation_matrix(*rig.mount.rotation)
        self._origin = np.array(rig.mount.position)
        self._box = np.zeros((2, 3))
        self._box[:, : rig.dimensions] = rig.bounds

    def position(self, position: Array) -> Array:
        return position @ self._rotation.T + self._origin

    def velocity(self, velocity: Array) -> Array:
        return velocity @ self._rotation.T

    def covariance(self, covariance: Array) -> Array:
        return self._rotation @ covariance @ self._rotation.T

    def heading(self, azimuth: float) -> Quaternion:
        """The rotation that turns the x axis along the source's motion."""
        x, y, z = self._rotation @ [np.cos(azimuth), np.sin(azimuth), 0.0]
        return _quaternion(0.0, np.arctan2(-z, np.hypot(x, y)), np.arctan2(y, x))

    def quaternion(self) -> Quaternion:
        """The array's own orientation."""
        return _quaternion(*self._angles)

    def corners(self) -> Array:
        """Of the region, (8, 3)."""
        return self.position(np.array(list(product(*self._box.T))))

    def reach(self) -> tuple[float, float]:
        """The least and the greatest distance from the vehicle's origin to the region."""
        nearest = np.clip(-self._origin @ self._rotation, *self._box)
        distances = np.linalg.norm([self.position(nearest), *self.corners()], axis=1)
        return float(distances[0]), float(distances.max())


def speed_of(velocity: Array, covariance: Array) -> tuple[float, float]:
    """The speed and its deviation. At rest that is the deviation along x."""
    speed = float(np.linalg.norm(velocity))
    along = velocity / speed if speed else np.eye(3)[0]
    return speed, float(np.sqrt(along @ covariance @ along))


def _quaternion(roll: float, pitch: float, yaw: float) -> Quaternion:
    halves = np.array([roll, pitch, yaw]) / 2
    (cr, cp, cy), (sr, sp, sy) = np.cos(halves).tolist(), np.sin(halves).tolist()
    return (
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
        cr * cp * cy + sr * sp * sy,
    )
