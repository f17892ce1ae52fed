"""Gauss-Newton steps on the signed amplitudes, for one window or a batch.

The moment is solved exactly at every position (variable projection), which straightens the curved
valley between distance and strength.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.methods.fit.strength import hold_strength
from neuromast.physics.background import orthonormal, remove
from neuromast.physics.linalg import dot, gram, solve
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds

# A step may cover this share of the distance to the nearest sensor.
STEP_LIMIT = 0.5
# The search runs this share past each side of the region, so that a source on the edge is inside.
REGION_MARGIN = 0.004
# Relative damping of the normal equations, just above float32 rounding.
DAMPING = 1e-6


class Problem(NamedTuple):
    """Evidence, weighted to equal noise in every channel and scaled to unit length."""

    data: Array
    """(channels, n); zero where a channel is left out."""
    weights: Array | None
    """(channels, n), on top of the rig's own weights. None means all ones."""
    scale: Array
    """The length that was divided out, (n,)."""
    variance: Array | None
    """Noise variance of each entry of `data`, (n,). None if it is unknown."""
    degrees_of_freedom: Array
    """Channels in use, less unknowns and background patterns, (n,)."""
    strength: Array | None
    """The stated strength on the scale of `data`, (n,)."""
    background: Array | None = None
    """Orthonormal patterns that were taken out of `data`: (k, channels), or (k, channels, n)."""

    def take(self, rows: Array | slice) -> "Problem":
        if self.background is None or self.background.ndim == 3:
            return Problem(*_take(self, rows))
        return Problem(*_take(self[:-1], rows))._replace(background=self.background)

    def weigh(self, rows: Array) -> Array:
        """Treat the model's rows, (k, channels, n), in place as the data were treated."""
        if self.weights is not None:
            rows *= self.weights
        return rows if self.background is None else remove(self.background, rows)


class Fit(NamedTuple):
    """The model, linearised at one position per row."""

    position: Array
    """Where the step from there leads, (dimensions, n)."""
    step: Array
    constraint_step: Array | None
    """The part of the step that rests on the stated strength."""
    moment: Array
    unit_covariance: Array
    """Covariance of the position per unit noise variance, (dimensions, dimensions, n)."""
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
    ambiguous: Array | None = None
    """Whether another position fits about as well. None if no other was tried."""

    def take(self, rows: Array) -> "Fit":
        return Fit(*_take(self, rows))


class Tabulated(NamedTuple):
    """The model at some positions, for any moment."""

    rows: Array
    """The basis, then the gradient per unit moment, (1 + dimensions, dimensions, channels, n)."""
    inverse_range_squared: Array

    def take(self, points: Array) -> "Tabulated":
        return Tabulated(self.rows.take(points, -1), self.inverse_range_squared.take(points))


def _take(arrays: Iterable[Array | None], rows: Array | slice) -> list[Any]:
    if isinstance(rows, slice):
        return [None if a is None else a[..., rows] for a in arrays]
    return [None if a is None else a.take(rows, axis=-1) for a in arrays]


class Fitter:
    """The rig's constants, in one floating-point type."""

    def __init__(self, rig: Rig, dtype: DTypeLike) -> None:
        self.rig, self.dtype, self.ndim = rig, np.dtype(dtype), rig.dimensions
        self.thresholds, weights = Thresholds.of(rig), rig.channel_weights
        self.response = rig.region_response(dtype, weights)
        margin = REGION_MARGIN * np.diff(rig.bounds, axis=0) * [[-1], [1]]
        self.low, self.high = (rig.bounds + margin).astype(dtype)[:, :, None]
        noise = rig.fix_noise
        self._noise = None if noise is None else float(noise[rig.enabled].min())
        self._weights = weights.astype(dtype)[:, None]
        patterns = rig.weighted_background
        self.background = patterns.astype(dtype) if len(patterns) else None
        self._disabled = np.flatnonzero(~rig.enabled)
        self._spare_channels = rig.spare_channels
        self._unknowns = unknowns = rig.unknowns
        self._fitted = unknowns + len(patterns)
        self._damping = (1 + DAMPING * np.eye(unknowns, unknowns + 1)).astype(dtype)[:, :, None]
        # As arrays these spare NumPy a conversion in every step.
        self._most_step_squared = np.array(STEP_LIMIT**2, dtype)
        self._strength_gate = np.array(self.thresholds.strength_gate, dtype)
        # Right-hand sides after the step's: the stated strength's constraint, then the unit
        # vectors that give the position's covariance.
        self._sides = np.zeros((unknowns, 1 + self.ndim, 1), dtype)
        self._sides[self.ndim :, 1:, 0] = np.eye(self.ndim)

    def whiten(self, evidence: Evidence, others: Array | None = None) -> Problem:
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
            degrees_of_freedom += self._fitted - self._unknowns - background.any(axis=1).sum(axis=0)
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
        return Problem(data, weights, scale, variance, degrees_of_freedom, strength, background)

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

    def linearise(self, problem: Problem, position: Array) -> tuple[Array, Array, float]:
        """For one row: the Jacobian at the best moment, that moment, and 1/distance²."""
        geometry = self.response.geometry(position)
        basis = problem.weigh(self.response.basis_at(geometry))[..., 0]
        moment = np.linalg.solve(basis @ basis.T, basis @ problem.data)
        gradient = problem.weigh(self.response.gradient_at(geometry, moment))[..., 0]
        inverse_range_squared = self.response.inverse_range_squared(geometry)[0]
        return np.concatenate([basis, gradient]), moment[:, 0], inverse_range_squared

    def tabulate(self, position: Array) -> Tabulated:
        geometry = self.response.geometry(position)
        units = np.eye(self.ndim, dtype=self.dtype)[..., None]
        gradients = [self.response.gradient_at(geometry, unit) for unit in units]
        rows = np.array([self.response.basis_at(geometry), *gradients])
        return Tabulated(rows, self.response.inverse_range_squared(geometry))

    def descend(
        self, problem: Problem, position: Array, steps: int, known: Tabulated | None = None
    ) -> Fit:
        """Take a fixed number of steps from `position`, (dimensions, n).

        `known` is the model there, which saves the first step from computing it.
        """
        ndim, unknowns, response = self.ndim, self._unknowns, self.response
        rows = np.empty((unknowns + 1, *problem.data.shape), self.dtype)
        jacobian, basis, gradient = rows[:unknowns], rows[:ndim], rows[ndim:unknowns]
        residual = rows[unknowns]
        system = np.empty((unknowns, unknowns + 2 + ndim, len(problem.scale)), self.dtype)
        basis_and_data = rows[: ndim + 1]
        for remaining in range(steps - 1, -1, -1):
            if known:
                basis[:], inverse_range_squared = known.rows[0], known.inverse_range_squared
            else:
                geometry = response.geometry(position)
                inverse_range_squared = response.inverse_range_squared(geometry)
                response.basis_at(geometry, basis)
            problem.weigh(basis)
            rows[ndim] = problem.data
            moment = solve(gram(basis, basis_and_data))
            np.subtract(problem.data, dot(basis, moment), residual)
            moment = moment[:, 0]
            if known:
                gradient[:], known = dot(known.rows[1:], moment[:, None, None]), None
            else:
                response.gradient_at(geometry, moment, gradient)
            problem.weigh(gradient)
            normal = gram(jacobian, rows)
            normal *= self._damping
            # The first step starts too far off for the linear model to judge a stated strength.
            constrained = not remaining or (problem.strength is not None and remaining < steps - 1)
            if constrained:
                system[:, : unknowns + 1] = normal
                system[:, unknowns + 1 :] = self._sides
                system[:ndim, unknowns + 1] = moment
                solved = solve(system[:, : unknowns + 2] if remaining else system)
                left = partial(_misfit_after, solved[:, 0], residual, normal[:, unknowns])
                change, error, cost = self._constrain(problem, moment, solved, left)
            else:
                change = solve(normal)[:, 0]
            step = change[ndim:]
            position = self.advance(position, step, inverse_range_squared)
        power, misfit = left()
        return Fit(
            position,
            step,
            None if problem.strength is None else step - solved[ndim:, 0],
            moment + change[:ndim],
            solved[ndim:, 2:],
            power,
            misfit,
            error,
            cost,
            inverse_range_squared,
            jacobian,
        )

    def _constrain(
        self,
        problem: Problem,
        moment: Array,
        solved: Array,
        left: Callable[[], tuple[Array, Array]],
    ) -> tuple[Array, Array, Array]:
        """The step with the stated strength imposed, unless the data speak against it."""
        change, gate = solved[:, 0], self._strength_gate
        if problem.strength is None:
            error, cost = np.zeros((2, len(problem.scale)), self.dtype)
            return change, error, cost

        def contradicts(cost: Array) -> Array | None:
            # The noise is never taken as less than stated, so most rows pass without measuring it.
            if problem.variance is None or np.count_nonzero(cost > gate * problem.variance):
                return cost > gate * noise_variance(problem, left()[1])
            return None

        # The last column solves for the moment, which is the log strength's gradient × its power.
        power = dot(moment, moment)
        along = dot(solved[: len(moment), :2], moment[:, None])
        error = np.log(problem.strength / np.sqrt(power)) - along[0] / power
        change, cost = hold_strength(change, solved[:, 1], error * power, along[1], contradicts)
        return change, error, cost


def _misfit_after(change: Array, residual: Array, slope: Array) -> tuple[Array, Array]:
    """The residual's power before a step, and after it."""
    power = dot(residual, residual)
    return power, np.abs(power - dot(change, slope))


def noise_variance(problem: Problem, misfit: Array) -> Array:
    """The stated noise variance, or what the residual shows if that is more."""
    shown = misfit / np.maximum(problem.degrees_of_freedom, 1)
    return shown if problem.variance is None else np.maximum(shown, problem.variance)
