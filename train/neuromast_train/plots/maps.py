"""The one error map: the median in each cell, at the source's true position."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from neuromast import Rig
from neuromast.arrays import Array
from neuromast_train.plots.fixes import draw_scene
from neuromast_train.plots.style import COLUMN, LEAST_ERROR, PAGE, plain_ticks
from neuromast_train.scoring import cell_medians

TALLEST_MAP = 2.6
MAP_CELLS = 40


def draw_cells(axes: Axes, centres: Array, values: Array, cell: Array, colours: Any) -> None:
    """Cells of the size `cell`, (2,), at `centres`, (n, 2), in a ScalarMappable's colours."""
    if not len(centres):
        return
    low = centres.min(axis=0)
    index = np.rint((centres - low) / cell).astype(int)
    grid = np.full(index.max(axis=0) + 1, np.nan)
    grid[index[:, 0], index[:, 1]] = np.minimum(values, 1e9)
    x, y = (low[k] + (np.arange(grid.shape[k] + 1) - 0.5) * cell[k] for k in range(2))
    mesh = axes.pcolormesh(x, y, grid.T, cmap=colours.cmap, norm=colours.norm)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()


def error_maps(rig: Rig, methods: Mapping[str, tuple[Array, Array]]) -> Figure:
    """A panel for each pair of truth (n, 2 or more) and errors in metres, on one colour scale.

    An invalid fix has NaN for its error.
    """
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
    cells = {panel: _cells(*methods[panel[0]], panel[1], cell) for panel in panels}
    shown = np.concatenate([errors for _, errors, _ in cells.values()])
    low, high = np.quantile(shown, [0.02, 0.98]) if len(shown) else (1.0, 10.0)
    # Beyond the scene's own size, one error is as useless as another.
    low, high = np.minimum([low, high], 1e3 * sides.max() * np.array([1 / 3, 1]))
    scale = ScalarMappable(LogNorm(low, max(high, 3 * low)), colormaps["viridis"])
    handles: dict[str, Any] = {}
    for number, (axes, (name, up)) in enumerate(zip(grid, panels, strict=False)):
        places, errors, refused = cells[name, up]
        draw_scene(axes, rig, up, marker_size=3)
        if len(refused):
            axes.plot(*refused.T, "x", color="0.65", markersize=3, label="no valid fix")
        draw_cells(axes, places, errors, np.full(2, cell), scale)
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
    plain_ticks(bar.ax.yaxis)
    figure.legend(
        handles.values(), list(handles), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def _cells(truth: Array, errors: Array, up: int, cell: float) -> tuple[Array, Array, Array]:
    """Centres and median errors in mm of the cells with valid fixes, and the other cells."""
    places = np.nan_to_num(np.pad(truth, ((0, 0), (0, 1)))[:, [0, up]])
    known = np.isfinite(truth[:, 0])
    valid = known & np.isfinite(errors)
    centres, medians = np.empty((0, 2)), np.empty(0)
    if valid.any():
        centres, medians = cell_medians(places[valid], errors[valid] * 1e3, cell)
    keys = np.floor(places / cell + 0.5) @ [1, 1j]
    others = np.setdiff1d(keys[known], keys[valid]) * cell
    return centres, np.maximum(medians, LEAST_ERROR), np.c_[others.real, others.imag]
