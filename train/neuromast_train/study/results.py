"""Score the predictions, and write the study's tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.writing import replacing
from neuromast_train.coverage.bound import bound_errors
from neuromast_train.scoring import POSITION_THRESHOLDS, azimuth_error, cell_medians, position_error
from neuromast_train.study.conditions import Condition
from neuromast_train.study.jobs import Job
from neuromast_train.study.methods import LIMIT
from neuromast_train.study.plan import Entry, StudyPlan
from neuromast_train.tables import write_csv
from neuromast_train.tasks import Result

# In radians. The paper labels its direction areas 0.01π and so on, but computed them at these.
DIRECTION_THRESHOLDS = POSITION_THRESHOLDS


@dataclass
class Errors:
    """One kind of error, for each of some states."""

    states: Array
    values: Array
    cell: float

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        return cell_medians(self.states[:, :2], self.values, self.cell)

    def areas(self, thresholds: Sequence[float] = POSITION_THRESHOLDS) -> list[float]:
        return [float((self.cells[1] <= each).sum() * self.cell**2) for each in thresholds]

    def percentiles(self, *shares: float) -> Array:
        return np.percentile(self.values, shares, method="nearest")


@dataclass
class Score:
    """One method in one condition. The Cramér-Rao limit has position errors alone."""

    method: str
    condition: Condition
    position: Errors
    direction: Errors | None = None
    job: Job | None = None
    result: Result | None = None

    @property
    def seconds(self) -> tuple[float, float]:
        """CPU time of the training, and of one prediction."""
        training, prediction = self.result["seconds"] if self.result else (0.0, 0.0)
        return training, prediction / len(self.position.states)

    @property
    def hyperparameters(self) -> str:
        settings = self.job.settings if self.job else {}
        return " ".join(f"{name}={value:g}" for name, value in settings.items())


def score(plan: StudyPlan, entries: Sequence[Entry], results: Sequence[Result]) -> list[Score]:
    """The limit first, then the methods in the order asked for."""
    scores, states = [], plan.test_states(LIMIT)
    for condition in plan.conditions:
        if any(entry.condition is condition for entry in entries):
            drawn = bound_errors(condition.rig, states, np.random.default_rng((plan.study.seed, 6)))
            scores.append(Score(LIMIT, condition, Errors(states, drawn, plan.cell)))
    for (condition, job), result in zip(entries, results, strict=True):
        predicted, truth = result["predicted"], job.states
        position = Errors(truth, position_error(predicted, truth), plan.cell)
        turned = np.nan_to_num(azimuth_error(predicted[:, 3], truth[:, 3]), nan=np.pi)
        direction = Errors(truth, turned, plan.cell)
        scores.append(Score(job.competitor.name, condition, position, direction, job, result))
    order = [LIMIT, *(competitor.name for competitor in plan.competitors)]
    return sorted(scores, key=lambda each: order.index(each.method))


def write_tables(folder: Path, plan: StudyPlan, scores: Sequence[Score]) -> None:
    """Times have a file of their own, so that results.csv is the same on every run."""
    write_csv(folder / "results.csv", [_result_row(each) for each in scores])
    times: list[dict[str, Any]] = []
    predictions: dict[str, Any] = {}
    for each in scores:
        if each.result is None:
            continue
        training, prediction = each.seconds
        row = {"method": each.method, "condition": each.condition.label}
        times.append(row | {"training_seconds": training, "prediction_seconds": prediction})
        table = np.hstack([each.position.states, each.result["predicted"]])[:, [0, 1, 3, 4, 5, 7]]
        in_given_order = table[np.argsort(plan.original_rows[: len(table)])]
        name = f"{each.method} {each.condition.label}".replace("|", "_or_")
        predictions[name] = in_given_order.astype(np.float32)
    write_csv(folder / "times.csv", times)
    with replacing(folder / "predictions.npz") as draft, draft.open("wb") as stream:
        np.savez(stream, **predictions)


def _result_row(each: Score) -> dict[str, Any]:
    condition, job, position, direction = each.condition, each.job, each.position, each.direction
    row: dict[str, Any] = {"method": each.method, "condition": condition.label}
    for threshold, area in zip(POSITION_THRESHOLDS, position.areas(), strict=True):
        row[f"area_{threshold * 100:.0f}cm"] = area
    row["area_total"] = position.areas([np.inf])[0]
    row["error_median"], row["error_p95"] = position.percentiles(50, 95)
    for threshold in DIRECTION_THRESHOLDS:
        row[f"direction_area_{threshold}rad"] = direction and direction.areas([threshold])[0]
    spread = direction.percentiles(50, 95) if direction else (None, None)
    row["direction_median"], row["direction_p95"] = spread
    return row | {
        "axes": condition.axes,
        "spacing": condition.spacing,
        "noise": condition.noise,
        "test_states": len(position.states),
        "training_states": 0 if job is None or job.training is None else len(job.training),
        "front_end": job and job.front_end,
        "hyperparameters": each.hyperparameters,
    }
