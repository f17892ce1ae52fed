"""The online sequential extreme learning machine of Liang 2006 (Wolf 2019, section 2.3.3)."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
from scipy.linalg import blas, cho_factor, cho_solve, lapack, solve_triangular
from scipy.special import expit
from threadpoolctl import threadpool_limits

from neuromast.arrays import Array

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": expit,
    "tanh": np.tanh,
}
BLOCK = 1024
MOST_THREADED_NODES = 12_000
"""OpenBLAS's threaded symmetric update overruns its buffer, and crashes, on far larger matrices."""


class SequentialLeastSquares:
    """Ridge regression that never holds more than one batch and one nodes × nodes matrix.

    `gather` takes the initial batch, in as many parts as you like. `update` takes each later batch
    (equation 2.3, with the inverse kept current by the Woodbury identity). The matrix is changed in
    place throughout, so 30,000 nodes need 7.2 GB.
    """

    def __init__(self, nodes: int, outputs: int, ridge: float) -> None:
        self._matrix = np.zeros((nodes, nodes), order="F")
        np.fill_diagonal(self._matrix, ridge)
        self._cross = np.zeros((nodes, outputs))
        self._weights: Array | None = None
        self._inverted = False
        self._threads: Callable[[], AbstractContextManager[object]] = nullcontext
        if nodes > MOST_THREADED_NODES:
            self._threads = partial(threadpool_limits, 1)

    @property
    def sums(self) -> tuple[Array, Array]:
        """The initial batch so far, as the arrays themselves, for a checkpoint to save and fill."""
        return self._matrix, self._cross

    def gather(self, hidden: Array, targets: Array) -> None:
        assert self._weights is None, "the initial batch is closed"
        columns = hidden.astype(np.float64).T
        with self._threads():
            blas.dsyrk(1.0, columns, 1.0, self._matrix, overwrite_c=True)
        self._cross += columns @ targets

    def solve_with(self, extra_ridge: float) -> Array:
        """The initial batch's weights so far, with more ridge. This copies the matrix."""
        matrix = self._matrix + extra_ridge * np.eye(len(self._matrix))
        return cho_solve(cho_factor(matrix, overwrite_a=True), self._cross)

    @property
    def weights(self) -> Array:
        """The least-squares weights for everything seen. This closes the initial batch."""
        if self._weights is None:
            with self._threads():
                factor = cho_factor(self._matrix, overwrite_a=True, check_finite=False)
            self._weights = cho_solve(factor, self._cross, check_finite=False)
        return self._weights

    def update(self, hidden: Array, targets: Array) -> None:
        weights, columns = self.weights, hidden.astype(np.float64).T
        if not self._inverted:
            with self._threads():
                lapack.dpotri(self._matrix, overwrite_c=True)
            self._inverted = True
        spread = blas.dsymm(1.0, self._matrix, columns)
        root = np.linalg.cholesky(np.eye(len(hidden)) + columns.T @ spread)
        gain = solve_triangular(root, spread.T, lower=True).T
        weights += gain @ solve_triangular(root, targets - columns.T @ weights, lower=True)
        with self._threads():
            blas.dsyrk(-1.0, gain, 1.0, self._matrix, overwrite_c=True)


class RandomLayer:
    """The fixed hidden layer. Its weights lie on the int8 grid, so quantising loses nothing."""

    def __init__(
        self, inputs: int, nodes: int, activation: str, rng: np.random.Generator, gain: float = 1.0
    ) -> None:
        steps = rng.integers(-127, 128, (inputs, nodes))
        steps[rng.integers(inputs, size=nodes), np.arange(nodes)] = rng.choice([-127, 127], nodes)
        self.kernel = (steps * (gain * np.sqrt(3 / inputs) / 127)).astype(np.float32)
        self.bias = rng.uniform(-1, 1, nodes).astype(np.float32)
        self._activation = ACTIVATIONS[activation]

    def __call__(self, inputs: Array) -> Array:
        return self._activation(inputs @ self.kernel + self.bias)

    def predict(self, inputs: Array, weights: Array) -> Array:
        blocks = np.array_split(inputs, len(inputs) // BLOCK + 1)
        return np.concatenate([self(block) @ weights for block in blocks])
