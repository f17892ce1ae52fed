"""Replay clips as a vehicle would see them, and fit the echo network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neuromast.networks.card import Card
from neuromast_train.networks.clips import Clip
from neuromast_train.networks.layers import FloatNetwork, Kind, Layer, random_layers
from neuromast_train.networks.optimiser import Soap
from neuromast_train.networks.tape import Batch, Tape, inputs_of, targets_of

LANES = 64
ECHO_UNITS, ECHO_STEPS, ECHO_BATCH = 40, 2000, 256


def replay(card: Card, clips: Sequence[Clip]) -> Batch:
    """Clips as they are, side by side in lanes, with a restart at each start and gap."""
    data, (flow, usable) = Clip.join(clips), inputs_of(card, clips)
    edges = np.cumsum([0, *map(len, clips)])
    restart = np.r_[True, ~usable[:-1]]
    restart[edges[:-1]] = True
    cuts = np.unique(
        edges[np.searchsorted(edges, np.linspace(0, len(data), LANES + 1).astype(int))]
    )
    rows = cuts[:-1] + np.arange(np.diff(cuts).max())[:, None]
    inside, rows = rows < cuts[1:], np.minimum(rows, len(data) - 1)
    presence = ((data.labelled * 1 - data.empty) * usable)[rows] * inside
    return Batch.of(card, flow[rows], restart[rows], targets_of(card, data)[rows], presence)


def with_echo(tape: Tape, layers: Sequence[Layer], seed: int, share: float = 1.0) -> Card:
    from neuromast_train.networks.descent import Gradients, echo_loss

    card, rng = tape.card, np.random.default_rng([seed, 6])
    count, width = card.signal_count, card.dimensions + 2
    batch = tape.draw(max(100, round(1000 * min(1.0, share))), 64, rng, mishaps=False)
    rows = batch.presence > 0
    states = FloatNetwork(layers).run(batch.features, batch.restart)[rows][:, :width]
    # The echo is trained on standardised states, and that is then folded into its first layer.
    mean, spread = states.mean(axis=0), states.std(axis=0) + 0.02
    present = np.tile(~batch.missing[rows], count // len(card.channels))
    arrays = (states - mean) / spread, batch.features[rows][:, :count], present
    shape: list[tuple[Kind, int]] = [
        ("relu", ECHO_UNITS),
        ("relu", ECHO_UNITS),
        ("linear", 2 * count),
    ]
    gradients = Gradients(random_layers(width, shape, rng), echo_loss)
    steps = max(100, round(ECHO_STEPS * min(1.0, share)))
    optimiser = Soap(gradients.matrices, steps, 1e-2)
    for chosen in rng.integers(len(states), size=(steps, ECHO_BATCH)):
        optimiser.step(gradients(*(a[chosen].astype(np.float32) for a in arrays))[0])
    _, kernels, biases = map(list, zip(*gradients.layers(gradients.matrices), strict=True))
    kernels[0] = kernels[0] / spread[:, None]
    biases[0] = biases[0] - mean @ kernels[0]
    return replace(card, echo_kernels=tuple(kernels), echo_biases=tuple(biases))
