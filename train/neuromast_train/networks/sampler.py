"""Endless training streams: clips spliced at random, with the faults of service mixed in."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.card import Card
from neuromast.rig import Rig
from neuromast_train.networks.batches import Batch, inputs_of, targets_of
from neuromast_train.networks.clips import Clip
from neuromast_train.networks.corpus import Corpus
from neuromast_train.networks.made_up_water import RIPPLE_SIZES, WAVE_SIZES, MadeUpWater
from neuromast_train.networks.preprocessing import STEPS_PER_LENGTH, pace_of

# The shares of the drawn clips that get each fault.
WATER, WAVES, SCRAMBLED, ADRIFT = 0.035, 0.085, 0.015, 0.03
DEAD, SHIFTED, RESTARTED = 0.14, 0.2, 0.5
CALMER, RIPPLED = 0.3, 0.04
"""Clips with less noise than the simulator's, and with a weak wave beside the source."""
VANISHING = 0.1
"""Recorded clips in which the source stops at once, which the recordings may never show."""
UNDER_WAY = 0.16
"""Clips of every other kind that get the vehicle's own flow."""
UNNOTICED = 0.3
"""The share of dead sensors that the health check misses."""
# Restarts in mid-clip, as after a gap, per crossing of the region.
GAPS = 0.06
BEARABLE_OFFSET, WILD_OFFSET = 2.0, (3.0, 40.0)
"""Rms over the channels, in floors. The network works through the one, and refuses the other."""
GAIN_JITTER = 0.015
LONGEST_CLIP = 3
"""In crossings. Longer recordings are drawn on in parts, which begin anywhere."""
FEWEST_SCRAMBLED = 6
"""With fewer channels, a scrambled array too often looks like a sound one."""


class AugmentedSampler:
    """What both kinds of source share. `sampler_for` gives the right one."""

    def __init__(self, rig: Rig, card: Card, corpus: Corpus) -> None:
        self.card, self.pace = card, pace_of(rig, corpus.train)
        clips = corpus.train + corpus.variants + corpus.under_way
        data, (flow, usable) = Clip.join(clips), inputs_of(card, clips)
        # A row that the vehicle would skip holds the one before, and teaches nothing.
        self._inputs = flow[np.maximum.accumulate(np.where(usable, np.arange(len(flow)), 0))]
        self._presence = (data.labelled * 1 - data.empty).astype(np.float32) * usable
        self._target = targets_of(card, data)
        self.labels = int((self._presence[: sum(map(len, corpus.train))] > 0).sum())
        self.rig, self._count = rig, len(card.channels)
        self.water = MadeUpWater(rig, card, self.pace)
        self._first_under_way = len(flow) - sum(map(len, corpus.under_way))

        self._crossing, longest = self._durations()
        edges = np.cumsum([0, *map(len, clips)])
        self._starts = np.concatenate([np.arange(*span, longest) for span in pairwise(edges)])
        self._lengths = np.diff(self._starts, append=len(flow))
        self._longest, owners = longest, np.searchsorted(edges, self._starts, side="right")
        self._bounds = edges[owners - 1], edges[owners]
        masks = rig.sensor_masks[:, card.channels]
        self._siblings = masks.T @ masks
        self._noise = None
        if corpus.noise is not None:
            self._noise = (corpus.noise[:, card.channels] / card.scale).astype(np.float32)

    def _durations(self) -> tuple[int, int]:
        """The fixes in a crossing of the region, and in the longest clip."""
        raise NotImplementedError

    def _gains(self, clips: int, rng: np.random.Generator) -> Array:
        return 1 + GAIN_JITTER * rng.standard_normal((clips, self._count), np.float32)

    def _simulated_noise(self, clip: Array, within: Array, rng: np.random.Generator) -> Array:
        assert self._noise is not None
        starts = rng.integers(len(self._noise), size=clip[-1] + 1)[clip]
        signs = rng.choice(np.array([-1, 1], np.float32), (clip[-1] + 1, 1))[clip]
        return self._noise[(starts + within) % len(self._noise)] * signs

    @property
    def _own_flow(self) -> Array:
        """In units of the scale. Any will do that is well past the onset, since it is removed."""
        card = self.card
        return 8 * np.sqrt(card.background_onset) * card.background[0] * card.floor

    def under_way(self, clips: Sequence[Clip]) -> list[Clip]:
        """The same clips on a moving vehicle."""
        own = np.zeros(len(self.rig.channels), np.float32)
        own[self.card.channels] = self._own_flow * self.card.scale
        return [replace(clip, values=clip.values + own) for clip in clips]

    def draw(
        self, steps: int, batch_size: int, rng: np.random.Generator, inject_faults: bool = True
    ) -> Batch:
        """`batch_size` streams of `steps` fixes. The faults replace clips by water or nonsense."""
        card, total = self.card, steps * batch_size
        chosen = rng.integers(len(self._starts), size=round(total / self._lengths.mean()) + 1)
        while self._lengths[chosen].sum() < total:
            chosen = np.r_[chosen, rng.integers(len(self._starts), size=len(chosen) // 8 + 1)]
        lengths, starts = self._lengths[chosen], self._starts[chosen]
        first, end = (bound[chosen] for bound in self._bounds)
        if self._longest > 1:
            slide = rng.integers(-self._longest // 2, self._longest // 2, len(chosen))
            starts = np.clip(starts + slide, first, end - lengths)
        clip = np.repeat(np.arange(len(chosen)), lengths)
        within = np.arange(len(clip)) - (lengths.cumsum() - lengths)[clip]
        rows = starts[clip] + within
        inputs = self._vary(self._inputs[rows], clip, within, rng)
        presence = self._presence[rows]
        if inject_faults:
            lot = rng.random(len(chosen))
            presence[self._spoil(inputs, clip, within, lot, rng)] = -1
        if len(card.background):
            moving = (starts >= self._first_under_way) | (rng.random(len(chosen)) < UNDER_WAY)
            inputs[moving[clip], : len(card.channels)] += self._own_flow
        if card.most_missing:
            self._kill_channels(inputs, clip, within, lengths, rng)
        target = np.where(presence[:, None] > 0, self._target[rows], np.float32("nan"))
        restart = (within == 0) & ((rng.random(len(chosen)) < RESTARTED) | (starts > first))[clip]
        restart |= rng.random(len(clip)) < GAPS / self._crossing

        def fold(array: Array) -> Array:
            return array[:total].reshape(batch_size, steps, *array.shape[1:]).swapaxes(0, 1).copy()

        inputs, restart, target, presence = map(fold, (inputs, restart, target, presence))
        restart[0] = True
        return Batch.of(card, inputs, restart, target, presence)

    def _vary(self, inputs: Array, clip: Array, within: Array, rng: np.random.Generator) -> Array:
        """Other gains and noise for each clip."""
        flow, fluctuation = np.split(inputs, [self._count], axis=1)
        gains = self._gains(clip[-1] + 1, rng)
        flow *= gains[clip]
        if self._noise is not None:
            flow += self._simulated_noise(clip, within, rng)
            return inputs
        water = self.water.noise(np.bincount(clip), rng, 1.0)
        flow += water[:, : self._count]
        if self.card.reads_fluctuation:
            fluctuation[:] = np.hypot(fluctuation * gains[clip], water[:, self._count :])
        return inputs

    def _spoil(
        self, inputs: Array, clip: Array, within: Array, lot: Array, rng: np.random.Generator
    ) -> Array:
        """Turn some clips into empty water and some into nonsense, by lot. Returns their rows."""
        lengths, loud = np.bincount(clip), (lot >= WATER / 2) & (lot < WATER)
        for water, loudest in ((lot < WATER / 2, 2.0), (loud, 100.0)):
            inputs[water[clip]] = self.water.noise(lengths[water], rng, loudest)
        blocks = inputs.reshape(len(inputs), -1, self._count)
        scrambled = (lot > 1 - SCRAMBLED)[clip] & (self._count >= FEWEST_SCRAMBLED)
        order = np.argsort(rng.random((len(lot), 1, self._count)), axis=2)[clip[scrambled]]
        blocks[scrambled] = np.take_along_axis(blocks[scrambled], order, axis=2)
        return (lot < WATER)[clip] | scrambled

    def _kill_channels(
        self, inputs: Array, clip: Array, within: Array, lengths: Array, rng: np.random.Generator
    ) -> None:
        """From the start of some clips or from some way in, lose a sensor or a few channels."""
        clips, count = len(lengths), self._count
        victims = rng.integers(count, size=(clips, self.card.most_missing))
        scattered = np.eye(count, dtype=bool)[victims].any(axis=1)
        dead = np.where(rng.random((clips, 1)) < 0.5, self._siblings[victims[:, 0]], scattered)
        onset = np.where(rng.random(clips) < DEAD, rng.uniform(-2, 1, clips) * lengths, np.inf)
        # The front end cannot tell a channel that has only gone deaf.
        reading = np.where(rng.random((clips, 1)) < UNNOTICED, 0, np.nan)[clip]
        lost = dead[clip] & (within >= onset[clip])[:, None]
        np.copyto(inputs, reading, where=np.tile(lost, inputs.shape[1] // count))


class VibratingSampler(AugmentedSampler):
    """Each window stands alone."""

    def _durations(self) -> tuple[int, int]:
        return 1, 1

    def _gains(self, clips: int, rng: np.random.Generator) -> Array:
        """The network is never told the strength, so a wrong one in the rig cannot bias it."""
        span = 2.0 if self._noise is None else 3.0 if self.rig.source.amplitude else 30.0
        gains = 1 + (super()._gains(clips, rng) - 1) * rng.random((clips, 1), np.float32)
        gains *= span ** rng.uniform(-1, 1, (clips, 1))
        return gains


class MovingSampler(AugmentedSampler):
    """Adds all that is slow enough to pass for a moving object: waves, jets and offsets."""

    def _durations(self) -> tuple[int, int]:
        crossing = round(STEPS_PER_LENGTH * self.pace)
        return crossing, LONGEST_CLIP * crossing

    def _simulated_noise(self, clip: Array, within: Array, rng: np.random.Generator) -> Array:
        noise = super()._simulated_noise(clip, within, rng)
        if (calm := rng.random(clip[-1] + 1) < CALMER).any():
            noise[calm[clip]] = self._calm_water(np.bincount(clip)[calm], rng)
        return noise

    def _vary(self, inputs: Array, clip: Array, within: Array, rng: np.random.Generator) -> Array:
        clips, flow = clip[-1] + 1, super()._vary(inputs, clip, within, rng)[:, : self._count]
        rippled = rng.random(clips) < RIPPLED
        flow[rippled[clip]] += self.water.waves(np.bincount(clip)[rippled], rng, RIPPLE_SIZES)
        # No offset gets past the high-pass filter.
        if not self.card.high_pass_rate:
            sizes = (rng.random(clips) < SHIFTED) * rng.uniform(0, BEARABLE_OFFSET, clips)
            flow += self._offsets(sizes, rng)[clip]
        return inputs

    def _spoil(
        self, inputs: Array, clip: Array, within: Array, lot: Array, rng: np.random.Generator
    ) -> Array:
        lengths, flow = np.bincount(clip), inputs[:, : self._count]
        wavy = (lot >= WATER + ADRIFT) & (lot < WATER + ADRIFT + WAVES)
        inputs[wavy[clip]] = self.water.noise(lengths[wavy], rng, 2.0)
        flow[wavy[clip]] += self.water.waves(lengths[wavy], rng, WAVE_SIZES)
        vanishing = (lot > 0.5) & (lot < 0.5 + VANISHING) & (self._noise is None)
        gone = vanishing[clip] & (within >= (rng.random(len(lot)) * lengths)[clip])
        inputs[gone] = self.water.noise(np.bincount(clip[gone], minlength=1), rng, 1.5)
        adrift = (lot >= WATER) & (lot < WATER + ADRIFT) & (not self.card.high_pass_rate)
        low, high = np.log(WILD_OFFSET)
        sizes = np.exp(rng.uniform(low, high, len(lot)))
        flow += self._offsets(adrift * sizes, rng)[clip]
        return super()._spoil(inputs, clip, within, lot, rng) | (adrift | wavy)[clip] | gone

    def _calm_water(self, lengths: Array, rng: np.random.Generator) -> Array:
        """The sensors' white noise or less, with little of the simulator's slow noise."""
        assert self._noise is not None
        rows = (rng.integers(len(self._noise)) + np.arange(lengths.sum())) % len(self._noise)
        white = np.diff(self._noise[:2000], axis=0).std(axis=0) / np.sqrt(2)
        shares = rng.random((2, len(lengths), 1)).repeat(lengths, axis=1)
        fresh = rng.standard_normal((len(rows), len(white)), np.float32) * white
        return np.minimum(1.6 * shares[0], 0.9) * fresh + 0.7 * shares[1] ** 3 * self._noise[rows]

    def _offsets(self, sizes: Array, rng: np.random.Generator) -> Array:
        """Offsets of these rms sizes in floors, some spread over all channels and some on a few."""
        draws = rng.standard_normal((len(sizes), self._count))
        draws *= np.abs(draws) ** rng.choice([0, 6], (len(sizes), 1))
        draws *= sizes[:, None] / np.sqrt((draws**2).mean(axis=1, keepdims=True))
        return (draws * self.card.floor).astype(np.float32)


def sampler_for(rig: Rig, card: Card, corpus: Corpus) -> AugmentedSampler:
    return (VibratingSampler if card.vibrating else MovingSampler)(rig, card, corpus)
