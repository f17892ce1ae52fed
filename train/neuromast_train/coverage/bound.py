"""The Cramér-Rao limit: no unbiased method can beat it, given the rig's noise."""

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.background import orthonormal, remove
from neuromast.physics.linalg import gram, solve
from neuromast.rig import Rig
from neuromast_train.simulator.sensors import simulated_noise
from neuromast_train.simulator.vibrating import BLOCK, Sphere


def position_bound(
    rig: Rig, states: Array, strength: float | None = None, anywhere: bool = False
) -> Array:
    """The least covariance of one fix's position, (n, d, d), for states x, y, z, azimuth.

    The rig's background patterns count as unknown, and the strength as known where the rig states
    it. `strength` is the true dipole moment in m⁴/s, by default the simulator's vibrating sphere's.
    The states lie in the region, unless `anywhere`.
    """
    size = rig.dimensions
    noise = simulated_noise(rig) * rig.noise_factor
    weights = rig.enabled / noise
    response = (
        rig.response(size, weights=weights) if anywhere else rig.region_response(weights=weights)
    )
    background = orthonormal(rig.background * weights)
    strength = strength or Sphere.of(rig).strength
    bounds = []
    for block in np.array_split(states, 1 + len(states) // BLOCK):
        cos, sin = np.cos(block[:, 3]), np.sin(block[:, 3])
        moment = strength * np.stack([cos, sin, 0 * cos][:size])
        jacobian = response.jacobian(block[:, :size].T, moment)
        remove(background, jacobian)
        if rig.source.amplitude is not None:
            # Only turns of the moment stay unknown: about z, and in 3D out of the plane.
            jacobian[1] = cos * jacobian[1] - sin * jacobian[0]
            jacobian = jacobian[1:]
        unknowns = len(jacobian)
        wanted = np.eye(unknowns, size, size - unknowns)[:, :, None].repeat(len(block), axis=2)
        with np.errstate(all="ignore"):
            inverse = solve(np.concatenate([gram(jacobian, jacobian), wanted], axis=1))
        bounds.append(inverse[-size:].T)
    return np.concatenate(bounds)


def signal_power(rig: Rig, states: Array, strength: float) -> Array:
    """Of one fix beside the background, in noise variances, (n,), for states anywhere."""
    weights = rig.enabled / simulated_noise(rig) / rig.noise_factor
    moment = strength * np.array([np.cos(states[:, 3]), np.sin(states[:, 3]), 0 * states[:, 3]])
    readings = rig.response(weights=weights).readings(states[:, :3].T, moment)
    return (remove(orthonormal(rig.background * weights), readings[None])[0] ** 2).sum(axis=0)


def bound_errors(
    rig: Rig, states: Array, rng: np.random.Generator, strength: float | None = None
) -> Array:
    """Position errors, (n,), of an estimator that reaches the limit: one draw per state."""
    bound = np.nan_to_num(position_bound(rig, states, strength), nan=1e6, posinf=1e6, neginf=1e6)
    variances = np.abs(np.linalg.eigvalsh(bound))
    return np.sqrt((variances * rng.standard_normal(variances.shape) ** 2).sum(axis=1))
