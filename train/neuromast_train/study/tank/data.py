"""The tank study's simulated data sets, and their folds for cross-validation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.recordings import Run
from neuromast.rig import Rig
from neuromast_train.simulator.tank import Tank, repeated_runs
from neuromast_train.simulator.tank.paths import PATH_POINTS

FOLDS = 5
NOISE_LEVELS = (0.0, 0.1, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
"""The paper's table 3: the factors by which a recording of empty water is added to a run."""
NOISE_DISTANCES = (1 / 9.5, 3 / 9.5)
"""The paper's paths at 6.15 and 8.15 cm, as shares of the way across its region."""
EMPTY_WATER_RUNS = 10
"""The length of that recording, in runs, so that each level gets a piece of its own."""


class Fold(NamedTuple):
    train: list[Run]
    validation: list[Run]
    test: list[Run]
    noise_levels: Array
    """Of each test run."""


@dataclass(frozen=True)
class DataSet:
    """All that determines some runs. Each task simulates them anew, so none travel to a worker."""

    rig: Rig
    seed: int
    paths: int
    repeats: int
    noisy: bool = False
    """The paper's section 3.4: two fixed paths with added noise, in place of random ones."""

    def fold(self, number: int) -> Fold:
        """Split the runs 80/10/10. Those of one group stay together, so no test run is a copy.

        Groups are dealt into ten shares. Fold k validates on share 2k and tests on share 2k + 1.
        """
        if self.noisy:
            runs, groups = self._noisy_runs()
            levels = np.resize(NOISE_LEVELS, len(runs))
        else:
            runs, groups = repeated_runs(self.rig, self.paths, self.seed, self.repeats)
            levels = np.zeros(len(runs))
        share = groups % (2 * FOLDS)
        validation, test = share == 2 * number, share == 2 * number + 1

        def where(chosen: Array) -> list[Run]:
            return [runs[k] for k in np.flatnonzero(chosen)]

        return Fold(where(~validation & ~test), where(validation), where(test), levels[test])

    def _noisy_runs(self) -> tuple[list[Run], Array]:
        """The runs, and the group of each. A group is both paths, both ways, at every level."""
        tank, rng, runs = Tank(self.rig), np.random.default_rng(self.seed), []
        for _ in range(self.repeats):
            for distance in NOISE_DISTANCES:
                path = _parallel_path(self.rig, distance)
                for points in (path, path[:, ::-1]):
                    runs += _at_every_level(tank, tank.run(rng, points), rng)
        return runs, np.arange(self.repeats).repeat(len(runs) // self.repeats)


def _parallel_path(rig: Rig, distance: float) -> Array:
    """Points (3, n) along the whole region in x, at this share of the way across it in y."""
    low, high = np.pad(rig.bounds, ((0, 0), (0, 3 - rig.dimensions)))
    shares = np.linspace([0, distance, 0.5], [1, distance, 0.5], PATH_POINTS)
    return (low + shares * (high - low)).T


def _at_every_level(tank: Tank, run: Run, rng: np.random.Generator) -> list[Run]:
    water = tank.record([], EMPTY_WATER_RUNS * len(run.samples), rng).samples
    pieces = np.split(water - water.mean(axis=0), EMPTY_WATER_RUNS)
    pairs = zip(NOISE_LEVELS, pieces, strict=False)
    return [Run(run.samples + level * piece, run.truth) for level, piece in pairs]
