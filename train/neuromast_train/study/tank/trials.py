"""The tank study's tasks. Each trains a method if need be, and locates on unseen runs.

A task's result has these arrays, with a row for each estimate:

- `position` and `truth`, (n, dimensions), in metres, and `valid`
- `run`: the number of its test run or, from `paths_trial`, of its kind of path
- `level`: its run's added noise, where the method was trained on a fold

`paper_trial` adds `curve`, the validation error after each epoch.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neuromast import Locator
from neuromast.fixes import Fixes
from neuromast.methods.base import Method
from neuromast.recordings import Run
from neuromast.rig import Rig
from neuromast_train.baselines.wolf import Recipe, cut_windows, fit_recipe
from neuromast_train.networks import train_network
from neuromast_train.networks.data.clips import clip_of
from neuromast_train.networks.data.corpus import Corpus
from neuromast_train.networks.training import train_on
from neuromast_train.simulator.tank import TankOptions, moving_runs
from neuromast_train.study.tank.data import DataSet
from neuromast_train.tasks import Result

PATH_KINDS = {
    "straight": TankOptions(),
    "curved": TankOptions(curved=True),
    "curved, other speeds and sizes": TankOptions(
        curved=True, varying_speed=True, varying_size=True
    ),
    "straight, ideal tank": TankOptions(ideal=True),
    "curved, ideal tank": TankOptions(curved=True, ideal=True),
}


def paper_trial(data: DataSet, fold: int, recipe: Recipe) -> Result:
    """One of the paper's networks. These have no test of validity, so every estimate counts."""
    rig, runs = data.rig, data.fold(fold)
    train = cut_windows(rig, runs.train, recipe, recipe.stride)
    validation = cut_windows(rig, runs.validation, recipe, recipe.stride)
    test = cut_windows(rig, runs.test, recipe)
    levels = runs.noise_levels[test.run]
    del runs  # Training needs the memory.
    fitted = fit_recipe(rig, recipe, train, validation, data.seed)
    return {
        "position": fitted.predict(test.inputs),
        "truth": test.truth,
        "valid": np.ones(len(test.truth), bool),
        "run": test.run,
        "level": levels,
        "curve": np.array(fitted.curve),
    }


def network_trial(data: DataSet, fold: int, name: str, effort: float, recipe: Recipe) -> Result:
    """One of our networks, trained on the fold's runs as it would be on a user's recordings.

    It is scored at the time steps of the paper's `recipe`.
    """
    rig, runs = data.rig, data.fold(fold)
    train, validation, test = (
        [clip_of(rig, run) for run in part] for part in (runs.train, runs.validation, runs.test)
    )
    with tempfile.TemporaryDirectory() as folder:
        corpus = Corpus(train, validation, test, "recordings")
        trained = train_on(rig, name, Path(folder), corpus, data.seed, effort)
    result = at_paper_steps(Locator(rig, trained.method(rig)), runs.test, recipe)
    return result | {"level": runs.noise_levels[result["run"]]}


def solver_trial(data: DataSet, fold: int, name: str, recipe: Recipe) -> Result:
    """A solver, which needs no training, on the fold's test runs at the `recipe`'s time steps."""
    return at_paper_steps(Locator(data.rig, name), data.fold(fold).test, recipe)


def paths_trial(rig: Rig, seed: int, name: str, effort: float, count: int) -> Result:
    """A method as it ships, on `count` runs of each kind of path."""
    method: Method | str = name
    if name in ("lstm", "elm"):
        with tempfile.TemporaryDirectory() as folder:
            method = train_network(rig, name, folder, seed=seed, effort=effort).method(rig)
    locator, parts = Locator(rig, method), []
    for kind, options in enumerate(PATH_KINDS.values()):
        for run in moving_runs(rig, count, seed + 1, options):
            fixes, clip = locator.locate(run.samples), clip_of(rig, run)
            columns = {
                "position": fixes.position[:, : rig.dimensions],
                "truth": clip.truth[:, : rig.dimensions],
                "valid": fixes.valid,
                "run": np.full(len(fixes), kind),
            }
            parts.append({key: column[clip.labelled] for key, column in columns.items()})
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def at_paper_steps(locator: Locator, runs: Sequence[Run], recipe: Recipe) -> Result:
    """The fixes that end where the recipe's windows do, so that both are scored at the same times.

    The recipe must downsample as the rig does.
    """
    rig = locator.rig
    windows = cut_windows(rig, runs, recipe)
    fixes_by_run = [locator.locate(run.samples) for run in runs]
    first_of_run = np.cumsum([0, *map(len, fixes_by_run)])
    number_in_run = np.rint((windows.end + 1) / rig.samples_per_fix).astype(int) - 1
    fixes = Fixes.join(fixes_by_run)[first_of_run[windows.run] + number_in_run]
    return {
        "position": fixes.position[:, : rig.dimensions],
        "truth": windows.truth,
        "valid": fixes.valid,
        "run": windows.run,
    }
