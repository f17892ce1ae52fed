"""Train an LSTM or an MLP in rounds, with a checkpoint after each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.networks.outputs import coordinates
from neuromast.rig import Rig
from neuromast_train.networks.data.batches import Batch
from neuromast_train.networks.data.sampler import AugmentedSampler
from neuromast_train.networks.learning.layers import (
    FloatNetwork,
    Kind,
    Layer,
    random_layers,
    rounded_layers,
)
from neuromast_train.networks.learning.optimiser import Soap
from neuromast_train.networks.store import Checkpoint

ROUND = 100
"""Steps between checkpoints."""
SCORE_GAIN = 8.0
"""The logit per unit of the score, which shares one int16 scale with the position."""
LOST_ERROR = 0.06
"""The error beyond which the score should refuse a fix, as a share of the region's diagonal."""


@dataclass(frozen=True)
class Plan:
    hidden: tuple[tuple[Kind, int], ...]
    steps: int
    span: int
    """Fixes that a gradient reaches back over, at the usual pace."""
    batch_size: int
    rate: float
    decay: float


PLANS = {
    "lstm": Plan(
        (("relu", 96), ("relu", 64), ("tanh", 40), ("lstm", 56), ("relu", 64), ("relu", 32)),
        *(16000, 80, 20, 0.008, 0.05),
    ),
    "mlp": Plan((("relu", 128), ("relu", 96), ("relu", 96), ("relu", 64)), 6000, 8, 96, 4e-3, 0.02),
}
MOST_LSTM_BYTES = 64_000
# A TFLite file holds a byte a weight, so many bytes more per output of a layer, and the graph.
OUTPUT_BYTES, GRAPH_BYTES = 10, 11_600
MOST_STRETCH = 2.0
"""How far slow objects may lengthen the span. The batch shrinks in step, which slows training."""
RECORDED_EPOCHS, SIMULATED_EPOCHS = 400, 200
LEAST_STEPS, FEWEST_STEPS = 800, 150
"""For recordings at the usual effort, and at any effort."""
FINE_TUNING_RATE = 0.3
INT8_SHARE = 0.15
"""The last steps see the weights rounded, so that training makes up for the rounding."""


def steps_for(sampler: AugmentedSampler, effort: float, recorded: bool) -> int:
    """The plan's steps, or fewer where there is little to learn from."""
    plan = PLANS[sampler.config.name]
    epoch = sampler.labels / (plan.span * plan.batch_size)
    if recorded:
        steps = effort * np.clip(RECORDED_EPOCHS * epoch, LEAST_STEPS, plan.steps)
    else:
        steps = min(effort * plan.steps, SIMULATED_EPOCHS * epoch)
    return max(FEWEST_STEPS, round(steps))


def first_layers(config: ModelConfig, seed: int) -> list[Layer]:
    """The plan's layers. With many channels an LSTM's are narrowed, so that its file still fits."""
    for share in np.arange(1, 0, -0.02):
        hidden = [(kind, round(share * units)) for kind, units in PLANS[config.name].hidden]
        rng = np.random.default_rng([seed, 3])
        layers = random_layers(
            config.feature_count, [*hidden, ("linear", config.output_count)], rng
        )
        size = GRAPH_BYTES + sum(x.kernel.size + OUTPUT_BYTES * x.bias.size for x in layers)
        if config.name != "lstm" or size <= MOST_LSTM_BYTES:
            break
    return layers


def lost_error(rig: Rig) -> float:
    return LOST_ERROR * float(np.linalg.norm(np.ptp(rig.bounds, axis=0)))


def batch_error(config: ModelConfig, run: Callable[[Array, Array], Array], batch: Batch) -> float:
    """Mean error in metres. A fix that is lost altogether counts for a tenth of the region."""
    miss = coordinates(config, run(batch.features, batch.restart)) - batch.target[..., :-2]
    errors = np.linalg.norm(miss[batch.presence > 0], axis=1)
    return float(np.minimum(errors, 0.2).mean() * config.half_length)


def train_in_rounds(
    sampler: AugmentedSampler,
    validation: Batch,
    steps: int,
    seed: int,
    checkpoint: Checkpoint,
    start: Sequence[Layer] | None = None,
    progress: bool = False,
) -> tuple[list[Layer], list[tuple[int, float]]]:
    """The layers of the best round, and each round's step count and validation error."""
    from neuromast_train.networks.learning.keras_model import Gradients
    from neuromast_train.networks.learning.losses import locating_loss

    config, plan = sampler.config, PLANS[sampler.config.name]
    layers = start or first_layers(config, seed)
    gradients = Gradients(layers, locating_loss(config, lost_error(sampler.rig)))
    rate = plan.rate * (FINE_TUNING_RATE if start else 1)
    optimiser = Soap(gradients.matrices, steps, rate, plan.decay)
    best, firsts = [matrix.copy() for matrix in gradients.matrices], range(0, steps, ROUND)
    errors = np.full(len(firsts), np.inf)
    saved = optimiser.state | {"errors": errors}
    saved |= {f"matrix{k}": matrix for k, matrix in enumerate([*gradients.matrices, *best])}
    checkpoint.restore(saved)

    stretch = min(MOST_STRETCH, config.pace)
    span, batch_size = round(plan.span * stretch), round(plan.batch_size / stretch)
    done = int(optimiser.state["step"])
    with tqdm(
        total=steps, initial=done, desc=config.name, unit="step", disable=not progress or None
    ) as bar:
        for first in range(done, steps, ROUND):
            count = min(ROUND, steps - first)
            batch = sampler.draw(count * span, batch_size, np.random.default_rng([seed, 4, first]))
            arrays = batch.features, batch.restart, batch.target, batch.presence
            state, late = None, first >= (1 - INT8_SHARE) * steps
            for at in range(0, count * span, span):
                part = (array[at : at + span] for array in arrays)
                slopes, state = gradients(*part, state=state, int8=late)
                optimiser.step(slopes)
                bar.update()
            error = batch_error(
                config,
                FloatNetwork(rounded_layers(gradients.layers(gradients.matrices))).run,
                validation,
            )
            # A small validation set is noisy, so a later round wins unless it is clearly worse.
            if error <= 1.03 * errors.min():
                for kept, matrix in zip(best, gradients.matrices, strict=True):
                    kept[:] = matrix
            errors[first // ROUND] = error
            checkpoint.save(saved)
            bar.set_postfix_str(f"validation {100 * error:.2f} cm")
    curve = [(min(at + ROUND, steps), float(e)) for at, e in zip(firsts, errors, strict=True)]
    return gradients.layers(best), curve
