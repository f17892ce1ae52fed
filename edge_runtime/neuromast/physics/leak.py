"""The flow that stops a leak: what a hull's dipoles let through its patches of skin.

Matrices are per unit of the flow through each patch. The large ones are float32.
"""

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.hull import Patches

# A leak's velocity is smoothed over this share of the patch's width, and a patch's solid angle over
# this one.
VELOCITY_CORE, ANGLE_CORE = 0.6, 0.3
# Richardson's iteration. The boundary integral operator's eigenvalues lie between 0 and 1.
ROUNDS, RELAXATION = 10, 1.2


def flat_potential(points: Array, skin: Patches) -> Array:
    """(points, patches), were the skin flat: area / 2πr. A patch's own is that of a disc."""
    squares = _squared_distances(points, skin, 1 / (4 * np.pi))
    return (skin.areas / (2 * np.pi)).astype(np.float32) / np.sqrt(squares, out=squares)


def leak_flow(ports: Array, skin: Patches, on_skin: Array) -> Array:
    """The velocity and the potential, (4 × ports, patches). `on_skin` is `flat_potential` there.

    The potential follows Green's identity, φ + ∮ (φ′ − φ) dΩ / 4π = `flat_potential` / 2, which
    matters near an edge. The velocity is that beside a flat skin.
    """
    operator, seen = _solid_angles(skin.points, skin), _solid_angles(ports, skin)
    operator[np.diag_indices_from(operator)] += 1 - operator.sum(axis=1)
    weights = seen.copy()
    for _ in range(ROUNDS):
        weights += RELAXATION * (seen - weights @ operator)
    potential = (flat_potential(ports, skin) - weights @ on_skin) / 2
    potential /= np.maximum(1 - seen.sum(axis=1, keepdims=True), 0.1)
    offsets = ports[:, :, None] - skin.points.T
    squares = (offsets**2).sum(axis=1, keepdims=True) + VELOCITY_CORE**2 * skin.areas
    velocity = -offsets * skin.areas / (2 * np.pi * squares**1.5)
    return np.hstack([velocity, potential[:, None]]).reshape(-1, len(skin.areas))


def _solid_angles(points: Array, skin: Patches) -> Array:
    """Of each patch from each point, over 4π. They are positive from inside."""
    ours, theirs = _centred(points, skin)
    normals = (skin.normals * skin.areas[:, None] / (4 * np.pi)).astype(np.float32)
    squares = _squared_distances(points, skin, ANGLE_CORE**2)
    squares *= np.sqrt(squares)
    return ((theirs * normals).sum(axis=1) - ours @ normals.T) / squares


def _squared_distances(points: Array, skin: Patches, core: float) -> Array:
    """Plus `core` times each patch's area."""
    ours, theirs = _centred(points, skin)
    squares = -2 * ours @ theirs.T
    squares += (ours**2).sum(axis=1, keepdims=True)
    squares += (theirs**2).sum(axis=1)
    np.maximum(squares, 0, out=squares)
    squares += (core * skin.areas).astype(np.float32)
    return squares


def _centred(points: Array, skin: Patches) -> list[Array]:
    return [np.array(part - skin.points.mean(axis=0), np.float32) for part in (points, skin.points)]
