"""What a network reads. It is causal, and the firmware mirrors it.

Time is the first axis, and channels are the last. A missing channel is NaN.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.networks.zero import Zero
from neuromast.physics import background

LARGEST_FLOW = 1e9
"""In units of the scale. It keeps squares within float32."""
FEATURE_LIMIT = 6.0
LEVEL_GAIN = 0.25
"""It brings the logarithm of a power to the size of the other features."""


class Inputs(NamedTuple):
    features: Array
    flow: Array
    """What is left of the flow for a source to explain."""
    under_way: Array
    sign: Array | float = 1.0
    """By which a vibrating source's profile was turned."""


def scaled(config: ModelConfig, values: Array) -> Array:
    """The flow, from the values of all the rig's channels."""
    flow = (values[..., config.channels] - config.baseline) / config.scale
    return np.clip(flow, -LARGEST_FLOW, LARGEST_FLOW)


def scaled_fluctuation(config: ModelConfig, fluctuation: Array) -> Array:
    return np.minimum(fluctuation[..., config.channels] / config.scale, LARGEST_FLOW)


def without_background(config: ModelConfig, rows: Array) -> Array:
    """Rows (..., channels) in noise units, less the patterns. A NaN has no say, and stays."""
    if not len(config.background):
        return rows
    basis, flat = config.background.astype(rows.dtype), rows.reshape(-1, rows.shape[-1])
    removed = (1 - np.resize(config.background_kept, len(basis))).astype(rows.dtype)
    left = flat - flat @ basis.T * removed @ basis
    if (partial := np.isnan(flat).any(axis=1)).any():
        some = flat[partial]
        own = background.orthonormal(basis[..., None] * ~np.isnan(some.T))
        weights = np.einsum("kcn,nc->kn", own, np.nan_to_num(some)) * removed[:, None]
        left[partial] = some - np.einsum("kcn,kn->nc", own, weights)
    return left.reshape(rows.shape)


def background_power(config: ModelConfig, flow: Array) -> tuple[Array, Array]:
    """The flow's power in the patterns, in noise units, and the rest of the flow."""
    noise = config.noise.astype(flow.dtype)
    rest = without_background(config, flow / noise)
    return np.nansum((flow / noise - rest) ** 2, axis=-1), rest * noise


def relative_flow(config: ModelConfig, flow: Array) -> tuple[Array, Array]:
    """The flow less the vehicle's own, and in which rows the vehicle is under way."""
    if not len(config.background):
        return flow, np.zeros(flow.shape[:-1], bool)
    power, rest = background_power(config, flow)
    under_way = power >= config.background_onset
    return np.where(under_way[..., None], rest, flow), under_way


def vibrating_inputs(config: ModelConfig, flow: Array) -> Inputs:
    """The profile at rms 1 with its largest channel positive, then the eighth root of its rms."""
    missing, profile = np.isnan(flow), np.nan_to_num(flow)
    largest = np.take_along_axis(profile, np.abs(profile).argmax(axis=-1)[..., None], axis=-1)
    sign = np.where(largest < 0, -1, 1).astype(flow.dtype)
    rms = np.sqrt((profile**2).mean(axis=-1, keepdims=True) + LARGEST_FLOW**-2)
    features = np.concatenate([profile * sign / rms, np.sqrt(np.sqrt(np.sqrt(rms)))], axis=-1)
    at_rest = np.zeros(flow.shape[:-1], bool)
    return Inputs(_with_flags(config, features, missing, at_rest), flow, at_rest, sign[..., 0])


class MovingFeatures:
    """The inputs of one stream of a moving source, or of several side by side.

    Only a single stream follows the zero. Training, which has several, draws offsets instead.
    """

    def __init__(
        self, config: ModelConfig, streams: tuple[int, ...] = (), dtype: DTypeLike = float
    ) -> None:
        self._config, self._zero = config, None if streams else Zero(config)
        self._previous = np.full((*streams, len(config.channels)), np.nan, dtype)
        self._passed = np.zeros_like(self._previous)
        self._age = np.zeros((*streams, 1), dtype)
        self._memories = np.zeros((len(config.rates), *streams, config.signal_count), dtype)

    def __call__(self, flow: Array, fluctuation: Array | None, restart: Array) -> Inputs:
        """For the next rows of flow and fluctuation, (n, ..., channels)."""
        config, missing = self._config, np.isnan(flow)
        if config.high_pass_rate:
            change = self._changes(flow, restart)
            flow = np.where(missing, flow, self._high_pass(change, restart))
        flow, under_way = relative_flow(config, flow)
        if not config.high_pass_rate:
            flow = self._zero.subtract(flow, restart) if self._zero else flow
            change = self._changes(flow, restart) if config.reads_fluctuation else flow
        signals = np.where(missing, 0, flow)
        if fluctuation is not None and config.reads_fluctuation:
            level = fluctuation_level(config, fluctuation_power(fluctuation, change))
            signals = np.concatenate([signals, np.where(missing, 0, level)], axis=-1)
        features = self._compressed(self._recall(signals, restart)).reshape(*flow.shape[:-1], -1)
        return Inputs(_with_flags(config, features, missing, under_way), flow, under_way)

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
            rate = np.maximum(1 / self._age, self._config.high_pass_rate)
            passed[step] = self._passed = (1 - rate) * (self._passed + changes[step])
        return passed

    def _recall(self, signals: Array, restart: Array) -> Array:
        """The memories after each row, (n, ..., rates, signals).

        Each leaks towards the one before it, and the first towards the signal. On a restart they
        all take the signal's value.
        """
        rates, held = self._config.rates.astype(signals.dtype), self._memories
        # One step of the whole chain is a triangular matrix on the memories, and a gain on the row.
        gains = np.cumprod(rates)
        carried = np.tril(np.outer(gains, (1 - rates) / gains))
        recalled = np.multiply.outer(gains, signals).swapaxes(0, 1).copy()
        for step, anew in enumerate(restart.reshape(len(restart), -1).sum(axis=1).tolist()):
            if anew:
                held = np.where(restart[step, ..., None], signals[step], held)
            now = recalled[step].reshape(len(rates), -1)
            now += carried.dot(held.reshape(len(rates), -1))
            held = recalled[step]
        self._memories = held.copy()
        return np.moveaxis(recalled, 1, -2)

    def _compressed(self, recalled: Array) -> Array:
        """Flow spans several decades, which a network cannot take in as they are."""
        flow, levels = np.split(recalled, [len(self._config.channels)], axis=-1)
        if not self._config.normalised:
            return np.concatenate([0.5 * flow / np.sqrt(np.sqrt(1 + flow**2)), levels], axis=-1)
        noise = float(np.mean(self._config.noise**2))
        power = 1 + (flow**2).mean(axis=-1, keepdims=True) / noise
        parts = flow / np.sqrt(noise * power), levels, 2 * LEVEL_GAIN * np.log(power)
        return np.concatenate(parts, axis=-1)


def fluctuation_power(fluctuation: Array, change: Array) -> Array:
    """The variance within an interval, plus that between its mean and the one before.

    The sum holds an oscillation that is slower than the fixes as well as a faster one.
    """
    return fluctuation**2 + change**2 / 4


def fluctuation_level(config: ModelConfig, power: Array) -> Array:
    """On a logarithmic scale, so that the memories average ratios and one splash counts little."""
    return LEVEL_GAIN * np.log1p(power / config.fluctuation_noise.astype(power.dtype) ** 2)


def loudness(config: ModelConfig, features: Array) -> Array:
    """A measure of the flow's strength, from the newest features, that only grows with it."""
    if config.vibrating or config.normalised:
        return features[..., config.signal_count]
    return (features[..., : config.signal_count] ** 2).mean(axis=-1)


def _with_flags(config: ModelConfig, features: Array, missing: Array, under_way: Array) -> Array:
    parts = [np.clip(features, -FEATURE_LIMIT, FEATURE_LIMIT)]
    parts += [missing] * (config.most_missing > 0)
    parts += [under_way[..., None]] * (len(config.background) > 0)
    return np.concatenate(parts, axis=-1)
