"""Set a card's preprocessing from the training data, and leave its thresholds open."""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.frontend.health import masked_median
from neuromast.networks.card import Card
from neuromast.networks.processing import Rezero, background_power, fluctuation_power, scaled
from neuromast.physics.background import orthonormal
from neuromast.rig import Rig
from neuromast_train.networks.clips import Clip, at_most
from neuromast_train.networks.corpus import Corpus

STEPS_PER_LENGTH = 75
"""The memories are tuned for an object that takes this many fixes to cross the region."""
SLOWEST_PACE = 256
MEMORY_TIMES = {"lstm": (0.67, 3, 12), "mlp": (1, 2, 4, 7), "elm": (1.5, 3, 7)}
LINEAR_FLOORS, SCALE_SHARES = 3.0, (0.15, 1.5)
"""Features are linear up to a few times the noise, within these shares of the signal's rms."""
FAR_SHARE = 0.25
LEAST_QUIET_ROWS = 40
SURVEYED_ROWS = 100_000
LEAST_POWER = 12.0
"""Of a tone over the noise. Turbulence that all sensors share often reaches a third of this."""
LEAST_DRIFT, BEARABLE_DRIFT = 3.0, 4.5
"""Mean squares, in floors. Slow noise reaches half of the first, and must not become the zero."""
MAD_TO_RMS = 1.4826
HIGH_PASS_TIME = 40
"""In fixes at the usual pace: about half a crossing."""
WANDERING_OFFSETS = 2.0
"""Offsets cannot be relied on if the runs' medians scatter by this many times their own rms."""
LOUD_SHARE, ONSET_RATIO = 0.02, 16.0
"""The array counts as under way from this many times the background power that the loudest share
of the sources' rows reaches. That is also well above the sensors' offsets."""
TELLING_FLUCTUATION = 1.5
"""Fluctuation is read if its strong spells have this many times the power of its weak ones."""


def pace_of(rig: Rig, clips: list[Clip]) -> float:
    """How many times slower than `STEPS_PER_LENGTH` the objects move; at least 1."""
    if rig.source.may_rest:
        return 1.0
    # Truth from a camera jitters and repeats, so the speed is taken over a good stretch.
    places = np.concatenate([clip.truth[:SURVEYED_ROWS, :3] for clip in clips[:200]])
    step = np.ptp(rig.bounds, axis=0).max() / STEPS_PER_LENGTH
    for lag in 2 ** np.arange(11):
        moves = np.linalg.norm(places[lag:] - places[:-lag], axis=1)
        moves = moves[~np.isnan(moves)]
        if len(moves) and (move := np.quantile(moves, 0.6)) > 2 * step:
            return float(np.clip(lag * step / move, 1, SLOWEST_PACE))
    return 1.0


def draft_card(rig: Rig, name: str, corpus: Corpus) -> Card:
    vibrating, pace = rig.source.vibrating, pace_of(rig, corpus.train)
    # Pressure follows the weather and the depth, so its offset is never known.
    drifting = not vibrating and (rig.pressure.any() or _offsets_wander(rig, corpus.train))
    high_pass_rate = drifting / (HIGH_PASS_TIME * pace)
    clips = corpus.train
    if drifting:
        clips = [replace(clip, values=_high_passed(clip, high_pass_rate)) for clip in clips]
    data = Clip.join(clips)
    data = data[:: len(data) // SURVEYED_ROWS + 1]
    data = data[data.code == 0]
    if corpus.noise is not None:
        data.values = data.values + np.resize(corpus.noise, data.values.shape)
    channels = _live_channels(rig, data.values, corpus.notes)
    values, count = data.values[:, channels].astype(float), len(channels)
    if vibrating:
        baseline = np.zeros(count)
        scale, power = np.zeros(count), np.nan_to_num(values[data.labelled]) ** 2
        for kind in (kind[channels] for kind in rig.kinds if kind[channels].any()):
            scale[kind] = np.median(np.sqrt(power[:, kind].mean(axis=1)))
        noise = corpus.noise if corpus.noise is not None else data.noise
        assert noise is not None
        floor = np.sqrt(np.nanmean(noise[:, channels].astype(float) ** 2, axis=0))
    else:
        baseline, floor = _quiet_level(rig, channels, data, values)
        swing = np.abs(values[data.labelled] - baseline)
        # Spikes would inflate a plain rms.
        swing = np.minimum(swing, np.nanquantile(swing, 0.995, axis=0))
        rms = np.sqrt(np.nanmean(swing**2, axis=0)) + 1e-30
        scale = rms * np.clip(LINEAR_FLOORS * np.median(floor / rms), *SCALE_SHARES)
    length = float(np.ptp(rig.bounds, axis=0).max())
    per_sensor = rig.sensor_masks[:, channels].sum(axis=1).max()
    card = Card(
        name=name,
        vibrating=vibrating,
        channels=channels,
        most_missing=int(per_sensor) if name != "elm" and count >= 4 * per_sensor + 2 else 0,
        baseline=baseline * (not drifting),
        scale=scale,
        rates=np.minimum(1, 1 / (pace * np.array(() if vibrating else MEMORY_TIMES[name]))),
        feature_limit=6.0,
        floor=np.maximum(floor / scale, 1e-6 if vibrating else 0.02),
        level_rate=1 / (16 * pace),
        still_limit=3.0,
        still_fixes=round(40 * pace),
        drift_limit=LEAST_DRIFT,
        creep_rate=1 / (150 * pace),
        centre=rig.bounds.mean(axis=0),
        half_length=length / 2,
        sigma=length / 100,
        sigma_gain=2.0,
        observation_kernels=(),
        observation_biases=(),
        least_power=LEAST_POWER if vibrating else 0.0,
        least_presence=0.0,
        most_misfit=0.0,
        lowest=rig.bounds[0] - 0.02 * length,
        highest=rig.bounds[1] + 0.02 * length,
        most_variance=0.0,
        settle_fixes=1 if vibrating else round(2 * pace),
        high_pass_rate=high_pass_rate,
    )
    card = replace(card, fluctuation_floor=_fluctuation_floor(rig, card, corpus.train, pace))
    if corpus.under_way:
        card = _with_background(rig, card, scaled(card, values[data.labelled]))
    return card if vibrating or drifting else _spare_slow_objects(card, corpus.validation)


def _with_background(rig: Rig, card: Card, flow: Array) -> Card:
    """`flow` is that of sources at an array at rest."""
    patterns = orthonormal(rig.background[:, card.channels] / (card.scale * card.floor))
    card = replace(card, background=patterns[patterns.any(axis=1)])
    if rig.stated_background.still is False:
        return card
    onset = ONSET_RATIO * np.quantile(background_power(card, flow)[0], 1 - LOUD_SHARE)
    return replace(card, background_onset=float(onset))


def centre_of(clip: Clip) -> Array:
    """Each channel's median, or zero for one that is missing throughout."""
    present = ~np.isnan(clip.values.T)
    return np.where(present.any(axis=1), masked_median(clip.values.T, present)[:, 0], 0)


def _offsets_wander(rig: Rig, clips: list[Clip]) -> bool:
    """Whether the recordings' levels differ from run to run by far more than their signals."""
    values = np.concatenate([clip.values - centre_of(clip) for clip in clips[:200]])
    scatter = np.std([centre_of(clip) for clip in clips[:200]], axis=0)
    rms = np.sqrt((np.nan_to_num(values) ** 2).mean(axis=0))
    return bool(np.median((scatter > WANDERING_OFFSETS * rms)[rig.enabled]))


def _high_passed(clip: Clip, rate: float) -> Array:
    """The values nearly as the card's filter leaves them, which is enough to scale them by."""
    values = clip.values - centre_of(clip)
    return values - lfilter([rate], [1, rate - 1], np.nan_to_num(values), axis=0)


def _fluctuation_floor(rig: Rig, card: Card, clips: list[Clip], pace: float) -> Array:
    """Empty unless the source oscillates. Otherwise the fluctuation is the sensors' noise alone."""
    if clips[0].fluctuation is None:
        return np.empty(0)
    data = Clip.join(at_most(clips, SURVEYED_ROWS))
    assert data.fluctuation is not None
    values, within = (a[:, card.channels] / card.scale for a in (data.values, data.fluctuation))
    power = fluctuation_power(within, np.diff(values, axis=0, prepend=np.nan))
    usable = ~np.isnan(power).any(axis=1)
    spell = round(16 * pace)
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
    baseline, floor = np.nanmedian(values, axis=0), np.nanstd(values, axis=0)
    for kind in (far, far & ahead, np.isnan(distance)):
        for channel, rows in enumerate((kind & ~np.isnan(values)).T):
            if len(quiet := values[rows, channel]) >= LEAST_QUIET_ROWS:
                rms = MAD_TO_RMS * np.median(np.abs(quiet - np.median(quiet)))
                if rms < floor[channel]:
                    baseline[channel], floor[channel] = np.median(quiet), rms
    return baseline, floor


def _spare_slow_objects(card: Card, clips: list[Clip]) -> Card:
    """Make the Rezero wait longer than any labelled object ever keeps a clear flow still."""
    patient, longest = replace(card, still_fixes=2**31), 0
    for clip in clips[:60]:
        rezero, labelled = Rezero(patient), clip.labelled
        for row, flow in enumerate(scaled(card, clip.values[:5000, card.channels])):
            rezero.step(flow, restart=row == 0 or not labelled[row])
            if np.mean((rezero.level / card.floor) ** 2) > BEARABLE_DRIFT:
                longest = max(longest, rezero.still)
    return replace(card, still_fixes=max(card.still_fixes, 3 * longest // 2))
