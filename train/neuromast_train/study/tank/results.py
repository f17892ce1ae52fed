"""From the tasks' results to one row per experiment, method and setting."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from neuromast.arrays import Array
from neuromast_train.study.tank.data import NOISE_LEVELS
from neuromast_train.study.tank.trials import PATH_KINDS
from neuromast_train.tasks import Result

COLUMNS = (
    *("experiment", "method", "setting", "folds", "fixes", "valid_share"),
    *("mean_error_cm", "std_error_cm", "median_error_cm", "valid_mean_error_cm"),
)


@dataclass
class Outcome:
    """All folds of one experiment, method and setting."""

    experiment: str
    method: str
    setting: str
    folds: int
    arrays: Result
    curves: list[Array]
    """For a paper's recipe, each fold's validation error after every epoch, in metres."""

    @property
    def errors(self) -> Array:
        """In cm, of every estimate, valid or not."""
        return 100 * np.linalg.norm(self.arrays["position"] - self.arrays["truth"], axis=1)

    def row(self) -> dict[str, object]:
        errors, valid = self.errors, self.arrays["valid"]
        known = errors[np.isfinite(errors)]
        measures = ((np.mean, known), (np.std, known), (np.median, known), (np.mean, errors[valid]))
        figures = [round(float(measure(a)), 3) if len(a) else "" for measure, a in measures]
        head = self.experiment, self.method, self.setting, self.folds, len(errors)
        return dict(zip(COLUMNS, (*head, round(float(valid.mean()), 4), *figures), strict=True))


def outcomes(results: Mapping[str, Result]) -> list[Outcome]:
    folds = defaultdict(list)
    for key, result in results.items():
        folds[tuple(key.split("/")[:3])].append(result)
    found = []
    for (experiment, method, setting), parts in folds.items():
        curves = [part["curve"] for part in parts if "curve" in part]
        names = parts[0].keys() - {"curve"}
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in names}
        subsets: dict[str, Array | slice] = {setting: slice(None)}
        if experiment == "noise":
            subsets = {f"{level:g}": arrays["level"] == level for level in NOISE_LEVELS}
            subsets["all"] = slice(None)
        elif experiment == "paths":
            subsets = {kind: arrays["run"] == number for number, kind in enumerate(PATH_KINDS)}
        for name, rows in subsets.items():
            chosen = {column: array[rows] for column, array in arrays.items()}
            found.append(Outcome(experiment, method, name, len(parts), chosen, curves))
    return found
