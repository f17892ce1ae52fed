"""Take patterns of unknown size, such as a current or a thruster's flow, out of readings.

Fitting such patterns beside a source is the same as projecting them out of both the data and the
model. Patterns are (k, channels, n), or (k, channels) where all rows share them.
"""

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.linalg import dot

# A pattern adds nothing if under this share of its power lies outside the earlier ones.
DEPENDENT = 1e-8


def orthonormal(patterns: Array) -> Array:
    """An orthonormal basis, by Gram and Schmidt. A pattern that adds nothing becomes zero."""
    basis = np.array(patterns)
    for number, pattern in enumerate(basis):
        before = (pattern * pattern).sum(axis=0)
        for earlier in basis[:number]:
            pattern -= earlier * (earlier * pattern).sum(axis=0)
        after = (pattern * pattern).sum(axis=0)
        pattern *= (after > DEPENDENT * before) / np.sqrt(after + np.finfo(basis.dtype).tiny)
    return basis


def remove(basis: Array, rows: Array) -> Array:
    """Project an orthonormal basis out of rows (m, channels, n), in place."""
    if basis.ndim == 2 or basis.shape[-1] == 1:
        shared = basis.reshape(basis.shape[:2])
        rows -= shared.T @ (shared @ rows)
    else:
        for row in rows:
            row -= dot(basis, np.einsum("kcn,cn->kn", basis, row)[:, None])
    return rows


def remove_weighted(patterns: Array, weights: Array, values: Array) -> Array:
    """Values (n, channels, m), less the patterns (k, channels) that fit them best.

    `weights`, (n, channels), are inverse variances. Channels of weight 0 have no say in the fit.
    """
    roots = np.sqrt(weights).T
    basis = orthonormal(patterns[..., None] * roots).transpose(2, 0, 1)
    fitted = basis.swapaxes(1, 2) @ (basis @ (values * roots.T[..., None]))
    return values - fitted / np.where(roots > 0, roots, 1).T[..., None]
