"""Descend from the table's best points, and compare where they end."""

import numpy as np

from neuromast.methods.fit.fitter import Fit, Fitter, Problem, Tabulated, noise_variance
from neuromast.methods.fit.search import SearchTable
from neuromast.physics.linalg import dot, solve

# A position that contradicts the stated strength pays this much, and so is no rival.
MOST_STRENGTH_COST = 16.0
# The model is never closer than this share of the signal's power, so no finer choice is sound.
MODEL_ERROR = 1e-7
TABULATED_BLOCKS = 4


def tabulate(fitter: Fitter, table: SearchTable) -> Tabulated | None:
    """The model at the table's points, if that is small enough to keep."""
    fits = table.points.shape[1] <= TABULATED_BLOCKS * fitter.response.block
    return fitter.tabulate(table.points.astype(fitter.dtype)) if fits else None


def best_fit(
    fitter: Fitter,
    table: SearchTable,
    problem: Problem,
    starts: int,
    steps: int,
    tabulated: Tabulated | None = None,
) -> Fit:
    """The best of several descents for each row, marked where another one rivals it."""
    chosen = table.best(problem.data, problem.weights, problem.background, starts).ravel()
    position = table.points.take(chosen, axis=1).astype(fitter.dtype, copy=False)
    known = tabulated and tabulated.take(chosen)
    if starts == 1:
        return fitter.descend(problem, position, steps, known)
    count = len(problem.scale)
    rows = np.arange(count)
    fits = fitter.descend(problem.take(np.tile(rows, starts)), position, steps, known)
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
