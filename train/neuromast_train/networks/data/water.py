"""Water with no source in it, in a model's units: noise, and the simulator's disturbances."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.rig import Rig
from neuromast_train.networks.data.clips import Clip
from neuromast_train.networks.preprocessing import STEPS_PER_LENGTH
from neuromast_train.simulator.disturbances import Disturbances

DISTURBANCES: dict[str, tuple[Callable[[Disturbances], Array], tuple[float, float]]] = {
    "waves": (Disturbances.waves, (0.5, 15.0)),
    "jets": (Disturbances.jets, (1.5, 25.0)),
    "eddies": (Disturbances.eddies, (2.0, 150.0)),
}
"""Each with its range of sizes, in noise units."""
ZERO_ERROR = 0.8
"""Rms, in noise units, of a zero that was taken in restless water."""
NOISE_TIMES = (1e-5, 0.04, 0.33)
"""The correlation times of white, quick and slow noise, in crossings."""
NOISE_ROWS = 50_000


class Water:
    """A vibrating source's rows are independent of each other."""

    def __init__(self, rig: Rig, config: ModelConfig) -> None:
        self.rig, self.config = rig, config
        self._crossing = round(STEPS_PER_LENGTH * config.pace)
        rng, times = np.random.default_rng(0), np.multiply(NOISE_TIMES, not config.vibrating) + 1e-9
        draws = self._draws(1, NOISE_ROWS, rng)
        colours = [draws.swell([(time, 1)], shared)[0] for shared, time in product((0, 1), times)]
        self._colours = np.array(colours, np.float32)[..., config.channels]
        typical = np.zeros(len(config.channels))
        for kind in (kind[config.channels] for kind in rig.kinds if kind[config.channels].any()):
            typical[kind] = np.median((config.noise * config.scale)[kind])
        self._unit = typical / config.scale

    @property
    def disturbances(self) -> list[str]:
        """Those that the array feels. To pressure sensors, a patch of flow is like an object."""
        if self.config.vibrating:
            return []
        return ["waves"] if self.rig.pressure.any() else list(DISTURBANCES)

    def _draws(self, count: int, rows: int, rng: np.random.Generator) -> Disturbances:
        return Disturbances(self.rig, count, rng, np.arange(rows), self._crossing)

    def noise(self, lengths: Array, rng: np.random.Generator, loudest: float) -> Array:
        """Stretches of noise, each of its own colour and level, up to `loudest` noise units."""
        config, clips, count = self.config, len(lengths), len(self._unit)
        clip = np.repeat(np.arange(clips), lengths)
        mixture = np.sqrt(rng.dirichlet([0.8, 0.5, 0.5, 0.2, 0.3, 0.3, 0.3], clips))
        rows = (rng.integers(NOISE_ROWS, size=clips)[clip] + np.arange(len(clip))) % NOISE_ROWS
        noise = np.einsum("nk,knc->nc", mixture[clip, :-1].astype("f4"), self._colours[:, rows])
        noise += (mixture[:, -1:] * rng.standard_normal((clips, count)))[clip]
        level = np.exp(rng.uniform(np.log(0.1), np.log(loudest), (clips, 1)))
        sizes = level * rng.lognormal(0, 0.25, (clips, count))
        flow = noise * (sizes * config.noise)[clip]
        if not config.reads_fluctuation:
            return flow
        window = self.rig.window_samples
        within = np.sqrt(rng.chisquare(max(window - 1, 1e-9), flow.shape) / window)
        sizes *= rng.lognormal(0, 0.4, (clips, 1)) * config.fluctuation_noise
        return np.hstack([flow, within * sizes[clip]])

    def disturbed(
        self, name: str, lengths: Array, rng: np.random.Generator, factor: float = 1.0
    ) -> Array:
        """The flow of a stretch of this disturbance for each length, (rows, channels)."""
        if not len(lengths):
            return np.empty((0, len(self._unit)))
        draw, (least, most) = DISTURBANCES[name]
        flow = draw(self._draws(len(lengths), lengths.max(), rng))[..., self.config.channels]
        flow *= (
            factor
            * np.exp(rng.uniform(np.log(least), np.log(most), (len(lengths), 1, 1)))
            * self._unit
        )
        # A short stretch may come from any part of the long one.
        first = rng.integers(lengths.max() - lengths + 1)[:, None]
        rows = np.arange(lengths.max()) - first
        return flow[(rows >= 0) & (rows < lengths[:, None])]

    def clips(self, rows: int, seed: list[int], disturbance: str | None = None) -> list[Clip]:
        """Empty water about as restless as the training data's, or with a disturbance in it."""
        rig, config, rng = self.rig, self.config, np.random.default_rng(seed)
        length = 1 if config.vibrating else 2 * self._crossing
        lengths = np.full(rows // length + 1, length)
        flow, fluctuation = np.split(self.noise(lengths, rng, 1.5), [len(self._unit)], axis=1)
        if disturbance:
            flow += self.disturbed(disturbance, lengths, rng)
        values = np.full((len(flow), len(rig.channels)), np.nan)
        values[:, config.channels] = flow * config.scale + config.baseline
        clip = Clip.of_nothing(values)
        if config.reads_fluctuation:
            clip.fluctuation = np.zeros_like(values)
            clip.fluctuation[:, config.channels] = fluctuation * config.scale
        if config.vibrating:
            # The front end would have measured this noise, and stated it with the amplitudes.
            clip.noise = np.ones_like(values)
            clip.noise[:, config.channels] = np.sqrt((flow**2).mean(axis=1))[:, None] * config.scale
            return [clip]
        return [clip[start : start + length] for start in range(0, len(flow), length)]

    def badly_zeroed(self, water: Sequence[Clip], seed: list[int]) -> list[Clip]:
        """The same water, with the offsets that a zero taken in it would leave."""
        config, rng, shifted = self.config, np.random.default_rng(seed), []
        for clip in water:
            values = clip.values.copy()
            for rows in np.split(values, range(0, len(clip), 2 * self._crossing)[1:]):
                offsets = rng.normal(0, ZERO_ERROR, len(config.noise))
                rows[:, config.channels] += config.scale * config.noise * offsets
            shifted.append(replace(clip, values=values))
        return shifted
