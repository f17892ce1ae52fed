"""`elm`: the extreme learning machine of section 2.5.5."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from neuromast.arrays import Array
from neuromast_train.baselines.base import Baseline, Setting, normalised

# The normal equations take 8 bytes times this squared: 2.6 GB.
MOST_NODES = 18_000
BLOCK = 1024
# Per training row. The paper has no ridge; this one only keeps rounding from making it singular.
RIDGE = 1e-10


class Elm(Baseline):
    """A random layer of rectifiers, then least squares. There are never more nodes than rows."""

    name = "elm"
    hyperparameters: ClassVar = {"nodes": Setting(11_169, 10, MOST_NODES, log=True)}

    def learn(self, flow: Array, states: Array) -> None:
        # Imported late: its package loads the whole trainer, which other methods do not need.
        from neuromast_train.networks.learning.oselm import SequentialLeastSquares

        nodes = min(self.settings["nodes"], len(flow))
        self._kernel = self.rng.uniform(-1, 1, (flow.shape[1], nodes))
        self._bias = self.rng.uniform(-1, 1, nodes)
        # One batch gives the same weights as the paper's sequence of them, in less time.
        solver = SequentialLeastSquares(nodes, 3, RIDGE * len(flow))
        for number, hidden in enumerate(self._hidden(flow)):
            solver.gather(hidden, states[number * BLOCK :][:BLOCK])
        self._weights = solver.weights

    def predict(self, flow: Array) -> Array:
        return np.concatenate([hidden @ self._weights for hidden in self._hidden(flow)])

    def _hidden(self, flow: Array) -> Iterator[Array]:
        for first in range(0, len(flow), BLOCK):
            hidden = normalised(flow[first : first + BLOCK]) @ self._kernel
            hidden += self._bias
            yield np.maximum(hidden, 0, out=hidden)
