"""Roll, pitch and yaw."""

import math

import numpy as np

from neuromast.arrays import Array


def rotation_matrix(roll: float, pitch: float, yaw: float) -> Array:
    """Turn about x, then y, then z, all fixed axes. The columns are the turned x, y and z."""
    matrix = np.eye(3)
    for angle, (a, b) in ((roll, (1, 2)), (pitch, (2, 0)), (yaw, (0, 1))):
        turn = np.eye(3)
        turn[a, a] = turn[b, b] = math.cos(angle)
        turn[b, a], turn[a, b] = math.sin(angle), -math.sin(angle)
        matrix = turn @ matrix
    return matrix
