"""`mlp`: the multi-layer perceptron of section 2.5.6.

It has no biases, and minimises the absolute error in stages. Scikit-learn's offers none of that.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import ClassVar

import numpy as np

from neuromast.arrays import Array
from neuromast_train.baselines.base import Baseline, Setting, normalised

STAGE_RADII = (0.2, 0.4, 0.6, np.inf)
VALIDATION_SHARE = 0.2
VALIDATE_EVERY = 50
PATIENCE = 5
DECAY_EPOCHS, DECAY = 10, 0.1
WEIGHT_DECAY = 1e-4
MOMENTUM, VARIANCE_MEMORY, OFFSET = 0.9, 0.999, 1e-8
NEGLIGIBLE = 1e-12


class Mlp(Baseline):
    name = "mlp"
    hyperparameters: ClassVar = {
        "rate": Setting(1.4e-3, 1e-4, 1e-1, log=True),
        "layers": Setting(4, 1, 4),
        "nodes": Setting(1014, 16, 1024, log=True),
        "batch": Setting(2048, 8, 16_384, tuned=False),
        # The paper allows 500 a stage, but after 40 its rate is 10,000 times lower than at first.
        "epochs": Setting(40, 1, 500, tuned=False),
    }

    def learn(self, flow: Array, states: Array) -> None:
        inputs = normalised(flow).astype(np.float32)
        places = (states[:, :2] - self.centre) / self.scale
        targets = np.column_stack([places, states[:, 2]]).astype(np.float32)
        sizes = [flow.shape[1], *[self.settings["nodes"]] * self.settings["layers"], 3]
        self._weights = [
            (self.rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))).astype(np.float32)
            for shape in pairwise(sizes)
        ]
        held_out = self.rng.permutation(len(flow)) < VALIDATION_SHARE * len(flow)
        for radius in STAGE_RADII:
            near = np.linalg.norm(places, axis=1) < radius
            training, validation = np.flatnonzero(near & ~held_out), near & held_out
            if len(training) and validation.any():
                self._stage(inputs, targets, training, validation)

    def predict(self, flow: Array) -> Array:
        output = self._activations(normalised(flow).astype(np.float32))[-1]
        return np.column_stack([output[:, :2] * self.scale + self.centre, output[:, 2]])

    def _stage(self, inputs: Array, targets: Array, training: Array, validation: Array) -> None:
        """Adam, until the validation error stops falling."""
        means, variances = ([np.zeros_like(w) for w in self._weights] for _ in range(2))
        least, stale = np.inf, 0
        for step, (rows, rate) in enumerate(self._batches(training), 1):
            rate *= (1 - VARIANCE_MEMORY**step) ** 0.5 / (1 - MOMENTUM**step)
            gradients = self._gradients(inputs[rows], targets[rows])
            for weights, gradient, mean, variance in zip(
                self._weights, gradients, means, variances, strict=True
            ):
                # Dead nodes' weights would decay into subnormal numbers, which are slow.
                gradient += WEIGHT_DECAY * weights + NEGLIGIBLE
                mean += (1 - MOMENTUM) * (gradient - mean)
                variance += (1 - VARIANCE_MEMORY) * (gradient * gradient + OFFSET**3 - variance)
                weights -= rate * mean / (np.sqrt(variance) + OFFSET)
            if step % VALIDATE_EVERY == 0:
                output = self._activations(inputs[validation])[-1]
                error = np.abs(output - targets[validation]).mean()
                least, stale = (error, 0) if error < least else (least, stale + 1)
                if stale == PATIENCE:
                    return

    def _batches(self, rows: Array) -> Iterator[tuple[Array, float]]:
        """Each step's rows and learning rate."""
        size = min(self.settings["batch"], len(rows))
        for epoch in range(self.settings["epochs"]):
            rate = self.settings["rate"] * DECAY ** (epoch // DECAY_EPOCHS)
            for batch in self.rng.permutation(rows)[len(rows) % size :].reshape(-1, size):
                yield batch, rate

    def _activations(self, inputs: Array) -> list[Array]:
        layers = [inputs]
        for weights in self._weights[:-1]:
            hidden = layers[-1] @ weights
            layers.append(np.maximum(hidden, 0, out=hidden))
        return [*layers, layers[-1] @ self._weights[-1]]

    def _gradients(self, inputs: Array, targets: Array) -> list[Array]:
        *layers, output = self._activations(inputs)
        # The authors' gradient sums over the batch, which makes their weight decay very slight.
        slope, gradients = np.sign(output - targets), []
        for layer, weights in zip(layers[::-1], self._weights[::-1], strict=True):
            gradients.append(layer.T @ slope)
            slope = slope @ weights.T
            slope *= layer > 0
        return gradients[::-1]
