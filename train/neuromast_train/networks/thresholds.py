"""Set a card's ellipses and thresholds, on data that training did not use."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.networks import processing
from neuromast.networks.card import Card
from neuromast.networks.residual import ResidualCheck
from neuromast.rig import Rig
from neuromast_train.networks.batches import Batch
from neuromast_train.networks.layers import FloatNetwork, Layer
from neuromast_train.networks.preprocessing import STEPS_PER_LENGTH
from neuromast_train.scoring import CHI_SQUARED_95

FALSE_ALARMS = 1e-4
"""The share of empty water's fixes that may be valid: a tenth of what is promised."""
WAKE_ALARMS, WAKE_AGES = 3e-3, (5, 50)
"""The same for the wake, which lasts from and to so many settling times after an object stops."""
FAMILIAR_SHARE, MISFIT_MARGIN = 0.99, 1.4
MISSES, FEW_CROSSINGS = 0.035, 15
"""The share of validation fixes outside their ellipse. It is under 5%, since new paths tend to be
harder than those that chose the network, and it halves where so few crossings measure it."""
TRIAL_MISSES = 0.06
"""The same for each hard scene."""
WRONG_ERROR, WRONG_SIGMAS = 0.06, 4.0
"""A fix is wrong beyond both this share of the region's length and so many of its deviations."""
WRONG_FIXES, FALSE_FIXES = 3e-3, 1e-3
"""The share of a hard scene's fixes that may be wrong, with a source in the region and without.
Most waves and outside objects are easy to refuse, so the hard ones hold nearly all of it."""
WAVINESS_BARS = (0.98, 0.95, 0.92, 0.88, 0.84)
"""Shares of the sound fixes that a tighter bar on waviness would keep."""
QUIET_SHARE = 0.995
"""The share of empty water that counts as quiet."""
USEFUL_ERROR = (0.05, 0.2)
"""Shares of the region's length. The bar for the rms error is between them, near the usual one."""


class Outcome(NamedTuple):
    """A network's estimates for a scene's rows, one stream after another."""

    found: processing.Estimate
    presence: Array
    miss: Array
    """From the true position, or from where the object last moved. Infinite if there was none."""
    since: Array
    """Rows since a source was last there."""

    @classmethod
    def of(cls, rig: Rig, card: Card, layers: Sequence[Layer], batch: Batch) -> "Outcome":
        def by_stream(array: Array) -> Array:
            return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])

        outputs = FloatNetwork(layers).run(batch.features, batch.restart)
        found = processing.decode(card, *map(by_stream, (batch.features, batch.missing, outputs)))
        if len(card.model_gains):
            batch_size = batch.restart.shape[::-1]
            position = found.position.reshape(*batch_size, -1).swapaxes(0, 1)
            variance = np.trace(found.covariance, axis1=1, axis2=2).reshape(batch_size).T
            check = ResidualCheck(rig, card)
            residual = check(batch.flow, position, variance, batch.restart, batch.under_way)
            found = found._replace(residual=by_stream(residual[0]), waviness=by_stream(residual[1]))
        presence, size = by_stream(batch.presence), card.dimensions
        rows = np.arange(len(presence))
        last = np.maximum.accumulate(np.where(presence > 0, rows, -len(rows)))
        truth = by_stream(batch.target)[np.maximum(last, 0), :size]
        miss = (by_stream(outputs)[:, :size] - truth) * card.half_length
        miss[rows - last > WAKE_AGES[0] * card.settle_fixes] = np.inf
        return cls(found, presence, miss, rows - last)

    @property
    def distances(self) -> Array:
        """Squared, in the fix's own deviations."""
        known, miss = np.isfinite(self.miss[:, 0]), np.nan_to_num(self.miss, posinf=0)[..., None]
        distances = (miss * np.linalg.solve(self.found.covariance, miss)).sum(axis=(1, 2))
        return np.where(known, distances, np.inf)

    @property
    def seen(self) -> Array:
        """Rows with a source that the network believes in, or the better half of them."""
        there, belief = self.presence > 0, self.found.presence
        return there & (belief >= min(0, np.median(belief[there]))) if there.any() else there

    @property
    def is_under_way(self) -> bool:
        return bool(self.found.under_way.mean() > 0.5)

    def valid(self, card: Card) -> Array:
        return processing.settle(card, processing.objections(card, self.found), 0)[0] == 0


class Limit(NamedTuple):
    """Of some rows of a scene, at most `share` of `total` may be valid."""

    name: str
    scene: Outcome
    rows: Array
    total: int
    share: float

    def found(self, card: Card) -> float:
        return float((self.scene.valid(card) & self.rows).sum() / max(self.total, 1))


def with_thresholds(
    rig: Rig, card: Card, layers: Sequence[Layer], batch: Batch, trials: Mapping[str, Batch]
) -> tuple[Card, list[str]]:
    """The finished card, and a note on each scene that it could not be made safe in.

    `batch` holds validation data, empty water among it, and `trials` the hard scenes by name.
    """

    def outcomes() -> list[Outcome]:
        return [Outcome.of(rig, card, layers, each) for each in (batch, *trials.values())]

    scenes = outcomes()
    widening = _widening(card, scenes, [scene.seen for scene in scenes])
    card = replace(card, sigma=card.sigma * widening**0.5)
    usual, *hard = scenes = outcomes()
    ages, empty = [age * card.settle_fixes for age in WAKE_AGES], usual.presence < 0
    wake = empty & (usual.since > ages[0]) & (usual.since <= ages[1])
    water = empty & (usual.since > ages[1])
    card = _with_bars(card, scenes, water if water.any() else empty)
    if card.vibrating:
        # The test of signal power comes on top, and stops nearly all empty water by itself.
        return card, []

    limits = [
        Limit("empty water", usual, water, water.sum(), FALSE_ALARMS),
        Limit("a wake", usual, wake, wake.sum(), WAKE_ALARMS),
    ]
    for name, scene in zip(trials, hard, strict=True):
        far = np.linalg.norm(scene.miss, axis=1) > WRONG_ERROR * 2 * card.half_length
        wrong = (scene.presence != 0) & (scene.distances > WRONG_SIGMAS**2) & far
        share = WRONG_FIXES if (scene.presence > 0).any() else FALSE_FIXES
        limits.append(Limit(name, scene, wrong, int(np.count_nonzero(scene.presence)), share))
    # Under way, a part of every flow is lost with the background, so that has a bar of its own.
    at_rest = [limit for limit in limits if not limit.scene.is_under_way]
    under_way = [limit for limit in limits if limit.scene.is_under_way]
    card = _most_useful(card, usual, at_rest or under_way)
    if at_rest and under_way:
        card = _least_strict(card, usual, under_way, ["least_presence_under_way"])
    notes = [
        f"With {limit.name}, {found:.1%} of the simulated fixes are valid and wrong, though half "
        "of the sound ones are refused already. Train longer, or keep the region nearer the array."
        for limit in limits
        if (found := limit.found(card)) > max(limit.share, WRONG_FIXES)
    ]
    # The fixes that pass are those most like the usual object, so their ellipses are the smallest.
    more = max(1.0, _widening(card, scenes, [o.valid(card) & o.seen for o in scenes]))
    return replace(
        card, sigma=card.sigma * more**0.5, most_variance=card.most_variance * more
    ), notes


def _with_bars(card: Card, scenes: Sequence[Outcome], water: Array) -> Card:
    """Bars that nearly all sound fixes pass. `water` marks the first scene's quiet rows."""

    def bar(name: str) -> float:
        values = [np.broadcast_to(getattr(o.found, name), len(o.seen))[o.seen] for o in scenes]
        return MISFIT_MARGIN * float(np.quantile(np.concatenate(values), FAMILIAR_SHARE))

    found, seen = scenes[0].found, scenes[0].seen
    deviation = np.sqrt(np.median(np.trace(found.covariance[seen], axis1=1, axis2=2)))
    widest = np.clip(2.5 * deviation, *(2 * card.half_length * np.array(USEFUL_ERROR)))
    return replace(
        card,
        most_misfit=bar("misfit"),
        most_residual=bar("residual"),
        most_waviness=bar("waviness"),
        most_variance=float(widest**2),
        quiet_limit=float(np.quantile(found.loudness[water], QUIET_SHARE)),
    )


def _excess(card: Card, limits: Sequence[Limit]) -> float:
    return max(limit.found(card) / limit.share for limit in limits)


def _least_strict(card: Card, usual: Outcome, limits: Sequence[Limit], bars: list[str]) -> Card:
    """The card with these bars on belief as low as the limits allow."""
    beliefs = np.quantile(usual.found.presence[usual.seen], np.linspace(0, 0.7, 100) ** 2)
    cards = [replace(card, **dict.fromkeys(bars, belief)) for belief in beliefs.tolist()]
    return cards[bisect_left(cards[:-1], True, key=lambda each: _excess(each, limits) <= 1)]


def _most_useful(card: Card, usual: Outcome, limits: Sequence[Limit]) -> Card:
    """The bars on belief and waviness that leave the most valid fixes, or else are the safest."""
    bars, beliefs = [card.most_waviness], ["least_presence", "least_presence_under_way"]
    if len(card.wave_bases):
        bars += np.quantile(np.asarray(usual.found.waviness)[usual.seen], WAVINESS_BARS).tolist()
    choices = (_least_strict(replace(card, most_waviness=b), usual, limits, beliefs) for b in bars)
    return min(
        choices, key=lambda c: (max(_excess(c, limits), 1), -usual.valid(c)[usual.seen].sum())
    )


def _widening(card: Card, scenes: Sequence[Outcome], rows: Sequence[Array]) -> float:
    """The factor on the variances with which the ellipses hold in these rows of every scene."""
    crossing = 1 if card.vibrating else STEPS_PER_LENGTH * card.settle_fixes / 2
    crossings = scenes[0].seen.sum() / crossing
    misses = [MISSES * crossings / (crossings + FEW_CROSSINGS)] + [TRIAL_MISSES] * len(scenes[1:])
    bars = [
        np.quantile(scene.distances[some], 1 - share)
        for scene, some, share in zip(scenes, rows, misses, strict=True)
        if some.any()
    ]
    return float(
        max(bars, default=CHI_SQUARED_95[card.dimensions]) / CHI_SQUARED_95[card.dimensions]
    )
