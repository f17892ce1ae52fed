"""One task of the tank study each: simulate, train, and locate on runs that were held out."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neuromast import Locator
from neuromast.arrays import Array
from neuromast.fixes import Fixes
from neuromast.methods.base import Method
from neuromast.recordings import Run
from neuromast.rig import Rig
from neuromast_train.baselines import wolf
from neuromast_train.networks import train_network
from neuromast_train.networks.clips import clip_of
from neuromast_train.networks.corpus import Corpus
from neuromast_train.networks.training import train_on
from neuromast_train.simulator.tank import Tank, TankOptions, moving_runs, repeated_runs
from neuromast_train.simulator.tank_paths import PATH_POINTS

Result = dict[str, Array]
FOLDS = 5
NOISE_LEVELS = (0.0, 0.1, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
NOISE_DISTANCES = (1 / 9.5, 3 / 9.5)
"""The paper's 6.15 and 8.15 cm, as shares of the way across its region."""
PATH_KINDS = {
    "straight": TankOptions(),
    "curved": TankOptions(curved=True),
    "curved, other speeds and sizes": TankOptions(True, True, varying_size=True),
    "straight, ideal tank": TankOptions(ideal=True),
    "curved, ideal tank": TankOptions(curved=True, ideal=True),
}


@dataclass(frozen=True)
class Data:
    """Settles a data set. With `noisy`, it is that of the paper's section 3.4."""

    rig: Rig
    seed: int
    paths: int
    repeats: int
    noisy: bool = False

    def fold(self, number: int) -> tuple[list[Run], list[Run], list[Run], Array]:
        """Training, validation and test runs, 80/10/10, and the test runs' noise levels."""
        if self.noisy:
            runs, groups = self._noisy_runs()
        else:
            runs, groups = repeated_runs(self.rig, self.paths, self.seed, self.repeats)
        tenth = groups % (2 * FOLDS) - 2 * number
        parts = [
            np.flatnonzero(rows) for rows in ((tenth < 0) | (tenth > 1), tenth == 0, tenth == 1)
        ]
        train, validation, test = ([runs[k] for k in part] for part in parts)
        return train, validation, test, np.resize(NOISE_LEVELS, len(runs))[parts[2]] * self.noisy

    def _noisy_runs(self) -> tuple[list[Run], Array]:
        """Each motion at every noise level. A group is one repeat of both paths, both ways."""
        tank, rng, runs = Tank(self.rig), np.random.default_rng(self.seed), []
        low, high = np.pad(self.rig.bounds, ((0, 0), (0, 3 - self.rig.dimensions)))
        for _ in range(self.repeats):
            for distance in NOISE_DISTANCES:
                shares = np.linspace([0, distance, 0.5], [1, distance, 0.5], PATH_POINTS)
                for way in (1, -1):
                    run = tank.run(rng, (low + shares * (high - low))[::way].T)
                    water = tank.record([], 10 * len(run.samples), rng).samples
                    pieces = np.split(water - water.mean(axis=0), 10)
                    levels = zip(NOISE_LEVELS, pieces, strict=False)
                    runs += [Run(run.samples + level * piece, run.truth) for level, piece in levels]
        return runs, np.arange(self.repeats).repeat(len(runs) // self.repeats)


def paper_trial(data: Data, fold: int, recipe: wolf.Recipe) -> Result:
    rig, (*learning, test, levels) = data.rig, data.fold(fold)
    train, validation = (wolf.cut_windows(rig, runs, recipe, recipe.stride) for runs in learning)
    windows = wolf.cut_windows(rig, test, recipe)
    del learning, test
    fitted = wolf.fit_recipe(rig, recipe, train, validation, data.seed)
    position = fitted.predict(windows.inputs)
    found = {
        "position": position,
        "valid": np.ones(len(position), bool),
        "curve": np.array(fitted.curve),
    }
    return found | {"truth": windows.truth, "run": windows.run, "level": levels[windows.run]}


def network_trial(data: Data, fold: int, name: str, effort: float, steps_of: wolf.Recipe) -> Result:
    """Our recipe on the same runs, taken as recordings, and scored at the paper's time steps."""
    rig, (*parts, levels) = data.rig, data.fold(fold)
    train, validation, test = ([clip_of(rig, run) for run in runs] for runs in parts)
    with tempfile.TemporaryDirectory() as folder:
        corpus = Corpus(train, validation, test, "recordings")
        trained = train_on(rig, name, Path(folder), corpus, data.seed, effort)
    found = at_paper_steps(Locator(rig, trained.method(rig)), parts[2], steps_of)
    return found | {"level": levels[found["run"]]}


def solver_trial(data: Data, fold: int, name: str, steps_of: wolf.Recipe) -> Result:
    return at_paper_steps(Locator(data.rig, name), data.fold(fold)[2], steps_of)


def at_paper_steps(locator: Locator, runs: Sequence[Run], recipe: wolf.Recipe) -> Result:
    """The fixes that end where the recipe's windows do. It must downsample as the rig does."""
    windows = wolf.cut_windows(locator.rig, runs, recipe)
    numbers = np.rint((windows.end + 1) / locator.rig.samples_per_fix).astype(int) - 1
    fixes = [locator.locate(run.samples) for run in runs]
    starts = np.cumsum([0, *map(len, fixes)])
    chosen = Fixes.join(fixes)[starts[windows.run] + numbers]
    found = {"position": chosen.position[:, : locator.rig.dimensions], "valid": chosen.valid}
    return found | {"truth": windows.truth, "run": windows.run}


def paths_trial(rig: Rig, seed: int, name: str, effort: float, count: int) -> Result:
    """A method as it ships, on each kind of path. `run` is the kind's number."""
    method: Method | str = name
    if name in ("lstm", "elm"):
        with tempfile.TemporaryDirectory() as folder:
            method = train_network(rig, name, folder, seed=seed, effort=effort).method(rig)
    locator, parts = Locator(rig, method), []
    for kind, options in enumerate(PATH_KINDS.values()):
        for run in moving_runs(rig, count, seed + 1, options):
            fixes, clip = locator.locate(run.samples), clip_of(rig, run)
            rows, size = clip.labelled, rig.dimensions
            arrays = (
                fixes.position[:, :size],
                fixes.valid,
                clip.truth[:, :size],
                np.full(len(rows), kind),
            )
            parts.append([array[rows] for array in arrays])
    columns = map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(("position", "valid", "truth", "run"), columns, strict=True))
