"""Fit the small network that predicts each channel's feature from a fix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neuromast.networks.card import Card
from neuromast_train.networks.layers import FloatNetwork, Kind, Layer, random_layers
from neuromast_train.networks.optimiser import Soap
from neuromast_train.networks.sampler import AugmentedSampler

OBSERVATION_UNITS, OBSERVATION_STEPS, OBSERVATION_BATCH = 40, 2000, 256


def with_observation_model(
    sampler: AugmentedSampler, layers: Sequence[Layer], seed: int, share: float = 1.0
) -> Card:
    from neuromast_train.networks.keras_model import Gradients
    from neuromast_train.networks.losses import observation_loss

    card, rng = sampler.card, np.random.default_rng([seed, 6])
    count, width = card.signal_count, card.dimensions + 2
    batch = sampler.draw(max(100, round(1000 * min(1.0, share))), 64, rng, inject_faults=False)
    rows = batch.presence > 0
    states = FloatNetwork(layers).run(batch.features, batch.restart)[rows][:, :width]
    # The model is trained on standardised states, and that is then folded into its first layer.
    mean, spread = states.mean(axis=0), states.std(axis=0) + 0.02
    present = np.tile(~batch.missing[rows], count // len(card.channels))
    arrays = (states - mean) / spread, batch.features[rows][:, :count], present
    shape: list[tuple[Kind, int]] = [
        ("relu", OBSERVATION_UNITS),
        ("relu", OBSERVATION_UNITS),
        ("linear", 2 * count),
    ]
    gradients = Gradients(random_layers(width, shape, rng), observation_loss)
    steps = max(100, round(OBSERVATION_STEPS * min(1.0, share)))
    optimiser = Soap(gradients.matrices, steps, 1e-2)
    for chosen in rng.integers(len(states), size=(steps, 1, OBSERVATION_BATCH)):
        inputs, *wanted = (array[chosen].astype(np.float32) for array in arrays)
        optimiser.step(gradients(inputs, np.ones(chosen.shape, bool), *wanted)[0])
    _, kernels, biases = map(list, zip(*gradients.layers(gradients.matrices), strict=True))
    kernels[0] = kernels[0] / spread[:, None]
    biases[0] = biases[0] - mean @ kernels[0]
    return replace(card, observation_kernels=tuple(kernels), observation_biases=tuple(biases))
