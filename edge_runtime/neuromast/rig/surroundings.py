"""From the rig file's [[boundary]] and [hull] tables to its surroundings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neuromast import limits
from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.physics.boundaries import Boundary
from neuromast.physics.hull import Hull
from neuromast.physics.mesh_hull import MeshHull
from neuromast.physics.surroundings import Surroundings
from neuromast.rig.mesh import read_mesh_hull
from neuromast.rig.parts import Channel
from neuromast.rig.sensors import MAX_METRES, read_position, read_rotation
from neuromast.rig.table import Table

# A sensor this far past a boundary, in metres, or this share of the hull's radius inside the hull,
# counts as on it. Positions are rounded, and a profile's straight lines cut its curves.
ON_BOUNDARY = 5e-4
ON_HULL = 0.05
LEAST_WATER = 0.01


def read_surroundings(
    top: Table, region: Sequence[tuple[float, float]], channels: Sequence[Channel]
) -> Surroundings:
    box = np.zeros((2, 3))
    box[:, : len(region)] = np.transpose(region)
    tables = top.values.get("boundary", [])
    if not isinstance(tables, list):
        top.fail("boundary", "must be written [[boundary]], in double brackets, once per plane")
    planes: list[Boundary] = []
    for number, values in enumerate(tables, 1):
        table = Table(values, top.origin, f"boundary {number}: ")
        planes.append(_read_boundary(table, box, planes))
    hull = None
    if "hull" in top:
        hull = _read_hull(Table(top.values["hull"], top.origin, "hull."), box, channels)
    surroundings = Surroundings(tuple(planes), hull)
    _check_sensors(surroundings, channels, top.origin)
    if hull:
        for plane in planes:
            if plane.clearance(hull.extent).min() <= 0:
                top.fail("hull", f"reaches {plane}; it must lie wholly in the water")
        points = np.random.default_rng(0).uniform(box[0], box[1], (2000, 3))
        if hull.contains(points).mean() > 1 - LEAST_WATER:
            top.fail("region", "lies inside the hull; move it into the water")
    return surroundings


def _read_boundary(table: Table, box: Array, others: Sequence[Boundary]) -> Boundary:
    table.allow("kind", "x", "y", "z")
    table.require("kind", 'kind = "wall" or kind = "surface"')
    kind: Any = table.choice("kind", ("wall", "surface"))
    keys = [key for key in "xyz" if key in table]
    if len(keys) != 1:
        table.fail("needs", "exactly one of x, y and z, as in z = -0.12 for a floor 12 cm below")
    key, axis = keys[0], "xyz".index(keys[0])
    level, (low, high) = table.number(key, most=MAX_METRES) or 0.0, box[:, axis]
    if low < level < high or low == level == high:
        span = f"region.{key} is [{low:g}, {high:g}]" if low < high else "it lies in z = 0"
        table.fail(key, f"= {level:g} cuts the region, as {span}; keep the region to one side")
    plane = Boundary(kind, axis, level, 1 if level <= low else -1)
    for other in others:
        if (other.axis, other.side) == (axis, plane.side):
            table.fail(key, f"= {level:g} is on the same side as {other}; keep the nearer one")
    return plane


def _read_hull(table: Table, box: Array, channels: Sequence[Channel]) -> Hull | MeshHull:
    table.allow("profile", "mesh", "scale", "position", "rotation", "rotation_deg")
    if "mesh" not in table:
        return _read_profile(table)
    if "profile" in table:
        table.fail("mesh", "and hull.profile both give the shape; keep one")
    ports = np.array([channel.position for channel in channels if channel.enabled])
    scene = np.linalg.norm(np.ptp(np.vstack([box, ports]), axis=0))
    return read_mesh_hull(table, ports, float(scene))


def _read_profile(table: Table) -> Hull:
    if "scale" in table:
        table.fail("scale", "is for hull.mesh, and a profile is in metres; remove it")
    example = "[[-0.6, 0.0], [-0.5, 0.1], [0.0, 0.1], [0.1, 0.0]]"
    table.require("profile", f"profile = {example}, pairs of x and radius in metres, or a mesh")
    rows = table.values["profile"]
    if not isinstance(rows, list) or not 2 <= len(rows) <= limits.MAX_PROFILE_POINTS:
        table.fail(
            "profile",
            f"must list 2 to {limits.MAX_PROFILE_POINTS} pairs of x and radius, as in {example}",
        )
    pairs = Table(
        {f"profile point {k}": row for k, row in enumerate(rows, 1)}, table.origin, "hull."
    )
    points = np.array([pairs.numbers(key, [2], most=MAX_METRES) for key in pairs.values])
    points = points[:: 1 if points[0, 0] < points[-1, 0] else -1]
    if (np.diff(points[:, 0]) < 0).any() or points[0, 0] == points[-1, 0]:
        table.fail("profile", "must run from one end to the other; put its points in order of x")
    # An end that stops short of the axis is a flat cap.
    points = np.vstack([points[0] * [1, 0], points, points[-1] * [1, 0]])
    points = points[np.r_[True, np.diff(points, axis=0).any(axis=1)]]
    if len(points) < 3 or points[1:-1, 1].min() <= 0:
        table.fail("profile", "needs a radius above zero everywhere between its two ends")
    slenderness = np.ptp(points[:, 0]) / (2 * points[:, 1].max())
    if not 1 / limits.MAX_FLATNESS <= slenderness <= limits.MAX_SLENDERNESS:
        table.fail(
            "profile",
            f"is {slenderness:.3g} diameters long, and the limits are {1 / limits.MAX_FLATNESS:g} "
            f"and {limits.MAX_SLENDERNESS:g}; give only the part near the sensors of a long hull, "
            "and a [[boundary]] for a plate",
        )
    return Hull(tuple(map(tuple, points.tolist())), read_position(table), read_rotation(table))


def _check_sensors(surroundings: Surroundings, channels: Sequence[Channel], origin: str) -> None:
    ports = [(f"sensor {c.sensor}", c.position) for c in channels if c.enabled]
    ports += [
        (f"the reference of sensor {c.sensor}", c.reference)
        for c in channels
        if c.enabled and c.reference
    ]
    names, points = [name for name, _ in ports], np.array([point for _, point in ports])
    parts = [(p.clearance(points), ON_BOUNDARY, f"beyond {p}") for p in surroundings.boundaries]
    if hull := surroundings.hull:
        parts.append((hull.clearance(points), ON_HULL * hull.radius, "inside the hull"))
    for clearance, allowed, where in parts:
        if clearance.min() < -allowed:
            raise NeuromastError(
                f"{origin}: {names[clearance.argmin()]} is out of the water, "
                f"{-clearance.min() * 1e3:.3g} mm {where}; correct one of the two"
            )
    absolute = [c.sensor for c in channels if c.kind == "pressure" and not c.reference]
    if surroundings.sealed and absolute:
        raise NeuromastError(
            f"{origin}: sensor {absolute[0]} feels absolute pressure, which within six walls "
            'depends on how they yield; make the top kind = "surface", or give it a reference'
        )
