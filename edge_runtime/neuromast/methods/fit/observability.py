"""Refuse an array that cannot determine a position, and say why."""

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.physics.background import remove
from neuromast.physics.response import Response
from neuromast.rig import Rig

# An array this close to a symmetry, as a share of its size, has it for all practical purposes.
SYMMETRY_TOLERANCE = 2e-3
# A mirror image is told apart if its readings differ from every source's by this share.
DISTINCT_READINGS = 0.05
# Below this ratio of least to greatest sensitivity, some motion of the source goes unseen.
BLIND = 1e-6


def check_sensors(rig: Rig) -> None:
    """Refuse a rig whose sensors no solver can use. A network can use any."""
    train = f"train a network with `neuromast train --model {rig.source.networks[0]}`"
    if not rig.is_linear:
        raise NeuromastError(
            f"{rig.origin}: the solvers cannot locate a moving source with pressure sensors, whose "
            f"readings are not linear in its motion; {train}"
        )
    if (working := rig.enabled.sum()) < rig.fewest_channels:
        raise NeuromastError(
            f"{rig.origin}: {working} channels cannot determine a position in {rig.dimensions}D, "
            f"which takes a solver at least {rig.fewest_channels}; add sensors or axes, or {train}"
        )


def check_observability(rig: Rig) -> None:
    """Refuse an array that is blind to some motion of the source, or to its mirror image."""
    check_sensors(rig)
    ndim, rng = rig.dimensions, np.random.default_rng(0)
    response = rig.region_response(weights=rig.channel_weights)
    points = rig.random_places(256, rng)
    jacobian = response.jacobian(points.T, rng.standard_normal(points.T.shape))
    jacobian = remove(rig.weighted_background, jacobian).T
    for block in (jacobian[..., :ndim], jacobian[..., ndim:]):
        block /= np.linalg.norm(block, axis=(1, 2), keepdims=True) + 1e-300
    singular = np.linalg.svd(jacobian, compute_uv=False)
    if np.median(singular[:, -1]) < BLIND:
        raise NeuromastError(
            f"{rig.origin}: these sensors cannot determine a position in {ndim}D, because some "
            "motion of the source changes no reading; add axes, or sensors off their line"
            + (", or remove region.z" if ndim == 3 else "")
        )
    centre, normals = _mirror_planes(rig)
    for normal in normals:
        images = points - 2 * ((points - centre) @ normal)[:, None] * normal
        inside = ((images > rig.bounds[0]) & (images < rig.bounds[1])).all(axis=1)
        inside &= rig.in_water(images)
        if inside.mean() > 0.02 and _read_alike(response, points[inside], images[inside]):
            axis = int(np.abs(normal).argmax())
            plane = f"{'xyz'[axis]} = {round(centre[axis], 4) + 0:g}"
            if abs(normal[axis]) < 0.999:
                plane = f"normal to {np.round(normal, 2).tolist()}"
            raise NeuromastError(
                f"{rig.origin}: mirror ambiguity: a source and its mirror image in the plane "
                f"{plane} give the same readings, so the position cannot be determined; keep "
                f"region.{'xyz'[axis]} to one side of that plane, or add a sensor off it"
            )


def _read_alike(response: Response, points: Array, images: Array) -> bool:
    """Whether a source at each image can give the readings of any source at its point."""
    own, mirrored = (np.linalg.qr(response.basis(places.T).T)[0] for places in (points, images))
    unexplained = mirrored - own @ (own.swapaxes(1, 2) @ mirrored)
    return bool(np.median(np.linalg.norm(unexplained, axis=(1, 2))) < DISTINCT_READINGS)


def _mirror_planes(rig: Rig) -> tuple[Array, list[Array]]:
    """A point and the normals of planes that hold every sensor, with all axes along or across.

    A differential sensor lies between its ports, and its axis runs from one to the other.
    """
    ndim = rig.dimensions
    references = np.array([c.reference or c.position for c in rig.channels])
    positions = ((rig.positions + references) / 2)[rig.enabled, :ndim]
    axes = (rig.axes + rig.positions - references)[rig.enabled]
    axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300
    centre = positions.mean(axis=0)
    offsets = (positions - centre) / (np.abs(positions - centre).max() + 1e-300)
    along = np.linalg.svd(np.concatenate([offsets, axes[:, :ndim]]), full_matrices=False)[2][-1]
    across = axes[0, :ndim]
    # A row of sensors lies in many planes. Its surroundings may leave one of them a symmetry.
    options = [along, *np.eye(ndim)]
    if hull := rig.surroundings.hull:
        through_axis = np.cross(hull.frame[:, 0], rig.positions[0] - hull.position)[:ndim]
        options += [through_axis / np.linalg.norm(through_axis)] if through_axis.any() else []
    normals = [n for n in options if np.abs(axes[:, :ndim] @ n).max() < SYMMETRY_TOLERANCE]
    crossing = np.abs(np.cross(axes, np.pad(across, (0, 3 - ndim)))).max()
    if crossing < SYMMETRY_TOLERANCE < np.linalg.norm(across):
        normals.append(across)
    return centre, [n for n in normals if np.abs(offsets @ n).max() < SYMMETRY_TOLERANCE]
