"""From a closed surface of triangles to its signed distance on a grid. It needs SciPy.

The solid is the union of the surface's shells with their hollows filled, since only the outside
is wet. Nothing depends on which way a triangle faces.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse, spatial

from neuromast.arrays import Array

NODES = 2_000_000
MARGIN = 4  # cells of water around the hull
# Distances within this many cells of the skin are taken from the triangles themselves.
BAND = 2
# Points per square cell that stand for the triangles. Each holds for this many cells around it.
DENSITY, PATCH = 6, 0.6
PAIRS_PER_BLOCK = 2**20


class Voxels(NamedTuple):
    distances: Array
    origin: Array
    cell: float
    left_out: Array
    """Points, one to a square cell, of parts that are too thin for the grid, such as fins."""


def voxelise(vertices: Array, faces: Array) -> Voxels:
    """`distances` is empty if no part is thick enough."""
    low, sizes = vertices.min(axis=0), np.ptp(vertices, axis=0)
    cell = sizes.max() / 50
    for _ in range(20):
        cell *= (np.prod(sizes / cell + 2 * MARGIN + 1) / NODES) ** (1 / 3)
    # Uneven fractions of a cell keep the nodes off the edges and faces of a CAD model.
    origin = low - cell * (MARGIN + np.array([0.3183, 0.4142, 0.2718]))
    shape = np.ceil(sizes / cell).astype(int) + 2 * MARGIN + 2
    corners = ((vertices - origin) / cell)[faces]
    solid = ndimage.binary_fill_holes(_inside(corners, _shells(faces), shape))
    cube = np.ones((3, 3, 3), bool)
    solid &= ndimage.binary_dilation(ndimage.binary_opening(solid), cube, BAND)
    points, normals = _sampled(corners)
    near = ndimage.binary_dilation(solid, cube)[tuple(np.rint(points).astype(int).T)]
    left_out = origin + cell * points[~near][::DENSITY]
    if not near.any():
        return Voxels(np.empty(0), origin, cell, left_out)
    distances = _distances(solid, points[near], normals[near]) * cell
    distances = np.maximum(distances, 1e-7) * np.where(solid, -1, 1)
    return Voxels(distances.astype(np.float16), origin, cell, left_out)


def _shells(faces: Array) -> Array:
    """The number of each face's connected part."""
    links = np.ones(2 * len(faces), bool), (faces[:, [0, 0]].ravel(), faces[:, 1:].ravel())
    graph = sparse.coo_array(links, (faces.max() + 1,) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1][faces[:, 0]]


def _inside(corners: Array, shells: Array, shape: Array) -> Array:
    """Where a ray along the longest axis has crossed some shell an odd number of times."""
    order = np.argsort(shape)
    corners, (rows, columns, length) = corners[:, :, order], shape[order]
    low = np.ceil(corners[..., :2].min(axis=1)).astype(int)
    spans = np.floor(corners[..., :2].max(axis=1)).astype(int) - low + 1
    counts, crossings = spans.prod(axis=1), []
    for block in np.array_split(np.arange(len(counts)), 1 + counts.sum() // PAIRS_PER_BLOCK):
        faces = block.repeat(counts[block])
        steps = np.arange(len(faces)) - (counts[block].cumsum() - counts[block]).repeat(
            counts[block]
        )
        rays = low[faces] + np.transpose(np.divmod(steps, spans[faces, 1]))
        y, z = (corners[faces, :, :2] - rays[:, None]).T
        areas = y[[1, 2, 0]] * z[[2, 0, 1]] - y[[2, 0, 1]] * z[[1, 2, 0]]
        hit = (areas > 0).all(axis=0) | (areas < 0).all(axis=0)
        depths = np.average(corners[faces[hit], :, 2], 1, np.abs(areas.T[hit]))
        crossings.append([depths, shells[faces[hit]], rays[hit] @ [columns, 1]])
    depths, shells, rays = (np.concatenate(part) for part in zip(*crossings, strict=True))
    along = np.lexsort((depths, shells, rays))
    changes = np.zeros((rows * columns, length), np.int32)
    entering = 1 - 2 * (np.arange(len(along)) % 2)
    np.add.at(changes, (rays[along], np.ceil(depths[along]).astype(int)), entering)
    return (changes.cumsum(axis=1) > 0).reshape(rows, columns, length).transpose(np.argsort(order))


def _sampled(corners: Array) -> tuple[Array, Array]:
    """Points on the triangles, evenly by area, and the unit normal at each."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(normals, axis=1) / 2
    total = areas.cumsum()
    faces = np.searchsorted(total, np.arange(1e-6, total[-1], max(1 / DENSITY, total[-1] / 4e6)))
    weights = np.random.default_rng(0).dirichlet(np.ones(3), len(faces))
    return np.einsum("nk,nki->ni", weights, corners[faces]), normals[faces] / areas[faces, None] / 2


def _distances(solid: Array, points: Array, normals: Array) -> Array:
    """In cells, from each node to the skin that these points sample."""
    cube = np.ones((3, 3, 3), bool)
    band = ndimage.binary_dilation(solid, cube, BAND) & ~ndimage.binary_erosion(solid, cube, BAND)
    nodes = np.argwhere(band)
    wet, nearest = ~solid[band], np.zeros(len(nodes), int)
    nearest[wet] = spatial.KDTree(points, balanced_tree=False).query(nodes[wet])[1]
    # A node in the hull may be nearer to an inner wall, so it keeps to points that the water meets.
    outer = np.unique(nearest[wet])
    nearest[~wet] = outer[spatial.KDTree(points[outer], balanced_tree=False).query(nodes[~wet])[1]]
    reach = np.linalg.norm(nodes - points[nearest], axis=1)
    heights = ((nodes - points[nearest]) * normals[nearest]).sum(axis=1)
    aside = np.sqrt(np.maximum(reach**2 - heights**2, 0))
    feet = np.zeros((*solid.shape, 3), np.float32)
    feet[band] = points[nearest]
    # Further out, a node shares the foot of the nearest node in the band.
    shared = ndimage.distance_transform_edt(~band, return_distances=False, return_indices=True)
    distances = np.linalg.norm(np.moveaxis(np.indices(solid.shape), 0, -1) - feet[*shared], axis=-1)
    distances[band] = np.hypot(heights, np.maximum(aside - np.where(wet, PATCH, 2 * PATCH), 0))
    return distances
