"""From `[hull] mesh` to a hull. The host reads the triangles, and a bundle keeps the result."""

import codecs
import hashlib
import io
import logging
import shutil
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from neuromast import limits
from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.physics.mesh_hull import DistanceGrid, MeshHull
from neuromast.rig.sensors import read_position, read_rotation
from neuromast.rig.table import Table
from neuromast.writing import checksum

GRID_FILE = "hull.npz"
SUFFIXES = (".stl", ".obj", ".ply")
UNITS = {"metres": 1.0, "centimetres": 0.01, "millimetres": 0.001, "inches": 0.0254}
# Vertices closer than this share of the hull's size are one. STL rounds them to float32.
WELD = 1e-6
# Thin parts that are left out get a remark beyond this share of the hull's area.
NOTABLE_AREA = 0.005
log = logging.getLogger(__name__)


def _mesh_file(table: Table) -> Path:
    """A bundle holds its mesh beside its rig, wherever that rig says it was."""
    name, folder = table.text("mesh") or "", Path(table.origin).parent
    copy = folder / Path(name).name
    return copy if (folder / GRID_FILE).is_file() and copy.is_file() else folder / name


def read_mesh_hull(table: Table, ports: Array, scene: float) -> MeshHull:
    """`ports` are the sensors' places, and `scene` is the size of those and the region together."""
    file, scale = _mesh_file(table), table.number("scale", positive=True, most=1e6) or 1.0
    if file.suffix.lower() not in SUFFIXES:
        table.fail("mesh", f"is {file.name}; export the hull as STL, OBJ or PLY")
    try:
        if not file.is_file():
            table.fail("mesh", f"is {file}, which is no file; its path starts at the rig's folder")
        if (size := file.stat().st_size) > limits.MAX_MESH_BYTES:
            table.fail(
                "mesh",
                f"is too large: {file.name} has {size / 1e6:,.0f} MB, and the limit is "
                f"{limits.MAX_MESH_BYTES / 1e6:.0f}; export it as binary STL, or more coarsely",
            )
        digest = hashlib.sha256(f"{checksum(file)} {scale!r}".encode()).hexdigest()
    except (OSError, ValueError) as error:
        table.fail("mesh", f"cannot be read: {error}")
    grid = _stored_grid(file.parent / GRID_FILE, digest) or _grid_of(file.resolve(), scale, digest)
    hull = MeshHull(grid, read_position(table), read_rotation(table), file.absolute())
    _check_unit(table, hull, scale, ports, scene)
    return hull


def store_mesh(hull: MeshHull, folder: Path) -> None:
    """Copy the mesh into a bundle, with the grid that spares the vehicle reading it."""
    shutil.copyfile(hull.file, folder / hull.file.name)
    grid = hull.grid
    arrays: dict = {name: getattr(grid, name) for name in ("digest", "distances", "origin", "cell")}
    np.savez_compressed(folder / GRID_FILE, **arrays)


def _stored_grid(file: Path, digest: str) -> DistanceGrid | None:
    if not (file.is_file() and file.with_name("rig.toml").is_file()):
        return None
    with np.load(file) as saved:
        if str(saved.get("digest")) != digest:
            return None
        return DistanceGrid(digest, saved["distances"], saved["origin"], float(saved["cell"]))


@lru_cache(maxsize=4)
def _grid_of(file: Path, scale: float, digest: str) -> DistanceGrid:
    if not (find_spec("trimesh") and find_spec("scipy")):
        raise NeuromastError(
            f"{file}: reading a mesh needs neuromast[host]; on the vehicle, use the bundle that "
            "`neuromast export` makes of this rig"
        )
    from neuromast.physics.voxels import voxelise

    vertices, faces = _closed_surface(file)
    distances, origin, cell, left_out = voxelise(vertices * scale, faces)
    if -distances.min(initial=0) < limits.MIN_MESH_CELLS * cell / 2:
        raise NeuromastError(
            f"{file}: too thin for its size, at under {limits.MIN_MESH_CELLS * cell / scale:.3g} "
            "of its units everywhere; give only the part near the sensors, and a [[boundary]] "
            "for a plate"
        )
    grid = DistanceGrid(digest, distances, origin, cell)
    if len(left_out) > NOTABLE_AREA * len(grid.skin):
        log.warning(
            "%s: parts under %.2g mm thick, such as fins, are left out: %.0f cm² of surface",
            *(file, 2e3 * cell, len(left_out) * 1e4 * cell**2),
        )
    return grid


def _closed_surface(file: Path) -> tuple[Array, Array]:
    """Welded vertices, and faces as their indices."""
    import trimesh

    try:
        kind, content = file.suffix[1:].lower(), file.read_bytes().removeprefix(codecs.BOM_UTF8)
        # The format allows tabs between numbers, and trimesh does not.
        content = content.replace(b"\t", b" ") if kind == "obj" else content
        mesh = trimesh.load_mesh(io.BytesIO(content), kind, process=False, skip_materials=True)
        corners = np.asarray(mesh.vertices, float)[mesh.faces].reshape(-1, 3)
    except Exception as error:  # Each of trimesh's parsers fails in its own way.
        raise NeuromastError(
            f"{file}: damaged, or not what its suffix says ({error}); export it again"
        ) from None
    if len(corners) > 3 * limits.MAX_MESH_TRIANGLES:
        raise NeuromastError(
            f"{file}: too large, with {len(corners) // 3:,} triangles, and the limit is "
            f"{limits.MAX_MESH_TRIANGLES:,}; export it with a coarser tolerance"
        )
    if not len(corners) or not np.abs(corners).max() < 1e12 or not np.ptp(corners, axis=0).any():
        raise NeuromastError(f"{file}: damaged, or it holds no sound triangles; export it again")
    steps = np.rint((corners - corners.min(axis=0)) / np.ptp(corners, axis=0).max() / WELD)
    keys = steps.astype(np.int64) @ (2 ** np.array([0, 21, 42]))
    _, firsts, faces = np.unique(keys, return_index=True, return_inverse=True)
    vertices, faces = corners[firsts], faces.reshape(-1, 3)
    faces = faces[(faces != faces[:, [1, 2, 0]]).all(axis=1)]
    edges = np.sort(np.c_[faces.ravel(), faces[:, [1, 2, 0]].ravel()], axis=1) @ [len(vertices), 1]
    edges, uses = np.unique(edges, return_counts=True)
    if len(loose := edges[uses % 2 == 1]) or not len(faces):
        where = ", ".join(f"{value:.4g}" for value in vertices[loose[:1].sum() // len(vertices)])
        raise NeuromastError(
            f"{file}: the mesh is open, at {len(loose):,} edges with a face on one side only, the "
            f"first near ({where}); export a closed, watertight solid, or fill its holes"
        )
    return vertices, faces


def _check_unit(table: Table, hull: MeshHull, scale: float, ports: Array, scene: float) -> None:
    """A mesh names no unit, so its size is held against the sensors and the region."""
    length = np.ptp(hull.grid.skin, axis=0).max()

    def misfit(factor: float) -> float:
        """How far the nearest sensor is off the skin in radii, were the hull this much larger."""
        if (
            not scene / limits.MAX_HULL_TO_SCENE
            < factor * length
            < scene * limits.MAX_HULL_TO_SCENE
        ):
            return np.inf
        places = (ports - hull.position) / factor + hull.position
        return abs(hull.clearance(places).min()) / hull.radius

    fits = {name: misfit(unit / scale) for name, unit in UNITS.items()}
    best = min(fits, key=fits.__getitem__)
    if misfit(1) == np.inf or (misfit(1) > 0.3 and fits[best] < 0.1):
        remedy = "set hull.scale to the metres in one of its units, such as 0.001 for millimetres"
        if fits[best] < np.inf:
            remedy = f"if it is in {best}, write scale = {UNITS[best]:g}"
        table.fail(
            "mesh",
            f"is {length:.3g} m long, and the sensors and the region span {scene:.2g} m, so it "
            f"seems to be in another unit; {remedy}",
        )
