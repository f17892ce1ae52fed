"""Scenes that break the solvers' assumptions. Each gives raw samples and the truth of every fix."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from neuromast import Fixes, Locator, Rig
from neuromast.arrays import Array
from neuromast.rig import parse_rig, preset_text
from scenes.physics import readings, sampled, shaking
from scenes.rows import Row

RADIUS, SWING, HERTZ, NOISE, RATE = 0.01, 0.002, 45.0, 1e-5, 2048
SECOND = np.arange(RATE) / RATE
MIDDLE = SECOND.mean()
TANK_NOISE = 2e-4


class Take(NamedTuple):
    rig: Rig
    samples: Array
    truth: Array
    """x and y for each fix; NaN in empty water."""
    latest: Array | None = None
    """The same at each interval's end, which is what `track` gives of a moving source."""


Scene = Callable[[int, np.random.Generator], Iterator[Take]]
"""Gives about that many fixes."""


@cache
def edited(name: str, without: str = "none", **changes: str) -> Rig:
    text = re.sub(rf"(?m)^({without}) = .*", "", preset_text(name))
    for key, value in changes.items():
        text = re.sub(rf"(?m)^{key} = .*", f"{key} = {value}", text)
    return parse_rig(text, name)


def stated() -> Rig:
    return edited("dipole")


def unstated() -> Rig:
    return edited("dipole", "radius|amplitude|phase")


def place(rng: np.random.Generator, rig: Rig | None = None) -> Array:
    low, high = (rig or stated()).bounds
    return np.r_[rng.uniform(low + 0.005, high - 0.005), 0.0]


def shaker(rig: Rig, centre, rng, hertz: float = HERTZ, time: Array = SECOND) -> Array:
    return readings(rig, shaking(centre, rng.uniform(0, 2 * np.pi), SWING, hertz), RADIUS, time)


def windows(rig: Rig, felt_at: Callable) -> Scene:
    """A scene of independent windows. `felt_at` gives one's readings, for a source at a place."""

    def scene(count: int, rng: np.random.Generator) -> Iterator[Take]:
        for first in range(0, count, 100):
            places = np.array([place(rng) for _ in range(min(100, count - first))])
            felt = np.concatenate([felt_at(rig, centre, rng) for centre in places])
            yield Take(rig, sampled(rig, felt, NOISE, rng), places)

    return scene


def wandering(displacement: Callable[[Array, np.random.Generator], Array]) -> Callable:
    """`displacement` is along a random heading, from the place at the window's middle."""

    def felt_at(rig: Rig, centre: Array, rng: np.random.Generator) -> Array:
        while True:
            angle, seed = rng.uniform(0, 2 * np.pi), rng.integers(2**32)
            heading = np.array([np.cos(angle), np.sin(angle), 0.0])

            def path(time: Array, heading=heading, seed=seed) -> Array:
                return centre + displacement(time, np.random.default_rng(seed))[:, None] * heading

            # The sphere keeps clear of the sensors.
            if path(SECOND)[:, 1].min() > 0.02:
                return shaker(rig, path, rng)

    return felt_at


def passing(speed: float) -> Callable:
    return wandering(lambda time, rng: speed * (time - MIDDLE))


def jump(time: Array, rng: np.random.Generator) -> Array:
    """Between two samples, so that no sample sees the sphere's speed on the way."""
    at = (rng.integers(1, RATE - 1) + 0.5) / RATE
    return 0.05 * ((time > at) * 1.0 - (at < MIDDLE))


def out_and_back(time: Array, rng: np.random.Generator) -> Array:
    return 0.05 * (np.sin(np.pi * time) - 1)


def switched_on(rig: Rig, centre: Array, rng: np.random.Generator) -> Array:
    return shaker(rig, centre, rng) * (rng.uniform(0, 0.9) < SECOND)[:, None]


def glitching(rig: Rig, centre: Array, rng: np.random.Generator) -> Array:
    felt = shaker(rig, centre, rng)
    felt[rng.integers(RATE, size=3)] += rng.normal(0, 300 * NOISE, (3, 16))
    return felt


def with_neighbour(rig: Rig, centre: Array, rng: np.random.Generator) -> Array:
    hertz = HERTZ + rng.choice([-1, 1]) * rng.uniform(4, 9)
    return shaker(rig, centre, rng) + shaker(rig, place(rng), rng, hertz)


def off_tone(offset: float) -> Callable:
    return lambda rig, centre, rng: shaker(rig, centre, rng, HERTZ + offset, SECOND + rng.uniform())


def held(gain_error: float = 0.0, place_error: float = 0.0, seconds: int = 30) -> Callable:
    """A still source, before sensors that differ from the rig's account of them."""

    def scene(rig: Rig, count: int, rng: np.random.Generator) -> Iterator[Take]:
        for _ in range(max(1, count // seconds)):
            shifts = (
                rig.sensor_masks.T @ rng.normal(0, place_error / np.sqrt(2), (8, 3)) * [1, 1, 0]
            )
            real, centre = rig.with_channels(position=rig.positions + shifts), place(rng)
            felt = shaker(real, centre, rng) * rng.normal(1, gain_error, len(rig.channels))
            samples = sampled(rig, np.tile(felt, (seconds, 1)), NOISE, rng)
            yield Take(rig, samples, np.tile(centre, (seconds, 1)))

    return scene


def quantised(steps: float, scene: Scene) -> Scene:
    """Through a converter whose step is this many times the noise, with zero at a code's centre."""

    def coarse(count: int, rng: np.random.Generator) -> Iterator[Take]:
        for take in scene(count, rng):
            yield take._replace(samples=np.rint(take.samples / steps / NOISE) * steps * NOISE)

    return coarse


def far_and_faint(count: int, rng: np.random.Generator) -> Iterator[Take]:
    rig, centre = unstated(), np.array([0.279, 0.247, 0.0])
    felt = readings(rig, shaking(centre, 1.6, SWING, HERTZ), RADIUS, SECOND)
    for _ in range(max(1, count // 50)):
        yield Take(rig, sampled(rig, np.tile(felt, (50, 1)), NOISE, rng), np.tile(centre, (50, 1)))


def ripples(count: int, rng: np.random.Generator) -> Iterator[Take]:
    """Empty water with surface waves at the source's frequency, far above the noise."""
    rig = unstated()
    for _ in range(max(1, count // 50)):
        wavenumbers = rng.uniform(-40, 40, (50, 1, 1))
        angles = wavenumbers * rig.positions[:, 0] - 2 * np.pi * HERTZ * SECOND[:, None]
        felt = np.cos(angles) * rig.axes[:, 0] + np.sin(angles) * rig.axes[:, 1]
        felt *= 10 ** rng.uniform(-6.5, -4, (50, 1, 1))
        yield Take(rig, sampled(rig, np.concatenate(felt), NOISE, rng), np.full((50, 2), np.nan))


def towed(rig: Rig, noise: float, ends: bool = False) -> Scene:
    """Straight crossings at the tank's speed. With `ends`, only the last 8 cm at either end."""

    def scene(count: int, rng: np.random.Generator) -> Iterator[Take]:
        (left, near), (right, far) = rig.bounds
        length = 0.08 if ends else right - left
        fixes = int(length / 0.13 * rig.fix_rate)
        time = np.arange(fixes * rig.window_samples) / rig.sample_rate
        intervals = time.reshape(fixes, -1)
        for _ in range(max(1, count // fixes)):
            side, (first, last) = rng.choice([-1, 1]), rng.uniform(near, far, 2)
            start = np.array([side * right, first, 0.0])
            heading = np.array([-side * (right - left), last - first, 0.0])
            velocity = 0.13 * heading / np.linalg.norm(heading)

            def path(at: Array, start=start, velocity=velocity) -> Array:
                return start + at[:, None] * velocity

            samples = sampled(rig, readings(rig, path, 0.03, time), noise, rng)
            yield Take(rig, samples, path(intervals.mean(axis=1)), path(intervals[:, -1]))

    return scene


def one_offset(count: int, rng: np.random.Generator) -> Iterator[Take]:
    rig = edited("tank", y="[0.01, 0.1465]")
    for _ in range(max(1, count // 50)):
        offsets = np.zeros(16)
        sensor = rng.choice([s for s in rig.sensors if s.enabled])
        offsets[sensor.channels] = rng.standard_normal(2) * TANK_NOISE * 10 ** rng.uniform(0, 2.5)
        samples = sampled(rig, np.tile(offsets, (800, 1)), TANK_NOISE, rng)
        yield Take(rig, samples, np.full((50, 2), np.nan))


class Trial(NamedTuple):
    scene: Scene
    methods: tuple[str, ...]
    least_valid: float = 0.0
    """Refusing everything is no answer where the source can be located."""
    foreign: bool = False
    """Whether the source is no dipole in the region. Then 1 window in 60 may give a wrong fix."""


def still(felt_at: Callable, least_valid: float = 0.0, rig: Rig | None = None) -> Trial:
    return Trial(windows(rig or unstated(), felt_at), ("mle",), least_valid)


TANK, ONE_AXIS = edited("tank"), edited("tank", axes='"x"')
BOTH = ("mle", "track")
SCENES = {
    "a still vibrating source": still(shaker, 0.84, stated()),
    "it passes at 0.15 m/s": Trial(windows(unstated(), passing(0.15)), ("mle", "qm")),
    "it passes at 0.5 m/s": still(passing(0.5)),
    "it jumps 5 cm": still(wandering(jump), 0.5, stated()),
    "it jumps 5 cm, strength unstated": still(wandering(jump), 0.5),
    "it moves 5 cm out and back": still(wandering(out_and_back), 0.5),
    "it starts within the window": still(switched_on, rig=stated()),
    "it is 0.1 Hz off": still(off_tone(0.1), 0.8),
    "it is 1.7 Hz off": still(off_tone(-1.7), 0.8),
    "a second source 4 to 9 Hz away": still(with_neighbour, 0.6),
    "three wild samples a window": still(glitching, 0.2),
    "ripples at its frequency, and no source": Trial(ripples, BOTH),
    "sensors 1.5 mm off, for 30 s": Trial(partial(held(0, 1.5e-3), stated()), ("track",), 0.7),
    "gains 4% off, for 30 s": Trial(partial(held(0.04), unstated()), ("track",), 0.6),
    "an ADC step of 5 times the noise, far": Trial(quantised(5, far_and_faint), BOTH),
    "an ADC step of 5 times the noise": Trial(
        quantised(5, windows(unstated(), shaker)), ("mle",), 0.1
    ),
    "an ADC step of 30 times the noise": Trial(quantised(30, windows(stated(), shaker)), ("mle",)),
    "towed, near the region's ends": Trial(towed(TANK, TANK_NOISE, True), BOTH, 0.3),
    "towed, in noisy water": Trial(towed(TANK, 9e-4), BOTH, 0.35),
    "towed past x-only sensors": Trial(towed(ONE_AXIS, TANK_NOISE), BOTH, 0.4),
    "towed, with a coarse ADC": Trial(quantised(100, towed(TANK, TANK_NOISE)), BOTH),
    "one sensor has an offset, and no source": Trial(one_offset, BOTH),
}


def on_the_host(rig: Rig, method: str, samples: Array) -> Fixes:
    return Locator(rig, method).locate(samples)


def play(name: str, trial: Trial, count: int, seed: int = 0, in_c=None) -> Iterator[Row]:
    """A row per method. `in_c` works as `on_the_host` does, and adds one for `mle` in C."""
    scene, methods, _, foreign = trial
    competitors = {method: (on_the_host, method) for method in methods}
    if in_c and "mle" in methods:
        competitors["mle in C"] = in_c, "mle"
    found: dict[str, list] = {label: [] for label in competitors}
    for rig, samples, truth, latest in scene(count, np.random.default_rng(seed)):
        for label, (locate, method) in competitors.items():
            if locate is in_c and rig.source.band:
                continue
            expected = latest if method == "track" and latest is not None else truth
            found[label].append((locate(rig, method, samples), expected))
    for label, pairs in found.items():
        if not pairs:
            continue
        fixes, truths = zip(*pairs, strict=True)
        row = Row.of(name, Fixes.join(fixes), np.concatenate(truths))._replace(method=label)
        yield row._replace(findable=False, most_wrong=1 / 60) if foreign else row
