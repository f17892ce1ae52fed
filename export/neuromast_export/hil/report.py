"""A run's results as a table, as JUnit XML and as a page with plots."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from junit_xml import TestCase, TestSuite, to_xml_report_string
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from neuromast import Rig
from neuromast.writing import write_text
from neuromast_export.hil.judge import ScenarioResult
from neuromast_train.plots.page import Page

HEADER = (
    *("method", "scenario", "valid", "median error", "most from host"),
    *("median latency", "lost frames", "result"),
)


def rows(results: Sequence[ScenarioResult]) -> list[tuple[str, ...]]:
    return [
        (
            *(result.method, result.scenario),
            f"{result.fixes.valid.sum()}/{len(result.fixes)}" if result.fixes else "",
            _thousandths(result.errors, np.median, "{:.2f} mm"),
            _thousandths(result.apart, np.max, "{:.4f} mm"),
            _thousandths(result.latencies, np.median, "{:.2f} ms"),
            str(result.lost_frames) if result.fixes else "",
            "FAIL" if result.failures else "pass",
        )
        for result in results
    ]


def _thousandths(values: ArrayLike, summary: Callable[..., float], layout: str) -> str:
    return layout.format(1e3 * summary(values)) if np.size(values) else ""


def failure_lines(results: Sequence[ScenarioResult]) -> list[str]:
    return [f"{r.method}, {r.scenario}: {text}" for r in results for text in r.failures]


def write_junit(title: str, results: Sequence[ScenarioResult], file: Path) -> None:
    cases = []
    for result, row in zip(results, rows(results), strict=True):
        figures = ", ".join(f"{k}: {v}" for k, v in zip(HEADER[2:], row[2:], strict=True) if v)
        cases.append(TestCase(result.scenario, result.method, result.seconds, figures))
        if result.failures:
            cases[-1].add_failure_info("; ".join(result.failures))
    write_text(file, to_xml_report_string([TestSuite(title, cases)]))


def write_page(title: str, rig: Rig, results: Sequence[ScenarioResult], file: Path) -> None:
    page, failures = Page(title), failure_lines(results)
    recorded = " and ".join(dict.fromkeys(result.method for result in results if result.recorded))
    origin = f"For {recorded}, the samples are held-out recordings. Other" if recorded else "The"
    page.text(
        f"{'Failed' if failures else 'Passed'}. {origin} samples are simulated. Errors are those "
        "of valid fixes. Latency runs from sending a fix's last frame to receiving the fix."
    )
    for line in failures:
        page.text(line)
    page.table(HEADER, rows(results))
    for result in results:
        if result.scenario == "sweep" and result.fixes:
            page.heading(result.method)
            page.figure(_sweep_figure(rig, result), f"The sweep with {result.method}.")
    page.write(file)


def _sweep_figure(rig: Rig, result: ScenarioResult) -> Figure:
    assert result.fixes is not None
    figure = Figure(figsize=(9.5, 6.2), layout="constrained")
    panels = figure.subplot_mosaic(
        [["map"] * 3, ["error", "host", "latency"]], height_ratios=[2, 1]
    )
    valid, axes = result.fixes.valid, panels["map"]
    truth, found = result.truth[:, :2], result.fixes.position[valid, :2]
    axes.add_collection(LineCollection(list(np.stack([truth[valid], found], 1)), colors="0.6"))
    axes.plot(*truth[valid].T, "o", color="0.4", fillstyle="none", label="truth")
    axes.plot(*found.T, ".", color="C0", label="the target's fix")
    axes.plot(*truth[~valid].T, "x", color="C3", label="truth, with no valid fix")
    axes.plot(*rig.positions[rig.enabled, :2].T, "k^", label="sensor")
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    for name, values, label in (
        ("error", result.errors, "error (mm)"),
        ("host", result.apart * 1e3, "from the host (µm)"),
        ("latency", np.array(result.latencies), "latency (ms)"),
    ):
        if len(values):
            panels[name].ecdf(1e3 * values[np.isfinite(values)])
        panels[name].set(xlabel=label, ylabel="share of fixes", ylim=(0, 1.02))
    return figure
