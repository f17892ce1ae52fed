"""Descend from the table's best points, and compare where they end."""

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.fit import Fit, Fitter, Problem, noise_variance
from neuromast.methods.search import SearchTable
from neuromast.physics.linalg import dot, solve

# Another position is a rival if it costs under this many variances more,
RIVAL_COST = 12.0
# lies outside this many variances of the best one's ellipse,
RIVAL_DISTANCE = 16.0
# and is at least this share of the distance to the array away.
RIVAL_SHARE = 0.03
# A position that contradicts the stated strength pays this much, and so is no rival.
MOST_STRENGTH_COST = 16.0
# The model is never closer than this share of the signal's power, so no finer choice is sound.
MODEL_ERROR = 1e-7


def best_fit(
    fitter: Fitter, table: SearchTable, problem: Problem, starts: int, steps: int
) -> tuple[Fit, Array | bool]:
    """The best of several descents for each row, and whether another one rivals it."""
    chosen = table.best(problem.data, problem.weights, starts)
    position = table.points.take(chosen.ravel(), axis=1).astype(fitter.dtype, copy=False)
    if starts == 1:
        return fitter.descend(problem, position, steps), False
    count = chosen.shape[1]
    rows = np.arange(count)
    fits = fitter.descend(problem.take(np.tile(rows, starts)), position, steps)
    residual = np.where(np.isnan(fits.misfit), np.inf, fits.residual).reshape(starts, count)
    variance = np.maximum(noise_variance(problem, residual.min(axis=0)), MODEL_ERROR)
    # The residual of a fit that holds the stated strength already includes what that costs.
    unpaid = (fits.misfit + fits.strength_cost - fits.residual).reshape(starts, count)
    cost = residual + np.fmin(np.fmax(unpaid, 0), MOST_STRENGTH_COST * variance)
    best = fits.take(cost.argmin(axis=0) * count + rows)

    apart = fits.position.reshape(-1, starts, count) - best.position[:, None]
    spans = dot(apart, solve(np.concatenate([best.spread, apart], axis=1)))
    distinct = (spans > RIVAL_DISTANCE * variance) & (
        dot(apart, apart) * best.closeness > RIVAL_SHARE**2
    )
    return best, (distinct & (cost < cost.min(axis=0) + RIVAL_COST * variance)).any(axis=0)
