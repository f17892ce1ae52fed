"""Errors of one method or several: by distance, as a distribution, and in ellipses."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import chdtri

from neuromast import Rig
from neuromast.arrays import Array
from neuromast_train.plots.style import COLUMN, LEAST_ERROR, PAGE, plain_ticks
from neuromast_train.scoring import Outcomes

DISTANCE_BINS = 12
LEVELS = np.linspace(0, 1, 201)
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195")
LIMIT_STYLE: dict[str, Any] = {"color": "black", "linestyle": ":", "label": "Cramér-Rao limit"}
Limit = tuple[Array, Array]
"""True states (n, 4), and the error of an ideal method at each."""
Intervals = Callable[[str, Array], Mapping[str, tuple[float, float]]]


def error_by_distance(
    rig: Rig, methods: Mapping[str, Outcomes], limit: Limit | None, intervals: Intervals
) -> Figure:
    """`intervals` is given a method's name and some of its rows, and bounds their figures."""
    figure = Figure(figsize=(PAGE, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    labelled = {name: outcomes[outcomes.labelled] for name, outcomes in methods.items()}
    first = _distance(rig, next(iter(labelled.values())).truth)
    bins = int(np.clip(len(np.unique(first.round(3))) // 4, 4, DISTANCE_BINS))
    edges = np.histogram_bin_edges(first, bins)[1:-1]

    def binned(truth: Array) -> Iterator[tuple[float, Array]]:
        distance = _distance(rig, truth)
        place = np.where(np.isfinite(truth[:, 0]), np.digitize(distance, edges), -1)
        for rows in (place == number for number in np.unique(place[place >= 0])):
            yield 100 * distance[rows].mean(), rows

    for number, (name, outcomes) in enumerate(methods.items()):
        style = _style(number) | {"marker": "os^vD"[number % 5], "markersize": 3, "label": name}
        parts = [
            (x, outcomes[rows].figures(), intervals(name, rows))
            for x, rows in binned(outcomes.truth)
        ]
        for axes, key, unit in ((left, "median_error", 1e3), (right, "valid_share", 100)):
            rows = [(x, own[key], *ends.get(key, [np.nan] * 2)) for x, own, ends in parts]
            x, *values = np.array(rows, float).reshape(-1, 4).T
            middle, low, high = np.maximum(np.multiply(values, unit), LEAST_ERROR)
            axes.plot(x, middle, **style)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
    if limit:
        points = [(x, 1e3 * np.median(limit[1][rows])) for x, rows in binned(limit[0])]
        left.plot(*np.transpose(points), **LIMIT_STYLE)
    label = "distance to the nearest sensor (cm)"
    left.set(xlabel=label, ylabel="median error (mm)")
    if any(outcomes.valid.any() for outcomes in labelled.values()):
        left.set_yscale("log")
        plain_ticks(left.yaxis)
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
    plain_ticks(right.xaxis)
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


def _finished(figure: Figure, labelled: Axes) -> Figure:
    for axes in figure.axes:
        axes.grid(color="0.9", linewidth=0.5)
    figure.legend(*labelled.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure
