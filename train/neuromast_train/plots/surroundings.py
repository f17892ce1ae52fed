"""Draw a rig's boundaries and hull."""

from textwrap import wrap

import numpy as np
from matplotlib.axes import Axes

from neuromast import Rig
from neuromast.arrays import Array

# A view takes in the planes and the hull within this share of the scene's size.
REACH = 0.3
PIXELS = 700
STYLES = {"wall": ("#6b5b4a", "-"), "surface": ("#2aa7c9", "-.")}
HULL_COLOUR = "0.82"


def scene_box(rig: Rig) -> Array:
    """The corners, (2, 3), of the sensors, the region and the surroundings that are near them."""
    points = np.vstack([np.pad(rig.bounds, ((0, 0), (0, 3 - rig.dimensions))), rig.positions])
    box = np.array([points.min(axis=0), points.max(axis=0)])
    reach = box + REACH * np.ptp(box, axis=0).max() * np.array([[-1], [1]])
    water, hull = rig.surroundings.box, rig.surroundings.hull
    planes = np.where((water >= reach[0]) & (water <= reach[1]), water, box)
    points = np.vstack([box, planes, np.clip(hull.extent, *reach) if hull else box])
    return np.array([points.min(axis=0), points.max(axis=0)])


def draw_surroundings(axes: Axes, rig: Rig, up: int) -> None:
    """With x across and the axis `up` upwards. A plane that the view cannot show is named."""
    if not rig.surroundings:
        return
    box, unseen = scene_box(rig), []
    axes.update_datalim(box[:, [0, up]])
    for plane in rig.surroundings.boundaries:
        colour, style = STYLES[plane.kind]
        if plane.axis in (0, up) and box[0, plane.axis] <= plane.level <= box[1, plane.axis]:
            draw = axes.axvline if plane.axis == 0 else axes.axhline
            draw(plane.level, color=colour, linestyle=style, linewidth=2.5, zorder=3)
        else:
            unseen.append(str(plane).removeprefix("the "))
    if unseen:
        # Below the axis's own label, it covers nothing.
        axes.set_xlabel(
            "\n".join([axes.get_xlabel(), *wrap(f"Not shown: {'; '.join(unseen)}", 48)])
        )
    if hull := rig.surroundings.hull:
        # The section through the region's plane, or in 3D through the hull's own origin.
        # It runs on past the view, so that a long hull does not seem to end there.
        margin, limits = np.ptp(box, axis=0).max() / 4, axes.dataLim.frozen()
        lines = np.linspace(box[0, [0, up]] - margin, box[1, [0, up]] + margin, PIXELS).T
        points = np.zeros((PIXELS, PIXELS, 3)) + np.multiply(hull.position, rig.dimensions == 3)
        points[..., 0], points[..., up] = np.meshgrid(*lines)
        inside = hull.contains(points) * 1.0
        if inside.any():
            section = axes.contourf(*lines, inside, [0.5, 1.5], colors=[HULL_COLOUR], zorder=2)
            section.sticky_edges.x.clear()
            section.sticky_edges.y.clear()
            axes.dataLim.set(limits)
    axes.autoscale_view()
