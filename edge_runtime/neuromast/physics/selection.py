"""Choose the few columns of a matrix that explain some targets (orthogonal least squares)."""

import numpy as np

from neuromast.arrays import Array

# A ridge on columns of unit length. It keeps the coefficients small enough for float32.
RIDGE = 1e-10
# A column that removes less than this share of the allowed error is not worth its cost.
LEAST_GAIN = 0.01


def select_columns(
    columns: Array, targets: Array, allowed: float, most: int
) -> tuple[Array, Array]:
    """Indices of the chosen columns, and their coefficients, (targets, chosen).

    Each step takes the column that removes the most squared error, until no more than `allowed`
    is left or `most` are taken.
    """
    lengths = np.linalg.norm(columns, axis=0).astype(np.float64) + 1e-300
    unit = columns / lengths
    gram, products = unit.T @ unit, unit.T @ targets
    gram[np.diag_indices_from(gram)] += RIDGE
    free, left = gram.diagonal().copy(), float(np.square(targets, dtype=np.float64).sum())
    # Rows of the Cholesky factor of `gram`, and the targets' part along each.
    factor = np.zeros((min(most, len(gram)), len(gram)))
    parts = np.zeros((len(factor), targets.shape[1]))
    chosen: list[int] = []
    while len(chosen) < len(factor) and left > allowed:
        count = len(chosen)
        gains = np.einsum("ij,ij->i", products, products) / free
        best = int(gains.argmax())
        if gains[best] < LEAST_GAIN * allowed:
            break
        length = np.sqrt(free[best])
        factor[count] = (gram[best] - factor[:count, best] @ factor[:count]) / length
        parts[count] = products[best] / length
        products -= np.outer(factor[count], parts[count])
        free = np.maximum(free - factor[count] ** 2, RIDGE / 2)
        free[best] = np.inf
        left -= gains[best]
        chosen.append(best)
    count = len(chosen)
    coefficients = np.linalg.solve(np.triu(factor[:count, chosen]), parts[:count])
    return np.array(chosen, int), coefficients.T / lengths[chosen]
