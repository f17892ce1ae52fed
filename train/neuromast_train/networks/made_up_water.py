"""Water with no source in it, made up in a card's units: noise, waves and jets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.card import Card
from neuromast.rig import Rig
from neuromast_train.networks.clips import Clip
from neuromast_train.networks.preprocessing import STEPS_PER_LENGTH
from neuromast_train.simulator.tank_water import (
    jet_readings,
    red_noise,
    uniform_patterns,
    wave_patterns,
)

WAVE_SIZES, RIPPLE_SIZES = (0.5, 15.0), (0.2, 1.5)
"""Amplitudes in floors, of a wave in empty water and of one beside a source."""
JETS, JET_SIZES = 0.65, (1.5, 14.0)
"""The share of the waves that are a passing jet instead. To pressure, an object looks like one."""
WAVE_PERIODS = (0.07, 2.0)
"""In crossings."""
ZERO_ERROR = 0.8
"""Rms, in floors, of a zero that was taken in restless water."""
NOISE_ROWS = 50_000


class MadeUpWater:
    """`pace` is that of `pace_of`. A vibrating source's rows are independent of each other."""

    def __init__(self, rig: Rig, card: Card, pace: float) -> None:
        self.rig, self.card, self.pace, self._window = rig, card, pace, rig.window_samples
        self._crossing = round(STEPS_PER_LENGTH * pace)
        self._clip_length = 1 if card.vibrating else 2 * self._crossing
        self._axes = uniform_patterns(rig)[card.channels]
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

    def noise(self, lengths: Array, rng: np.random.Generator, loudest: float) -> Array:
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

    def waves(
        self,
        lengths: Array,
        rng: np.random.Generator,
        sizes: tuple[float, float],
        jets: float = JETS,
    ) -> Array:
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
            if rng.random() < jets and not self.rig.pressure.any():
                crossings = np.arange(length) / self._crossing
                flow = jet_readings(self.rig, crossings, rng)[:, card.channels]
                size = min(sizes[1], np.exp(rng.uniform(*np.log(JET_SIZES))))
            offsets = card.floor * rng.normal(0, ZERO_ERROR * rng.random(), len(floors))
            flows.append(flow * size * floors / card.scale + offsets)
        return np.concatenate(flows)

    def trials(self, rows: int, seed: list[int]) -> dict[str, list[Clip]]:
        """Waves and jets apart, so that the easier of them cannot dilute the other's errors."""
        shares = {"waves": 0.0} if self.rig.pressure.any() else {"waves": 0.0, "jets": 1.0}
        return {name: self.clips(rows, seed, jets) for name, jets in shares.items()}

    def clips(self, rows: int, seed: list[int], jets: float | None = None) -> list[Clip]:
        """Empty water about as restless as the training data's, for when none was recorded.

        With `jets`, that share of the clips holds a jet, and the rest hold waves.
        """
        length = self._clip_length
        rig, card, rng = self.rig, self.card, np.random.default_rng(seed)
        lengths = np.full(rows // length + 1, length)
        inputs = self.noise(lengths, rng, 1.5)
        flow, fluctuation = np.split(inputs, [len(card.channels)], axis=1)
        if jets is not None:
            flow += self.waves(lengths, rng, WAVE_SIZES, jets)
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
