"""Descend from the table's best points, and compare where they end."""

import numpy as np

from neuromast.methods.fit import Fit, Fitter, Problem, noise_variance
from neuromast.methods.search import SearchTable
from neuromast.physics.linalg import dot, solve

# A position that contradicts the stated strength pays this much, and so is no rival.
MOST_STRENGTH_COST = 16.0
# The model is never closer than this share of the signal's power, so no finer choice is sound.
MODEL_ERROR = 1e-7


def best_fit(fitter: Fitter, table: SearchTable, problem: Problem, starts: int, steps: int) -> Fit:
    """The best of several descents for each row, marked where another one rivals it."""
    chosen = table.best(problem.data, problem.weights, problem.background, starts)
    position = table.points.take(chosen.ravel(), axis=1).astype(fitter.dtype, copy=False)
    if starts == 1:
        return fitter.descend(problem, position, steps)
    count = chosen.shape[1]
    rows = np.arange(count)
    fits = fitter.descend(problem.take(np.tile(rows, starts)), position, steps)
    residual = np.where(np.isnan(fits.misfit), np.inf, fits.residual).reshape(starts, count)
    variance = np.maximum(noise_variance(problem, residual.min(axis=0)), MODEL_ERROR)
    # The residual of a fit that holds the stated strength already includes what that costs.
    uncounted = (fits.misfit + fits.strength_cost - fits.residual).reshape(starts, count)
    cost = residual + np.fmin(np.fmax(uncounted, 0), MOST_STRENGTH_COST * variance)
    best = fits.take(cost.argmin(axis=0) * count + rows)

    thresholds = fitter.thresholds
    apart = fits.position.reshape(-1, starts, count) - best.position[:, None]
    mahalanobis = dot(apart, solve(np.concatenate([best.unit_covariance, apart], axis=1)))
    distinct = mahalanobis > thresholds.rival_distance * variance
    distinct &= dot(apart, apart) * best.inverse_range_squared > thresholds.rival_share**2
    competitive = cost < cost.min(axis=0) + thresholds.rival_cost * variance
    return best._replace(ambiguous=(distinct & competitive).any(axis=0))
