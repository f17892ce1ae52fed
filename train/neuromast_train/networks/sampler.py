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
from neuromast_train.networks.preprocessing import STEPS_PER_LENGTH, pace_of
from neuromast_train.simulator.tank_water import (
    jet_readings,
    red_noise,
    uniform_patterns,
    wave_patterns,
)

# The shares of the drawn clips that get each fault.
WATER, WAVES, SCRAMBLED, ADRIFT = 0.035, 0.085, 0.015, 0.03
DEAD, SHIFTED, RESTARTED = 0.14, 0.2, 0.5
CALMER, RIPPLED = 0.3, 0.04
"""Clips with less noise than the simulator's, and with a weak wave beside the source."""
VANISHING = 0.1
"""Recorded clips in which the source stops at once, which the recordings may never show."""
UNNOTICED = 0.3
"""The share of dead sensors that the health check misses."""
WAVE_SIZES, RIPPLE_SIZES = (0.5, 15.0), (0.2, 1.5)
"""Amplitudes in floors, of a wave in empty water and of one beside a source."""
JETS, JET_SIZES = 0.5, (1.5, 14.0)
"""The share of the waves that are a passing jet instead. To pressure, an object looks like one."""
WAVE_PERIODS = (0.07, 2.0)
"""In crossings."""
# Restarts in mid-clip, as after a gap, per crossing of the region.
GAPS = 0.06
BEARABLE_OFFSET, WILD_OFFSET = 2.0, (3.0, 40.0)
"""Rms over the channels, in floors. The network works through the one, and refuses the other."""
ZERO_ERROR = 0.8
"""Rms, in floors, of a zero that was taken in restless water."""
GAIN_JITTER = 0.015
LONGEST_CLIP = 3
"""In crossings. Longer recordings are drawn on in parts, which begin anywhere."""
NOISE_ROWS = 50_000
FEWEST_SCRAMBLED = 6
"""With fewer channels, a scrambled array too often looks like a sound one."""


class AugmentedSampler:
    def __init__(self, rig: Rig, card: Card, corpus: Corpus) -> None:
        self.card, self.pace = card, pace_of(rig, corpus.train)
        clips = corpus.train + corpus.variants
        data, (flow, usable) = Clip.join(clips), inputs_of(card, clips)
        # A row that the vehicle would skip holds the one before, and teaches nothing.
        self._inputs = flow[np.maximum.accumulate(np.where(usable, np.arange(len(flow)), 0))]
        self._presence = (data.labelled * 1 - data.empty).astype(np.float32) * usable
        self._target = targets_of(card, data)
        self.labels = int((self._presence[: sum(map(len, corpus.train))] > 0).sum())
        self.rig, self._window = rig, rig.window_samples

        self._crossing = 1 if card.vibrating else round(STEPS_PER_LENGTH * self.pace)
        longest = 1 if card.vibrating else LONGEST_CLIP * self._crossing
        edges = np.cumsum([0, *map(len, clips)])
        self._starts = np.concatenate([np.arange(*span, longest) for span in pairwise(edges)])
        self._lengths = np.diff(self._starts, append=len(flow))
        self._longest, owners = longest, np.searchsorted(edges, self._starts, side="right")
        self._bounds = edges[owners - 1], edges[owners]
        masks = rig.sensor_masks[:, card.channels]
        self._siblings, self._axes = masks.T @ masks, uniform_patterns(rig)[card.channels]
        self._strength_span = 3.0 if rig.source.amplitude else 30.0
        self._noise = None
        if corpus.noise is not None:
            self._noise = (corpus.noise[:, card.channels] / card.scale).astype(np.float32)
        self._colours = self._noise_colours()

    def _noise_colours(self) -> Array:
        """White, quick and slow noise of rms 1, then the same felt by all: (6, rows, channels)."""
        rng, (count, patterns) = np.random.default_rng(0), self._axes.shape
        memories = np.exp(-1 / (self.pace * np.array([1e-3, 3, 25]))) * (not self.card.vibrating)
        own = [red_noise((count, NOISE_ROWS), memory, rng) for memory in memories]
        shared = [
            self._axes @ red_noise((patterns, NOISE_ROWS), memory, rng) for memory in memories
        ]
        return np.array([*own, *shared], np.float32).transpose(0, 2, 1).copy()

    def made_up_water(self, lengths: Array, rng: np.random.Generator, loudest: float) -> Array:
        """Stretches of noise, each of its own colour and level, up to `loudest` floors."""
        clips, count = len(lengths), len(self._axes)
        clip = np.repeat(np.arange(clips), lengths)
        mixture = np.sqrt(rng.dirichlet([0.8, 0.5, 0.5, 0.2, 0.3, 0.3, 0.3], clips))
        rows = (rng.integers(NOISE_ROWS, size=clips)[clip] + np.arange(len(clip))) % NOISE_ROWS
        noise = np.einsum("nk,knc->nc", mixture[clip, :-1].astype("f4"), self._colours[:, rows])
        noise += (mixture[:, -1:] * rng.standard_normal((clips, count)))[clip]
        level = np.exp(rng.uniform(np.log(0.1), np.log(loudest), (clips, 1)))
        sizes = level * rng.lognormal(0, 0.25, (clips, count))
        flow = noise * (sizes * self.card.floor)[clip]
        if not self.card.reads_fluctuation:
            return flow
        degrees_of_freedom = max(self._window - 1, 1e-9)
        within = np.sqrt(rng.chisquare(degrees_of_freedom, flow.shape) / self._window)
        sizes *= rng.lognormal(0, 0.4, (clips, 1)) * self.card.fluctuation_floor
        return np.hstack([flow, within * sizes[clip]])

    def waves(self, lengths: Array, rng: np.random.Generator, sizes: tuple[float, float]) -> Array:
        """Stretches of flow in travelling waves, some crossed by a second one, (n, channels)."""
        card, flows = self.card, [np.empty((0, len(self._axes)))]
        floors = np.zeros(len(card.floor))
        for kind in (kind[card.channels] for kind in self.rig.kinds):
            floors[kind] = np.median((card.floor * card.scale)[kind]) if kind.any() else 0
        for length in lengths:
            size, period = np.exp(rng.uniform(*np.log([sizes, WAVE_PERIODS]).T))
            flow = np.zeros((length, len(floors)))
            for share in [1, rng.random()][: 1 + (rng.random() < 0.3)]:
                turns = rng.random() + np.arange(length)[:, None] / (period * self._crossing)
                pattern = wave_patterns(self.rig, rng)[card.channels]
                flow += share * (np.exp(-2j * np.pi * turns) * pattern).real
                period *= rng.choice([1, rng.uniform(0.6, 1.6)])
            if rng.random() < JETS and not self.rig.pressure.any():
                crossings = np.arange(length) / self._crossing
                flow = jet_readings(self.rig, crossings, rng)[:, card.channels]
                size = min(sizes[1], np.exp(rng.uniform(*np.log(JET_SIZES))))
            offsets = card.floor * rng.normal(0, ZERO_ERROR * rng.random(), len(floors))
            flows.append(flow * size * floors / card.scale + offsets)
        return np.concatenate(flows)

    def made_up_clips(self, rows: int, seed: list[int], waves: bool = False) -> list[Clip]:
        """Empty water about as restless as the training data's, for when none was recorded."""
        length = 1 if self.card.vibrating else 2 * self._crossing
        rig, card, rng = self.rig, self.card, np.random.default_rng(seed)
        lengths = np.full(rows // length + 1, length)
        inputs = self.made_up_water(lengths, rng, 1.5)
        flow, fluctuation = np.split(inputs, [len(card.channels)], axis=1)
        if waves:
            flow += self.waves(lengths, rng, WAVE_SIZES)
        values = np.full((len(flow), len(rig.channels)), np.nan)
        values[:, card.channels] = flow * card.scale + card.baseline
        clip = Clip.of_nothing(values)
        if card.reads_fluctuation:
            clip.fluctuation = np.zeros_like(values)
            clip.fluctuation[:, card.channels] = fluctuation * card.scale
        if self.card.vibrating:
            # The front end would have measured this noise, and stated it with the amplitudes.
            clip.noise = np.ones_like(values)
            clip.noise[:, card.channels] = np.sqrt((flow**2).mean(axis=1))[:, None] * card.scale
            return [clip]
        return [clip[start : start + length] for start in range(0, len(flow), length)]

    def badly_zeroed(self, water: Sequence[Clip], seed: list[int]) -> list[Clip]:
        """The same water, with the offsets that a zero taken in it would leave."""
        card, rng, shifted = self.card, np.random.default_rng(seed), []
        for clip in water:
            values = clip.values.copy()
            for rows in np.split(values, range(0, len(clip), 2 * self._crossing)[1:]):
                rows[:, card.channels] += (
                    card.scale * card.floor * rng.normal(0, ZERO_ERROR, len(card.floor))
                )
            shifted.append(replace(clip, values=values))
        return shifted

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
        if not card.vibrating:
            slide = rng.integers(-self._longest // 2, self._longest // 2, len(chosen))
            starts = np.clip(starts + slide, first, end - lengths)
        clip = np.repeat(np.arange(len(chosen)), lengths)
        within = np.arange(len(clip)) - (lengths.cumsum() - lengths)[clip]
        rows = starts[clip] + within
        inputs = self._vary(self._inputs[rows], clip, within, rng)
        presence = self._presence[rows]
        if inject_faults:
            presence[self._spoil(inputs, clip, within, lengths, rng)] = -1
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
        """Other gains, offsets and noise for each clip."""
        clips, count = clip[-1] + 1, len(self._axes)
        flow, fluctuation = np.split(inputs, [count], axis=1)
        gains = 1 + GAIN_JITTER * rng.standard_normal((clips, count), np.float32)
        if self.card.vibrating:
            # The network is never told the strength, so a wrong one in the rig cannot bias it.
            span = self._strength_span if self._noise is not None else 2.0
            gains = 1 + (gains - 1) * rng.random((clips, 1), np.float32)
            gains *= span ** rng.uniform(-1, 1, (clips, 1))
        flow *= gains[clip]
        if self._noise is not None:
            starts = rng.integers(len(self._noise), size=clips)[clip]
            signs = rng.choice(np.array([-1, 1], np.float32), (clips, 1))[clip]
            noise = self._noise[(starts + within) % len(self._noise)] * signs
            calm = (rng.random(clips) < CALMER) & (not self.card.vibrating)
            if calm.any():
                noise[calm[clip]] = self._calm_water(np.bincount(clip)[calm], rng)
            flow += noise
        else:
            water = self.made_up_water(np.bincount(clip), rng, 1.0)
            flow += water[:, :count]
            if self.card.reads_fluctuation:
                fluctuation[:] = np.hypot(fluctuation * gains[clip], water[:, count:])
        if not self.card.vibrating:
            rippled = rng.random(clips) < RIPPLED
            flow[rippled[clip]] += self.waves(np.bincount(clip)[rippled], rng, RIPPLE_SIZES)
        if self._has_zero:
            sizes = (rng.random(clips) < SHIFTED) * rng.uniform(0, BEARABLE_OFFSET, clips)
            flow += self._offsets(sizes, rng)[clip]
        return inputs

    def _calm_water(self, lengths: Array, rng: np.random.Generator) -> Array:
        """The sensors' white noise or less, with little of the simulator's slow noise."""
        assert self._noise is not None
        rows = (rng.integers(len(self._noise)) + np.arange(lengths.sum())) % len(self._noise)
        white = np.diff(self._noise[:2000], axis=0).std(axis=0) / np.sqrt(2)
        shares = rng.random((2, len(lengths), 1)).repeat(lengths, axis=1)
        fresh = rng.standard_normal((len(rows), len(white)), np.float32) * white
        return np.minimum(1.6 * shares[0], 0.9) * fresh + 0.7 * shares[1] ** 3 * self._noise[rows]

    @property
    def _has_zero(self) -> bool:
        """Whether offsets reach the network."""
        return not (self.card.vibrating or self.card.high_pass_rate)

    def _offsets(self, sizes: Array, rng: np.random.Generator) -> Array:
        """Offsets of these rms sizes in floors, some spread over all channels and some on a few."""
        draws = rng.standard_normal((len(sizes), len(self._axes)))
        draws *= np.abs(draws) ** rng.choice([0, 6], (len(sizes), 1))
        draws *= sizes[:, None] / np.sqrt((draws**2).mean(axis=1, keepdims=True))
        return (draws * self.card.floor).astype(np.float32)

    def _spoil(
        self, inputs: Array, clip: Array, within: Array, lengths: Array, rng: np.random.Generator
    ) -> Array:
        """Turn some clips into empty water and some into nonsense. Returns their rows."""
        lot, moving = rng.random(len(lengths)), not self.card.vibrating
        wavy = (lot >= WATER + ADRIFT) & (lot < WATER + ADRIFT + WAVES) & moving
        loud = (lot >= WATER / 2) & (lot < WATER)
        for water, loudest in (((lot < WATER / 2) | wavy, 2.0), (loud, 100.0)):
            inputs[water[clip]] = self.made_up_water(lengths[water], rng, loudest)
        inputs[wavy[clip], : len(self._axes)] += self.waves(lengths[wavy], rng, WAVE_SIZES)
        vanishing = (lot > 0.5) & (lot < 0.5 + VANISHING) & moving & (self._noise is None)
        gone = vanishing[clip] & (within >= (rng.random(len(lengths)) * lengths)[clip])
        inputs[gone] = self.made_up_water(np.bincount(clip[gone], minlength=1), rng, 1.5)
        count = len(self._axes)
        blocks = inputs.reshape(len(inputs), -1, count)
        scrambled = (lot > 1 - SCRAMBLED)[clip] & (count >= FEWEST_SCRAMBLED)
        order = np.argsort(rng.random((len(lengths), 1, count)), axis=2)[clip[scrambled]]
        blocks[scrambled] = np.take_along_axis(blocks[scrambled], order, axis=2)
        adrift = (lot >= WATER) & (lot < WATER + ADRIFT) & self._has_zero
        sizes = np.exp(rng.uniform(np.log(WILD_OFFSET[0]), np.log(WILD_OFFSET[1]), len(lengths)))
        blocks[:, 0] += self._offsets(adrift * sizes, rng)[clip]
        return ((lot < WATER) | adrift | wavy)[clip] | scrambled | gone

    def _kill_channels(
        self, inputs: Array, clip: Array, within: Array, lengths: Array, rng: np.random.Generator
    ) -> None:
        """From the start of some clips or from some way in, lose a sensor or a few channels."""
        clips, count = len(lengths), len(self._axes)
        victims = rng.integers(count, size=(clips, self.card.most_missing))
        scattered = np.eye(count, dtype=bool)[victims].any(axis=1)
        dead = np.where(rng.random((clips, 1)) < 0.5, self._siblings[victims[:, 0]], scattered)
        onset = np.where(rng.random(clips) < DEAD, rng.uniform(-2, 1, clips) * lengths, np.inf)
        # The front end cannot tell a channel that has only gone deaf.
        reading = np.where(rng.random((clips, 1)) < UNNOTICED, 0, np.nan)[clip]
        lost = dead[clip] & (within >= onset[clip])[:, None]
        np.copyto(inputs, reading, where=np.tile(lost, inputs.shape[1] // count))
