"""The shipped ELM: causal features, one random layer, and three least-squares readouts."""

import numpy as np
from tqdm import tqdm

from neuromast.arrays import Array
from neuromast_train.networks.layers import FloatNetwork, Layer, rounded
from neuromast_train.networks.oselm import BLOCK, RandomLayer, SequentialLeastSquares
from neuromast_train.networks.rounds import batch_error
from neuromast_train.networks.tape import Batch, Tape

NODES = 1600
PARTS = 6
PART_STEPS, PART_LANES = 256, 64
RIDGES = 10.0 ** np.arange(-6, -1.4, 0.5)
"""Per row. More ridge gives smaller weights, which int8 holds better."""
GAIN = 1.5
"""Rms of a node's input."""


def train_elm(
    tape: Tape, validation: Batch, seed: int, share: float = 1.0, progress: bool = False
) -> tuple[list[Layer], list[tuple[int, float]]]:
    """The layers, and the validation error against the rows seen. `share` scales the work."""
    card, rng = tape.card, np.random.default_rng([seed, 5])
    size, nodes = card.dimensions, max(100, round(NODES * min(1.0, share) ** 0.5))
    parts = max(2, round(PARTS * share))
    gain = GAIN / validation.features[validation.presence > 0].std()
    layer = RandomLayer(card.feature_count, nodes, "relu", rng, gain)
    # One constant node gives the readouts their bias.
    layer.kernel[:, 0], layer.bias[0] = 0, 1
    hidden = Layer("relu", layer.kernel, layer.bias)
    bar = tqdm(total=2 * parts, desc="elm", unit="batch", disable=not progress)

    def rows(mishaps: bool) -> tuple[Array, Array]:
        """Features, with their targets or, among mishaps, their presence."""
        batch = tape.draw(PART_STEPS, PART_LANES, rng, mishaps)
        bar.update()
        if mishaps:
            return batch.features[batch.presence != 0], batch.presence[batch.presence != 0, None]
        return batch.features[batch.presence > 0], np.nan_to_num(batch.target[batch.presence > 0])

    def learn(solver: SequentialLeastSquares, features: Array, targets: Array) -> int:
        for at in range(0, len(features), BLOCK):
            solver.gather(layer(features[at : at + BLOCK]), targets[at : at + BLOCK])
        return len(features)

    activity = FloatNetwork([hidden]).run(validation.features, validation.restart)

    def quantised_error(weights: Array) -> float:
        return batch_error(card, lambda *_: activity @ rounded(weights), validation)

    solver, seen, curve = SequentialLeastSquares(nodes, size + 2, 0.0), 0, []
    for _ in range(parts):
        seen += learn(solver, *rows(mishaps=False))
        curve.append((seen, quantised_error(solver.solve_with(seen * np.median(RIDGES)))))
    solutions = [solver.solve_with(seen * ridge) for ridge in RIDGES]
    choice = int(np.argmin([quantised_error(weights) for weights in solutions]))
    locate = solutions[choice]

    ridge = 10 * RIDGES[choice] * seen / 2
    spread, presence = (SequentialLeastSquares(nodes, width, ridge) for width in (size, 1))
    for _ in range(parts // 2):
        features, targets = rows(mishaps=False)
        miss = np.abs(layer.predict(features, locate) - targets)[:, :size] * card.half_length
        miss += 0.3 * np.median(miss, axis=0)
        learn(spread, features, np.log(miss / card.sigma + 1e-3) / card.sigma_gain)
        learn(presence, *rows(mishaps=True))
    bar.close()
    leans = np.zeros((nodes, size * (size - 1) // 2))
    kernel = np.hstack([locate, presence.weights, spread.weights, leans]).astype(np.float32)
    bias, kernel[0] = kernel[0].copy(), 0
    return [hidden, Layer("linear", kernel, bias)], curve
