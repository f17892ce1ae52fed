"""Source states x, y, z, azimuth: Poisson-disc sets, and the authors' own (section 2.3)."""

import math
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.spatial import KDTree

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.formats import reading_as
from neuromast.rig import Rig
from neuromast_train.baselines.base import region_scale
from neuromast_train.scoring import CELL

# Table 1: states by least distance. Other regions are scaled, and so get as many.
TRAINING_COUNTS = {0.09: 169, 0.05: 874, 0.03: 3796, 0.01: 90_435}
TEST_SPACING, TEST_COUNT = 0.01, 90_502
MOST_STATES = 1_000_000
MOST_ROUNDS = 200
# Between these scales the paper's cells are enough, and each holds enough states.
CELL_SCALES = (0.3, 2.0)


def cell_size(rig: Rig) -> float:
    """The paper's 2 cm, halved or doubled for a region of quite another size."""
    scale = region_scale(rig)
    return (
        CELL if CELL_SCALES[0] <= scale <= CELL_SCALES[1] else CELL * 2 ** round(math.log2(scale))
    )


def poisson_disc(rig: Rig, spacing: float, count: int, rng: np.random.Generator) -> Array:
    """`count` states, no two nearer than `spacing` in x, y and azimuth/2π, if that many fit.

    Darts are thrown in batches: SciPy's sampler, which takes one at a time, needs minutes.
    """
    scale = region_scale(rig)
    low, high = np.column_stack([rig.bounds / scale, [0, 1]])
    points = np.empty((0, 3))
    for _ in range(MOST_ROUNDS):
        darts = rng.uniform(low, high, (count // 2 + 1, 3))
        darts = darts[KDTree(points).query(darts, distance_upper_bound=spacing)[0] > spacing]
        crowded = KDTree(darts).query_pairs(spacing, output_type="ndarray")[:, 1]
        points = np.concatenate([points, np.delete(darts, crowded, axis=0)])[:count]
        if len(points) == count:
            break
    return np.insert(points * [scale, scale, 2 * np.pi], 2, 0, axis=1)


def scoring_states(rig: Rig, folder: Path | None, seed: int) -> Array:
    if folder is not None:
        return read_states(folder / "test_sources.mat", rig)
    return poisson_disc(rig, TEST_SPACING, TEST_COUNT, np.random.default_rng((seed, 0)))


def training_states(rig: Rig, folder: Path | None, seed: int, spacing: float) -> Array:
    if folder is not None:
        return read_states(folder / f"train_sources_res{spacing}.mat", rig)
    count = TRAINING_COUNTS[spacing]
    return poisson_disc(rig, spacing, count, np.random.default_rng((seed, count)))


def read_states(file: Path, rig: Rig) -> Array:
    """The one table of b, d and φ in a .mat file."""
    if not file.is_file():
        raise NeuromastError(
            f"{file}: missing; --states takes a folder with test_sources.mat and "
            "train_sources_res0.01.mat, and for `study data` also res0.03, res0.05 and res0.09"
        )
    with reading_as(file, "a MATLAB file of version 7 or older"):
        variables = [np.asarray(value) for value in loadmat(file).values()]
    tables = [v for v in variables if v.dtype.kind in "fiu" and v.ndim == 2 and 3 in v.shape]
    if len(tables) != 1:
        raise NeuromastError(
            f"{file}: holds {len(tables)} tables of three columns; save one, with rows of b, d, φ"
        )
    table = np.array(tables[0] if tables[0].shape[1] == 3 else tables[0].T, float, order="C")
    if not 10 <= len(table) <= MOST_STATES:
        raise NeuromastError(f"{file}: holds {len(table):,} states; give 10 to {MOST_STATES:,}")
    low, high = np.column_stack([rig.bounds, [-2 * np.pi, 2 * np.pi]])
    inside = ((table >= low - 1e-6) & (table <= high + 1e-6)).all(axis=1)
    if not inside.all():
        row = int(inside.argmin())
        raise NeuromastError(
            f"{file}: row {row + 1}, {table[row].round(4).tolist()}, is no state in the region of "
            f"{rig.origin}; give b and d in metres and φ in radians, or leave out --states"
        )
    table[:, 2] %= 2 * np.pi
    return np.insert(table, 2, 0, axis=1)


def by_cell_turns(states: Array, cell: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """An order in which the cells take turns, and the turn, from 0, of each state in that order.

    The first states then cover every cell evenly, so they serve as a subset.
    """
    shuffled = rng.permutation(len(states))
    cells = np.floor(states[shuffled, :2] / cell + 0.5) @ [1, 1j]
    grouped = np.argsort(cells, kind="stable")
    turns = np.empty(len(states), int)
    turns[grouped] = np.arange(len(states)) - np.searchsorted(cells[grouped], cells[grouped])
    order = np.argsort(turns, kind="stable")
    return shuffled[order], turns[order]
