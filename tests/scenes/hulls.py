"""Hulls that are no bodies of revolution, and their flow by boundary elements.

The panels carry a constant potential each (Morino's direct method), with exact solid angles. It
shares no method with the product, which puts dipoles inside a distance grid.
"""

import re
from pathlib import Path

import numpy as np
import trimesh
from scipy.linalg import lu_factor, lu_solve

from neuromast import Locator, Rig, load_rig
from neuromast.arrays import Array
from neuromast.rig import parse_rig
from neuromast_train.scoring import Outcomes
from scenes import cruise
from scenes import surroundings as water


def _cube(counts) -> trimesh.Trimesh:
    """The surface of [-1, 1]³, with this many panels along each axis."""
    vertices, faces = [], []
    for axis, side in np.ndindex(3, 2):
        u, v = (axis + 1 + side) % 3, (axis + 2 - side) % 3
        points = np.full((counts[u] + 1, counts[v] + 1, 3), 1.0 - 2 * side)
        lines = (np.linspace(-1, 1, counts[k] + 1) for k in (u, v))
        points[..., u], points[..., v] = np.meshgrid(*lines, indexing="ij")
        index = sum(map(len, vertices)) + np.arange(points.size // 3).reshape(points.shape[:2])
        a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
        faces += [np.stack(corners, axis=-1).reshape(-1, 3) for corners in ((a, b, c), (a, c, d))]
        vertices.append(points.reshape(-1, 3))
    return trimesh.Trimesh(np.vstack(vertices), np.vstack(faces))


def fish(detail: float = 1.0) -> trimesh.Trimesh:
    """40 cm long, 13 cm high and 5 cm wide, tapering to the tail."""
    mesh = _cube([round(detail * n) for n in (22, 7, 12)])
    points = mesh.vertices * [1.6, 0.8, 1]
    x, y, z = points.T / np.linalg.norm(points, axis=1)
    vertices = np.c_[0.2 * x, 0.024 * y * (1 + 0.45 * x), 0.063 * z * (1 + 0.25 * x)]
    return trimesh.Trimesh(vertices, mesh.faces)


def box(detail: float = 1.0, rounding: float = 0.03) -> trimesh.Trimesh:
    """45 by 30 by 20 cm, with rounded edges."""
    mesh, half = _cube([round(detail * n) for n in (18, 13, 10)]), np.array([0.225, 0.15, 0.1])
    points = half * np.sin(1.1 * mesh.vertices) / np.sin(1.1)
    if rounding:
        core = np.clip(points, rounding - half, half - rounding)
        points = core + rounding * (points - core) / np.linalg.norm(points - core, axis=1)[:, None]
    return trimesh.Trimesh(points, mesh.faces)


def ports_on(mesh: trimesh.Trimesh) -> Array:
    """The faces of 16 sensors, spread over the front third."""
    centres, length = mesh.triangles_center, mesh.extents[0]
    (front,) = (centres[:, 0] > mesh.bounds[1, 0] - length / 3).nonzero()
    chosen = [front[np.linalg.norm(centres[front] - [length, 0, 0], axis=1).argmin()]]
    while len(chosen) < 16:
        gaps = np.linalg.norm(centres[front, None] - centres[chosen], axis=2).min(axis=1)
        chosen.append(front[gaps.argmax()])
    return np.array(chosen)


def rig_on(mesh: trimesh.Trimesh, folder: Path, name: str = "hull.stl", hull: str = "") -> Rig:
    """Pressure sensors on the mesh, and a region around its front. An existing file is kept."""
    if not (folder / name).exists():
        mesh.export(folder / name)
    x, y, z = mesh.bounds[1].round(3)
    text = (
        f'sample_rate = 200\nfix_rate = 1\nnoise = 1.0\nmodel_error = 0\n[hull]\nmesh = "{name}"\n'
    )
    text += f"{hull}\n[region]\nx = [{x - 0.1}, {x + 0.1}]\n"
    text += f"y = [{-y - 0.07}, {y + 0.07}]\nz = [{-z - 0.05}, {z + 0.05}]\n"
    text += '[source]\nkind = "vibrating"\nwindow = 1.0\nfrequency = 15.0\n'
    for k, place in enumerate(mesh.triangles_center[ports_on(mesh)].round(6).tolist()):
        text += f'[[sensor]]\nname = "p{k}"\nkind = "pressure"\nposition = {place}\n'
    (folder / "rig.toml").write_text(text)
    return load_rig(folder / "rig.toml")


def spheroid_rig(folder: Path) -> Rig:
    """The cruising hull, given as a mesh."""
    trimesh.creation.icosphere(5).apply_scale(cruise.AXES).export(folder / "spheroid.stl")
    text = cruise.reference_rig().text
    text = re.sub(r"(?s)profile = \[.*?\n\]", 'mesh = "spheroid.stl"', text)
    return parse_rig(text, str(folder / "rig.toml"))


def sources(rig: Rig, count: int, strength: float, rng, gap: float = 0.02) -> tuple[Array, Array]:
    """Places in the region and at least this far from the skin, and their moments."""
    places, moments = water.random_sources(rig, 20 * count, strength, rng)
    clear = rig.surroundings.clearance(places) > gap
    return places[clear][:count], moments[clear][:count]


def locate_scene(green, rig: Rig, count: int, rng, strength: float = 1e-6, belief=None):
    """The outcomes from samples, and the Cramér-Rao limit's median error for the same sources."""
    places, moments = sources(rig, count, strength, rng)
    felt = water.amplitudes(green, rig, places, moments)
    fixes = Locator(belief or rig).locate(np.vstack([water.tone(rig, row, rng) for row in felt]))
    limit = np.median(water.limit_errors(green, rig, places, moments, rng))
    return Outcomes.of(fixes, places, 3), limit


class Panels:
    """The potential at the sensors' faces, as a sum over the faces of the one that comes in."""

    def __init__(self, mesh: trimesh.Trimesh) -> None:
        self.centres = mesh.triangles_center
        angles = np.concatenate(
            [_solid_angles(mesh, part) for part in np.array_split(self.centres, 40)]
        )
        np.fill_diagonal(angles, 2 * np.pi)
        ports = np.eye(len(angles))[:, ports_on(mesh)]
        self.weights = lu_solve(lu_factor(angles / (4 * np.pi)), ports, trans=1)

    def green(self, points: Array, sources: Array) -> Array:
        """As in `scenes.surroundings`. The points must be those of `ports_on`."""
        return 1 / np.linalg.norm(self.centres - sources, axis=-1) @ self.weights


def _solid_angles(mesh: trimesh.Trimesh, points: Array) -> Array:
    """Of each face from each point, by Van Oosterom and Strackee's formula."""
    a, b, c = (mesh.triangles[:, k].T[:, None] - points.T[..., None] for k in range(3))
    la, lb, lc = (np.sqrt((v * v).sum(axis=0)) for v in (a, b, c))
    triple = 2 * mesh.area_faces * (a * mesh.face_normals.T[:, None]).sum(axis=0)
    dots = (a * b).sum(axis=0) * lc + (b * c).sum(axis=0) * la + (c * a).sum(axis=0) * lb
    return 2 * np.arctan2(triple, la * lb * lc + dots)
