"""A sphere towed past the array, in a tank as untidy as that of Wolf 2019."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast.recordings.run import Run
from neuromast.rig import Rig
from neuromast_train.simulator.sensors import to_samples
from neuromast_train.simulator.tank_manoeuvres import legs, outside_path
from neuromast_train.simulator.tank_paths import RAMP, Passage, random_path, travel
from neuromast_train.simulator.tank_scene import NOISE_SHARE, Scene, TankOptions
from neuromast_train.simulator.tank_sensors import TankSensors
from neuromast_train.simulator.tank_vehicle import CRUISE, own_motion, own_readings, through_water
from neuromast_train.simulator.tank_water import (
    sphere_readings,
    swell,
    uniform_patterns,
    wake_readings,
)

__all__ = ["Tank", "TankOptions", "moving_runs", "moving_stream", "repeated_runs"]

PAPER_PATHS, PAPER_REPEATS = 256, 6
PLAIN = TankOptions()
SWELL_SHARE = 0.4
"""Coloured noise as a share of the white noise per sample."""
ELSEWHERE = (-0.5, 1.5)
"""Another tank's sensor errors and wake, as shares of the usual ones. Below zero counts as none."""
# Times are in crossings of the region.
REST = 0.1
PAUSE = (0.3, 3.0)
LONGEST_WAIT = 0.5
RAMPS = (0.004, 0.15)
WAKE_SPAN = 3.0
SLOW_STEP = 1 / 150
"""The wake and the coloured noise are slow, so they are computed this often and interpolated."""


class Tank:
    """One rig's tank. Its sensors' imperfections depend on the rig alone, never on a run's seed."""

    def __init__(self, rig: Rig, options: TankOptions = PLAIN) -> None:
        self.rig, self.options, self.scene = rig, options, Scene.of(rig)
        rng, ideal = np.random.default_rng([self.scene.sensor_seed, 2019]), options.ideal
        self._mount(None if ideal or self.scene.ideal else TankSensors(rig, self.scene, rng))
        self._wake_strength = 1.0
        self._crossing = self.scene.crossing * rig.sample_rate
        unstated = NOISE_SHARE * self.scene.levels
        self.noise = unstated if rig.sample_noise is None else rig.sample_noise
        """Rms of the white noise in one sample of each channel, in m/s or Pa."""

    def _mount(self, sensors: TankSensors | None) -> None:
        rig = self.rig.with_channels(axis=sensors.axes) if sensors else self.rig
        self._mounted = rig
        self._sensors, self._patterns = sensors, uniform_patterns(rig)
        self._response = rig.response(dtype=np.float32, weights=sensors.gains if sensors else None)

    def with_motion(self, curved: bool, varying_speed: bool, varying_size: bool) -> "Tank":
        other = copy.copy(self)
        other.options = replace(
            self.options, curved=curved, varying_speed=varying_speed, varying_size=varying_size
        )
        return other

    def elsewhere(self, rng: np.random.Generator) -> "Tank":
        """The same rig as another lab might build it: other sensors, and another wake."""
        other = copy.copy(self)
        severity, other._wake_strength = np.maximum(rng.uniform(*ELSEWHERE, 2), 0.02)
        other._mount(TankSensors(self.rig, self.scene, rng, severity))
        return other

    def with_object(self, size: float, speed: float) -> "Tank":
        """This tank with its sphere's radius and speed scaled."""
        other, scene = copy.copy(self), self.scene
        other.scene = replace(scene, radius=size * scene.radius, speed=speed * scene.speed)
        return other

    def cruising(self) -> "Tank":
        """This tank under way, as a method sees it that removes the array's own flow."""
        other = copy.copy(self)
        other.options = replace(self.options, under_way=True, own_flow=False)
        return other

    def with_noise(self, factor: float) -> "Tank":
        """This tank with its white and coloured noise scaled."""
        other = copy.copy(self)
        other.noise = factor * self.noise
        return other

    def passage(
        self, rng: np.random.Generator, path: Array | None = None, ramp: float = RAMP
    ) -> Passage:
        if path is None:
            path = random_path(self.rig, rng, self.options.curved)
        scene = self.scene
        if self.options.under_way and np.ptp(path, axis=1).argmax() == 0:
            # The vehicle meets the object or overtakes it, and neither starts from rest.
            path, ramp = path[:, :: -1 if path[0, -1] > path[0, 0] else 1], 1e-9
            scene = replace(scene, speed=scene.speed * (CRUISE + rng.choice([-1, 1])))
        return travel(self.rig, scene, path, rng, self.options, ramp)

    def run(self, rng: np.random.Generator, path: Array | None = None) -> Run:
        """One passage, along a random path unless one is given, between two short rests."""
        passage, rest = self.passage(rng, path), round(REST * self._crossing)
        # A fixed wait would let a network tell the position by counting fixes.
        start = round(rng.uniform(0.3, 2) * rest)
        return self.record([(start, passage)], start + len(passage) + rest, rng)

    def manoeuvre(self, rng: np.random.Generator) -> Run:
        """An object that starts anywhere, and stops, waits and turns, gently or at once."""
        rest, passages = round(REST * self._crossing), []
        start, ramp = round(rng.uniform(0.3, 2) * rest), np.exp(rng.uniform(*np.log(RAMPS)))
        for path in legs(self.rig, rng):
            passages.append((start, self.passage(rng, path, ramp)))
            wait = rng.uniform(0, LONGEST_WAIT) * (rng.random() < 0.4)
            start += len(passages[-1][1]) + round(wait * self._crossing)
        return self.record(passages, start + round(rng.uniform(1, 5) * rest), rng)

    def outside_run(self, rng: np.random.Generator) -> Run:
        """An object passes outside the region, so the truth is NaN throughout."""
        noise = np.where(self.rig.enabled, self.noise, np.inf)
        path = outside_path(self.rig, self._response, noise, rng)
        run = self.record([], round(self._crossing), rng) if path is None else self.run(rng, path)
        return Run(run.samples, np.full((len(run.samples), 4), np.nan))

    def stream(self, count: int, rng: np.random.Generator) -> Run:
        passages, start = [], round(REST * self._crossing)
        while start < count:
            passages.append((start, self.passage(rng)))
            start += len(passages[-1][1]) + round(rng.uniform(*PAUSE) * self._crossing)
        return self.record(passages, count, rng)

    def record(
        self, passages: Sequence[tuple[int, Passage]], count: int, rng: np.random.Generator
    ) -> Run:
        """`count` samples of passages that each begin at their sample index."""
        passages = [] if self.options.empty else passages
        truth = np.full((count, 4), np.nan)
        flow = np.zeros((len(self.noise), count))
        if self.options.under_way and count:
            motion = own_motion(self.rig, self.scene, count, rng)
            passages = [(at, through_water(self.rig, p, motion[:, at:])) for at, p in passages]
            gains = self._sensors.gains[:, None] if self._sensors else 1
            if self.options.own_flow:
                flow += gains * own_readings(self._mounted, motion)
        for start, passage in passages:
            rows = slice(start, start + len(passage))
            flow[:, rows] += sphere_readings(self._response, passage)[:, : count - start]
            truth[rows] = passage.truth[: count - start]
        if self._sensors and count:
            flow = self._sensors.respond(flow + self._disturbance(passages, count, rng))
        ticks = np.arange(count)
        for channel in np.flatnonzero(self.rig.delays) if count else ():
            late = ticks + self.rig.delays[channel] * self.rig.sample_rate
            flow[channel] = np.interp(late, ticks, flow[channel])
        white = rng.standard_normal((count, len(self.noise)), np.float32) * self.noise
        return Run(to_samples(self.rig, white + flow.T), truth)

    def _disturbance(
        self, passages: Sequence[tuple[int, Passage]], count: int, rng: np.random.Generator
    ) -> Array:
        """Wakes and coloured noise, (channels, count)."""
        step, rate = max(1, round(SLOW_STEP * self._crossing)), self.rig.sample_rate
        knots = np.arange(0, count + step, step)
        slow = swell(self._patterns, len(knots), step / self._crossing, rng)
        slow *= SWELL_SHARE * self.noise[:, None]
        for start, passage in passages:
            end = start + len(passage) + WAKE_SPAN * self._crossing
            span = slice(*np.searchsorted(knots, [start, end]))
            slow[:, span] += self._wake_strength * wake_readings(
                self._response, passage, rate, (knots[span] - start) / rate, rng
            )
        between = slow[:, :-1, None] + np.diff(slow)[..., None] * (np.arange(step) / step)
        return between.reshape(len(slow), -1)[:, :count]


def moving_runs(rig: Rig, count: int, seed: int, options: TankOptions = PLAIN) -> list[Run]:
    """`count` runs, each along its own path. The truth is NaN while nothing moves."""
    tank = Tank(rig, options)
    return [tank.run(np.random.default_rng([seed, number])) for number in range(count)]


def moving_stream(rig: Rig, seconds: float, seed: int, options: TankOptions = PLAIN) -> Run:
    """One unbroken stream, with objects that come and go and wakes that linger."""
    return Tank(rig, options).stream(round(seconds * rig.sample_rate), np.random.default_rng(seed))


def repeated_runs(
    rig: Rig, paths: int, seed: int, repeats: int = PAPER_REPEATS
) -> tuple[list[Run], Array]:
    """The paper's data set: straight paths, run back and forth. Also each run's path."""
    tank, rng, runs = Tank(rig), np.random.default_rng(seed), []
    for _ in range(paths):
        path = random_path(rig, rng)
        runs += [tank.run(rng, path[:, ::way]) for way in (1, -1) * repeats]
    return runs, np.arange(paths).repeat(2 * repeats)
