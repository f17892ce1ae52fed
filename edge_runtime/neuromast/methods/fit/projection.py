"""The variable-projection step that every fit takes (Golub and Pereyra 1973).

Readings are linear in a source's coefficients, so those are solved exactly at every position. That
straightens the curved valley between distance and strength. A Gauss-Newton step then moves it.
"""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.background import remove
from neuromast.physics.linalg import dot, gram, solve

# Relative damping of the normal equations, just above float32 rounding.
DAMPING = 1e-6
# The model is never closer than this share of the signal's power, so no finer choice is sound.
LEAST_MISFIT = 1e-7


class FitProblem(NamedTuple):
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

    def take(self, rows: Array | slice) -> "FitProblem":
        if self.background is None or self.background.ndim == 3:
            return FitProblem(*take_rows(self, rows))
        return FitProblem(*take_rows(self[:-1], rows))._replace(background=self.background)

    def weigh(self, rows: Array) -> Array:
        """Treat the model's rows, (k, channels, n), in place as the data were treated."""
        if self.weights is not None:
            rows *= self.weights
        return rows if self.background is None else remove(self.background, rows)

    def noise_variance(self, misfit: Array | float, extra_unknowns: Array | int = 0) -> Array:
        """The stated noise variance, or what this residual power shows if that is more."""
        shown = misfit / np.maximum(self.degrees_of_freedom - extra_unknowns, 1)
        return shown if self.variance is None else np.maximum(shown, self.variance)


def take_rows(arrays: Iterable[Array | None], rows: Array | slice) -> list[Any]:
    if isinstance(rows, slice):
        return [None if a is None else a[..., rows] for a in arrays]
    return [None if a is None else a.take(rows, axis=-1) for a in arrays]


class SourceModel(Protocol):
    """Readings that are linear in `terms` coefficients. `Response` is the dipole's."""

    terms: int

    def geometry(self, source: Array, /) -> Any: ...
    def basis_at(self, geometry: Any, out: Array, /) -> Array: ...
    def gradient_at(self, geometry: Any, coefficients: Array, out: Array, /) -> Array: ...
    def inverse_range_squared(self, geometry: Any, /) -> Array: ...


class Linearisation(NamedTuple):
    """A model at one position per row, with the best coefficients there."""

    coefficients: Array
    jacobian: Array
    """By the coefficients, then by position, (unknowns, channels, n)."""
    residual: Array
    normal: Array
    """The damped normal equations, (unknowns, unknowns + 1, n)."""
    inverse_range_squared: Array
    """1/distance² to the nearest sensor."""
    geometry: Any

    def solve(self, *sides: Array) -> Array:
        """The step, then the answers to further right-hand sides, each (unknowns, k, n)."""
        return solve(np.concatenate([self.normal, *sides], axis=1))

    def inverse(self, first: int = 0) -> Array:
        """The step, then the columns of the inverse normal matrix from this one on."""
        size, _, count = self.normal.shape
        return self.solve(unit_sides(size, first, size - first, count, self.normal.dtype))

    def powers(self, change: Array) -> tuple[Array, Array]:
        """The residual's power before the step that `solve` gave, and after it."""
        power = dot(self.residual, self.residual)
        return power, np.abs(power - dot(change, self.normal[:, -1]))


def linearise(model: SourceModel, problem: FitProblem, position: Array) -> Linearisation:
    terms, geometry, data = model.terms, model.geometry(position), problem.data
    rows = np.empty((terms + len(position) + 1, len(data), position.shape[1]), data.dtype)
    basis, residual = problem.weigh(model.basis_at(geometry, rows[:terms])), rows[-1]
    rows[terms] = data
    coefficients = solve(gram(basis, rows[: terms + 1]))
    np.subtract(data, dot(basis, coefficients), residual)
    problem.weigh(model.gradient_at(geometry, coefficients[:, 0], rows[terms:-1]))
    normal, nearness = normal_equations(rows), model.inverse_range_squared(geometry)
    return Linearisation(coefficients[:, 0], rows[:-1], residual, normal, nearness, geometry)


def normal_equations(rows: Array) -> Array:
    """For fitting all rows but the last, (unknowns, channels, n), to the last."""
    normal = gram(rows[:-1], rows)
    normal *= _damping(len(normal), normal.dtype)
    return normal


@lru_cache(maxsize=64)
def unit_sides(unknowns: int, first: int, columns: int, count: int, dtype: np.dtype) -> Array:
    """The right-hand sides that give these columns of the inverse, for `count` systems."""
    return np.broadcast_to(
        np.eye(unknowns, columns, -first, dtype)[..., None], (unknowns, columns, count)
    )


@cache
def _damping(unknowns: int, dtype: np.dtype) -> Array:
    return (1 + DAMPING * np.eye(unknowns, unknowns + 1)).astype(dtype)[..., None]
