"""The fit of one dipole to the signed amplitudes, for one window or a batch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.methods.fit.projection import (
    FitProblem,
    Linearisation,
    SourceModel,
    linearise,
    take_rows,
    unit_sides,
)
from neuromast.methods.fit.strength import hold_strength
from neuromast.physics.background import orthonormal, remove
from neuromast.physics.linalg import dot, gram, solve
from neuromast.physics.multipoles import Monopole
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds

# A step may cover this share of the distance r to the nearest sensor. At r/2 the second-order term
# of 1/r³, which is 2 step/r of the first, equals it.
STEP_LIMIT = 0.5
# The search runs this share past each side of the region, so that a source on the edge is inside.
REGION_MARGIN = 0.004


class DipoleFit(NamedTuple):
    """The model, linearised at one position per row."""

    position: Array
    """Where the step from there leads, (dimensions, n)."""
    origin: Array
    """Where the step began. It is not `position - step` if the step was shortened."""
    step: Array
    constraint_step: Array | None
    """The part of the step that rests on the stated strength."""
    moment: Array
    inverse: Array
    """The position's columns of the inverse normal matrix, (unknowns, dimensions, n)."""
    residual: Array
    """Residual power before the step, (n,)."""
    misfit: Array
    """Residual power after the step, with the strength free."""
    strength_error: Array
    """log(stated / fitted strength); zero where none is stated."""
    strength_cost: Array
    """What holding the strength to the stated one adds to `misfit`."""
    inverse_range_squared: Array
    """1/distance² to the nearest sensor."""
    jacobian: Array
    """By moment, then position, (unknowns, channels, n)."""
    monopole_share: Array
    """What a pulsating part would take off `misfit`. Most other sources show in it first."""
    elsewhere: Array | None = None
    """The least residual of a descent that ended at another place. None if no other was tried."""

    @property
    def unit_covariance(self) -> Array:
        """Covariance of the position per unit noise variance, (dimensions, dimensions, n)."""
        return self.inverse[len(self.moment) :]

    def gain_matrix(self) -> Array:
        """What a unit error in each channel does to the position, (dimensions, channels, n)."""
        return dot(self.inverse[:, :, None], self.jacobian[:, None])

    def take(self, rows: Array | slice) -> "DipoleFit":
        return DipoleFit(*take_rows(self, rows))


class Tabulated:
    """The dipole's model at some positions, which saves a first step from computing it."""

    def __init__(self, rows: Array, inverse_range_squared: Array) -> None:
        """`rows` are the basis, then the gradient per unit moment along each axis."""
        self._rows, self._nearness, self.terms = rows, inverse_range_squared, rows.shape[1]

    def take(self, points: Array) -> "Tabulated":
        return Tabulated(self._rows.take(points, -1), self._nearness.take(points))

    def geometry(self, source: Array) -> None:
        return None

    def basis_at(self, geometry: None, out: Array) -> Array:
        return np.positive(self._rows[0], out)

    def gradient_at(self, geometry: None, moment: Array, out: Array) -> Array:
        return np.positive(dot(self._rows[1:], moment[:, None, None]), out)

    def inverse_range_squared(self, geometry: None) -> Array:
        return self._nearness


class Fitter:
    """The rig's constants, in one floating-point type."""

    def __init__(self, rig: Rig, dtype: DTypeLike) -> None:
        self.rig, self.dtype, self.ndim = rig, np.dtype(dtype), rig.dimensions
        self.thresholds, weights = Thresholds.of(rig), rig.channel_weights
        self.response = rig.region_response(dtype, weights)
        self.monopole = Monopole(self.response)
        margin = REGION_MARGIN * np.diff(rig.bounds, axis=0) * [[-1], [1]]
        self.low, self.high = (rig.bounds + margin).astype(dtype)[:, :, None]
        noise = rig.fix_noise
        self._noise = None if noise is None else float(noise[rig.enabled].min())
        self._weights = weights.astype(dtype)[:, None]
        patterns = rig.weighted_background
        self.background = patterns.astype(dtype) if len(patterns) else None
        self._disabled = np.flatnonzero(~rig.enabled)
        self._spare_channels = rig.spare_channels
        self._fitted = rig.unknowns + len(patterns)
        # As arrays these spare NumPy a conversion in every step.
        self._most_step_squared = np.array(STEP_LIMIT**2, dtype)
        self._strength_gate = np.array(self.thresholds.strength_gate, dtype)

    def whiten(self, evidence: Evidence, others: Array | None = None) -> FitProblem:
        """Weigh the evidence, take the background out of it, and scale it.

        `others`, (k, channels, n), are further patterns to take out, under the rig's weights.
        """
        data = np.array(evidence.values.T, self.dtype, order="C")
        data *= self._weights
        if len(self._disabled):
            data[self._disabled] = 0
        weights, noise = None, self._noise
        degrees_of_freedom = np.empty(len(evidence), self.dtype)
        degrees_of_freedom[:] = self._spare_channels
        if evidence.noise is not None or np.count_nonzero(evidence.faults):
            usable = np.isfinite(evidence.values.T)
            weights = np.array(usable, self.dtype, order="C")
            degrees_of_freedom = weights.sum(axis=0) - self._fitted
            if evidence.noise is not None:
                levels = np.where(usable, evidence.noise.T * self._weights, np.inf)
                noise = levels.min(axis=0)
                weights[:] = noise / levels
            data = np.where(usable, data, 0) * weights
            if (weights[self.rig.enabled] > 1 - 1e-6).all():
                weights = None
        background = self.background
        if others is not None or (background is not None and weights is not None):
            background = self._row_backgrounds(weights, others, len(evidence))
            degrees_of_freedom += (
                self._fitted - self.rig.unknowns - background.any(axis=1).sum(axis=0)
            )
        if background is not None:
            remove(background, data[None])
        scale = np.sqrt(dot(data, data))
        data /= scale
        variance = None if noise is None else np.square(noise / scale, dtype=self.dtype)
        source = self.rig.source
        stated = source.strength_at(
            evidence.frequency if isinstance(evidence, ToneEvidence) else source.frequency
        )
        strength = None if stated is None else np.divide(stated, scale, dtype=self.dtype)
        return FitProblem(data, weights, scale, variance, degrees_of_freedom, strength, background)

    def _row_backgrounds(self, weights: Array | None, others: Array | None, count: int) -> Array:
        """A channel that is left out, or weighed anew, changes the projection."""
        parts = [] if self.background is None else [self.background[..., None].repeat(count, 2)]
        patterns = np.concatenate(parts + ([] if others is None else [others]), dtype=self.dtype)
        return orthonormal(patterns if weights is None else patterns * weights)

    def advance(self, position: Array, step: Array, inverse_range_squared: Array) -> Array:
        """Take a step, shortened to STEP_LIMIT and kept within the region."""
        squared, most = dot(step, step) * inverse_range_squared, self._most_step_squared
        if np.count_nonzero(squared > most):
            step = step * np.sqrt(most / np.maximum(squared, most))
        return self.confine(position + step)

    def confine(self, position: Array) -> Array:
        return np.minimum(np.maximum(position, self.low), self.high)

    def contains(self, position: Array) -> Array:
        """Whether each position lies strictly inside the region and its margin, in the water."""
        inside = np.logical_and.reduce((position > self.low) & (position < self.high))
        return inside & self.rig.in_water(position.T) if self.rig.surroundings.hull else inside

    def tabulate(self, position: Array) -> Tabulated:
        geometry = self.response.geometry(position)
        units = np.eye(self.ndim, dtype=self.dtype)[..., None]
        gradients = [self.response.gradient_at(geometry, unit) for unit in units]
        rows = np.array([self.response.basis_at(geometry), *gradients])
        return Tabulated(rows, self.response.inverse_range_squared(geometry))

    def walk(
        self, model: SourceModel, problem: FitProblem, position: Array, steps: int
    ) -> tuple[Array, Linearisation]:
        """Where these steps of any model lead, and the model there.

        The positions of several sources are (dimensions × sources, n).
        """
        for _ in range(steps):
            position = self._step(linearise(model, problem, position), position)
        return position, linearise(model, problem, position)

    def _step(self, here: Linearisation, position: Array) -> Array:
        step = solve(here.normal)[len(here.coefficients) :, 0]
        if len(step) == self.ndim:
            return self.advance(position, step, here.inverse_range_squared)
        step = step.reshape(self.ndim, -1)
        moved = self.advance(position.reshape(step.shape), step, here.inverse_range_squared)
        return moved.reshape(position.shape)

    def descend(
        self, problem: FitProblem, position: Array, steps: int, known: Tabulated | None = None
    ) -> DipoleFit:
        """A fixed number of steps of one dipole from `position`, (dimensions, n).

        All but the first hold it to a stated strength. That one starts too far off to judge it.
        """
        ndim, stated = self.ndim, problem.strength is not None
        for number in range(steps):
            last = number == steps - 1
            model = known if known and not (number or last) else self.response
            here = linearise(model, problem, position)
            if not (last or (stated and number)):
                position = self._step(here, position)
                continue
            # The moment is the gradient of the log strength, times its power.
            sides = [np.zeros((2 * ndim, 1, len(problem.scale)), self.dtype)]
            sides[0][:ndim, 0] = here.coefficients
            if last:
                monopole = problem.weigh(self.monopole.basis_at(here.geometry))
                sides.append(gram(here.jacobian, monopole))
                sides.append(unit_sides(2 * ndim, ndim, ndim, len(problem.scale), self.dtype))
            solved = here.solve(*sides)
            change, error, cost = self._constrain(problem, here, solved)
            origin, step = position, change[ndim:]
            position = self.advance(position, step, here.inverse_range_squared)
        # The monopole's products with the residual and with itself, less what the step explains.
        along, power = dot(monopole[0], here.residual), dot(monopole[0], monopole[0])
        explained = dot(solved[:, 0:3:2], sides[1])
        return DipoleFit(
            position,
            origin,
            step,
            step - solved[ndim:, 0] if stated else None,
            here.coefficients + change[:ndim],
            solved[:, 3:],
            *here.powers(solved[:, 0]),
            error,
            cost,
            here.inverse_range_squared,
            here.jacobian,
            (along - explained[0]) ** 2 / (power - explained[1]),
        )

    def _constrain(
        self, problem: FitProblem, here: Linearisation, solved: Array
    ) -> tuple[Array, Array, Array]:
        """The step with the stated strength imposed, unless the data speak against it."""
        change, moment, gate = solved[:, 0], here.coefficients, self._strength_gate
        if problem.strength is None:
            error, cost = np.zeros((2, len(problem.scale)), self.dtype)
            return change, error, cost

        def contradicts(cost: Array) -> Array | None:
            # The noise is never taken as less than stated, so most rows pass without measuring it.
            if problem.variance is None or np.count_nonzero(cost > gate * problem.variance):
                return cost > gate * problem.noise_variance(here.powers(change)[1])
            return None

        power = dot(moment, moment)
        along = dot(solved[: len(moment), :2], moment[:, None])
        error = np.log(problem.strength / np.sqrt(power)) - along[0] / power
        held, cost = hold_strength(change, solved[:, 1], error * power, along[1], contradicts)
        return held, error, cost
