"""Fit the constants with which a card checks its fixes against the sensor model."""

from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.card import Card
from neuromast.networks.processing import without_background
from neuromast.networks.residual import ResidualCheck
from neuromast.rig import Rig
from neuromast_train.networks.batches import Batch

WAVES_ALONG_ARRAY = np.arange(0.25, 2.1, 0.125)
GAIN_ROUNDS = 8
CLEAR_POWER = 4.0
"""Mean square over the channels, in floors, above which all rows count alike."""
LEAST_MODEL_ERROR = 1e-3


def with_model_check(rig: Rig, card: Card, batch: Batch) -> Card:
    """Fit the sensor model's gains and error at the true positions.

    A moving source's pressure is not linear in its moment, and a filtered flow is no longer the
    model's, so such a card goes without. So does one whose channels any dipole can match.
    """
    rows, count = batch.presence > 0, len(card.channels)
    if card.high_pass_rate or count < card.dimensions + 2 or not rows.any():
        return card
    flow, places = batch.flow[rows], card.centre + card.half_length * batch.target[rows][:, :-2]
    card = replace(card, model_gains=np.ones(count), residual_rate=min(1, card.level_rate * 4))
    if card.vibrating:
        card = replace(card, residual_rate=1.0)
    for _ in range(GAIN_ROUNDS):
        data, fitted, _ = ResidualCheck(rig, card).fit(flow, places, batch.under_way[rows])
        # Every clear row counts alike, however loud, and a prior keeps an idle channel's gain.
        weights = 1 / (count * CLEAR_POWER + (data**2).sum(axis=1))
        change = (weights @ (data * fitted) + 0.1) / (weights @ fitted**2 + 0.1)
        card = replace(card, model_gains=card.model_gains * change)
    data, fitted, _ = ResidualCheck(rig, card).fit(flow, places, batch.under_way[rows])
    power, left = (data**2).sum(axis=1), ((data - fitted) ** 2).sum(axis=1)
    loud = power >= np.quantile(power, 0.75)
    error = np.median((left - count)[loud] / power[loud])
    card = replace(card, model_error=max(float(error), LEAST_MODEL_ERROR))
    return card if card.vibrating else replace(card, wave_bases=_wave_bases(rig, card))


def _wave_bases(rig: Rig, card: Card) -> Array:
    """For each of some wavelengths along the array, an orthonormal basis of such waves."""
    along = rig.positions[card.channels, np.ptp(rig.positions, axis=0).argmax()]
    unit = card.model_gains / (card.scale * card.floor)
    patterns = rig.axes[card.channels].T * unit / np.abs(unit).max()
    phases = np.outer(2 * np.pi * WAVES_ALONG_ARRAY, along / (np.ptp(along) or 1.0))[:, None]
    waves = np.concatenate([np.cos(phases) * patterns, np.sin(phases) * patterns], axis=1)
    if len(card.background):
        at_rest = waves if card.background_onset else waves[:0]
        waves = np.concatenate([at_rest, without_background(card, waves)])
    _, sizes, bases = np.linalg.svd(waves, full_matrices=False)
    used = sizes > 1e-6 * sizes.max()
    return (bases * used[..., None])[:, : used.sum(axis=1).max()]
