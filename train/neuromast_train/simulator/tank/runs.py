"""A body passes the array, in a tank as untidy as that of Wolf 2019 or beside a vehicle."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.run import Run
from neuromast.rig import Rig
from neuromast_train.simulator.disturbances import Disturbances
from neuromast_train.simulator.sensors import to_samples
from neuromast_train.simulator.tank.bodies import BODIES, Body
from neuromast_train.simulator.tank.flow import Flow
from neuromast_train.simulator.tank.manoeuvres import legs, outside_path, overrun
from neuromast_train.simulator.tank.paths import (
    MOST_DRAWS,
    RAMP,
    Passage,
    fly_by,
    random_path,
    speed_swing,
    travel,
)
from neuromast_train.simulator.tank.scene import NOISE_SHARE, Scene, TankOptions
from neuromast_train.simulator.tank.sensors import TankSensors
from neuromast_train.simulator.tank.vehicle import Voyage

PAPER_PATHS, PAPER_REPEATS = 256, 6
PLAIN = TankOptions()
SWELL_SHARE = 0.4
"""Coloured noise as a share of the white noise per sample."""
SIZES = (0.7, 1.5)
ONCOMING, SLOWEST_PASS = 0.85, 0.6
"""The share of bodies that swim against a vehicle, and their least speed past it over their own."""
# Times are in crossings of the region.
REST = 0.1
PAUSE = (0.3, 3.0)
LONGEST_WAIT = 0.8
RAMPS = (0.004, 0.15)
ARRIVAL = (0.45, 0.3)
"""How far before and beyond the region such a body is followed, in lengths of the region."""
FADE = 0.15
"""The share of a fly-by in which its body fades in, and out."""
KNOTS = 120
"""The flow is computed so many times in a crossing, and interpolated to the samples."""
SMOOTH_STEP = 0.03
"""That of a body from afar is smoother, and is computed once in this share of the region."""

Timed = tuple[int, Passage]
"""A passage, after the index of the sample at which it starts."""


class Tank:
    """One rig's tank. Its sensors' imperfections depend on the rig alone, never on a run's seed."""

    def __init__(self, rig: Rig, options: TankOptions = PLAIN) -> None:
        self.rig, self.scene = rig, Scene.of(rig)
        self.options = options = replace(
            options,
            ideal=options.ideal or self.scene.ideal,
            under_way=options.under_way or bool(rig.stated_background.speed),
        )
        unstated = NOISE_SHARE * self.scene.levels
        self.noise = unstated if rig.sample_noise is None else rig.sample_noise
        """Rms of the white noise in one sample of each channel, in m/s or Pa."""
        self._weights = rig.enabled / self.noise
        self._crossing = self.scene.crossing * rig.sample_rate
        fastest = 1 + options.under_way * max(self.scene.own_speeds) / self.scene.speed
        self._step = 1 if options.ideal else max(1, int(self._crossing / KNOTS / fastest**0.5))
        self._flow = self._true_flow = Flow(rig)
        self._sensors: TankSensors | None = None
        if not options.ideal:
            self._mount(np.random.default_rng([self.scene.sensor_seed, 2019]), 1.0)

    def _mount(self, rng: np.random.Generator, severity: float) -> None:
        rig, calibrated = self.rig, self.options.under_way and self.options.own_flow
        rate = rig.sample_rate / self._step
        self._sensors = TankSensors(rig, self.scene, rate, rng, severity, calibrated)
        self._flow = self._true_flow.with_axes(self._sensors.axes)

    def with_options(self, **changes: Any) -> "Tank":
        """This tank with other paths or bodies."""
        other = copy.copy(self)
        other.options = replace(self.options, **changes)
        return other

    def with_sensors(self, severity: float, rng: np.random.Generator) -> "Tank":
        """The same rig as another lab might build it. `severity` scales the sensors' errors."""
        other = copy.copy(self)
        if severity <= 0:
            other._sensors, other._flow = None, self._true_flow
        elif not self.options.ideal:
            other._mount(rng, severity)
        return other

    def with_object(self, size: float, speed: float) -> "Tank":
        """This tank with its body's radius and speed scaled."""
        other, scene = copy.copy(self), self.scene
        other.scene = replace(scene, radius=size * scene.radius, speed=speed * scene.speed)
        return other

    def with_noise(self, factor: float) -> "Tank":
        """This tank with its white and coloured noise scaled."""
        other = copy.copy(self)
        other.noise = factor * self.noise
        return other

    def body(self, rng: np.random.Generator) -> Body:
        radius = self.options.radius or self.scene.radius
        if self.options.varying_size:
            radius *= np.exp(rng.uniform(*np.log(SIZES)))
        return BODIES["potential" if self.options.ideal else self.options.body](radius, rng)

    def passage(self, rng: np.random.Generator, path: Array | None = None) -> Passage:
        """From rest to rest along the path or, under way, past the array through a point of it."""
        body = self.body(rng)
        if not self.options.under_way:
            path = self._path(rng) if path is None else path
            return self._travel(path, body, rng)
        for _ in range(MOST_DRAWS):
            point = np.zeros(3)
            # The nearest of three, since a vehicle's own flow hides what passes far away.
            places = self.rig.random_places(3, rng)
            ranges = np.linalg.norm(places[:, None] - self.rig.ports[:, : places.shape[1]], axis=2)
            point[: self.rig.dimensions] = places[ranges.min(axis=1).argmin()]
            point = point if path is None else rng.choice(path, axis=1)
            if (line := fly_by(self.rig, point, body.radius, rng)) is not None:
                return self._passing(line, body, rng)
            path = path if rng.random() < 0.9 else None
        raise NeuromastError(
            f"{self.rig.origin}: a body of radius {body.radius:.3g} m finds no way past the hull "
            "through the region; widen the region, or state a smaller source.radius"
        )

    def _path(self, rng: np.random.Generator) -> Array:
        return random_path(self.rig, rng, self.options.curved, self.options.parallel)

    def _travel(
        self, path: Array, body: Body, rng: np.random.Generator, ramp: float = RAMP, pace: float = 1
    ) -> Passage:
        swing = speed_swing(rng) if self.options.varying_speed else np.ones(path.shape[1])
        return travel(self.rig, self.scene, path, body, pace * swing, ramp)

    def _passing(self, line: Array, body: Body, rng: np.random.Generator) -> Passage:
        """The vehicle meets the body, or one of the two overtakes the other."""
        aft = np.mean(self.scene.own_speeds) / self.scene.speed
        aft += 1 if rng.random() < ONCOMING else -1
        pace = max(abs(aft), SLOWEST_PASS)
        passage = self._travel(line[:, :: 1 if aft > 0 else -1], body, rng, 1e-9, pace)
        return replace(passage, from_afar=True)

    def run(self, rng: np.random.Generator, path: Array | None = None) -> Run:
        """One passage, along a random path unless one is given, between two short rests."""
        return self.in_turn([self.passage(rng, path)], [REST], rng)

    def arrival(self, rng: np.random.Generator) -> Run:
        """A body crosses the array at rest, having come from afar with its wake fully grown."""
        path = overrun(self.rig, self._path(rng), *ARRIVAL)
        passage = replace(self._travel(path, self.body(rng), rng, 1e-9), from_afar=True)
        return self.record([(0, passage)], len(passage), rng)

    def in_turn(
        self, passages: Sequence[Passage], pauses: Iterable[float], rng: np.random.Generator
    ) -> Run:
        """Each passage, and then a pause of so many crossings."""
        # A fixed wait would let a network tell the position by counting fixes.
        start, timed = round(rng.uniform(0.3, 2) * REST * self._crossing), []
        for passage, pause in zip(passages, pauses, strict=True):
            timed.append((start, passage))
            start += len(passage) + round(pause * self._crossing)
        return self.record(timed, start, rng)

    def manoeuvre(self, rng: np.random.Generator, looping: bool = False) -> Run:
        """An object that starts anywhere, and stops, waits and turns, gently or at once.

        Under way it does all that in the array's frame, so while it waits it keeps station.
        """
        body, ramp = self.body(rng), np.exp(rng.uniform(*np.log(RAMPS)))
        sized = replace(self.rig, source=replace(self.rig.source, radius=body.radius))
        passages = [self._travel(path, body, rng, ramp) for path in legs(sized, rng, looping)]
        waits = rng.uniform(0, LONGEST_WAIT, len(passages))
        if self.options.under_way:
            holds = [((0, 0), (0, round(2 * wait * self._crossing))) for wait in waits]
            position = np.hstack(
                [np.pad(p.position, hold, "edge") for p, hold in zip(passages, holds, strict=True)]
            )[:, :: rng.choice([-1, 1])]
            whole = Passage(position, np.gradient(position, axis=1) * self.rig.sample_rate, body)
            return self.record([(0, whole)], len(whole), rng)
        waits[:-1] *= rng.random(len(waits) - 1) < 0.4
        return self.in_turn(passages, waits + np.eye(len(waits))[-1] * REST, rng)

    def shuttle(self, crossings: int, rng: np.random.Generator, path: Array | None = None) -> Run:
        """One body goes to and fro, each time through the water that it stirred before."""
        path = self._path(rng) if path is None else path
        body, passages = self.body(rng), []
        for number in range(crossings):
            passages.append(self._travel(path[:, :: (-1) ** number], body, rng))
            body = replace(self.body(rng), radius=body.radius, elongation=body.elongation)
        return self.in_turn(passages, [*rng.uniform(REST, LONGEST_WAIT, crossings - 1), REST], rng)

    def outside_run(self, rng: np.random.Generator) -> Run:
        """An object passes outside the region, so the truth is NaN throughout."""
        rig, passages = self.rig, []
        path = outside_path(
            rig, self._true_flow, self._weights, self.scene.radius, rng, self.options.under_way
        )
        if path is not None and not self.options.under_way:
            passages.append(self.passage(rng, path))
        elif path is not None:
            body, middle = self.body(rng), path[:, path.shape[1] // 2]
            line = fly_by(rig, middle, body.radius, rng, slant=0)
            passages += [] if line is None else [self._passing(line, body, rng)]
        if not passages:
            return self.record([], round(self._crossing), rng)
        samples = self.in_turn(passages, [REST], rng).samples
        return Run(samples, np.full((len(samples), 4), np.nan))

    def stream(self, count: int, rng: np.random.Generator) -> Run:
        passages, start = [], round(REST * self._crossing)
        while start < count:
            passages.append((start, self.passage(rng)))
            start += len(passages[-1][1]) + round(rng.uniform(*PAUSE) * self._crossing)
        return self.record(passages, count, rng)

    def record(self, passages: Sequence[Timed], count: int, rng: np.random.Generator) -> Run:
        """`count` samples of these passages."""
        samples, each = self.record_each(passages, count, rng)
        truth = np.full((count, 4), np.nan)
        for (start, _), own in zip(passages, each, strict=False):
            truth[start : start + len(own)] = own
        return Run(samples, truth)

    def record_each(
        self, passages: Sequence[Timed], count: int, rng: np.random.Generator
    ) -> tuple[Array, list[Array]]:
        """The samples, and each passage's truth from its start."""
        rig, options = self.rig, self.options
        knots = np.arange(0, count + 3 * self._step, self._step)
        time, voyage = knots / rig.sample_rate, None
        if options.under_way:
            speed = rng.uniform(*self.scene.own_speeds)
            voyage = Voyage.drawn(time, speed, not rig.pressure.any(), rng)
        field, truths = np.zeros((self._flow.rows, len(knots))), []
        for start, passage in [] if options.empty else passages:
            truth = self._add(field, knots - start, passage, voyage, rng)
            truths.append(truth[: max(count - start, 0)])
        flow = self._flow.felt(field, time, voyage)
        if voyage and options.own_flow:
            flow += self._flow.own(time, voyage)
        if not options.ideal and self.noise.any():
            swell = Disturbances(rig, 1, rng, time, self.scene.crossing).swell()[0]
            flow += (SWELL_SHARE * self.noise * swell).T
        if self._sensors:
            flow = self._sensors.respond(flow)
        ticks = np.arange(count) + rig.delays[:, None] * rig.sample_rate
        samples = np.array(
            [np.interp(at, knots, row) for at, row in zip(ticks, flow, strict=True)]
        ).T
        if self.noise.any():
            samples += rng.standard_normal(samples.shape, np.float32) * self.noise
        return to_samples(rig, samples), truths

    def _add(
        self,
        field: Array,
        since: Array,
        passage: Passage,
        voyage: Voyage | None,
        rng: np.random.Generator,
    ) -> Array:
        """Add a passage's flow at knots that are `since` its start. Returns its truth."""
        body, count, rate = passage.body, len(passage), self.rig.sample_rate
        lingering = (
            body.has_wake
            * (not passage.from_afar)
            * body.life
            * body.diameter
            / self.scene.speed
            * rate
        )
        first, end = np.searchsorted(since, [0, count + lingering])
        length, stride = np.ptp(self.rig.bounds, axis=0).max(), 1
        if passage.from_afar and not self.options.ideal:
            step = np.linalg.norm(passage.velocity, axis=0).max() * self._step / rate
            stride = max(1, min(int(SMOOTH_STEP * length / step), (end - first) // 20))
        span = slice(first, end, stride)
        knots, heading, stirred = since[span], passage.velocity, np.zeros((3, 1))
        rows = np.minimum(knots, count - 1)
        position, velocity = passage.position[:, rows], passage.velocity[:, rows]
        if len(rows) > 1 and voyage:
            voyage = voyage[span]
            velocity = velocity + voyage.carried(position)
            heading = np.array([np.interp(np.arange(count), knots, each) for each in velocity])
            stirred = voyage.to_water(self._flow.stirred(position, voyage))
            position, velocity = voyage.place + voyage.to_water(position), voyage.to_water(velocity)
        velocity = velocity * (knots < count)
        if len(rows) > 1 and velocity.any():
            run_up = bool(voyage or passage.from_afar) * length
            dipoles = body.dipoles(knots / rate, position, velocity, rng, run_up, stirred)
            flow = self._flow.field(voyage.to_array(dipoles) if voyage else dipoles, body.radius)
            if stride > 1:
                flow = CubicSpline(knots, flow, axis=1)(since[first:end])
            if passage.from_afar:
                ends = np.minimum(since[first:end], count - since[first:end]) / (FADE * count)
                flow *= np.sin(np.pi / 2 * np.minimum(ends, 1)) ** 2
            field[:, first:end] += flow
        azimuth = np.arctan2(heading[1], heading[0]) % (2 * np.pi)
        return np.column_stack([*passage.position, azimuth])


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
