"""The pressure on a vehicle that moves through the water, by the unsteady Bernoulli equation.

A motion is (6, n): the velocity of the array's origin in m/s, then the rate of turn in rad/s, both
in the array's frame. At a port that moves with the vehicle (Lamb, Hydrodynamics, article 20),

    p / ρ = −dφ/dt + (|carried|² − |relative|²) / 2 + g · x + a constant,

where `carried` is the port's own velocity and `relative` = ∇φ − `carried` is the water's past it.
"""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array

GRAVITY = 9.80665


def rigid_velocity(points: Array) -> Array:
    """The velocity of points (n, 3) per unit of each rigid motion, (n, 3, 6)."""
    along = np.broadcast_to(np.eye(3), (len(points), 3, 3))
    return np.concatenate([along, np.cross(points[:, None], along)], axis=2)


class PortFlow(NamedTuple):
    """The flow at a rig's pressure ports, per unit of each of the vehicle's six rigid motions."""

    positions: Array
    """(ports, 3)."""
    densities: Array
    """(channels, ports): ρ at a channel's own port, −ρ at its reference, and 0 elsewhere."""
    relative: Array
    """The water's velocity past each port, (ports, 3, 6)."""
    potential: Array
    """Of the flow that the hull makes, (ports, 6). Its gradient is the water's velocity."""

    def pressure(
        self,
        motion: Array,
        motion_rate: Array,
        flow: Array | float = 0.0,
        potential_rate: Array | float = 0.0,
    ) -> Array:
        """What the channels read in Pa, (channels, n), less the static pressure.

        Sources add `flow`, their velocity at each port (ports, 3, n), and `potential_rate`, the
        rate of their potential as the moving port sees it (ports, n).
        """
        carried, relative = rigid_velocity(self.positions) @ motion, self.relative @ motion + flow
        dynamic = (carried * carried - relative * relative).sum(axis=1) / 2
        return self.densities @ (dynamic - self.potential @ motion_rate - potential_rate)

    def static_pressure(self, depth: Array, down: Array) -> Array:
        """(channels, n) in Pa, for the origin's depth (n,) and the unit vector down, (3, n)."""
        return GRAVITY * self.densities @ (depth + self.positions @ down)

    def quadratic_form(self) -> Array:
        """Symmetric Q, (channels, 6, 6), such that a steady motion m reads mᵀ Q m."""
        carried = rigid_velocity(self.positions)
        squares = carried.swapaxes(1, 2) @ carried - self.relative.swapaxes(1, 2) @ self.relative
        return np.tensordot(self.densities, squares / 2, 1)
