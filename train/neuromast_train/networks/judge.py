"""Fit the echo network, and set the card's thresholds on data that training did not use."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast.networks import processing
from neuromast.networks.card import Card
from neuromast_train.networks.clips import Clip
from neuromast_train.networks.layers import FloatNetwork, Kind, Layer, random_layers
from neuromast_train.networks.optimiser import Soap
from neuromast_train.networks.survey import STEPS_PER_LENGTH
from neuromast_train.networks.tape import Batch, Tape, inputs_of, targets_of
from neuromast_train.scoring import CHI_SQUARED_95

ECHO_UNITS, ECHO_STEPS, ECHO_BATCH = 40, 2000, 256
FALSE_ALARMS = 1e-4
"""The share of empty water's fixes that may be valid: a tenth of what is promised."""
WAKE_ALARMS, WAKE_AGES = 3e-3, (5, 50)
"""The same for the wake, which lasts from and to so many settling times after an object stops."""
FAMILIAR_SHARE, MISFIT_MARGIN = 0.99, 1.4
MISSES, FEW_CROSSINGS = 0.035, 15
"""The share of validation fixes outside their ellipse. It is under 5%, since new paths tend to be
harder than those that chose the network, and it halves where so few crossings measure it."""
USEFUL_ERROR = (0.05, 0.2)
"""Shares of the region's length. The bar for the rms error is between them, near the usual one."""


def replay(card: Card, clips: Sequence[Clip]) -> Batch:
    """Clips as they are, side by side in a few lanes, with a restart at each start and gap."""
    data, (flow, usable) = Clip.join(clips), inputs_of(card, clips)
    edges = np.cumsum([0, *map(len, clips)])
    restart = np.r_[True, ~usable[:-1]]
    restart[edges[:-1]] = True
    cuts = np.unique(edges[np.searchsorted(edges, np.linspace(0, len(data), 17).astype(int))])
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


def with_thresholds(card: Card, layers: Sequence[Layer], batch: Batch) -> Card:
    """`batch` holds validation data, empty water among it."""

    def by_lane(array: Array) -> Array:
        return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])

    outputs = FloatNetwork(layers).run(batch.features, batch.restart)
    found = processing.decode(card, *map(by_lane, (batch.features, batch.missing, outputs)))
    presence, size = by_lane(batch.presence), card.dimensions
    seen = (presence > 0) & (found.presence >= min(0, np.median(found.presence[presence > 0])))
    most_misfit = MISFIT_MARGIN * np.quantile(found.misfit[seen], FAMILIAR_SHARE)
    card = replace(card, most_misfit=float(most_misfit))

    miss = (by_lane(outputs)[:, :size] - by_lane(batch.target)[:, :size])[..., None]
    miss = miss[seen] * card.half_length
    distances = (miss * np.linalg.solve(found.covariance[seen], miss)).sum(axis=(1, 2))
    crossings = seen.sum() / (1 if card.vibrating else STEPS_PER_LENGTH * card.settle_fixes / 2)
    coverage = 1 - MISSES * crossings / (crossings + FEW_CROSSINGS)
    widening = float(np.quantile(distances, coverage) / CHI_SQUARED_95[size])
    found = found._replace(covariance=found.covariance * widening)
    usual = np.sqrt(np.median(np.trace(found.covariance[seen], axis1=1, axis2=2)))
    bar = np.clip(2.5 * usual, *(2 * card.half_length * np.array(USEFUL_ERROR)))
    card = replace(card, sigma=card.sigma * widening**0.5, most_variance=float(bar**2))

    if card.vibrating:
        # The test of signal power comes on top, and stops nearly all empty water by itself.
        return card
    rows = np.arange(len(presence))
    since = rows - np.maximum.accumulate(np.where(presence > 0, rows, -np.inf))
    ages = [age * card.settle_fixes for age in WAKE_AGES]
    wake = (presence < 0) & (since > ages[0]) & (since <= ages[1])
    water = (presence < 0) & (since > ages[1])
    for least in np.quantile(found.presence[seen], np.linspace(0, 0.7, 100) ** 2):
        card = replace(card, least_presence=float(least))
        valid = processing.settle(card, processing.objections(card, found), 0)[0] == 0
        limits = ((water, FALSE_ALARMS), (wake, WAKE_ALARMS))
        if all(valid[kind].sum() <= share * kind.sum() for kind, share in limits):
            break
    return card
