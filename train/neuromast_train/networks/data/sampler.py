"""Endless training streams: clips spliced at random, with the faults of service mixed in."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.rig import Rig
from neuromast_train.networks.data.batches import Batch, rows_of, targets_of
from neuromast_train.networks.data.clips import Clip
from neuromast_train.networks.data.corpus import Corpus
from neuromast_train.networks.data.water import Water
from neuromast_train.networks.preprocessing import STEPS_PER_LENGTH, centred

# The shares of the drawn clips that get each fault.
WATER, SCRAMBLED, ADRIFT = 0.035, 0.015, 0.02
IN_PLACE = {"waves": 0.035, "jets": 0.06, "eddies": 0.02}
BESIDE = {"waves": (0.04, 0.1), "eddies": (0.1, 1.0)}
"""Disturbances in place of the source, and beside it at this share of their usual size."""
RECORDED_WATER = 0.1
DEAD, SHIFTED, RESTARTED = 0.14, 0.2, 0.5
CALMER = 0.45
"""Clips with less noise than the simulator's."""
VANISHING = 0.1
"""Recorded clips in which the source stops at once, which the recordings may never show."""
UNDER_WAY = 0.16
"""Clips of every other kind that get the vehicle's own flow."""
UNNOTICED = 0.3
"""The share of dead sensors that the health check misses."""
# Restarts in mid-clip, as after a gap, per crossing of the region.
GAPS = 0.06
BEARABLE_OFFSET, WILD_OFFSET = 2.0, (3.0, 40.0)
"""Rms in noise units. The network works through the one, and refuses the other."""
GAIN_JITTER = 0.015
LONGEST_CLIP = 3
"""In crossings. Longer recordings are drawn on in parts, which begin anywhere."""
FEWEST_SCRAMBLED = 6
"""With fewer channels, a scrambled array too often looks like a sound one."""


class AugmentedSampler:
    """What both kinds of source share. `sampler_for` gives the right one."""

    def __init__(self, rig: Rig, config: ModelConfig, corpus: Corpus) -> None:
        self.config = config
        sources = corpus.train + corpus.variants
        # However little empty water was recorded, it gets its share of the training.
        repeats = RECORDED_WATER * sum(map(len, sources)) / max(sum(map(len, corpus.water)), 1)
        clips = sources + corpus.water * max(1, round(repeats)) + corpus.under_way
        data, (flow, usable) = Clip.join(clips), rows_of(config, clips)
        # A row that the vehicle would skip holds the one before, and teaches nothing.
        self._inputs = flow[np.maximum.accumulate(np.where(usable, np.arange(len(flow)), 0))]
        self._presence = (data.labelled * 1 - data.empty).astype(np.float32) * usable
        self._target = targets_of(config, data)
        self.labels = int((self._presence[: sum(map(len, corpus.train))] > 0).sum())
        self.rig, self._count = rig, len(config.channels)
        self.water = Water(rig, config)
        self._first_under_way = len(flow) - sum(map(len, corpus.under_way))

        self._crossing, longest = self._durations()
        edges = np.cumsum([0, *map(len, clips)])
        self._starts = np.concatenate([np.arange(*span, longest) for span in pairwise(edges)])
        self._lengths = np.diff(self._starts, append=len(flow))
        self._longest, owners = longest, np.searchsorted(edges, self._starts, side="right")
        self._bounds = edges[owners - 1], edges[owners]
        masks = rig.sensor_masks[:, config.channels]
        self._siblings = masks.T @ masks
        stretches = [each if config.vibrating else centred(each) for each in corpus.noise]
        self._noise = np.nan_to_num(np.concatenate([data.values[:0], *stretches]))
        self._noise = (self._noise[:, config.channels] / config.scale).astype(np.float32)
        self._noise_edges = np.cumsum([0, *map(len, stretches)])
        self._simulated = bool(stretches)
        # The vehicle's own pressure differs from one stretch of water to the next.
        self._feels_vehicle = bool(config.high_pass_rate and len(config.background))

    def _durations(self) -> tuple[int, int]:
        """The fixes in a crossing of the region, and in the longest clip."""
        raise NotImplementedError

    def _gains(self, clips: int, rng: np.random.Generator) -> Array:
        return 1 + GAIN_JITTER * rng.standard_normal((clips, self._count), np.float32)

    def _simulated_noise(self, clip: Array, within: Array, rng: np.random.Generator) -> Array:
        """Each clip's comes from one stretch, and turns back at its ends so that it never jumps."""
        clips, edges = clip[-1] + 1, self._noise_edges
        starts = rng.integers(edges[-1], size=clips)
        stretch = np.searchsorted(edges, starts, side="right")
        first, length = edges[stretch - 1][clip], np.diff(edges)[stretch - 1][clip]
        rows = (starts[clip] - first + within) % (2 * length)
        signs = rng.choice(np.array([-1, 1], np.float32), (clips, 1))[clip]
        return self._noise[first + np.minimum(rows, 2 * length - 1 - rows)] * signs

    @property
    def _own_flow(self) -> Array:
        """In units of the scale. Any will do that is well past the onset, since it is removed."""
        config = self.config
        return 8 * np.sqrt(config.background_onset) * config.background[0] * config.noise

    def under_way(self, clips: Sequence[Clip]) -> list[Clip]:
        """The same clips on a moving vehicle."""
        own = np.zeros(len(self.rig.channels), np.float32)
        own[self.config.channels] = self._own_flow * self.config.scale
        return [replace(clip, values=clip.values + own) for clip in clips]

    def draw(
        self, steps: int, batch_size: int, rng: np.random.Generator, inject_faults: bool = True
    ) -> Batch:
        """`batch_size` streams of `steps` fixes. The faults replace clips by water or nonsense."""
        config, total = self.config, steps * batch_size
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
        if config.background_onset:
            moving = (starts >= self._first_under_way) | (rng.random(len(chosen)) < UNDER_WAY)
            inputs[moving[clip], : len(config.channels)] += self._own_flow
        if config.most_missing:
            self._kill_channels(inputs, clip, within, lengths, rng)
        target = np.where(presence[:, None] > 0, self._target[rows], np.float32("nan"))
        anew = (rng.random(len(chosen)) < RESTARTED) | self._feels_vehicle
        restart = (within == 0) & (anew | (starts > first))[clip]
        restart |= rng.random(len(clip)) < GAPS / self._crossing

        def fold(array: Array) -> Array:
            return array[:total].reshape(batch_size, steps, *array.shape[1:]).swapaxes(0, 1).copy()

        inputs, restart, target, presence = map(fold, (inputs, restart, target, presence))
        restart[0] = True
        return Batch.of(config, inputs, restart, target, presence)

    def _vary(self, inputs: Array, clip: Array, within: Array, rng: np.random.Generator) -> Array:
        """Other gains and noise for each clip."""
        flow, fluctuation = np.split(inputs, [self._count], axis=1)
        gains = self._gains(clip[-1] + 1, rng)
        flow *= gains[clip]
        if self._simulated:
            flow += self._simulated_noise(clip, within, rng)
            return inputs
        water = self.water.noise(np.bincount(clip), rng, 1.0)
        flow += water[:, : self._count]
        if self.config.reads_fluctuation:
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
        victims = rng.integers(count, size=(clips, self.config.most_missing))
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
        span = 2.0 if not self._simulated else 3.0 if self.rig.source.amplitude else 30.0
        gains = 1 + (super()._gains(clips, rng) - 1) * rng.random((clips, 1), np.float32)
        gains *= span ** rng.uniform(-1, 1, (clips, 1))
        return gains


class MovingSampler(AugmentedSampler):
    """Adds all that is slow enough to pass for a moving object: waves, jets and offsets."""

    def _durations(self) -> tuple[int, int]:
        crossing = round(STEPS_PER_LENGTH * self.config.pace)
        return crossing, LONGEST_CLIP * crossing

    def _simulated_noise(self, clip: Array, within: Array, rng: np.random.Generator) -> Array:
        noise = super()._simulated_noise(clip, within, rng)
        if (calm := rng.random(clip[-1] + 1) < CALMER).any() and not self._feels_vehicle:
            noise[calm[clip]] = self._calm_water(np.bincount(clip)[calm], rng)
        return noise

    def _vary(self, inputs: Array, clip: Array, within: Array, rng: np.random.Generator) -> Array:
        clips, flow = clip[-1] + 1, super()._vary(inputs, clip, within, rng)[:, : self._count]
        for name in (name for name in self.water.disturbances if name in BESIDE):
            share, size = BESIDE[name]
            some = rng.random(clips) < share
            flow[some[clip]] += self.water.disturbed(name, np.bincount(clip)[some], rng, size)
        # No offset gets past the high-pass filter.
        if not self.config.high_pass_rate:
            sizes = (rng.random(clips) < SHIFTED) * rng.uniform(0, BEARABLE_OFFSET, clips)
            flow += self._offsets(sizes, rng)[clip]
        return inputs

    def _spoil(
        self, inputs: Array, clip: Array, within: Array, lot: Array, rng: np.random.Generator
    ) -> Array:
        lengths, flow = np.bincount(clip), inputs[:, : self._count]
        low, disturbed = WATER + ADRIFT, np.zeros(len(lot), bool)
        for name in self.water.disturbances:
            some = (lot >= low) & (lot < (low := low + IN_PLACE[name]))
            inputs[some[clip]] = self.water.noise(lengths[some], rng, 2.0)
            flow[some[clip]] += self.water.disturbed(name, lengths[some], rng)
            disturbed |= some
        vanishing = (lot > 0.5) & (lot < 0.5 + VANISHING) & (not self._simulated)
        gone = vanishing[clip] & (within >= (rng.random(len(lot)) * lengths)[clip])
        inputs[gone] = self.water.noise(np.bincount(clip[gone], minlength=1), rng, 1.5)
        adrift = (lot >= WATER) & (lot < WATER + ADRIFT) & (not self.config.high_pass_rate)
        low, high = np.log(WILD_OFFSET)
        sizes = np.exp(rng.uniform(low, high, len(lot)))
        flow += self._offsets(adrift * sizes, rng)[clip]
        return super()._spoil(inputs, clip, within, lot, rng) | (adrift | disturbed)[clip] | gone

    def _calm_water(self, lengths: Array, rng: np.random.Generator) -> Array:
        """The sensors' white noise or less, with little of the simulator's slow noise."""
        rows = (rng.integers(len(self._noise)) + np.arange(lengths.sum())) % len(self._noise)
        white = np.diff(self._noise[: self._noise_edges[1]], axis=0).std(axis=0) / np.sqrt(2)
        shares = rng.random((2, len(lengths), 1)).repeat(lengths, axis=1)
        fresh = rng.standard_normal((len(rows), len(white)), np.float32) * white
        return np.minimum(2.5 * shares[0], 0.95) * fresh + 0.7 * shares[1] ** 3 * self._noise[rows]

    def _offsets(self, sizes: Array, rng: np.random.Generator) -> Array:
        """Offsets of these rms sizes in noise units, some on all channels and some on a few."""
        draws = rng.standard_normal((len(sizes), self._count))
        draws *= np.abs(draws) ** rng.choice([0, 6], (len(sizes), 1))
        draws *= sizes[:, None] / np.sqrt((draws**2).mean(axis=1, keepdims=True))
        return (draws * self.config.noise).astype(np.float32)


def sampler_for(rig: Rig, config: ModelConfig, corpus: Corpus) -> AugmentedSampler:
    return (VibratingSampler if config.vibrating else MovingSampler)(rig, config, corpus)
