"""Errors of one method or several: on a map, by distance, as a distribution, and in ellipses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from scipy.special import chdtri

from neuromast import Rig
from neuromast.arrays import Array
from neuromast_train.plots.fixes import draw_scene
from neuromast_train.scoring import Outcomes, cell_medians

COLUMN, PAGE = 3.5, 7.1
"""A journal's widths, in inches."""
TALLEST_MAP = 2.6
MAP_CELLS = 40
LEAST_ERROR = 1e-3
"""In mm. A logarithmic axis stops here."""
DISTANCE_BINS = 12
LEVELS = np.linspace(0, 1, 201)
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195")
PAPER_STYLE: Any = {"pdf.fonttype": 42, "font.size": 8, "axes.titlesize": 9, "legend.fontsize": 7}
"""Journals want embedded TrueType fonts, and lettering of about 8 points at the printed size."""
LIMIT_STYLE: dict[str, Any] = {"color": "black", "linestyle": ":", "label": "Cramér-Rao limit"}
Limit = tuple[Array, Array]
"""True states (n, 4), and the error of an ideal method at each."""


def error_maps(rig: Rig, methods: Mapping[str, Outcomes]) -> Figure:
    """The median error of the valid fixes around each true position, on one colour scale."""
    views = (1, 2)[: rig.dimensions - 1]
    sides = np.ptp(np.concatenate([rig.bounds, rig.positions[:, : rig.dimensions]]), axis=0)
    panels = [(name, up) for name in methods for up in views]
    aspect = float(np.clip(sides[1:].max() / sides[0], 0.15, 1.5))
    if aspect < 0.3:
        across = len(views)
    elif len(views) == 2:
        across = 4 if aspect > 0.8 else 2
    else:
        across = 2 if len(panels) == 4 else 3
    across = min(across, len(panels))
    down = -(-len(panels) // across)
    width = PAGE if across > 1 or aspect < 0.3 else 1.3 * COLUMN
    height = down * (min((width - 1.4) / across * aspect, TALLEST_MAP) + 0.35) + 0.7
    figure = Figure(figsize=(width, height), layout="compressed")
    grid = figure.subplots(down, across, squeeze=False, sharex=True, sharey=len(views) == 1).ravel()

    cell = sides.max() / MAP_CELLS
    cells = {panel: _map_cells(methods[panel[0]], panel[1], cell) for panel in panels}
    shown = np.concatenate([errors for _, errors, _ in cells.values()])
    low, high = np.quantile(shown, [0.02, 0.98]) if len(shown) else (1.0, 10.0)
    scale = ScalarMappable(LogNorm(low, max(high, 3 * low)), colormaps["viridis"])
    size = (5 if across < 3 else 3.5) ** 2
    handles: dict[str, Any] = {}
    for number, (axes, (name, up)) in enumerate(zip(grid, panels, strict=False)):
        places, errors, refused = cells[name, up]
        draw_scene(axes, rig, up, marker_size=3)
        if len(refused):
            axes.plot(*refused.T, "x", color="0.65", markersize=3, label="no valid fix")
        axes.scatter(*places.T, c=scale.to_rgba(errors), s=size, linewidths=0, zorder=3)
        axes.set_title(name, parse_math=False)
        axes.tick_params(labelbottom=number + across >= len(panels))
        if number + across < len(panels):
            axes.set_xlabel("")
        if number % across and len(views) == 1:
            axes.set_ylabel("")
        found, labels = axes.get_legend_handles_labels()
        handles |= dict(zip(labels, found, strict=True))
    for axes in grid[len(panels) :]:
        axes.set_visible(False)
    bar = figure.colorbar(
        scale, ax=grid, label="median error (mm)", extend="both", aspect=12 * height, pad=0.02
    )
    _plain_ticks(bar.ax.yaxis)
    figure.legend(
        handles.values(), list(handles), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def _map_cells(outcomes: Outcomes, up: int, cell: float) -> tuple[Array, Array, Array]:
    """Places and median errors in mm of the cells with valid fixes, and the other cells' places.

    A cell is drawn where its fixes' true positions are, which need not be its centre.
    """
    own = outcomes[outcomes.labelled]
    places = own.truth[:, [0, up]]
    if not len(own):
        return places, np.empty(0), places
    keys = np.floor(places / cell + 0.5) @ [1, 1j]
    inverse = np.unique(keys, return_inverse=True)[1]
    centres = np.transpose([np.bincount(inverse, a) / np.bincount(inverse) for a in places.T])
    if not own.valid.any():
        return centres[:0], np.empty(0), centres
    found, medians = cell_medians(inverse[own.valid, None], own.error[own.valid] * 1e3, 1)
    found = found[:, 0].astype(int)
    return centres[found], np.maximum(medians, LEAST_ERROR), np.delete(centres, found, axis=0)


def error_by_distance(rig: Rig, methods: Mapping[str, Outcomes], limit: Limit | None) -> Figure:
    figure = Figure(figsize=(PAGE, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    labelled = {name: outcomes[outcomes.labelled] for name, outcomes in methods.items()}
    distances = {name: _distance(rig, outcomes.truth) for name, outcomes in labelled.items()}
    first = next(iter(distances.values()))
    bins = int(np.clip(len(np.unique(first.round(3))) // 4, 4, DISTANCE_BINS))
    edges = np.histogram_bin_edges(first, bins)[1:-1]

    def binned(distance: Array, values: Array, statistic: Any) -> Array:
        place = np.digitize(distance, edges)
        rows = [place == number for number in np.unique(place)]
        points = [(distance[own].mean() * 100, statistic(values[own])) for own in rows]
        return np.reshape(points, (-1, 2)).T

    for number, (name, outcomes) in enumerate(labelled.items()):
        style, valid = (
            _style(number) | {"marker": "os^vD"[number % 5], "markersize": 3},
            outcomes.valid,
        )
        errors = np.maximum(outcomes.error[valid] * 1e3, LEAST_ERROR)
        left.plot(*binned(distances[name][valid], errors, np.median), label=name, **style)
        right.plot(*binned(distances[name], valid * 100.0, np.mean), **style)
    if limit:
        left.plot(*binned(_distance(rig, limit[0]), limit[1] * 1e3, np.median), **LIMIT_STYLE)
    label = "distance to the nearest sensor (cm)"
    left.set(xlabel=label, ylabel="median error (mm)")
    if any(outcomes.valid.any() for outcomes in labelled.values()):
        left.set_yscale("log")
        _plain_ticks(left.yaxis)
    right.set(xlabel=label, ylabel="valid fixes (%)", ylim=(-3, 103))
    return _finished(figure, left)


def error_distribution(methods: Mapping[str, Outcomes], limit: Limit | None) -> Figure:
    figure = Figure(figsize=(PAGE, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    ends: list[float] = []

    def curve(axes: Axes, errors: Array, share: float = 1.0, **style: Any) -> None:
        levels = LEVELS if len(errors) else LEVELS[:0]
        steps = (
            np.maximum(np.quantile(errors * 1e3, levels), LEAST_ERROR) if len(errors) else levels
        )
        ends.extend(steps[2::196])
        axes.plot(steps, levels * 100 * share, **style)

    for number, (name, outcomes) in enumerate(methods.items()):
        error = outcomes.error[outcomes.labelled]
        estimated = np.isfinite(error)
        curve(left, outcomes.error[outcomes.scored], label=name, **_style(number))
        curve(right, error[estimated], estimated.sum() / max(len(error), 1), **_style(number))
    if limit:
        curve(left, limit[1], **LIMIT_STYLE)
    left.set(title="valid fixes", xlabel="error (mm)", ylabel="fixes within the error (%)")
    right.set(title="all estimates", xlabel="error (mm)", ylim=(0, 101))
    right.set_xlim(min(ends, default=1.0) / 1.5, max(ends, default=10.0) * 1.5)
    right.set_xscale("log")
    _plain_ticks(right.xaxis)
    return _finished(figure, left)


def ellipse_coverage(methods: Mapping[str, Outcomes]) -> Figure:
    figure = Figure(figsize=(COLUMN, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], ":", color="black", label="honest")
    for number, (name, outcomes) in enumerate(methods.items()):
        if len(distances := np.sort(outcomes.mahalanobis[outcomes.scored])):
            bounds = chdtri(outcomes.dimensions, 1 - LEVELS[:-1])
            held = np.searchsorted(distances, bounds, side="right") / len(distances)
            axes.plot(LEVELS[:-1] * 100, held * 100, label=name, **_style(number))
    axes.set(
        xlabel="level of the ellipse (%)", ylabel="valid fixes whose ellipse holds the truth (%)"
    )
    return _finished(figure, axes)


def _distance(rig: Rig, truth: Array) -> Array:
    nearest = np.full(len(truth), np.inf)
    for position in np.unique(rig.positions[rig.enabled], axis=0):
        nearest = np.minimum(
            nearest, np.linalg.norm(np.nan_to_num(truth[:, :3]) - position, axis=1)
        )
    return nearest


def _style(number: int) -> dict[str, Any]:
    """Colours that colour-blind readers can tell apart, and then dashes."""
    turn, colour = divmod(number, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": ("-", "--", "-.")[turn % 3], "linewidth": 1.2}


def _plain_ticks(axis: Any) -> None:
    low, high = axis.get_view_interval()
    steps = (1, 2, 3, 4, 6) if high < 10 * low else (1, 2, 5) if high < 300 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def _finished(figure: Figure, labelled: Axes) -> Figure:
    for axes in figure.axes:
        axes.grid(color="0.9", linewidth=0.5)
    figure.legend(*labelled.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure
