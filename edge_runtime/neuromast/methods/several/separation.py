"""Split one tone, or one interval's flow, into the sources behind it.

All sources' moments are solved exactly at every trial of their positions. Each moment is complex,
so sources may be in step or not. A further source is kept only if it explains far more than
noise and the model's own errors could.
"""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.fit.fitter import Fitter
from neuromast.methods.fit.projection import LEAST_MISFIT, FitProblem
from neuromast.methods.fit.search import SearchTable
from neuromast.methods.fit.starts import ELSEWHERE_SHARE, ELSEWHERE_SIGMAS
from neuromast.methods.integrity.errors import GAIN_TOLERANCE, model_misfit
from neuromast.methods.integrity.hypotheses import likelihood_ratio
from neuromast.methods.several.joint import JointModel
from neuromast.physics.linalg import solve
from neuromast.thresholds import noise_bound

# Descents from pairs of table points, and from one table point beside the sources found so far.
PAIR_STARTS, FURTHER_STARTS = 6, 4
# A start may lie several steps away, since each covers at most half of its distance.
STEPS = 13
# A larger table is thinned until it has about this many pairs to score.
MOST_PAIRS = 15_000


class JointFit(NamedTuple):
    """Per start."""

    positions: Array
    """(starts, sources, dimensions)."""
    moments: Array
    """The same, complex."""
    residual: Array
    spreads: Array
    """The trace of each position's covariance per unit noise variance, (starts, sources)."""
    rows: Array
    """The basis, then the gradients: (starts, rows, channels)."""
    inverse_range_squared: Array
    """(starts, sources)."""


class ModelOrder(NamedTuple):
    """The best account of the data with one number of sources. Powers are shares of the data's."""

    fits: JointFit
    best: int
    allowed: float
    """The residual that noise may leave."""
    floor: float
    """The residual that the sources themselves may leave."""
    level: float
    """The noise variance, or what the residual shows if that is more."""

    @property
    def positions(self) -> Array:
        return self.fits.positions[self.best]

    @property
    def residual(self) -> float:
        return float(self.fits.residual[self.best])

    @property
    def explains(self) -> bool:
        return self.residual < self.allowed + self.floor


class Sources(NamedTuple):
    positions: Array
    """(sources, dimensions)."""
    moments: Array
    """Complex, (sources, dimensions)."""
    elsewhere: Array
    """For each, how much more residual the best account without it leaves."""
    explained: bool
    """Whether together they leave no more than one source may."""
    complete: bool
    """Whether they leave only noise, in which no further source can hide."""


class Separator:
    def __init__(self, fitter: Fitter, table: SearchTable) -> None:
        rig = fitter.rig
        self._fitter, self._table, self._ndim = fitter, table, fitter.ndim
        self._thresholds, self._most = fitter.thresholds, rig.source.count
        self._gain_error = max(GAIN_TOLERANCE, rig.model_error)

    def separate(self, problem: FitProblem, data: Array, position: Array) -> Sources:
        """For one row. `data` is (parts, channels), and `position` that of the best one source."""
        models = self._fit_models(problem, data, position)
        # A model with too few sources takes the others for errors, so the choice runs downwards.
        level = np.inf
        while len(models) > 1:
            fewer, model = models[-2:]
            level = min(level, model.level)
            ratio = likelihood_ratio(fewer.residual, model.residual, level)
            needed = ratio > self._thresholds.detection and ratio * level > fewer.floor
            if needed and not self._gain_errors_explain(problem, data, fewer):
                break
            models.pop()
        model = models[-1]
        explained = model.residual < model.allowed + self._thresholds.misfit_share * (data**2).sum()
        moments = model.fits.moments[model.best]
        return Sources(model.positions, moments, self._elsewhere(model), explained, model.explains)

    def _fit_models(self, problem: FitProblem, data: Array, position: Array) -> list[ModelOrder]:
        """Of one source, then two and so on, until one explains the data or the channels run out.

        It goes one past `source.count`, so that a surplus source does not spoil the others.
        """
        unknowns = self._fitter.rig.unknowns
        noise = 0.0 if problem.variance is None else float(problem.variance[0])
        spare = int(problem.degrees_of_freedom[0])
        quadrature = (len(data) - 1) * (spare + unknowns)
        table = np.linalg.qr(problem.weigh(self._table.bases.astype(float)).T)[0].swapaxes(1, 2)
        fits, models = self._descend(problem, data, position[None, None], 2), []
        while True:
            best = int(fits.residual.argmin())
            # Errors of the model are in step with the source, so they gather in one part.
            shown = (fits.residual[best] - noise * quadrature) / spare
            model = ModelOrder(
                fits,
                best,
                allowed=noise * float(noise_bound(np.array(spare + quadrature))),
                floor=float(model_misfit(self._fitter.rig, fits.inverse_range_squared[best].max())),
                level=max(noise, shown, LEAST_MISFIT / spare),
            )
            models.append(model)
            spare -= unknowns
            if model.explains or spare < 1 or len(models) > self._most:
                return models
            fits = self._descend(problem, data, self._starts(table, data, fits), STEPS)

    def _gain_errors_explain(self, problem: FitProblem, data: Array, model: ModelOrder) -> bool:
        """Whether the residual keeps to the loud channels, as that of poor sensors does."""
        noise = LEAST_MISFIT if problem.variance is None else problem.variance[0]
        rows, cost = model.fits.rows[model.best], 0.0
        if problem.background is not None:
            rows = np.concatenate([rows, problem.background.reshape(-1, data.shape[1])])
        for part in data:
            weights = (noise + (self._gain_error * part) ** 2) ** -0.5
            design, values = np.nan_to_num(rows * weights).T, part * weights
            cost += ((values - design @ np.linalg.lstsq(design, values, rcond=None)[0]) ** 2).sum()
        return bool(cost < noise_bound(np.array(len(data) * (data.shape[1] - len(rows)))))

    def _elsewhere(self, model: ModelOrder) -> Array:
        """For each source, how much more the best descent leaves that ended with none near it."""
        fits, best = model.fits, model.best
        spread = np.nan_to_num(fits.spreads[best]) * model.level
        reach = np.maximum(
            ELSEWHERE_SIGMAS**2 * spread, ELSEWHERE_SHARE**2 / fits.inverse_range_squared[best]
        )
        squares = ((model.positions[:, None] - fits.positions[:, None]) ** 2).sum(axis=-1)
        lacking = squares.min(axis=-1) > reach
        return np.where(lacking, fits.residual[:, None], np.inf).min(axis=0) - model.residual

    def _starts(self, table: Array, data: Array, fits: JointFit) -> Array:
        """Positions of one source more than `fits` has, (starts, sources, dimensions).

        A coarse grid misfits a strong source by more than a weak one gives. So the table is also
        scored beside the sources already found, with all that moving them could explain.
        """
        points, best = self._table.points.T, fits.residual.argmin()
        found = np.linalg.qr(fits.rows[best].T)[0].T
        scores = _scores(found[None, : data.shape[1] - self._ndim - 1], table, data)
        further = self._peaks(scores, FURTHER_STARTS)[1]
        starts = [np.r_[fits.positions[best], points[k, None]] for k in further]
        if fits.positions.shape[1] == 1:
            anchors = np.arange(0, len(points), 1 + len(points) ** 2 // MOST_PAIRS)
            first, second = self._peaks(_scores(table[anchors], table, data), PAIR_STARTS, anchors)
            return np.concatenate([starts, points[np.c_[anchors[first], second]]])
        # Any source found so far may also be two that lie close together.
        for number, nearness in enumerate(fits.inverse_range_squared[best]):
            others, centre = (
                np.delete(fits.positions[best], number, 0),
                fits.positions[best, number],
            )
            halves = np.eye(self._ndim) * nearness**-0.5 / 4
            starts += [np.r_[others, [centre - half, centre + half]] for half in halves]
        return np.array(starts)

    def _peaks(self, scores: Array, count: int, anchors: Array | None = None) -> Array:
        """Rows and columns of the best scores, each struck off with its neighbours."""
        neighbours, peaks = self._table.neighbours, []
        for _ in range(count):
            row, column = np.unravel_index(scores.argmax(), scores.shape)
            peaks.append((row, column))
            if anchors is None:
                scores[:, neighbours[column]] = -1
                continue
            for one, other in ((anchors[row], column), (column, anchors[row])):
                scores[
                    np.isin(anchors, neighbours[one])[:, None]
                    & np.isin(np.arange(scores.shape[1]), neighbours[other])
                ] = -1
        return np.array(peaks).T

    def _descend(self, problem: FitProblem, data: Array, positions: Array, steps: int) -> JointFit:
        """From every start, (starts, sources, dimensions)."""
        response, (starts, sources, ndim) = self._fitter.response, positions.shape
        model, size = JointModel(response, problem, sources, len(data)), sources * ndim
        stacked = problem._replace(data=data.reshape(-1, 1), weights=None, background=None)
        ends, there = self._fitter.walk(model, stacked, positions.T.reshape(size, starts), steps)
        inverse = there.inverse(model.terms)[model.terms :, 1:]
        spreads = inverse.diagonal().reshape(starts, ndim, sources).sum(axis=1)
        power = np.nan_to_num((there.residual**2).sum(axis=0), nan=np.inf)
        moments = (
            there.coefficients.reshape(len(data), ndim, sources, starts).T @ [1, 1j][: len(data)]
        )
        # Each source's gradient at its own phase, where the whole of its moment is real.
        flat, ends = moments.reshape(-1, ndim), ends.reshape(ndim, sources, starts).T
        real = (flat * np.exp(-1j * own_phase(flat))[:, None]).real
        rows = problem.weigh(response.jacobian(ends.reshape(-1, ndim).T, real.T))
        rows = rows.reshape(2, ndim, -1, starts, sources).transpose(3, 0, 4, 1, 2)
        nearness = there.inverse_range_squared.reshape(sources, starts).T
        return JointFit(ends, moments, power, spreads, rows.reshape(starts, 2 * size, -1), nearness)


def own_phase(moments: Array) -> Array:
    """The phase, within a quarter turn of zero, at which complex moments (n, d) are real."""
    return np.angle((moments**2).sum(axis=1)) / 2


def _scores(anchors: Array, table: Array, data: Array) -> Array:
    """The power that each anchor and each table point explain together, (anchors, points).

    Both are orthonormal rows, (anchors, k, channels) and (points, dimensions, channels).
    """
    points, ndim, channels = table.shape
    explained = data @ anchors.swapaxes(1, 2)
    by_axis = table.swapaxes(0, 1).swapaxes(1, 2)
    shares = (data - explained @ anchors).swapaxes(0, 1).reshape(-1, channels) @ by_axis
    overlap = (anchors.swapaxes(0, 1).reshape(-1, channels) @ by_axis).reshape(
        ndim, -1, len(anchors) * points
    )
    shares = shares.reshape(ndim, len(data), -1)
    # A point's own anchor leaves nothing of it, so a ridge keeps that system regular.
    normal = (1 + 1e-4) * np.eye(ndim)[..., None] - np.einsum("ikn,jkn->ijn", overlap, overlap)
    added = (solve(np.concatenate([normal, shares], axis=1)) * shares).sum(axis=(0, 1))
    return added.reshape(len(anchors), points) + (explained**2).sum(axis=(1, 2))[:, None]
