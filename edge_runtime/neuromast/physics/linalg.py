"""Small linear algebra over a batch, which is the last axis."""

import numpy as np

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
    if system.shape == (2, 3, 1):
        # One window's moment in a plane. NumPy's checks take five times as long as Cramer's rule.
        a, b, first, c, d, second = system.ravel().tolist()
        if determinant := a * d - b * c:
            solved = (first * d - b * second) / determinant, (a * second - c * first) / determinant
            return np.array(solved, system.dtype).reshape(2, 1, 1)
    elif system.shape[-1] <= LAPACK_BATCH:
        stacked = system.transpose(2, 0, 1)
        try:
            return np.linalg.solve(stacked[:, :, :size], stacked[:, :, size:]).transpose(1, 2, 0)
        except np.linalg.LinAlgError:
            pass  # It refuses a whole batch for one singular system.
    for pivot in range(size):
        rest = system[:, pivot + 1 :]
        row = rest[pivot] / system[pivot, pivot]
        rest -= system[:, pivot, None] * row
        rest[pivot] = row
    return system[:, size:]
