"""Small linear algebra over a batch, which is the last axis."""

import numpy as np

from neuromast.arrays import Array

# Up to this batch size a call costs more than its arithmetic, so fewer calls win.
SMALL_BATCH = 8


def dot(a: Array, b: Array) -> Array:
    """Sum of products over the first axis."""
    return np.einsum("i...,i...->...", a, b)


def gram(left: Array, right: Array) -> Array:
    """Products of all pairs of rows, (i, j, n), from (i, channels, n) and (j, channels, n)."""
    return np.einsum("icn,jcn->ijn", left, right)


def solve(system: Array) -> Array:
    """Solve positive definite systems [A | B], (k, k + m, n), for A⁻¹B, (k, m, n).

    The input is overwritten. A singular system gives NaN or infinity, and spoils no other.
    """
    size = len(system)
    if system.shape[-1] <= SMALL_BATCH:
        stacked = system.transpose(2, 0, 1)
        try:
            return np.linalg.solve(stacked[:, :, :size], stacked[:, :, size:]).transpose(1, 2, 0)
        except np.linalg.LinAlgError:
            pass
    for pivot in range(size):
        rest = system[:, pivot + 1 :]
        row = rest[pivot] / system[pivot, pivot]
        rest -= system[:, pivot, None] * row
        rest[pivot] = row
    return system[:, size:]
