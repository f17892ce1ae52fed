"""A calibration's tables, for the terminal and for its report, and the report's plots."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from neuromast import Rig
from neuromast_train.calibration.result import Calibration
from neuromast_train.plots.fixes import TRUTH_COLOUR, WIDTH, scene_figure
from neuromast_train.plots.page import Page

MOST_LABELS = 64
FIX_COLOUR = "#1668b3"


class Listing(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def listings(stated: Rig, result: Calibration) -> list[Listing]:
    """Those that have rows."""
    trials = [
        [trial.term, f"× {trial.change:.2f}", "kept" if trial.kept else "not needed"]
        for trial in result.trials
    ]
    tables = (
        Listing("Explanations tried", ["term", "held-out residual", "verdict"], trials),
        _sensors(stated, result),
        _surroundings(stated, result),
        _places(result),
        _accuracy(result),
    )
    return [table for table in tables if table.rows]


def write_report(stated: Rig, result: Calibration, file: Path) -> None:
    page = Page(f"Calibration of {Path(stated.origin).name}")
    if result.failure:
        page.text(f"The calibration failed: {result.failure}.")
    elif result.text == stated.text:
        page.text("The recordings give no reason to change the rig.")
    for remark in result.remarks:
        page.text(f"Note: {remark}.")
    for sentence in result.undetermined:
        page.text(f"Not determined: {sentence}.")
    if result.after:
        page.figure(
            _places_figure(result),
            "Each place, and where it is located before and after. A fix after calibration uses "
            "corrections that were fitted without that place. Pale fixes are invalid.",
        )
    if result.residuals:
        page.figure(_fit_figure(stated, result), "Error bars are one standard error.")
    for table in reversed(listings(stated, result)):
        page.heading(table.title)
        page.table(table.header, table.rows)
    page.write(file)


def _measured(value: float, error: float, digits: int) -> str:
    return f"{round(value, digits) + 0.0:.{digits}f} ± {error:.{digits}f}" if error else ""


def _sensors(stated: Rig, result: Calibration) -> Listing:
    header = ["channel", "gain factor", "added lag (°)", *(f"turn about {a} (°)" for a in "xyz")]
    header += ["offset", "noise"]
    state, errors = result.corrections, result.errors
    owners, rows = stated.sensor_masks.argmax(axis=0), []
    for k in np.flatnonzero(stated.enabled):
        old, new = stated.channels[k], result.rig.channels[k]
        cells = [""] * 5
        if state and errors:
            angles = np.degrees(
                [[each.lags[k], *each.turns[owners[k]]] for each in (state, errors)]
            )
            scale = np.median(np.abs(state.gains))
            cells = [_measured(state.gains[k], errors.gains[k] * scale, 3)]
            cells += [_measured(value, error, 1) for value, error in angles.T]
            cells[0] = cells[0] or f"{state.gains[k]:.3f}" * bool(state.gains[k] != 1)
            cells[1] = cells[1] or f"{angles[0, 0]:.1f}" * bool(state.lags[k])
        cells.append(f"{new.offset:.6g}" if new.offset != old.offset else "")
        cells.append(f"{new.noise:.3g}" if new.noise != old.noise else "")
        rows.append([old.name, *cells])
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    rows = [[row[column] for column in used] for row in rows if any(row[1:])]
    return Listing("Sensors", [header[column] for column in used], rows)


def _surroundings(stated: Rig, result: Calibration) -> Listing:
    rows, old = [], stated.surroundings.boundaries
    if result.corrections and result.errors:
        planes = zip(result.rig.surroundings.boundaries, result.errors.planes, strict=True)
        for number, (plane, error) in enumerate(planes):
            if error.level:
                before = f"{old[number].level * 1e3:g}" if number < len(old) else "omitted"
                after = _measured(plane.level * 1e3, error.level * 1e3, 1)
                rows.append([f"{plane.kind}, {'xyz'[plane.axis]} (mm)", before, after])
        for axis, value, spread in zip(
            "xyz", result.corrections.shift, result.errors.shift, strict=True
        ):
            if spread:
                rows.append([f"origin, {axis} (mm)", "0", _measured(value * 1e3, spread * 1e3, 1)])
    if result.rig.model_error != stated.model_error:
        rows.append(["model_error", f"{stated.model_error:g}", f"{result.rig.model_error:g}"])
    return Listing("Surroundings and model", ["quantity", "stated", "fitted"], rows)


def _places(result: Calibration) -> Listing:
    rows = []
    for index, share in sorted(result.residuals.items()):
        place, verdict = result.places[index], "left out" if index in result.left_out else ""
        if result.after and (own := result.after.outcomes[result.after.place == index]):
            verdict = f"{np.median(own.error) * 1e3:.1f} mm, {own.valid.mean():.0%} valid"
        truth = place.truth[len(place.truth) // 2, : result.rig.dimensions]
        rows.append([place.name, ", ".join(f"{v:.3f}" for v in truth), f"{share:.1%}", verdict])
    return Listing("Recordings", ["recording", "place (m)", "residual", "held-out fixes"], rows)


def _accuracy(result: Calibration) -> Listing:
    rows = []
    for name, located in (("before", result.before), ("after", result.after)):
        if located:
            figures = located.outcomes.figures()
            errors = (figures[key] for key in ("median_error", "median_error_all"))
            cells = ["-" if error is None else f"{error * 1e3:.2f} mm" for error in errors]
            held = "-" if figures["coverage"] is None else f"{figures['coverage']:.0%}"
            rows.append(
                [name, str(figures["fixes"]), f"{figures['valid_share']:.0%}", *cells, held]
            )
    header = ["", "fixes", "valid", "median error", "with invalid ones", "in ellipse"]
    return Listing("Held-out places", header, rows)


def _places_figure(result: Calibration) -> Figure:
    views = (1, 2)[: result.rig.dimensions - 1]
    figure, panels = scene_figure(result.rig, views)
    for axes, up in zip(panels, views, strict=True):
        plane, limits = [0, up], axes.axis()
        stages = (("before", result.before, "0.45"), ("after", result.after, FIX_COLOUR))
        for label, located, colour in stages:
            if located:
                outcomes = located.outcomes[:: 1 + len(located.place) // 1000]
                truth = outcomes.truth[:, plane]
                found = truth + outcomes.offset[:, plane]
                links = list(np.stack([truth, found], axis=1))
                axes.add_collection(LineCollection(links, colors=colour, linewidths=0.5, alpha=0.5))
                axes.plot(*found[~outcomes.valid].T, ".", color=colour, alpha=0.4)
                axes.plot(*found[outcomes.valid].T, ".", color=colour, label=label, zorder=6)
        middles = np.array([place.truth[len(place.truth) // 2, plane] for place in result.places])
        axes.plot(*middles.T, "+", color=TRUTH_COLOUR, markersize=9, label="stated place", zorder=5)
        if result.left_out:
            bad = middles[result.left_out].T
            axes.plot(
                *bad, "o", color=TRUTH_COLOUR, fillstyle="none", markersize=13, label="left out"
            )
        axes.axis(limits)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure


def _fit_figure(stated: Rig, result: Calibration) -> Figure:
    state, errors, on = result.corrections, result.errors, stated.enabled
    assert state is not None
    assert errors is not None
    series = [
        ("gain factor", state.gains, errors.gains * np.median(np.abs(state.gains))),
        ("added lag (°)", np.degrees(state.lags), np.degrees(errors.lags)),
    ]
    series = [each for each in series if each[2].any()]
    figure = Figure(figsize=(WIDTH, 2.8 + 2.2 * len(series)), layout="constrained")
    first, *panels = figure.subplots(1 + len(series), squeeze=False)[:, 0]
    indices = sorted(result.residuals)
    colours = [TRUTH_COLOUR if index in result.left_out else FIX_COLOUR for index in indices]
    first.bar(range(len(indices)), [100 * result.residuals[k] for k in indices], color=colours)
    first.set(yscale="log", ylabel="held-out residual (%)")
    # A file's name may hold bytes that are no text, which Matplotlib cannot draw.
    files = (Path(result.places[index].name).name for index in indices)
    labels = [[name.encode(errors="replace").decode() for name in files]]
    for axes, (label, values, spread) in zip(panels, series, strict=True):
        axes.errorbar(
            range(on.sum()), values[on], spread[on], fmt="o", color=FIX_COLOUR, markersize=4
        )
        axes.set_ylabel(label)
        axes.grid(color="0.9")
        labels.append(np.array(stated.channel_names)[on].tolist())
    for axes, names in zip((first, *panels), labels, strict=True):
        if len(names) <= MOST_LABELS:
            axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
    return figure
