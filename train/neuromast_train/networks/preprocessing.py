"""Set how a network reads its input, from the training data. thresholds.py sets the rest."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.frontend.health import masked_median
from neuromast.networks.config import ModelConfig
from neuromast.networks.features import background_power, fluctuation_power, scaled
from neuromast.networks.outputs import BUMP_SPACING
from neuromast.physics.background import orthonormal
from neuromast.rig import Rig
from neuromast_train.networks.data.clips import Clip, at_most
from neuromast_train.networks.data.corpus import Corpus
from neuromast_train.simulator.tank.scene import states_under_way

STEPS_PER_LENGTH = 75
"""The memories are tuned for an object that takes this many fixes to cross the region."""
FASTEST_PACE, SLOWEST_PACE = 0.5, 256
MEMORY_TIMES = {"lstm": (0.67, 3, 12), "mlp": (1, 2, 4, 7), "elm": (1.5, 3, 7)}
LINEAR_RANGE, SCALE_SHARES = 3.0, (0.15, 1.5)
"""Features are linear up to a few times the noise, within these shares of the signal's rms."""
LEAST_NOISE = 0.02
"""In units of the scale, so that noiseless recordings still give finite noise units."""
FAR_SHARE = 0.25
LEAST_QUIET_ROWS = 40
SURVEYED_ROWS = 100_000
MAD_TO_RMS = 1.4826
HIGH_PASS_TIME = 40
"""In fixes at the usual pace: about half a crossing."""
WANDERING_OFFSETS = 2.0
"""Offsets cannot be relied on if the runs' medians scatter by this many times their own rms."""
LOUD_SHARE, ONSET_RATIO = 0.02, 16.0
"""The array counts as under way from this many times the background power that the loudest share
of the sources' rows reaches. That is also well above the sensors' offsets."""
OWN_POWER = 3.0
"""A principal component of a vehicle's empty water is a pattern if it has this many times the power
of the weakest."""
TELLING_FLUCTUATION = 1.5
"""Fluctuation is read if its strong spells have this many times the power of its weak ones."""


def pace_of(rig: Rig, clips: list[Clip]) -> float:
    """How many times slower than `STEPS_PER_LENGTH` the objects move."""
    # Truth from a camera jitters and repeats, so the speed is taken over a good stretch.
    places = np.concatenate([clip.truth[:SURVEYED_ROWS, :3] for clip in clips[:200]])
    step = np.ptp(rig.bounds, axis=0).max() / STEPS_PER_LENGTH
    pace = 1.0
    for lag in 2 ** np.arange(11):
        moves = np.linalg.norm(places[lag:] - places[:-lag], axis=1)
        moves = moves[~np.isnan(moves)]
        if len(moves) and (move := np.quantile(moves, 0.6)) > 2 * step:
            pace = float(min(lag * step / move, SLOWEST_PACE))
            break
    if speeds := rig.stated_background.speed:
        # Slow passes fill most of the rows, but the vehicle's speed sets the pace of most passes.
        pace = min(pace, np.ptp(rig.bounds[:, 0]) / speeds[1] * rig.fix_rate / STEPS_PER_LENGTH)
    return pace


def draft_config(rig: Rig, name: str, corpus: Corpus) -> ModelConfig:
    return (_for_tone if rig.source.vibrating else _for_motion)(rig, name, corpus)


def _survey(
    rig: Rig, name: str, corpus: Corpus, filtered: Callable[[Array], Array]
) -> tuple[ModelConfig, Clip, Array]:
    """A config that scales nothing yet, noisy training rows, and all the empty water."""
    data = Clip.join([replace(clip, values=filtered(clip.values)) for clip in corpus.train])
    data = data[:: len(data) // SURVEYED_ROWS + 1]
    data = data[data.code == 0]
    stretches = corpus.noise or [clip.values for clip in corpus.water]
    water = np.concatenate([data.values[:0], *(filtered(centred(each)) for each in stretches)])
    water = np.nan_to_num(water)
    if corpus.noise:
        data.values = data.values + np.resize(water, data.values.shape)
    channels = _live_channels(rig, data.values, corpus.notes)
    length, count = float(np.ptp(rig.bounds, axis=0).max()), len(channels)
    per_sensor = int(rig.sensor_masks[:, channels].sum(axis=1).max())
    config = ModelConfig(
        name=name,
        vibrating=rig.source.vibrating,
        channels=channels,
        most_missing=per_sensor if name != "elm" and count >= 4 * per_sensor + 2 else 0,
        baseline=np.zeros(count),
        scale=np.ones(count),
        noise=np.ones(count),
        centre=rig.bounds.mean(axis=0),
        half_length=length / 2,
        sigma=length / 100,
        bumps=_bump_counts(rig) if name == "elm" else np.empty(0, int),
    )
    return config, data, water


def _for_tone(rig: Rig, name: str, corpus: Corpus) -> ModelConfig:
    """Each kind of channel is scaled to its typical amplitude."""
    config, data, water = _survey(rig, name, corpus, lambda values: values)
    channels, scale = config.channels, config.scale.copy()
    power = np.nan_to_num(data.values[data.labelled][:, channels].astype(float)) ** 2
    for kind in (kind[channels] for kind in rig.kinds if kind[channels].any()):
        scale[kind] = np.median(np.sqrt(power[:, kind].mean(axis=1)))
    draws = water if corpus.noise else data.noise
    assert draws is not None
    noise = np.sqrt(np.nanmean(draws[:, channels].astype(float) ** 2, axis=0))
    return replace(config, scale=scale, noise=np.maximum(noise / scale, 1e-6))


def _for_motion(rig: Rig, name: str, corpus: Corpus) -> ModelConfig:
    pace = pace_of(rig, corpus.train)
    # Pressure follows the weather and the depth, so its offset is never known.
    drifting = bool(rig.pressure.any() or _offsets_wander(rig, corpus.train))
    rate, pace = drifting / max(HIGH_PASS_TIME * pace, 2), max(pace, FASTEST_PACE)
    config, data, water = _survey(rig, name, corpus, lambda values: _high_passed(values, rate))
    channels = config.channels
    values = data.values[:, channels].astype(float)
    patterns, kept = np.empty((0, len(channels))), np.empty(0)
    if not drifting and (corpus.under_way or states_under_way(rig)):
        patterns = rig.background[:, channels]
    elif states_under_way(rig) and len(water) > len(channels):
        patterns, kept = _own_patterns(rig, channels, water[:, channels])
        values -= np.nan_to_num(values) @ np.linalg.pinv(patterns) * (1 - kept) @ patterns

    baseline, noise = _quiet_level(rig, channels, data, values)
    swing = np.abs(values[data.labelled] - baseline)
    # Spikes would inflate a plain rms.
    swing = np.minimum(swing, np.nanquantile(swing, 0.995, axis=0))
    rms = np.sqrt(np.nanmean(swing**2, axis=0)) + 1e-30
    scale = rms * np.clip(LINEAR_RANGE * np.median(noise / rms), *SCALE_SHARES)
    noise = np.maximum(noise, LEAST_NOISE * scale)
    if len(kept):
        # Whitened patterns stay orthogonal only if the channels keep their relative weights.
        units = 1 / rig.channel_weights[channels]
        scale, noise = (units * np.median(each / units) for each in (scale, noise))
    patterns = orthonormal(patterns / noise)
    config = replace(
        config,
        baseline=baseline * (not drifting),
        scale=scale,
        noise=noise / scale,
        pace=pace,
        rates=np.minimum(1, 1 / (pace * np.array(MEMORY_TIMES[name]))),
        normalised=name == "elm",
        high_pass_rate=rate,
        background=patterns[patterns.any(axis=1)],
        background_kept=kept,
    )
    if corpus.under_way and not states_under_way(rig):
        power, _ = background_power(config, scaled(config, data.values[data.labelled]))
        onset = ONSET_RATIO * float(np.quantile(power, 1 - LOUD_SHARE))
        config = replace(config, background_onset=onset)
    return replace(config, fluctuation_noise=_fluctuation_noise(rig, config, corpus.train))


def _bump_counts(rig: Rig) -> Array:
    """Two more than span a side, at each end. A short side does as well with a linear readout."""
    sides = np.ptp(rig.bounds, axis=0)
    spans = 2 * sides / sides.max()
    return np.where(spans > 0.5, np.ceil(spans / BUMP_SPACING - 1e-9) + 5, 0).astype(int)


def _own_patterns(rig: Rig, channels: Array, water: Array) -> tuple[Array, Array]:
    """The strong patterns of a vehicle's empty water, and the share of each that whitens it.

    A manoeuvring hull's pressure is not linear in its motion, so they are measured. Those that
    `calibrate` learnt are removed whole.
    """
    weights = rig.channel_weights[channels]
    learnt = np.reshape(rig.stated_background.patterns, (-1, len(rig.channels)))[:, channels]
    learnt = orthonormal(learnt * weights)
    learnt = learnt[learnt.any(axis=1)]
    rest = water * weights - water * weights @ learnt.T @ learnt
    powers, components = np.linalg.eigh(rest.T @ rest)
    ratios = powers / powers[len(learnt)]
    strong = np.flatnonzero(ratios > OWN_POWER)[::-1]
    kept = np.r_[np.zeros(len(learnt)), ratios[strong] ** -0.5]
    return np.vstack([learnt, components.T[strong]]) / weights, kept


def centred(values: Array) -> Array:
    """Less each channel's median."""
    present = ~np.isnan(values.T)
    return values - np.where(present.any(axis=1), masked_median(values.T, present)[:, 0], 0)


def _offsets_wander(rig: Rig, clips: list[Clip]) -> bool:
    """Whether the recordings' levels differ from run to run by far more than their signals."""
    values = np.concatenate([centred(clip.values) for clip in clips[:200]])
    levels = [np.fmax.reduce(clip.values - centred(clip.values)) for clip in clips[:200]]
    scatter = np.std(np.nan_to_num(levels), axis=0)
    rms = np.sqrt((np.nan_to_num(values) ** 2).mean(axis=0))
    return bool(np.median((scatter > WANDERING_OFFSETS * rms)[rig.enabled]))


def _high_passed(values: Array, rate: float) -> Array:
    """The values nearly as the config's filter leaves them, which is enough to scale them by."""
    if not rate:
        return values
    values = centred(values)
    values -= np.nan_to_num(values[:1])
    return values - lfilter([rate], [1, rate - 1], np.nan_to_num(values), axis=0)


def _fluctuation_noise(rig: Rig, config: ModelConfig, clips: list[Clip]) -> Array:
    """Empty unless the source oscillates. Otherwise the fluctuation is the sensors' noise alone."""
    if clips[0].fluctuation is None:
        return np.empty(0)
    data = Clip.join(at_most(clips, SURVEYED_ROWS))
    assert data.fluctuation is not None
    values, within = (a[:, config.channels] / config.scale for a in (data.values, data.fluctuation))
    power = fluctuation_power(within, np.diff(values, axis=0, prepend=np.nan))
    usable = ~np.isnan(power).any(axis=1)
    spell = round(16 * config.pace)
    rows = np.flatnonzero(usable)[: usable.sum() // spell * spell].reshape(-1, spell)
    if not len(rows):
        return np.empty(0)
    lost = within**2 if rig.window_samples > 1 else power
    weak, strong = np.quantile(np.median(lost[rows], axis=1), [0.1, 0.9], axis=0)
    if np.median(strong > TELLING_FLUCTUATION * weak) < 0.5:
        return np.empty(0)
    quiet = np.sqrt(np.quantile(np.median(power[rows], axis=1), 0.02, axis=0))
    return np.maximum(quiet, 0.01 * np.sqrt(strong) + 1e-6)


def _live_channels(rig: Rig, values: Array, notes: list[str]) -> Array:
    changing = np.fmax.reduce(values) > np.fmin.reduce(values)
    live = rig.enabled & changing & (np.isnan(values).mean(axis=0) < 0.5)
    if dead := [rig.channel_names[channel] for channel in np.flatnonzero(rig.enabled & ~live)]:
        notes.append(f"Left out, as flat or mostly missing in the data: {', '.join(dead)}.")
    if not live.any():
        raise NeuromastError(
            f"{rig.origin}: no channel carries a signal in the training data; check the "
            "recordings' columns"
        )
    return np.flatnonzero(live)


def _quiet_level(rig: Rig, channels: Array, data: Clip, values: Array) -> tuple[Array, Array]:
    """Each channel's zero and its rms about it, from the quietest kind of row that there is.

    That may be a row without truth, one with the source far away, or one with it far away and
    approaching, so that its wake has not come yet.
    """
    offset = rig.positions[channels] - data.truth[:, None, :3]
    distance, heading = np.linalg.norm(offset, axis=2), data.truth[:, 3:]
    far = distance >= np.nanquantile(distance, 1 - FAR_SHARE, axis=0)
    ahead = offset[..., 0] * np.cos(heading) + offset[..., 1] * np.sin(heading) > 0
    baseline, noise = np.nanmedian(values, axis=0), np.nanstd(values, axis=0)
    for kind in (far, far & ahead, np.isnan(distance)):
        for channel, rows in enumerate((kind & ~np.isnan(values)).T):
            if len(quiet := values[rows, channel]) >= LEAST_QUIET_ROWS:
                rms = MAD_TO_RMS * np.median(np.abs(quiet - np.median(quiet)))
                if rms < noise[channel]:
                    baseline[channel], noise[channel] = np.median(quiet), rms
    return baseline, noise
