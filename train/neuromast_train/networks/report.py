"""Plots of a model on its held-out paths."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neuromast.arrays import Array
from neuromast.rig import Rig
from neuromast.writing import replacing
from neuromast_train.networks.store import PLOTS, REPORT
from neuromast_train.plots.maps import error_maps
from neuromast_train.plots.page import Page

CM = 100
MOST_PATH_FIXES = 2000


def _draw_tank(axes: Axes, rig: Rig) -> None:
    (left, near), (right, far) = CM * rig.bounds[:, :2]
    axes.plot([left, right, right, left, left], [near, near, far, far, near], color="0.6", lw=0.8)
    axes.plot(*(CM * rig.positions[rig.enabled, :2].T), "k^", markersize=5)
    axes.set(xlabel="x (cm)", ylabel="y (cm)", aspect="equal")


def _figure(rig: Rig, panels: int = 1) -> Figure:
    width, height = np.ptp(np.vstack([rig.bounds[:, :2], rig.positions[:, :2]]), axis=0)
    tall = np.clip(7 * height / width, 1.5, 5) + 1
    return Figure((9, panels * tall), layout="constrained")


def sample_path(rig: Rig, truth: Array, estimates: Mapping[str, Array]) -> Figure:
    """One run from above, and each coordinate fix by fix. NaN rows are left out."""
    figure, rows = _figure(rig, 2), slice(MOST_PATH_FIXES)
    axes = figure.subplot_mosaic("aa;xy")
    _draw_tank(axes["a"], rig)
    for name, places in {"truth": truth, **estimates}.items():
        style = "." if name != "truth" else "k+" if rig.source.may_rest else "k-"
        axes["a"].plot(*(CM * places[rows, :2].T), style, label=name, markersize=5)
        for column, axis in enumerate("xy"):
            axes[axis].plot(CM * places[rows, column], style, markersize=4)
            axes[axis].set(xlabel="fix", ylabel=f"{axis} (cm)")
    figure.legend(*axes["a"].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def learning_curve(curve: Sequence[Sequence[float]], unit: str) -> Figure:
    figure = Figure((7, 3.5), layout="constrained")
    axes, (done, errors) = figure.subplots(), np.transpose(curve)
    axes.plot(done, CM * errors, ".-")
    axes.set(xlabel=unit, ylabel="mean validation error (cm)", ylim=(0, None))
    axes.grid(alpha=0.3)
    return figure


def summary(description: Mapping[str, Any]) -> list[str]:
    """The held-out figures and the notes, as sentences."""
    found, data = description["held_out"], description["trained_on"]
    data = "simulated" if data == "simulator" else "recorded"
    if found["mean_error"] is None:
        return ["No held-out fix was valid; train longer or on more runs.", *description["notes"]]
    lines = [
        f"Held-out mean error: {CM * found['mean_error']:.2f} cm (median "
        f"{CM * found['median_error']:.2f} cm), on {found['fixes']:,} {data} fixes."
    ]
    if "valid_share" in found:
        lines.append(
            f"{found['valid_share']:.1%} of them are valid, and the errors are of those. "
            f"The 95% ellipse holds the truth in {found['coverage']:.1%}."
        )
    if "wrong" in found:
        lines.append(
            f"The rms error is {CM * found['rms_error']:.2f} cm, and 95% are within "
            f"{CM * found['p95_error']:.2f} cm. Off by both 4σ and 1 cm: {found['wrong']:,}."
        )
    return lines + description["notes"]


def write_report(
    folder: Path,
    rig: Rig,
    description: Mapping[str, Any],
    truth: Array,
    position: Array,
    example: slice | Array,
) -> None:
    """The three plots, and a page with them all. An invalid fix has NaN for its position."""
    name, size = description["name"], rig.dimensions
    errors = np.linalg.norm(position[:, :size] - truth[:, :size], axis=1)
    unit = description["curve_unit"]
    figures = {
        "Error of the valid fixes.": error_maps(rig, {name: (truth, errors)}),
        "Held-out truth and its valid fixes.": sample_path(
            rig, truth[example], {name: position[example]}
        ),
        "Error on the validation paths while training, invalid fixes included.": learning_curve(
            description["curve"], unit
        ),
    }
    page = Page(f"Neuromast {name}")
    for line in summary(description):
        page.text(line)
    for file, (caption, figure) in zip(PLOTS, figures.items(), strict=True):
        with replacing(folder / file) as draft:
            figure.savefig(draft, dpi=110, bbox_inches="tight")
        page.image((folder / file).read_bytes(), caption)
    page.write(folder / REPORT)
