"""Small linear algebra over a batch, which is the last axis."""

from collections.abc import Callable, Sequence

import numpy as np

from neuromast.arrays import Array

Column = Sequence[float]
# Up to these batch sizes a call costs more than its arithmetic, so fewer calls win.
SMALL_BATCH = 4
LAPACK_BATCH = 32
# NumPy 1, which 32-bit Raspberry Pi OS is tied to, has none.
_VECDOT = getattr(np, "vecdot", None)


def dot(a: Array, b: Array) -> Array:
    """Sum of products over the first axis."""
    if _VECDOT and a.shape[-1] <= SMALL_BATCH:
        return _VECDOT(a, b, axis=0)
    return np.einsum("i...,i...->...", a, b)


def gram(left: Array, right: Array) -> Array:
    """Products of all pairs of rows, (i, j, n), from (i, channels, n) and (j, channels, n)."""
    if left.shape[-1] == 1:
        return left[..., 0].dot(right[..., 0].T)[..., None]
    if left.shape[-1] <= LAPACK_BATCH and len(left) > 4:
        return (left.transpose(2, 0, 1).copy() @ right.T.copy()).transpose(1, 2, 0)
    return np.einsum("icn,jcn->ijn", left, right)


def trace(matrices: Array) -> Array:
    """Of covariances in two or three dimensions, (k, k, ...). NumPy's own is slower."""
    total = matrices[0, 0] + matrices[1, 1]
    return total if len(matrices) == 2 else total + matrices[2, 2]


def solve(system: Array) -> Array:
    """Solve positive definite systems [A | B], (k, k + m, n), for A⁻¹B, (k, m, n).

    The input is overwritten. A singular system gives NaN or infinity, and spoils no other.
    """
    size = len(system)
    if size == 1:
        return system[:, 1:] / system[0, 0]
    try:
        if system.shape[2] == 1 and size in _WRITTEN_OUT:
            return np.array(_WRITTEN_OUT[size](*system.T.tolist()[0]), system.dtype, ndmin=3).T
        if system.shape[2] <= LAPACK_BATCH:
            stacked = system.transpose(2, 0, 1)
            return np.linalg.solve(stacked[:, :, :size], stacked[:, :, size:]).transpose(1, 2, 0)
    except (ZeroDivisionError, np.linalg.LinAlgError):
        pass  # One singular system has stopped them all.
    for pivot in range(size):
        rest = system[:, pivot + 1 :]
        row = rest[pivot] / system[pivot, pivot]
        rest -= system[:, pivot, None] * row
        rest[pivot] = row
    return system[:, size:]


def _solve_two(first: Column, second: Column, *sides: Column) -> list[Column]:
    (a, b), (_, c) = first, second
    determinant = a * c - b * b
    return [((c * x - b * y) / determinant, (a * y - b * x) / determinant) for x, y in sides]


def _solve_four(*columns: Column) -> list[Column]:
    """By the factors L D Lᵀ."""
    (d0, a10, a20, a30), (_, d1, a21, a31), (_, _, d2, a32), (_, _, _, d3), *sides = columns
    l10, l20, l30 = a10 / d0, a20 / d0, a30 / d0
    d1, a21, a31 = d1 - l10 * a10, a21 - l20 * a10, a31 - l30 * a10
    l21, l31 = a21 / d1, a31 / d1
    d2, a32 = d2 - l20 * a20 - l21 * a21, a32 - l30 * a20 - l31 * a21
    l32 = a32 / d2
    d3 -= l30 * a30 + l31 * a31 + l32 * a32
    solved: list[Column] = []
    for y0, y1, y2, y3 in sides:
        y1 -= l10 * y0
        y2 -= l20 * y0 + l21 * y1
        x3 = (y3 - l30 * y0 - l31 * y1 - l32 * y2) / d3
        x2 = y2 / d2 - l32 * x3
        x1 = y1 / d1 - l21 * x2 - l31 * x3
        solved.append((y0 / d0 - l10 * x1 - l20 * x2 - l30 * x3, x1, x2, x3))
    return solved


# One window in a plane has these sizes. NumPy's checks alone take longer than their arithmetic.
_WRITTEN_OUT: dict[int, Callable[..., list[Column]]] = {2: _solve_two, 4: _solve_four}
