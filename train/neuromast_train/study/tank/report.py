"""The tank study's page, with the kinds of figure of Wolf 2019."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from neuromast.rig import Rig
from neuromast_train.networks.report import sample_path
from neuromast_train.plots.maps import error_maps
from neuromast_train.plots.page import Page
from neuromast_train.study.tank.data import NOISE_LEVELS
from neuromast_train.study.tank.plan import COMPARED_ELM, FULL, Size
from neuromast_train.study.tank.results import Outcome

PUBLISHED = {"paper-lstm": "0.72 ± 1.04", "paper-elm": "4.27 ± 3.33"}
PUBLISHED_NOISE = {
    "paper-lstm": (0.55, 0.57, 0.58, 0.57, 0.61, 0.66, 0.71, 0.82, 1.10, 0.69),
    "paper-elm": (1.75, 1.74, 1.92, 2.34, 3.00, 3.46, 3.89, 4.70, 5.64, 3.16),
}
"""Table 3's means in cm, and then their average."""
DRAWN = ("paper-lstm", "paper-elm", "lstm")


def write_report(file: Path, rig: Rig, size: Size, found: list[Outcome]) -> None:
    page = Page("The tank study")
    page.text(
        "The experiments of Wolf, Warmelink and van Netten 2019, on the simulator. The published "
        "figures were measured in a real tank, so they are from different data. The paper- methods "
        "are its recipes, which look ahead; the others are causal. Networks run in float here."
    )
    page.text(
        f"{size.paths} paths, each run {2 * size.repeats} times, split by path; {size.folds} of "
        f"5 folds; {round(COMPARED_ELM.nodes * size.elm_share):,} nodes in the paper's ELM."
        + " This is a quick run: every network is undertrained."
        * (size.effort < FULL.effort)
    )
    sections: dict[str, Callable[[Page, list[Outcome]], None]] = {
        "comparison": partial(_comparison, rig),
        "paths": _paths,
        "noise": _noise,
        "sweep": _sweeps,
    }
    for experiment, section in sections.items():
        if experiment in size.experiments:
            section(page, [outcome for outcome in found if outcome.experiment == experiment])
    page.write(file)


def _paths(page: Page, found: list[Outcome]) -> None:
    page.heading("Straight and curved paths")
    page.text("Each method as it ships, over all the time that the sphere moves.")
    rows = (outcome.row() for outcome in sorted(found, key=lambda o: o.setting))
    page.table(
        ("Paths", "Method", "Valid", "Mean error of valid fixes (cm)"),
        (
            (r["setting"], r["method"], f"{r['valid_share']:.1%}", r["valid_mean_error_cm"])
            for r in rows
        ),
    )


def _sweeps(page: Page, found: list[Outcome]) -> None:
    for method, table in (("paper-lstm", 1), ("paper-elm", 2)):
        if settings := [outcome for outcome in found if outcome.method == method]:
            page.heading(f"The sweep of table {table}: {method}")
            caption = "Mean error with one setting changed from the table's default, on one fold."
            page.figure(_sweep(settings), caption)


def _spread(outcome: Outcome) -> str:
    row = outcome.row()
    mean, deviation = row["mean_error_cm"], row["std_error_cm"]
    return (
        "none" if mean == "" else f"{mean:.2f}\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}{deviation:.2f}"
    )


def _comparison(rig: Rig, page: Page, found: list[Outcome]) -> None:
    page.heading("Comparison")
    page.text("The same runs and time steps for all. Errors count invalid fixes too.")
    page.table(
        ("Method", "Simulated error (cm)", "Valid", "Published, measured (cm)"),
        (
            (o.method, _spread(o), f"{o.arrays['valid'].mean():.1%}", PUBLISHED.get(o.method, ""))
            for o in found
        ),
    )
    drawn = [outcome for outcome in found if outcome.method in DRAWN]
    runs = drawn[0].arrays["run"]
    first = slice(int(np.argmax(np.r_[runs, -1] != runs[0])))
    paths = {o.method: o.arrays["position"][first] for o in drawn}
    page.figure(sample_path(rig, drawn[0].arrays["truth"][first], paths), "One run, as figure 4.")
    maps = {o.method: (o.arrays["truth"], o.errors / 100) for o in drawn}
    page.figure(error_maps(rig, maps), "Error over the region, as figure 5.")
    figure = Figure((8, 3.5), layout="constrained")
    axes = figure.subplots()
    for outcome in drawn:
        axes.hist(
            outcome.errors, 100, range=(0, 15), density=True, histtype="step", label=outcome.method
        )
    axes.set(xlabel="error (cm)", ylabel="density (1/cm)")
    axes.legend()
    page.figure(figure, "The errors' distribution, as figure 6a.")
    for outcome in drawn:
        if outcome.method == "paper-lstm":
            caption = "The paper's LSTM as it learns. It keeps the weights of its best epoch."
            page.figure(_learning_curves(outcome), caption)


def _learning_curves(outcome: Outcome) -> Figure:
    figure = Figure((8, 3.5), layout="constrained")
    axes = figure.subplots()
    for fold, curve in enumerate(outcome.curves, 1):
        axes.plot(np.arange(1, len(curve) + 1), 100 * curve, ".-", label=f"fold {fold}")
    axes.set(xlabel="epoch", ylabel="validation error (cm)", ylim=(0, None))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.legend()
    return figure


def _noise(page: Page, found: list[Outcome]) -> None:
    page.heading("Added noise")
    page.text("Two paths beside the array, with empty water added at nine levels. Errors in cm.")
    methods = list(dict.fromkeys(outcome.method for outcome in found))
    by_method = [[o for o in found if o.method == method] for method in methods]
    levels = zip(
        zip(*by_method, strict=True), zip(*PUBLISHED_NOISE.values(), strict=True), strict=True
    )
    page.table(
        ("Level", *methods, *(f"{name}, published" for name in PUBLISHED_NOISE)),
        ((ours[0].setting, *map(_spread, ours), *published) for ours, published in levels),
    )
    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    for method, series in zip(methods, by_method, strict=True):
        if method in DRAWN:
            bands = np.transpose(
                [np.nanpercentile(o.errors, [10, 25, 50, 75, 90]) for o in series[:-1]]
            )
            (line,) = axes.plot(NOISE_LEVELS, bands[2], ".-", label=method)
            for low, high in (bands[[0, 4]], bands[[1, 3]]):
                axes.fill_between(NOISE_LEVELS, low, high, color=line.get_color(), alpha=0.12)
    axes.set(xlabel="noise level", ylabel="error (cm)", yscale="log")
    axes.legend()
    page.figure(figure, "The median, and the 10, 25, 75 and 90% levels, as figure 6b.")


def _sweep(found: list[Outcome]) -> Figure:
    figure = Figure((8, 1 + 0.22 * len(found)), layout="constrained")
    axes, means = figure.subplots(), [float(np.mean(outcome.errors)) for outcome in found]
    groups = [outcome.setting.split("=")[0] for outcome in found]
    names = [o.setting + " (diverged)" * bool(np.isnan(o.errors).any()) for o in found]
    colours = [f"C{list(dict.fromkeys(groups)).index(group)}" for group in groups]
    axes.bar_label(axes.barh(names, means, color=colours), fmt="%.2f", padding=2)
    axes.axvline(means[0], color="0.4", lw=0.8)
    axes.set(xlabel="mean error (cm)", xmargin=0.1, ylim=(len(found), -1))
    return figure
