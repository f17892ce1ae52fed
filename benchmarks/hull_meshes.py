"""Hulls from meshes: their flow against Capytaine's, `mle` against the limit, and the set-up.

It needs `pip install capytaine==3.0.0`. The sensors lie at the centres of the mesh's faces.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import capytaine
import numpy as np
from scipy.linalg import lu_factor, lu_solve
from threadpoolctl import threadpool_limits

from neuromast import Locator, Rig
from neuromast.arrays import Array

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
hulls, water = import_module("scenes.hulls"), import_module("scenes.surroundings")
SOURCES = 500


def capytaine_green(mesh: Any) -> Callable[[Array, Array], Array]:
    """The potential of point sources at the sensors, by its direct method: D φ = S ∂φ/∂n."""
    panels = capytaine.Mesh(np.array(mesh.vertices), np.array(mesh.faces))
    single, double = capytaine.Delhommeau().evaluate(
        panels,
        panels,
        free_surface=np.inf,
        water_depth=np.inf,
        wavenumber=0.0,
        adjoint_double_layer=False,
    )
    centres, normals = panels.faces_centers, panels.faces_normals
    ports = mesh.triangles_center[hulls.ports_on(mesh)]
    chosen = np.linalg.norm(centres - ports[:, None], axis=2).argmin(axis=1)
    weights = single.real.T @ lu_solve(lu_factor(double.real), np.eye(len(centres))[:, chosen], 1)

    def green(points: Array, sources: Array) -> Array:
        offsets = centres - sources
        distances = np.linalg.norm(offsets, axis=-1)
        inflow = (offsets * normals).sum(axis=-1) / distances**3
        return 1 / distances[:, chosen] + inflow @ weights

    return green


def set_up(mesh: Any, folder: Path) -> tuple[Rig, float]:
    """The rig, and the CPU seconds from its file to a locator that is ready."""
    mesh.export(folder / "hull.stl")
    start = time.process_time()
    rig = hulls.rig_on(mesh, folder)
    Locator(rig)
    return rig, time.process_time() - start


def row(name: str, mesh: Any, strength: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        rig, seconds = set_up(mesh, Path(folder))
    green, rng = capytaine_green(mesh), np.random.default_rng(2024)
    places, moments = hulls.sources(rig, SOURCES, 1.0, rng)
    theirs = water.amplitudes(green, rig, places, moments)
    misses = rig.region_response().readings(places.T, moments.T).T - theirs
    shares = np.linalg.norm(misses, axis=1) / np.linalg.norm(theirs, axis=1)
    outcomes, limit = hulls.locate_scene(green, rig, SOURCES, rng, strength)
    found = outcomes.figures()
    return (
        f"| {name} | {len(mesh.faces):,} | {np.median(shares):.2%} | "
        f"{np.quantile(shares, 0.9):.2%} | {1e3 * limit:.1f} mm | "
        f"{found['median_error_all'] / limit:.2f} | {found['valid_share']:.0%} | "
        f"{found['wrong']} | {seconds:.0f} s |"
    )


def main() -> None:
    capytaine.set_logging("ERROR")
    print("| Hull | Triangles | Median | 90% | Limit | Ratio | Valid | Wrong | Set-up |")
    print(row("A flattened fish", hulls.fish(1.6), 5e-7), flush=True)
    print(row("A box with edges of 4 cm radius", hulls.box(1.5, 0.04), 2e-6), flush=True)
    print(row("The same, of 2 cm radius", hulls.box(1.5, 0.02), 2e-6), flush=True)
    print(row("A box with sharp edges", hulls.box(1.5, 0), 2e-6), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        mesh = hulls.fish(16)
        print(f"{len(mesh.faces):,} triangles: set-up {set_up(mesh, Path(folder))[1]:.0f} s")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
