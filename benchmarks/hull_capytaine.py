"""The auv preset's hull against Capytaine's boundary elements, alone and over a floor.

It needs `pip install capytaine==3.0.0`. The sensors are moved to the centres of the nearest panels.
"""

from dataclasses import replace
from itertools import pairwise

import capytaine
import numpy as np
from capytaine.bem.problems_and_results import LinearPotentialFlowProblem

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.physics.boundaries import Boundary
from neuromast.physics.hull import Hull
from neuromast.rig import load_preset

SOURCES = 40


def panels(rig: Rig, around: int) -> tuple[Array, Array]:
    """Vertices and quadrilaterals, which grow towards the tail."""
    assert isinstance(rig.surroundings.hull, Hull)
    outline, rings = rig.surroundings.hull.outline, []
    for start, end in pairwise(outline):
        size = 0.63 / around * (1 + 8 * max(0, -(start[0] + end[0]) / 2 - 0.2))
        rings += list(
            np.linspace(start, end, 1 + max(1, round(np.hypot(*(end - start)) / size)))[:-1]
        )
    x, radius = np.array([*rings, outline[-1]]).T[:, :, None]
    angles = np.arange(around) * 2 * np.pi / around
    parts = np.broadcast_arrays(x, radius * np.cos(angles), radius * np.sin(angles))
    index = np.arange(len(x) * around).reshape(-1, around)
    turned = np.roll(index, -1, axis=1)
    faces = np.stack([index[:-1], turned[:-1], turned[1:], index[1:]], axis=-1)
    return np.stack(parts, axis=-1).reshape(-1, 3), faces.reshape(-1, 4)


def dipole(points: Array, place: Array, moment: Array) -> tuple[Array, Array]:
    """The potential and the velocity."""
    offset = points - place
    distance = np.linalg.norm(offset, axis=1, keepdims=True)
    along = offset @ moment[:, None]
    return -(along / distance**3)[:, 0], (3 * offset * along / distance**2 - moment) / distance**3


def compare(around: int, floor: float | None) -> None:
    rig, rng = load_preset("auv"), np.random.default_rng(0)
    vertices, faces = panels(rig, around)
    mirrors = [(np.ones(3), np.zeros(3))]
    if floor is not None:
        mirrors.append((np.array([1, 1, -1]), np.array([0, 0, 2 * floor])))
        faces = np.vstack([faces, faces[:, ::-1] + len(vertices)])
        vertices = np.vstack([vertices * flip + shift for flip, shift in mirrors])
        planes = (Boundary("wall", 2, floor, 1),)
        rig = replace(rig, surroundings=replace(rig.surroundings, boundaries=planes))
    mesh = capytaine.Mesh(vertices, faces)
    centres, solver = mesh.faces_centers, capytaine.BEMSolver(method="direct")
    chosen = np.linalg.norm(centres - rig.positions[:, None], axis=2).argmin(axis=1)
    rig = rig.with_channels(position=centres[chosen])
    body, scale = capytaine.FloatingBody(mesh), rig.density * 2 * np.pi * 15.0

    def on_skin(normal_velocity: Array) -> Array:
        problem = LinearPotentialFlowProblem(
            body=body, free_surface=np.inf, boundary_condition=normal_velocity.astype(complex)
        )
        return solver.solve(problem, keep_details=True).potential.real[chosen]

    errors, ignored = [], []
    for place in rig.random_places(SOURCES, rng):
        moment = rng.standard_normal(3)
        fields = [dipole(centres, place * flip + shift, moment * flip) for flip, shift in mirrors]
        potential, velocity = (np.sum(part, axis=0) for part in zip(*fields, strict=True))
        theirs = potential[chosen] + on_skin(-(velocity * mesh.faces_normals).sum(axis=1))
        ours = rig.region_response().readings(place[:, None], moment[:, None])[:, 0] / scale
        errors.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
        ignored.append(np.linalg.norm(fields[0][0][chosen] - theirs) / np.linalg.norm(theirs))
    print(
        f"{mesh.nb_faces} panels, floor {floor}: median {np.median(errors):.2%}, worst "
        f"{max(errors):.2%}; free water would be {np.median(ignored):.0%} off",
        flush=True,
    )
    if floor is None:
        pushed = np.c_[mesh.faces_normals, np.cross(centres, mesh.faces_normals)]
        theirs = np.array([on_skin(column) for column in pushed.T]).T
        difference = np.linalg.norm(rig.own_flow - theirs) / np.linalg.norm(theirs)
        print(f"  the hull's own flow: {difference:.2%}")


if __name__ == "__main__":
    capytaine.set_logging("ERROR")
    for case in ((24, None), (48, None), (32, -0.16)):
        compare(*case)
