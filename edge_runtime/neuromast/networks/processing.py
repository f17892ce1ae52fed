"""Everything before and after a network. It is causal, and the firmware mirrors it.

For each fix, with `values` the card's channels and NaN for a missing one:

1. If the front end objects, or more than `most_missing` are missing (TOO_FEW_CHANNELS), the fix is
   invalid and nothing below runs. The next fix restarts: memories, network state, streak and the
   Rezero's level begin anew, and only its baseline is kept.
2. flow = `scaled(values)`. For a moving source, `relative_flow` takes off the vehicle's own while
   it is under way, and `Rezero` the drift, unless the card has a high-pass filter.
3. `MovingFeatures` or `vibrating_features`, then one step of the network.
4. `decode` the outputs, and check them against the sensor model (residual.py). Then `objections`
   and `settle` judge them.

Time is the first axis, and channels are the last.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast.networks.card import Card
from neuromast.physics import background

LARGEST_FLOW = 1e9
"""In units of the card's scale. It keeps squares within float32."""
LEVEL_GAIN = 0.25
"""It brings the logarithm of a fluctuation's power to the size of the other features."""


def scaled(card: Card, values: Array) -> Array:
    return np.clip((values - card.baseline) / card.scale, -LARGEST_FLOW, LARGEST_FLOW)


def scaled_fluctuation(card: Card, fluctuation: Array) -> Array:
    """From that of all the rig's channels."""
    return np.minimum(fluctuation[..., card.channels] / card.scale, LARGEST_FLOW)


def without_background(card: Card, rows: Array) -> Array:
    """Rows (..., channels) in floors, less the card's patterns. A NaN has no say, and stays."""
    if not len(card.background):
        return rows
    basis, flat = card.background.astype(rows.dtype), rows.reshape(-1, rows.shape[-1])
    left = flat - flat @ basis.T @ basis
    if (partial := np.isnan(flat).any(axis=1)).any():
        present = ~np.isnan(flat[partial].T)
        own = background.orthonormal(card.background[..., None] * present)
        cleared = background.remove(own, np.where(present, flat[partial].T, 0.0)[None])[0]
        left[partial] = np.where(present, cleared, np.nan).T
    return left.reshape(rows.shape)


def background_power(card: Card, flow: Array) -> tuple[Array, Array]:
    """The power of scaled flow in the card's patterns, in floors squared, and the rest of it."""
    floor = card.floor.astype(flow.dtype)
    rest = without_background(card, flow / floor)
    return np.nansum((flow / floor - rest) ** 2, axis=-1), rest * floor


def relative_flow(card: Card, flow: Array) -> tuple[Array, Array]:
    """Scaled flow less the vehicle's own, and in which rows the vehicle is under way."""
    if not len(card.background):
        return flow, np.zeros(flow.shape[:-1], bool)
    power, rest = background_power(card, flow)
    under_way = power >= card.background_onset
    return np.where(under_way[..., None], rest, flow), under_way


class Rezero:
    """Follows the sensors' offsets: a level that stays still for long is the new zero.

    The zero jumps to a far level and creeps to a near one, which averages slow noise out.
    """

    def __init__(self, card: Card) -> None:
        self._card, self._weights = card, 1 / (card.floor**2 * len(card.floor))
        self.zero, self.level = np.zeros((2, len(card.floor)))
        self.still = 0

    def step(self, flow: Array, restart: bool) -> Array:
        """One row of flow, less the zero. A missing channel's level stays as it is."""
        card = self._card
        change = flow - self.level
        change[np.isnan(change)] = 0
        self.level += change * (1.0 if restart else card.level_rate)
        calm = not restart and change**2 @ self._weights < card.still_limit
        self.still = self.still + 1 if calm else 0
        if self.still >= card.still_fixes:
            drift = self.level - self.zero
            if drift**2 @ self._weights > card.drift_limit:
                self.zero, self.still = self.level.copy(), 0
            else:
                self.zero += card.creep_rate * drift
        return flow - self.zero


class MovingFeatures:
    """The features of one stream of a moving source, or of several side by side."""

    def __init__(self, card: Card, streams: tuple[int, ...] = (), dtype: DTypeLike = float) -> None:
        self._card = card
        self._previous = np.full((*streams, len(card.channels)), np.nan, dtype)
        self._passed = np.zeros_like(self._previous)
        self._age = np.zeros((*streams, 1), dtype)
        self._memories = np.zeros((len(card.rates), *streams, card.signal_count), dtype)

    def __call__(
        self, flow: Array, fluctuation: Array | None, restart: Array, under_way: Array
    ) -> Array:
        """For the next rows of flow and fluctuation, (n, ..., channels), in units of the scale.

        A missing channel reads zero.
        """
        card, missing, count = self._card, np.isnan(flow), len(self._card.channels)
        signals = np.where(missing, 0, flow)
        if card.high_pass_rate or card.reads_fluctuation:
            change = self._changes(flow, restart)
        if card.high_pass_rate:
            signals = np.where(missing, 0, self._high_pass(change, restart))
        if card.reads_fluctuation:
            assert fluctuation is not None
            level = fluctuation_level(card, fluctuation_power(fluctuation, change))
            signals = np.concatenate([signals, np.where(missing, 0, level)], axis=-1)
        recalled = self._recall(signals, restart)
        # Linear for weak flow and a square root for strong, since flow spans several decades.
        recalled[..., :count] *= 0.5 / np.sqrt(np.sqrt(1 + recalled[..., :count] ** 2))
        features = _with_flags(card, recalled.reshape(*flow.shape[:-1], -1), missing)
        return np.append(features, under_way[..., None], -1) if len(card.background) else features

    def _changes(self, flow: Array, restart: Array) -> Array:
        """Each channel's change since its last reading, or zero where there is none."""
        changes = np.empty_like(flow)
        for step, now in enumerate(flow):
            before = np.where(restart[step, ..., None], np.nan, self._previous)
            changes[step], self._previous = now - before, np.where(np.isnan(now), before, now)
        return np.clip(np.nan_to_num(changes, copy=False), -LARGEST_FLOW, LARGEST_FLOW)

    def _high_pass(self, changes: Array, restart: Array) -> Array:
        """The flow less its running mean, which covers all since a restart until it is long enough.

        It is summed from the changes, so that no static level costs any precision.
        """
        passed = np.empty_like(changes)
        for step, carry in enumerate(~restart[..., None]):
            self._age = self._age * carry + 1
            rate = np.maximum(1 / self._age, self._card.high_pass_rate)
            passed[step] = self._passed = (1 - rate) * (self._passed + changes[step])
        return passed

    def _recall(self, signals: Array, restart: Array) -> Array:
        """The memories after each row, (n, ..., rates, signals).

        Each leaks towards the one before it, and the first towards the signal. On a restart they
        all take the signal's value.
        """
        rates = np.where(restart[..., None, None], 1, self._card.rates[:, None])
        rates = rates.astype(signals.dtype)
        recalled = np.empty((*rates.shape[:-1], signals.shape[-1]), signals.dtype)
        for step, source in enumerate(signals):
            for depth, held in enumerate(self._memories):
                held += rates[step, ..., depth, :] * (source - held)
                source = recalled[step, ..., depth, :] = held
        return recalled


def fluctuation_power(fluctuation: Array, change: Array) -> Array:
    """The variance within an interval, plus that between its mean and the one before.

    The sum holds an oscillation that is slower than the fixes as well as a faster one.
    """
    return fluctuation**2 + change**2 / 4


def fluctuation_level(card: Card, power: Array) -> Array:
    """On a logarithmic scale, so that the memories average ratios and one splash counts little."""
    return LEVEL_GAIN * np.log1p(power / card.fluctuation_floor.astype(power.dtype) ** 2)


def vibrating_features(card: Card, flow: Array) -> tuple[Array, Array]:
    """The profile at rms 1 with its largest channel positive, then the eighth root of its rms.

    Also returns the sign, (n, ...), by which the profile was turned.
    """
    missing = np.isnan(flow)
    flow = np.where(missing, 0, flow)
    largest = np.take_along_axis(flow, np.abs(flow).argmax(axis=-1)[..., None], axis=-1)
    sign = np.where(largest < 0, -1, 1).astype(flow.dtype)
    rms = np.sqrt((flow**2).mean(axis=-1, keepdims=True) + LARGEST_FLOW**-2)
    features = np.concatenate([flow * sign / rms, np.sqrt(np.sqrt(np.sqrt(rms)))], axis=-1)
    return _with_flags(card, features, missing), sign[..., 0]


def _with_flags(card: Card, features: Array, missing: Array) -> Array:
    features = np.clip(features, -card.feature_limit, card.feature_limit)
    return np.concatenate([features, missing], axis=-1) if card.most_missing else features


class Estimate(NamedTuple):
    position: Array
    """(n, dimensions), in metres."""
    direction: Array
    """(n, 2), of any length. For a vibrating source it is that of the turned profile."""
    presence: Array
    covariance: Array
    misfit: Array
    loudness: Array
    under_way: Array
    residual: Array | float = 0.0
    waviness: Array | float = 0.0
    """These two are from `ResidualCheck`, where the card has one."""


def decode(card: Card, features: Array, missing: Array, outputs: Array) -> Estimate:
    """Outputs are (n, output_count). The covariance is R Rᵀ, with R = diag(deviations) (I + L).

    The last outputs fill the strict lower triangle L row by row: yx, then zx and zy.
    """
    size = card.dimensions
    deviations = card.sigma * np.exp(card.sigma_gain * outputs[:, size + 3 : 2 * size + 3])
    root = np.tile(np.eye(size), (len(outputs), 1, 1))
    rows, columns = np.nonzero(np.tri(size, k=-1))
    root[:, rows, columns] = outputs[:, 2 * size + 3 :]
    root *= deviations[:, :, None]
    return Estimate(
        position=card.centre + card.half_length * outputs[:, :size],
        direction=outputs[:, size : size + 2],
        presence=outputs[:, size + 2],
        covariance=root @ root.transpose(0, 2, 1),
        misfit=_misfit(card, features, missing, outputs[:, : size + 2]),
        loudness=loudness(card, features),
        under_way=(features[:, -1] > 0) & (len(card.background) > 0),
    )


def loudness(card: Card, features: Array) -> Array:
    """A measure of the flow's strength, from the newest features, that only grows with it."""
    if card.vibrating:
        return features[..., len(card.channels)]
    return (features[..., : card.signal_count] ** 2).mean(axis=-1)


def _misfit(card: Card, features: Array, missing: Array, state: Array) -> Array:
    """How far the newest features are from those that training saw at the estimated state.

    The observation model gives each signal's expected feature, then the log weight of a miss. It
    sees the state alone, so it cannot repeat a fault in the input.
    """
    kernels, biases, count = card.observation_kernels, card.observation_biases, card.signal_count
    for kernel, bias in zip(kernels[:-1], biases[:-1], strict=True):
        state = np.maximum(state @ kernel + bias, 0)
    expected, log_weights = np.hsplit(state @ kernels[-1] + biases[-1], 2)
    misses = (features[:, :count] - expected) * np.exp(np.minimum(log_weights, 10))
    return np.where(np.tile(missing, count // len(card.channels)), 0, misses**2).mean(axis=1)


def signal_power(values: Array, noise: Array) -> Array:
    """Mean over the channels of (amplitude / its noise)², a missing channel counting as zero."""
    return np.nansum((values / (noise + 1e-30)) ** 2, axis=1) / values.shape[1]


def objections(card: Card, estimate: Estimate, power: Array | float = np.inf) -> Array:
    """A Reason per fix; the first that applies wins. `power` is infinite where noise is unknown."""
    position, variance = estimate.position, np.trace(estimate.covariance, axis1=1, axis2=2)
    bar = np.where(estimate.under_way, card.least_presence_under_way, card.least_presence)
    absent, quiet = estimate.presence < bar, estimate.loudness <= card.quiet_limit
    tests = (
        (Reason.NO_SOURCE, (power < card.least_power) | (absent & quiet)),
        (Reason.UNFAMILIAR, absent | ~(estimate.misfit <= card.most_misfit)),
        (Reason.OUTSIDE_REGION, ((position < card.lowest) | (position > card.highest)).any(axis=1)),
        (Reason.IMPRECISE, ~(variance <= card.most_variance)),
        (Reason.MISFIT, estimate.residual > card.most_residual),
        (Reason.MISFIT, estimate.waviness > card.most_waviness),
    )
    code = np.zeros(len(position), np.uint8)
    for reason, applies in reversed(tests):
        code[applies] = reason
    return code


def settle(card: Card, code: Array, streak: int) -> tuple[Array, int]:
    """A fix is valid once it ends `settle_fixes` in a row with no objection. Carries the streak."""
    numbers = np.arange(len(code))
    streaks = numbers - np.maximum.accumulate(np.where(code != 0, numbers, -1 - streak))
    early = (code == 0) & (streaks < card.settle_fixes)
    return np.where(early, np.uint8(Reason.WARMING_UP), code), int(streaks[-1])
