"""Descend from the table's best points, and keep the best."""

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.fit.fitter import DipoleFit, Fitter, Tabulated
from neuromast.methods.fit.projection import LEAST_MISFIT, FitProblem
from neuromast.methods.fit.search import SearchTable
from neuromast.physics.linalg import dot, solve

# Another place lies beyond both so many deviations and this share of the distance to the array.
ELSEWHERE_SIGMAS, ELSEWHERE_SHARE = 4.0, 0.03
# The model is kept for this many of `Response.block` points, which is about a million values.
TABULATED_BLOCKS = 4


def tabulate(fitter: Fitter, table: SearchTable) -> Tabulated | None:
    """The model at the table's points, if that is small enough to keep."""
    fits = table.points.shape[1] <= TABULATED_BLOCKS * fitter.response.block
    return fitter.tabulate(table.points.astype(fitter.dtype)) if fits else None


def best_fit(
    fitter: Fitter,
    table: SearchTable,
    problem: FitProblem,
    starts: int,
    steps: int,
    tabulated: Tabulated | None = None,
) -> DipoleFit:
    """The best of several descents for each row, and the best residual elsewhere."""
    chosen = table.best(problem.data, problem.weights, problem.background, starts).ravel()
    position = table.points.take(chosen, axis=1).astype(fitter.dtype, copy=False)
    known = tabulated and tabulated.take(chosen)
    if starts == 1:
        return fitter.descend(problem, position, steps, known)
    count = len(problem.scale)
    rows = np.arange(count)
    fits = fitter.descend(problem.take(np.tile(rows, starts)), position, steps, known)
    residual = np.where(np.isnan(fits.misfit), np.inf, fits.residual).reshape(starts, count)
    variance = np.maximum(problem.noise_variance(residual.min(axis=0)), LEAST_MISFIT)
    # The residual of a fit that holds the stated strength already includes what that costs.
    # One that contradicts it pays as much as lying elsewhere takes, and so is no rival.
    uncounted = (fits.misfit + fits.strength_cost - fits.residual).reshape(starts, count)
    cost = residual + np.fmin(np.fmax(uncounted, 0), ELSEWHERE_SIGMAS**2 * variance)
    best = fits.take(cost.argmin(axis=0) * count + rows)

    apart = fits.position.reshape(-1, starts, count) - best.position[:, None]
    distinct = is_elsewhere(apart, best.unit_covariance * variance, best.inverse_range_squared)
    excess = np.where(distinct, cost, np.inf).min(axis=0) - cost.min(axis=0)
    return best._replace(elsewhere=best.misfit + excess)


def is_elsewhere(apart: Array, covariance: Array, inverse_range_squared: Array) -> Array:
    """Whether offsets (dimensions, k, n) from n fits lead to other places, (k, n)."""
    squared_sigmas = dot(apart, solve(np.concatenate([covariance, apart], axis=1)))
    far = dot(apart, apart) * inverse_range_squared > ELSEWHERE_SHARE**2
    return far & (squared_sigmas > ELSEWHERE_SIGMAS**2)
