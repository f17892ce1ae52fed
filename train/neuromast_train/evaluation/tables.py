"""An evaluation's figures as text, for the terminal and the report."""

import math
from collections.abc import Callable
from typing import Any

from neuromast_train.evaluation.results import Evaluation, MethodResult

WORST_RECORDINGS = 10
Table = tuple[list[str], list[list[str]]]


def millimetres(metres: float) -> str:
    return f"{metres * 1e3:.3g}" if metres < 0.9995 else f"{metres * 1e3:,.0f}"


def percent(share: float) -> str:
    return f"{share * 100:.1f}" if not 0 < share < 0.001 else f"{share * 100:.2g}"


FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "valid_share": ("valid (%)", percent),
    "median_error": ("median (mm)", millimetres),
    "rms_error": ("rms (mm)", millimetres),
    "p95_error": ("95% (mm)", millimetres),
    "mean_error": ("mean (mm)", millimetres),
    "limit_median_error": ("limit (mm)", millimetres),
    "direction_error": ("direction (°)", lambda angle: f"{math.degrees(angle):.3g}"),
    "coverage": ("in ellipse (%)", percent),
    "fixes": ("fixes", "{:,}".format),
    "wrong": ("wrong", "{:,}".format),
    "wrong_share": ("wrong (%)", percent),
    "empty_fixes": ("fixes in empty water", "{:,}".format),
    "false_fixes": ("false", "{:,}".format),
    "false_alarm_share": ("false (%)", percent),
    "found_share": ("found (%)", percent),
    "ghosts": ("ghosts", "{:,}".format),
    "ghost_share": ("ghosts (%)", percent),
    "median_error_all": ("median of all (mm)", millimetres),
    "mean_error_all": ("mean of all (mm)", millimetres),
}


def figure_table(evaluation: Evaluation, *names: str, intervals: bool = True) -> Table:
    """A row per method. A figure that no method has is left out."""
    methods = evaluation.methods
    kept = [name for name in names if any(m.figures[name] is not None for m in methods)]

    def cell(method: MethodResult, name: str) -> str:
        text = _shown(method.figures, name)
        if intervals and name in method.intervals:
            text += " ({} to {})".format(*map(FIGURES[name][1], method.intervals[name]))
        return text

    header = ["method", *(FIGURES[name][0] for name in kept)]
    return header, [[m.name, *(cell(m, name) for name in kept)] for m in methods]


def reason_table(evaluation: Evaluation) -> Table:
    methods = evaluation.methods
    reasons = sum((method.reasons for method in methods[1:]), methods[0].reasons)
    rows = [[text, *(f"{m.reasons[text]:,}" for m in methods)] for text, _ in reasons.most_common()]
    return ["reason", *(method.name for method in methods)], rows


def worst_table(evaluation: Evaluation, method: MethodResult) -> Table:
    """First those with wrong or false fixes, then by the error of all estimates."""
    names = ["fixes", "valid_share", "median_error", "median_error_all", "coverage", "wrong"]
    names += [name for name in ("false_fixes", "ghosts") if method.figures[name]]

    def badness(figures: dict[str, Any]) -> tuple[int, float]:
        error = figures["median_error_all"]
        unknown = math.inf if figures["fixes"] else 0.0
        faults = figures["wrong"] + figures["false_fixes"] + figures["ghosts"]
        return faults, unknown if error is None else error

    worst = sorted(method.by_recording.items(), key=lambda item: badness(item[1]), reverse=True)
    rows = [
        [str(evaluation.files[number]), *(_shown(figures, name) for name in names)]
        for number, figures in worst[:WORST_RECORDINGS]
        if figures["fixes"] or figures["false_fixes"]
    ]
    return ["recording", *(FIGURES[name][0] for name in names)], rows


def as_lines(table: Table) -> list[str]:
    rows = [table[0], *table[1]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]


def _shown(figures: dict[str, Any], name: str) -> str:
    return "-" if figures[name] is None else FIGURES[name][1](figures[name])
