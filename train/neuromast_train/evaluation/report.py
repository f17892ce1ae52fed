"""The report of an evaluation: one page, and its figures as files for a paper."""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from neuromast.arrays import Array
from neuromast.writing import replacing
from neuromast_train.evaluation import tables
from neuromast_train.evaluation.findings import Finding
from neuromast_train.evaluation.intervals import ENOUGH_GROUPS, confidence_intervals
from neuromast_train.evaluation.outputs import FIGURE_SUFFIXES, REPORT
from neuromast_train.evaluation.own_velocity import CAPTION, HEADER
from neuromast_train.evaluation.results import Evaluation
from neuromast_train.plots import errors
from neuromast_train.plots.maps import error_maps
from neuromast_train.plots.own_velocity import own_velocity_figure
from neuromast_train.plots.page import Page
from neuromast_train.plots.style import PAPER_STYLE

PRINT_DPI, SCREEN_DPI = 300, 140


def write_report(evaluation: Evaluation, findings: Sequence[Finding], folder: Path) -> None:
    page = Page(f"Neuromast evaluation: {evaluation.rig.origin}")
    for failure in evaluation.failures:
        page.alert(f"Left out: {failure}")
    if evaluation.methods:
        _add_sources(page, evaluation, findings, folder)
    if own := evaluation.own:
        page.heading("Own velocity")
        page.text(CAPTION)
        page.table(HEADER, [own.cells("all recordings")])
        for advice in own.advice():
            page.alert(f"{advice[0].upper()}{advice[1:]}.")
        draw = partial(own_velocity_figure, own.truth, own.velocity, own.covariance)
        with matplotlib.rc_context(PAPER_STYLE):
            _add_figure(page, folder, "own_velocity", draw, "The own velocity and its truth.")
    page.write(folder / REPORT)


def _add_sources(
    page: Page, evaluation: Evaluation, findings: Sequence[Finding], folder: Path
) -> None:
    rig, first = evaluation.rig, evaluation.methods[0]
    count = len(first.by_recording)
    page.text(
        f"Each method gave {first.figures['fixes']:,} fixes with truth and "
        f"{first.figures['empty_fixes']:,} in empty water, on {count:,} "
        f"recording{'s' * (count != 1)}. The rig has {rig.enabled.sum()} channels at "
        f"{rig.sample_rate:g} Hz, and a {rig.source.kind} source."
    )
    page.heading("Findings")
    for mistake in evaluation.mistakes:
        page.alert(f"{mistake[0].upper()}{mistake[1:]}.")
    for finding in findings:
        if finding.failed:
            page.alert(f"{finding.method}: {finding.verdict}", finding.advice)
        else:
            page.text(f"{finding.method}: {finding.verdict}")
    _add_tables(page, evaluation)
    page.heading("Figures")
    with matplotlib.rc_context(PAPER_STYLE):
        _add_figures(page, evaluation, folder)
    page.heading("The worst recordings")
    for method in evaluation.methods:
        page.text(f"{method.name}, by wrong and false fixes and then by error:")
        page.table(*tables.worst_table(evaluation, method))
    page.heading("Notes")
    for note in evaluation.notes:
        page.text(note)


def _add_tables(page: Page, evaluation: Evaluation) -> None:
    groups = evaluation.methods[0].groups
    rough = " With so few, they are too narrow." * (groups.with_truth < ENOUGH_GROUPS)
    page.heading("Accuracy")
    page.text(
        "The valid fixes' median position error, its Cramér-Rao limit, their rms and 95th "
        "percentile error, and their "
        "median direction error. In brackets are 95% confidence intervals, from resampling the "
        f"{groups.with_truth:,} {groups.kind}.{rough}"
    )
    accuracy = ("median_error", "limit_median_error", "rms_error", "p95_error", "direction_error")
    page.table(*tables.figure_table(evaluation, "valid_share", *accuracy))
    page.text("The same fixes by their mean, and all estimates, whether or not they are valid:")
    page.table(*tables.figure_table(evaluation, "mean_error", "median_error_all", "mean_error_all"))
    page.heading("Trust")
    page.text(
        "A wrong fix is valid, and off by both 4σ and 1 cm. A false fix is valid in empty water."
    )
    empty = ("false_fixes", "false_alarm_share") * bool(
        evaluation.methods[0].figures["empty_fixes"]
    )
    page.table(*tables.figure_table(evaluation, "coverage", "wrong", "wrong_share", *empty))
    if evaluation.methods[0].several:
        page.text(
            "In each interval, fixes are paired with sources by the least total distance. A source "
            "is found if its fix is valid and not wrong. A ghost is a valid fix left over."
        )
        page.table(*tables.figure_table(evaluation, "found_share", "ghosts", "ghost_share"))
    header, rows = tables.reason_table(evaluation)
    if rows:
        page.text("Why fixes were invalid while there was a source:")
        page.table(header, rows)


def _add_figures(page: Page, evaluation: Evaluation, folder: Path) -> None:
    rig = evaluation.rig
    outcomes = {method.name: method.trial.outcomes for method in evaluation.methods}
    limited = next((method for method in evaluation.methods if method.limit), None)
    limit = limited.limit if limited else None
    where = f" The limit is at the places of {limited.name}'s valid fixes." if limited else ""
    groups = {method.name: method.groups.numbers for method in evaluation.methods}

    def intervals(name: str, rows: Array) -> dict[str, tuple[float, float]]:
        shown = "median_error", "valid_share"
        return confidence_intervals(outcomes[name][rows], groups[name][rows], *shown)

    figures: dict[str, tuple[Callable[[], Figure], str]] = {
        "error_maps": (
            lambda: error_maps(rig, {name: own.mapped for name, own in outcomes.items()}),
            "The median error of the valid fixes, at the source's true position.",
        ),
        "error_by_distance": (
            lambda: errors.error_by_distance(rig, outcomes, limit, intervals),
            f"The valid fixes' median error and share by distance, with 95% intervals.{where}",
        ),
        "error_distribution": (
            lambda: errors.error_distribution(outcomes, limit),
            f"The share of fixes within each error.{where}",
        ),
        "ellipse_coverage": (
            lambda: errors.ellipse_coverage(outcomes),
            "How often an ellipse of each level holds the truth. Below the diagonal, a method is "
            "too sure of itself.",
        ),
    }
    for name, (draw, caption) in figures.items():
        _add_figure(page, folder, name, draw, caption)


def _add_figure(
    page: Page, folder: Path, name: str, draw: Callable[[], Figure], caption: str
) -> None:
    figure = draw()
    # The layout is the slow part, so it is worked out once for both files.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    box = figure.get_tightbbox().padded(0.03)
    for suffix in FIGURE_SUFFIXES:
        with replacing(folder / f"{name}{suffix}") as draft:
            figure.savefig(draft, dpi=PRINT_DPI, bbox_inches=box)
    png = (folder / f"{name}.png").read_bytes()
    page.image(png, f"{caption} ({name}.pdf and .png)", round(box.width * SCREEN_DPI))
    # A figure's pixels are held in reference cycles.
    del figure
    gc.collect()
