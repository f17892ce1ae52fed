"""The study's report: one self-contained page."""

from collections.abc import Sequence
from pathlib import Path

from neuromast.rig import load_preset
from neuromast_train.plots.page import Page
from neuromast_train.study import figures
from neuromast_train.study.conditions import study_rig
from neuromast_train.study.methods import LIMIT
from neuromast_train.study.plan import StudyPlan
from neuromast_train.study.published import PREDICTION_SECONDS, TRAINING_SECONDS, published_areas
from neuromast_train.study.results import Score

VARIED = {
    "data": "the least distance between training states",
    "axes": "the axes that the sensors feel",
    "noise": "the sensors' rms noise, in m/s",
}


def write_report(file: Path, plan: StudyPlan, scores: Sequence[Score]) -> None:
    study, rig = plan.study, study_rig(plan.study.rig)
    page = Page(f"Dipole localisation: the {study.analysis} study")
    _introduce(page, plan)
    _areas(page, scores, rig == study_rig(load_preset("dipole")))
    positions = {(each.method, each.condition.label): each.position for each in scores}
    directions = {(s.method, s.condition.label): s.direction for s in scores if s.direction}
    polar = "against the direction of motion (angle) and the metres to the nearest sensor (radius)"
    for measure, table in ((figures.POSITION, positions), (figures.DIRECTION, directions)):
        name = measure.name
        page.heading(name.capitalize())
        page.figure(
            figures.area_bars(table, measure),
            f"Area in which the median {name} is under each threshold. The dotted line is the "
            "whole region.",
        )
        page.figure(
            figures.box_plots(table, measure),
            f"Box plots of the {name}: quartiles, with whiskers at the 5th and 95th percentiles.",
        )
        page.figure(
            figures.spatial_maps(table, measure, rig),
            f"Spatial maps of the {name}, with x and y in metres. Dots are sensors.",
        )
        page.figure(figures.polar_maps(table, measure, rig), f"Polar maps of the {name}, {polar}.")
    page.heading("Signal-to-noise ratio")
    snr = figures.snr_table(rig, plan.test_states(LIMIT), plan.cell)
    page.figure(
        figures.spatial_maps(snr, figures.SNR, rig),
        "SNR map of the middle sensor at the source frequency, with the rig's own noise.",
    )
    page.figure(figures.polar_maps(snr, figures.SNR, rig), f"The same, {polar}.")
    _times(page, scores)
    page.write(file)


def _introduce(page: Page, plan: StudyPlan) -> None:
    study, source = plan.study, study_rig(plan.study.rig).source
    page.text(
        f"The comparison of Bot, Wolf and van Netten 2021, simulated for "
        f"{Path(study.rig.origin).name}. The conditions vary {VARIED[study.analysis]}. Every "
        f"method is told the source: a sphere of radius {source.radius:g} m that swings "
        f"{source.amplitude:g} m at {source.frequency:g} Hz, with a known phase. The states are "
        f"{'those of the given files' if study.states else 'Poisson-disc samples'}, the cells "
        f"are {plan.cell * 100:g} cm wide, and the seed is {study.seed}. {LIMIT} is the Cramér-Rao "
        "limit: errors drawn from the least covariance that an unbiased method can have."
    )
    if study.quick:
        page.text(
            "This is a quick run, with few states and small networks. It shows the ranking "
            "roughly, and understates the methods that learn."
        )
    if study.trials:
        page.text(f"Hyperparameters are the best of {study.trials} cross-validated trials.")
    for reason, entries in plan.left_out.items():
        reason = reason.removeprefix(f"{study.rig.origin}: ")
        page.text(f"Left out: {', '.join(entries)}, because {reason}.")


def _areas(page: Page, scores: Sequence[Score], paper_rig: bool) -> None:
    page.heading("Areas")
    page.text("Square metres in which the median position error is at most 1 / 3 / 5 / 9 cm.")
    rows = []
    for each in scores:
        row = [each.method, each.condition.label, _slashed(each.position.areas(), ".3f")]
        if paper_rig:
            row.append(_slashed(published_areas(each.method, each.condition), ".2f"))
        rows.append([*row, f"{len(each.position.states):,}", each.hyperparameters])
    header = ["method", "condition", "here", *["published"] * paper_rig, "states", "settings"]
    page.table(header, rows)


def _slashed(areas: Sequence[float], spec: str) -> str:
    return "\N{NO-BREAK SPACE}/\N{NO-BREAK SPACE}".join(format(area, spec) for area in areas)


def _times(page: Page, scores: Sequence[Score]) -> None:
    page.heading("Training and prediction times")
    page.text(
        "Ours are CPU seconds of one core, with the check of each fix's validity included. The "
        "published ones (the paper's table 3) are from different hardware: 12 cores of a 2.6 GHz "
        "Xeon, with MATLAB, for its own array and its largest training set."
    )
    # Each method's first condition among those with the most training data.
    ranked = sorted((each for each in scores if each.job), key=lambda each: each.condition.spacing)
    chosen = [next(s for s in ranked if s.method == m) for m in {s.method: 0 for s in ranked}]

    def seconds(value: float | None) -> str:
        return f"{value:.3g}" if value else ""

    page.table(
        ["method", "condition", "per prediction (s)", "published", "training (s)", "published"],
        [
            [
                *(each.method, each.condition.label),
                *map(seconds, (each.seconds[1], PREDICTION_SECONDS.get(each.method))),
                *map(seconds, (each.seconds[0], TRAINING_SECONDS.get(each.method))),
            ]
            for each in chosen
        ],
    )
    page.figure(figures.time_bars(chosen), "The same times, on a logarithmic scale.")
