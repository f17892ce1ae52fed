"""The array's own motion through the water."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.spatial.transform import Rotation

from neuromast.arrays import Array
from neuromast_train.simulator.tank.bodies import MovingDipoles

SLIPS = (0.06, 0.12, 0.05)
"""The largest surge, sway and heave, as shares of the speed."""
TILT, TURN = 0.2, 0.35
"""The largest roll and pitch in radians, and the fastest turn in rad/s."""
PERIODS, FULL_PERIOD = (1.5, 20.0), 6.0
"""Of each swing, in seconds. A vehicle's inertia keeps the quicker ones small."""


@dataclass(frozen=True)
class Voyage:
    """The array's pose in the water's frame at some times. That frame has z up."""

    place: Array
    """(3, times)."""
    attitude: Array
    """(times, 3, 3), from the array's frame to the water's."""
    motion: Array
    """The velocity and then the rate of turn, in the array's frame, (6, times)."""

    @classmethod
    def drawn(cls, time: Array, speed: float, level: bool, rng: np.random.Generator) -> Self:
        """It cruises along x, and swings in every other way. If `level`, it keeps to its plane."""
        shortest, longest = np.log(PERIODS)
        rates = 2 * np.pi / np.exp(rng.uniform(shortest, longest, (6, 1)))
        sizes = np.array([*SLIPS, TILT, TILT, np.inf])[:, None]
        sizes[3:] = np.minimum(sizes[3:], TURN / rates[3:])
        sizes *= rng.random((6, 1)) ** 0.5 * np.minimum(2 * np.pi / rates / FULL_PERIOD, 1)
        sizes[2:5] *= not level
        swings = sizes * np.sin(rates * time + rng.uniform(0, 2 * np.pi, (6, 1)))
        velocity = speed * (swings[:3] + np.eye(3)[:, :1])
        attitude = Rotation.from_euler("xyz", swings[3:].T).as_matrix()
        spin = attitude.swapaxes(1, 2) @ np.gradient(attitude, time, axis=0)
        place = cumulative_trapezoid(np.einsum("tij,jt->it", attitude, velocity), time, initial=0)
        return cls(place, attitude, np.vstack([velocity, spin[:, [2, 0, 1], [1, 2, 0]].T]))

    def __getitem__(self, span: slice) -> Self:
        return type(self)(self.place[:, span], self.attitude[span], self.motion[:, span])

    def carried(self, position: Array) -> Array:
        """The velocity through the water of points (3, times) that are fixed to the array."""
        return self.motion[:3] + np.cross(self.motion[3:], position, axis=0)

    def to_water(self, vectors: Array) -> Array:
        return np.einsum("tij,jt->it", self.attitude, vectors)

    def to_array(self, dipoles: MovingDipoles) -> MovingDipoles:
        parts = dipoles.position - self.place[:, None], dipoles.moment
        return MovingDipoles(*((part.T @ self.attitude).T for part in parts))
