"""The array, its region and fixes, seen from above."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from neuromast import Fixes, Rig
from neuromast.arrays import Array
from neuromast_train.plots.surroundings import draw_surroundings, scene_box
from neuromast_train.scoring import CHI_SQUARED_95

MOST_POINTS = 5000
MOST_ELLIPSES = 300
WIDTH = 9.0
TRUTH_COLOUR = "#d9541e"
SLOT_STYLES = (("#1668b3", "o"), ("#009e73", "^"), ("#a23b9e", "D"))


def scene_figure(rig: Rig, views: tuple[int, ...] = (1,)) -> tuple[Figure, list[Axes]]:
    """The sensors and the region, to scale, with x against each of the axes in `views`."""
    sides = np.ptp(scene_box(rig), axis=0)
    heights = [float(np.clip(0.82 * WIDTH * sides[up] / sides[0], 1.2, 7)) for up in views]
    figure = Figure(figsize=(WIDTH, sum(heights) + 0.6 * len(views) + 0.8), layout="compressed")
    panels = list(figure.subplots(len(views), squeeze=False, height_ratios=heights)[:, 0])
    for axes, up in zip(panels, views, strict=True):
        draw_scene(axes, rig, up)
    return figure, panels


def draw_scene(axes: Axes, rig: Rig, up: int, marker_size: float = 5) -> None:
    """The sensors and the region, with x across and the axis `up` upwards."""
    low, high = rig.bounds[:, [0, up]]
    axes.add_patch(Rectangle(low, *(high - low), fill=False, color="0.55", linestyle="--"))
    for chosen, marker, label in ((rig.enabled, "v", "sensor"), (~rig.enabled, "x", "disabled")):
        if chosen.any():
            places = rig.positions[chosen][:, [0, up]].T
            axes.plot(*places, marker, color="0.15", markersize=marker_size, label=label, zorder=4)
    axes.set(aspect="equal", xlabel="x (m)", ylabel=f"{'xyz'[up]} (m)")
    draw_surroundings(axes, rig, up)


def plot_fixes(rig: Rig, fixes: Fixes, truth: Array | None, file: Path) -> None:
    """Valid fixes with their 95% ellipses, and the truth, (n, 4), where there is one."""
    views = (1, 2)[: rig.dimensions - 1]
    figure, panels = scene_figure(rig, views)
    shown = _thinned(np.flatnonzero(fixes.valid), MOST_POINTS)
    for axes, up in zip(panels, views, strict=True):
        plane = np.array([0, up])
        places = fixes.position[:, plane]
        if truth is not None and np.isfinite(truth[:, 0]).any():
            real = np.where(np.isfinite(truth[:, :1]), np.nan_to_num(truth[:, plane]), np.nan)
            points = real[_thinned(np.arange(len(real)), MOST_POINTS)]
            axes.plot(*points.T, "+", color=TRUTH_COLOUR, markersize=5, label="truth")
            links = np.stack([places[shown], real[shown]], axis=1)
            axes.add_collection(LineCollection(list(links), colors="0.6", linewidths=0.6))
        for slot, (colour, marker) in enumerate(SLOT_STYLES[: fixes.slots]):
            own = shown[fixes.source[shown] == slot]
            if len(ringed := _thinned(own, MOST_ELLIPSES)):
                covariances = fixes.covariance[np.ix_(ringed, plane, plane)]
                _draw_ellipses(axes, places[ringed], covariances, colour)
            label = f"source {slot}" if fixes.slots > 1 else "fix"
            style: Any = {"color": colour, "markersize": 2.5, "label": f"{label}, 95% ellipse"}
            axes.plot(*places[own].T, marker, **style)
    panels[0].set_title(f"{fixes.method}: {fixes.valid.sum():,} of {len(fixes):,} fixes valid")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(file, dpi=130, bbox_inches="tight")


def _draw_ellipses(axes: Axes, centres: Array, covariances: Array, colour: str) -> None:
    variances, directions = np.linalg.eigh(covariances)
    widths, heights = 2 * np.sqrt(CHI_SQUARED_95[2] * np.abs(variances)).T
    angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    ellipses = EllipseCollection(
        widths, heights, angles, units="xy", offsets=centres, offset_transform=axes.transData
    )
    ellipses.set(facecolor=(colour, 0.1), edgecolor=(colour, 0.5), linewidth=0.7)
    axes.add_collection(ellipses, autolim=False)


def _thinned(rows: Array, most: int) -> Array:
    """A random choice, since a fixed step could pick one slot alone."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
