"""Refuse an array that cannot determine a position, and say why."""

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.physics.dipole import DipoleField
from neuromast.rig import Rig

# An array this close to a symmetry, as a share of its size, has it for all practical purposes.
SYMMETRY_TOLERANCE = 2e-3
# Below this ratio of least to greatest sensitivity, some motion of the source goes unseen.
BLIND = 1e-6


def check_geometry(rig: Rig, field: DipoleField) -> None:
    size, working = rig.dimensions, int(rig.enabled.sum())
    if working < rig.fewest_channels:
        raise NeuromastError(
            f"{rig.origin}: {working} channels cannot determine a position in {size}D, which takes "
            f"at least {rig.fewest_channels}; add sensors or axes"
        )
    rng = np.random.default_rng(0)
    low, high = rig.bounds
    points = rng.uniform(low, high, (256, size))
    jacobian = field.jacobian(points.T, rng.standard_normal(points.T.shape)).T
    for block in (jacobian[..., :size], jacobian[..., size:]):
        block /= np.linalg.norm(block, axis=(1, 2), keepdims=True) + 1e-300
    singular = np.linalg.svd(jacobian, compute_uv=False)
    if np.median(singular[:, -1]) < BLIND:
        raise NeuromastError(
            f"{rig.origin}: these sensors cannot determine a position in {size}D, because some "
            "motion of the source changes no reading; add axes, or sensors off their line"
            + (", or remove region.z" if size == 3 else "")
        )
    centre = rig.positions[rig.enabled].mean(axis=0)[:size]
    for normal in _mirrors(rig):
        height = (points - centre) @ normal
        images = points - 2 * height[:, None] * normal
        if ((images > low) & (images < high)).all(axis=1).mean() > 0.02:
            axis = int(np.abs(normal).argmax())
            plane = f"{'xyz'[axis]} = {round(centre[axis], 4) + 0:g}"
            if abs(normal[axis]) < 0.999:
                plane = f"normal to {np.round(normal, 2).tolist()}"
            raise NeuromastError(
                f"{rig.origin}: mirror ambiguity: a source and its mirror image in the plane "
                f"{plane} give the same readings, so the position cannot be determined; keep "
                f"region.{'xyz'[axis]} to one side of that plane, or add a sensor off it"
            )


def _mirrors(rig: Rig) -> list[Array]:
    """Normals of planes that hold every sensor, with all axes along the plane or all across it."""
    size = rig.dimensions
    positions, axes = rig.positions[rig.enabled, :size], rig.axes[rig.enabled]
    offsets = positions - positions.mean(axis=0)
    offsets /= np.abs(offsets).max()
    along = np.linalg.svd(np.concatenate([offsets, axes[:, :size]]), full_matrices=False)[2][-1]
    across = axes[0, :size]
    normals = []
    if np.abs(axes[:, :size] @ along).max() < SYMMETRY_TOLERANCE:
        normals.append(along)
    if (
        np.abs(np.cross(axes, np.pad(across, (0, 3 - size)))).max()
        < SYMMETRY_TOLERANCE
        < np.linalg.norm(across)
    ):
        normals.append(across)
    return [n for n in normals if np.abs(offsets @ n).max() < SYMMETRY_TOLERANCE]
