"""The shipped ELM: causal features, one random layer, and linear readouts."""

from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.networks.outputs import BUMP_SPACING, SIGMA_GAIN, bump_centres, coordinates
from neuromast_train.networks.data.batches import Batch
from neuromast_train.networks.data.sampler import AugmentedSampler
from neuromast_train.networks.learning.layers import FloatNetwork, Layer, rounded
from neuromast_train.networks.learning.oselm import BLOCK, RandomLayer, SequentialLeastSquares
from neuromast_train.networks.learning.rounds import batch_error, lost_error
from neuromast_train.networks.store import Checkpoint

NODES = 2000
PARTS = 10
PART_STEPS, PART_LANES = 256, 64
RIDGES = 10.0 ** np.arange(-6, -1.4, 0.5)
"""Per row. More ridge gives smaller weights, which int8 holds better."""
ROUNDING_LOSS = 0.05
"""The share by which int8 may raise the error: half of what export allows."""
NEWTON_STEPS, NEWTON_DAMPING, FIRST_STRIDE = 4, 0.8, 4
HINGE_RIDGE = 3e-4
FALSE_ALARM_COST = 8.0
"""Against a miss. Unseen flows fool an `elm` more easily than the others, so it leans to refuse."""
GAIN = 1.5
"""Rms of a node's input."""
WHITENING = 0.4
"""The power of the features' covariance that is divided out. At 0.5 they would be white."""
BUMP_WIDTH = 1.1 * BUMP_SPACING


def with_bumps(config: ModelConfig, targets: Array) -> Array:
    """Position and direction, then a row of Gaussian bumps for each axis that has them."""
    offsets = [targets[:, [axis]] - bump_centres(count) for axis, count in enumerate(config.bumps)]
    return np.hstack([targets, *(np.exp(-((each / BUMP_WIDTH) ** 2) / 2) for each in offsets)])


def _random_layer(features: Array, nodes: int, seed: int) -> RandomLayer:
    """Random directions in partly whitened features, about their mean.

    The memories are much alike, and it is their differences that show how a source moves.
    """
    layer = RandomLayer(features.shape[1], nodes, "relu", np.random.default_rng([seed, 5]))
    powers, axes = np.linalg.eigh(np.cov(features.T))
    kernel = axes * (powers + 1e-3 * powers[-1]) ** -WHITENING @ axes.T @ layer.kernel
    layer.kernel = rounded((kernel * GAIN / (features @ kernel).std(axis=0).mean()).astype("f4"))
    layer.bias -= features.mean(axis=0) @ layer.kernel
    return layer


def _classifier(layer: RandomLayer, features: Array, labels: Array) -> Array:
    """A readout with the least squared hinge loss, by Newton's method.

    Plain least squares would spend its nodes on the clear cases, and false alarms are the others.
    """
    nodes, costs = len(layer.bias), np.where(labels < 0, FALSE_ALARM_COST, 1.0)
    weights, active = np.zeros((nodes, 1)), np.arange(0, len(labels), FIRST_STRIDE)
    for step in range(NEWTON_STEPS):
        gram, cross = np.zeros((nodes, nodes)), np.zeros((nodes, 1))
        for rows in np.array_split(active, len(active) // (4 * BLOCK) + 1):
            roots = np.sqrt(costs[rows], dtype=np.float32)
            hidden = layer(features[rows]) * roots
            gram += hidden.T @ hidden
            cross += hidden.T @ (labels[rows] * roots)
        gram += HINGE_RIDGE * len(labels) * np.eye(nodes)
        weights += (np.linalg.solve(gram, cross) - weights) * (NEWTON_DAMPING if step else 1)
        margins = layer.predict(features, weights.astype(np.float32)) * labels
        active = np.flatnonzero(margins < 1)
    return weights


def train_elm(
    sampler: AugmentedSampler,
    validation: Batch,
    seed: int,
    checkpoint: Checkpoint,
    share: float = 1.0,
    progress: bool = False,
) -> tuple[list[Layer], list[tuple[int, float]]]:
    """The layers, and the validation error against the rows seen. `share` scales the work."""
    config = sampler.config
    size, nodes = config.dimensions, max(100, round(NODES * min(1.0, share) ** 0.5))
    parts = max(2, round(PARTS * share))
    layer = _random_layer(validation.features[validation.presence > 0], nodes, seed)
    # One constant node gives the readouts their bias.
    layer.kernel[:, 0], layer.bias[0] = 0, 1
    hidden = Layer("relu", layer.kernel, layer.bias)
    activity = FloatNetwork([hidden]).run(validation.features, validation.restart)

    widths = size + 2 + config.bumps.sum(), size
    position, spread = solvers = [SequentialLeastSquares(nodes, width, 0.0) for width in widths]
    done, seen, errors = np.array(0), np.zeros(parts, int), np.zeros(parts)
    saved = {"done": done, "seen": seen, "errors": errors}
    saved |= {f"sums{k}": a for k, a in enumerate(a for each in solvers for a in each.sums)}
    checkpoint.restore(saved)
    total = parts + parts // 2
    bar = tqdm(
        total=total, initial=int(done), desc="elm", unit="batch", disable=not progress or None
    )

    def remaining(end: int) -> Iterator[int]:
        for part in range(int(done), end):
            yield part
            done[...] = part + 1
            checkpoint.save(saved)
            bar.update()

    def draw(part: int, inject_faults: bool) -> Batch:
        rng = np.random.default_rng([seed, 9, part, inject_faults])
        return sampler.draw(PART_STEPS, PART_LANES, rng, inject_faults)

    def sources(part: int) -> tuple[Array, Array]:
        batch = draw(part, inject_faults=False)
        return batch.features[batch.presence > 0], np.nan_to_num(batch.target[batch.presence > 0])

    def misses(features: Array, targets: Array) -> Array:
        """Along each axis, in metres."""
        found = coordinates(config, layer.predict(features, locate))
        return np.abs(found - targets[:, :size]) * config.half_length

    def examples(part: int) -> tuple[Array, Array]:
        """Features and their labels. A position that is far off counts as no source."""
        batch = draw(part, inject_faults=True)
        features, targets, labels = (
            array[batch.presence != 0] for array in (batch.features, batch.target, batch.presence)
        )
        lost = np.linalg.norm(misses(features, targets), axis=1) > lost_error(sampler.rig)
        return features, np.where(lost, -1, labels)[:, None]

    def learn(solver: SequentialLeastSquares, features: Array, targets: Array) -> int:
        for at in range(0, len(features), BLOCK):
            solver.gather(layer(features[at : at + BLOCK]), targets[at : at + BLOCK])
        return len(features)

    def float_error(weights: Array) -> float:
        return batch_error(config, lambda *_: activity @ weights, validation)

    def quantised_error(weights: Array) -> float:
        return float_error(rounded(weights))

    for part in remaining(parts):
        features, targets = sources(part)
        seen[part:] += learn(position, features, with_bumps(config, targets))
        errors[part] = quantised_error(position.solve_with(seen[part] * np.median(RIDGES)))
    solutions = [position.solve_with(seen[-1] * ridge) for ridge in RIDGES]
    quantised, exact = (
        np.array([error(w) for w in solutions]) for error in (quantised_error, float_error)
    )
    # The largest ridge is the last resort.
    quantised[:-1][(quantised > (1 + ROUNDING_LOSS) * exact)[:-1]] = np.inf
    choice = int(np.argmin(quantised))
    locate = solutions[choice].astype(np.float32)

    for part in remaining(total):
        features, targets = sources(part)
        miss = misses(features, targets)
        miss += 0.3 * np.median(miss, axis=0)
        learn(spread, features, np.log(miss / config.sigma + 1e-3) / SIGMA_GAIN)
    score = _classifier(
        layer, *map(np.concatenate, zip(*map(examples, range(2 * parts)), strict=True))
    )
    others = [score, spread.solve_with(5 * RIDGES[choice] * seen[-1])]
    bar.close()
    off_diagonals = np.zeros((nodes, size * (size - 1) // 2))
    kernel = np.hstack([locate[:, : size + 2], *others, off_diagonals, locate[:, size + 2 :]])
    kernel = kernel.astype(np.float32)
    bias, kernel[0] = kernel[0].copy(), 0
    curve = list(zip(seen.tolist(), errors.tolist(), strict=True))
    return [hidden, Layer("linear", kernel, bias)], curve
