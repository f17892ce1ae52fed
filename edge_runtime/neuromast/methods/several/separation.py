"""Split one tone, or one interval's flow, into the sources behind it.

All sources' moments are solved exactly at every trial of their positions. Each moment is complex,
so sources may be in step or not. A further source is kept only if it explains far more than
noise and the model's own errors could.
"""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.fit.fitter import DAMPING, Fitter, Problem
from neuromast.methods.fit.search import SearchTable
from neuromast.methods.fit.starts import MODEL_ERROR
from neuromast.methods.integrity.covariance import DEFAULT_SWING
from neuromast.physics.linalg import solve
from neuromast.thresholds import noise_bound

# Descents from pairs of table points, and from one table point beside the sources found so far.
PAIR_STARTS, FURTHER_STARTS = 6, 4
STEPS = 14
MOST_PAIRS = 15_000
# A sphere's swing A leaves up to this times (A / distance)² of its signal outside the model.
SWING_MISFIT = 2.0
# A further source must explain what gains that are off by this share could not.
GAIN_ERROR = 0.02
# Errors of the sensors pass for a further source at most this often.
CHANCE_GAIN = 1e-4
# A source is doubtful if one more explains this many variances, and leaves none in its place.
SUSPECT_GAIN = 20.0


class JointFit(NamedTuple):
    """Per start. Moments have a column for the real part, and one for the imaginary if any."""

    positions: Array
    """(starts, sources, dimensions)."""
    moments: Array
    """(starts, sources × dimensions, parts)."""
    residual: Array
    information: Array
    """The inverse of the positions' covariance per unit noise variance."""
    rows: Array
    """The basis, then the gradients: (starts, rows, channels)."""
    inverse_range_squared: Array
    """(starts, sources)."""


class Model(NamedTuple):
    """The best account of the data with one number of sources. Powers are shares of the data's."""

    fits: JointFit
    best: int
    allowed: float
    """The residual that noise may leave."""
    floor: float
    """The residual that the sources themselves may leave."""
    level: float
    """The noise variance, or what the residual shows if that is more."""
    bar: float
    """What its last source must explain."""

    @property
    def positions(self) -> Array:
        return self.fits.positions[self.best]

    @property
    def nearness(self) -> Array:
        return self.fits.inverse_range_squared[self.best]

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
    ambiguous: Array
    """Whether another account of the data puts each one elsewhere."""
    explained: bool
    """Whether together they leave no more than one source may."""


class Separator:
    def __init__(self, fitter: Fitter, table: SearchTable) -> None:
        rig = fitter.rig
        self._fitter, self._table, self._ndim = fitter, table, fitter.ndim
        self._thresholds, self._most = fitter.thresholds, rig.source.count
        self._swing = SWING_MISFIT * (rig.source.amplitude or DEFAULT_SWING) ** 2
        self._gain_error = max(GAIN_ERROR, rig.model_error)
        self._least_floor = MODEL_ERROR + rig.model_variance

    def floor(self, inverse_range_squared: Array) -> Array:
        """The share of the signal's power that one real source may leave unexplained."""
        return self._least_floor + (self._swing * inverse_range_squared) ** 2

    def separate(self, problem: Problem, data: Array, position: Array) -> Sources:
        """For one row. `data` is (parts, channels), and `position` that of the best one source."""
        models = self._fit_models(problem, data, position)
        # A model with too few sources takes the others for errors, so the choice runs downwards.
        level = bar = np.inf
        doubtful = np.zeros(len(models), bool)
        while len(models) > 1:
            fewer, model = models[-2:]
            level, bar = min(level, model.level), min(bar, model.bar)
            gain = fewer.residual - model.residual
            if gain <= fewer.floor or self._gain_errors_explain(problem, data, fewer):
                gain = 0.0
            if gain > bar:
                break
            displaced = _distances(fewer.positions, model.positions) > self._reach(fewer)
            doubtful = displaced & (gain > SUSPECT_GAIN * level)
            models.pop()
        model = models[-1]
        moments = model.fits.moments[model.best] @ [1, 1j][: len(data)]
        explained = model.residual < model.allowed + self._thresholds.misfit_share * (data**2).sum()
        ambiguous = doubtful | self._rivalled(model)
        return Sources(model.positions, moments.reshape(len(models), -1), ambiguous, explained)

    def _fit_models(self, problem: Problem, data: Array, position: Array) -> list[Model]:
        """Of one source, then two and so on, until one explains the data or the channels run out.

        It goes one past `source.count`, so that a surplus source does not spoil the others.
        """
        thresholds, unknowns = self._thresholds, self._fitter.rig.unknowns
        noise = 0.0 if problem.variance is None else float(problem.variance[0])
        spare = int(problem.degrees_of_freedom[0])
        quadrature = (len(data) - 1) * (spare + unknowns)
        table = np.linalg.qr(problem.weigh(self._table.bases.astype(float)).T)[0].swapaxes(1, 2)
        fits, models = self._descend(problem, data, position[None, None], 3), []
        while True:
            best = int(fits.residual.argmin())
            # Errors of the model are in step with the source, so they gather in one part.
            shown = (fits.residual[best] - noise * quadrature) / spare
            student = spare * (CHANCE_GAIN ** (-2 / spare) - 1)
            model = Model(
                fits,
                best,
                allowed=noise * float(noise_bound(np.array(spare + quadrature))),
                floor=float(self.floor(fits.inverse_range_squared[best].max())),
                level=max(noise, shown, MODEL_ERROR / spare),
                bar=max(thresholds.detection * max(noise, shown), student * (shown - noise)),
            )
            models.append(model)
            spare -= unknowns
            if model.explains or spare < 1 or len(models) > self._most:
                return models
            fits = self._descend(problem, data, self._starts(table, data, fits), STEPS)

    def _gain_errors_explain(self, problem: Problem, data: Array, model: Model) -> bool:
        """Whether the residual keeps to the loud channels, as that of poor sensors does."""
        noise = MODEL_ERROR if problem.variance is None else problem.variance[0]
        rows, cost = model.fits.rows[model.best], 0.0
        if problem.background is not None:
            rows = np.concatenate([rows, problem.background.reshape(-1, data.shape[1])])
        for part in data:
            weights = (noise + (self._gain_error * part) ** 2) ** -0.5
            design, values = np.nan_to_num(rows * weights).T, part * weights
            cost += ((values - design @ np.linalg.lstsq(design, values, rcond=None)[0]) ** 2).sum()
        return bool(cost < noise_bound(np.array(len(data) * (data.shape[1] - len(rows)))))

    def _rivalled(self, model: Model) -> Array:
        """Which sources are missing from a descent that ended about as well as the best."""
        rivals = model.fits.residual < model.residual + self._thresholds.rival_cost * model.level
        apart = _distances(model.positions, model.fits.positions[rivals])
        return np.logical_or.reduce(apart > self._reach(model))

    def _reach(self, model: Model) -> Array:
        """The squared distance beyond which a place is distinct from each source's."""
        thresholds, information = self._thresholds, model.fits.information[model.best]
        variances = np.linalg.pinv(np.nan_to_num(information), hermitian=True).diagonal()
        spread = variances.reshape(-1, self._ndim).sum(axis=1) * model.level
        return np.maximum(
            thresholds.rival_distance * spread, thresholds.rival_share**2 / model.nearness
        )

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
        for position, scale in zip(
            fits.positions[best], fits.inverse_range_squared[best] ** -0.5, strict=True
        ):
            others = fits.positions[best][(fits.positions[best] != position).any(axis=1)]
            if len(others) == fits.positions.shape[1] - 1:
                starts += [
                    np.r_[others, [position - h, position + h]]
                    for h in np.eye(self._ndim) * scale / 4
                ]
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

    def _descend(self, problem: Problem, data: Array, positions: Array, steps: int) -> JointFit:
        """Gauss-Newton steps from every start. The last one only measures."""
        fitter, response = self._fitter, self._fitter.response
        starts, sources, ndim = positions.shape
        damping = 1 + DAMPING * np.eye(sources * ndim)

        def by_start(rows: Array) -> Array:
            return problem.weigh(rows).transpose(2, 0, 1).reshape(starts, sources * ndim, -1)

        for remaining in range(steps - 1, -1, -1):
            flat = positions.reshape(-1, ndim).T
            geometry = response.geometry(flat)
            basis = by_start(response.basis_at(geometry))
            inverse = _solved(basis @ basis.swapaxes(1, 2) * damping, basis)
            moments = inverse @ data.T
            residual = data - moments.swapaxes(1, 2) @ basis
            each_part = moments.reshape(-1, ndim, len(data)).T
            gradients = np.stack(
                [by_start(response.gradient_at(geometry, m)) for m in each_part], 2
            )
            stacked = gradients.reshape(starts, -1, data.shape[1])
            stacked = stacked - (stacked @ basis.swapaxes(1, 2)) @ inverse
            jacobian = stacked.reshape(starts, sources * ndim, -1)
            information = jacobian @ jacobian.swapaxes(1, 2)
            nearness = response.inverse_range_squared(geometry)
            if remaining:
                step = _solved(information * damping, jacobian @ residual.reshape(starts, -1, 1))
                moved = fitter.advance(flat, np.nan_to_num(step).reshape(-1, ndim).T, nearness)
                positions = moved.T.reshape(positions.shape)
        power = np.nan_to_num((residual**2).sum(axis=(1, 2)), nan=np.inf)
        # Each source's gradient at its own phase, where the whole of its moment is real.
        complex_moments = (moments @ [1, 1j][: len(data)]).reshape(-1, ndim)
        real = (complex_moments * np.exp(-1j * own_phase(complex_moments))[:, None]).real
        rows = np.concatenate([basis, by_start(response.gradient_at(geometry, real.T))], axis=1)
        return JointFit(positions, moments, power, information, rows, nearness.reshape(starts, -1))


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


def _solved(matrices: Array, sides: Array) -> Array:
    """With the batch first. A singular system spoils no other."""
    return solve(np.concatenate([matrices, sides], axis=2).transpose(1, 2, 0)).transpose(2, 0, 1)


def _distances(sources: Array, others: Array) -> Array:
    """The squared distance from each source to the nearest of `others`, (..., sources)."""
    return ((sources[:, None] - others[..., None, :, :]) ** 2).sum(axis=-1).min(axis=-1)
