"""The paper's kinds of figure."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree

from neuromast.arrays import Array
from neuromast.rig import Rig
from neuromast_train.plots.maps import draw_cells
from neuromast_train.scoring import POSITION_THRESHOLDS, cell_medians
from neuromast_train.study.published import PREDICTION_SECONDS
from neuromast_train.study.results import DIRECTION_THRESHOLDS, Errors, Score
from neuromast_train.study.windows import WindowSimulator

WIDTH, COLUMNS = 10.0, 4
STATES_PER_POLAR_CELL = 12


class Measure(NamedTuple):
    """A quantity that is drawn in bands."""

    name: str
    unit: str
    thresholds: Sequence[float]
    palette: str

    @property
    def colours(self) -> ScalarMappable:
        shades = colormaps[self.palette](np.linspace(0.05, 0.9, len(self.thresholds) + 1))
        norm = BoundaryNorm(self.thresholds, len(shades), extend="both")
        return ScalarMappable(norm, ListedColormap(shades))


POSITION = Measure("position error", "m", POSITION_THRESHOLDS, "Blues_r")
DIRECTION = Measure("direction error", "rad", DIRECTION_THRESHOLDS, "Oranges_r")
SNR = Measure("SNR", "dB", range(10, 81, 10), "viridis")
Table = dict[tuple[str, str], Errors]
"""By method and condition."""


def area_bars(table: Table, measure: Measure) -> Figure:
    figure, axes, places = _grouped(table)
    shades = measure.colours.cmap(range(len(measure.thresholds)))
    areas = np.array([errors.areas(measure.thresholds) for errors in table.values()])
    for column in reversed(range(len(shades))):
        axes.bar(places, areas[:, column], 0.85, color=shades[column], edgecolor="white", lw=0.3)
    whole = max(errors.areas([np.inf])[0] for errors in table.values())
    axes.axhline(whole, color="grey", linestyle=":", linewidth=1)
    axes.set_ylabel("area (m²)")
    labels = [f"≤ {threshold:g} {measure.unit}" for threshold in measure.thresholds]
    patches = [Patch(color=shade) for shade in shades]
    figure.legend(patches, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    return figure


def box_plots(table: Table, measure: Measure) -> Figure:
    figure, axes, places = _grouped(table)
    names = ("whislo", "q1", "med", "q3", "whishi")
    boxes = [
        dict(zip(names, e.percentiles(5, 25, 50, 75, 95), strict=True)) for e in table.values()
    ]
    axes.bxp(
        boxes,
        positions=places,
        widths=0.7,
        showfliers=False,
        patch_artist=True,
        manage_ticks=False,
        boxprops={"facecolor": measure.colours.cmap(3)},
        medianprops={"color": "black"},
    )
    axes.set(yscale="log", ylabel=f"{measure.name} ({measure.unit})")
    return figure


def _grouped(table: Table) -> tuple[Figure, Axes, list[int]]:
    """Axes with a group of places per method, and a place per condition."""
    methods, conditions = _headings(table)
    figure = Figure((WIDTH, 3.8), layout="constrained")
    axes, pitch = figure.add_subplot(), len(conditions) + 1
    places = [methods.index(m) * pitch + conditions.index(c) for m, c in table]
    axes.set_xticks(places, [condition for _, condition in table], rotation=90, fontsize=7)
    above = axes.secondary_xaxis("top")
    above.set_ticks(np.arange(len(methods)) * pitch + (pitch - 2) / 2, methods)
    above.tick_params(length=0)
    axes.set_xlim(-1, len(methods) * pitch - 1)
    axes.grid(axis="y", alpha=0.3)
    axes.set_axisbelow(True)
    return figure, axes, places


def _headings(table: Table) -> tuple[list[str], list[str]]:
    conditions = [condition for _, condition in table]
    # The method that ran in the most conditions has them in their proper order.
    methods = [method for method, _ in table]
    fullest = max(methods, key=methods.count)
    ordered = [condition for method, condition in table if method == fullest]
    return list(dict.fromkeys(methods)), list(dict.fromkeys(ordered + conditions))


def spatial_maps(table: Table, measure: Measure, rig: Rig) -> Figure:
    def draw(axes: Axes, errors: Errors) -> None:
        draw_cells(axes, *errors.cells, np.full(2, errors.cell), measure.colours)
        axes.plot(*rig.positions[:, :2].T, "k.", markersize=3)
        axes.set_aspect("equal")

    width, depth = np.ptp(np.concatenate([rig.bounds, rig.positions[:, :2]]), axis=0)
    return _panels(table, measure, draw, 2.1 * np.clip(depth / width, 0.3, 1.2) + 0.55, None)


def polar_maps(table: Table, measure: Measure, rig: Rig) -> Figure:
    sensors = KDTree(rig.positions)
    most = max((errors.states for errors in table.values()), key=len)
    reach = sensors.query(most[:, :3])[0].max()

    def draw(axes: Any, errors: Errors) -> None:
        distance, count = sensors.query(errors.states[:, :3])[0], len(errors.states)
        rings = np.clip(np.sqrt(count / STATES_PER_POLAR_CELL / 2) // 1, 2, 30)
        cell = np.array([np.pi / rings, reach / rings])
        azimuth = (errors.states[:, 3] + cell[0] / 2) % (2 * np.pi) - cell[0] / 2
        places = np.column_stack([azimuth, distance - cell[1] / 2])
        centres, medians = cell_medians(places, errors.values, cell)
        draw_cells(axes, centres + cell * [0, 0.5], medians, cell, measure.colours)
        axes.set_xticks(np.arange(4) * np.pi / 2, ["0", "", "π", ""])
        axes.set_ylim(0, reach)
        axes.set_yticks(MaxNLocator(3).tick_values(0, reach)[1:-1])
        axes.tick_params(pad=-2)
        axes.grid(alpha=0.4)

    return _panels(table, measure, draw, 1.9, "polar")


def _panels(
    table: Table,
    measure: Measure,
    draw: Callable[[Axes, Errors], None],
    height: float,
    projection: str | None,
) -> Figure:
    """A panel per method and condition. Sizes are set in inches: a layout engine takes seconds."""
    methods, conditions = _headings(table)
    rows, legend = -(-len(methods) * len(conditions) // COLUMNS), 0.75
    total = rows * height + legend
    figure = Figure((WIDTH, total))
    for (method, condition), errors in table.items():
        place = methods.index(method) * len(conditions) + conditions.index(condition)
        row, column = divmod(place, COLUMNS)
        bottom, tall = 1 - ((row + 1) * height - 0.25) / total, (height - 0.55) / total
        box = ((column + 0.14) / COLUMNS, bottom, 0.82 / COLUMNS, tall)
        axes = figure.add_axes(box, projection=projection)
        draw(axes, errors)
        axes.set_title(f"{method}, {condition}", fontsize=9, y=1, pad=4)
        axes.tick_params(labelsize=7)
    bar = figure.add_axes((0.3, 0.5 / total, 0.4, 0.12 / total))
    label = f"median {measure.name} ({measure.unit})"
    figure.colorbar(measure.colours, bar, orientation="horizontal", label=label)
    return figure


def snr_table(rig: Rig, states: Array, cell: float) -> Table:
    """The SNR of the middle sensor's channels: their DFT magnitude over that in empty water."""
    sensor = rig.sensors[len(rig.sensors) // 2]
    alone = rig.subset(sensor.channels)
    simulator = WindowSimulator(alone)
    snr = 20 * np.log10(np.abs(simulator.windows(states, (0,)).paper) / simulator.paper_noise)
    return {
        (sensor.name, channel.name[-1]): Errors(states, column, cell)
        for channel, column in zip(alone.channels, snr.T, strict=True)
    }


def time_bars(scores: Sequence[Score]) -> Figure:
    """For one score of each method."""
    figure = Figure((WIDTH, 3.2), layout="constrained")
    prediction, training = figure.subplots(1, 2, width_ratios=(2, 1))
    names, places = [each.method for each in scores], np.arange(len(scores))
    prediction.bar(places - 0.2, [each.seconds[1] for each in scores], 0.4, label="here, one core")
    published = [PREDICTION_SECONDS.get(name, np.nan) for name in names]
    prediction.bar(places + 0.2, published, 0.4, color="silver", label="published, other hardware")
    prediction.set(yscale="log", ylabel="seconds per prediction", xticks=places, xticklabels=names)
    prediction.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    trained = [each for each in scores if each.seconds[0]]
    training.bar([each.method for each in trained], [each.seconds[0] for each in trained])
    training.set(yscale="log", ylabel="seconds of training", visible=bool(trained))
    return figure
