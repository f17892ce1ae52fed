"""Small linear algebra over a batch, which is the last axis."""

import numpy as np

# The routine behind numpy.linalg.solve, which raises if any one system of a batch is singular,
# and whose checks take five times as long as a small solve.
from numpy.linalg._umath_linalg import solve as lapack_solve

from neuromast.arrays import Array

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
    return np.einsum("icn,jcn->ijn", left, right)


def solve(system: Array) -> Array:
    """Solve positive definite systems [A | B], (k, k + m, n), for A⁻¹B, (k, m, n).

    The input is overwritten. A singular system gives NaN or infinity, and spoils no other.
    """
    size = len(system)
    if system.shape[-1] <= LAPACK_BATCH:
        stacked = system.transpose(2, 0, 1)
        return lapack_solve(stacked[:, :, :size], stacked[:, :, size:]).transpose(1, 2, 0)
    for pivot in range(size):
        rest = system[:, pivot + 1 :]
        row = rest[pivot] / system[pivot, pivot]
        rest -= system[:, pivot, None] * row
        rest[pivot] = row
    return system[:, size:]
