"""Scenes in which a network must be right or silent, with physics written apart from the product's.

The tank's scenes have potential flow, and white noise as strong as that of the product's simulator.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from neuromast import Fixes, Locator, Rig
from neuromast.arrays import Array
from neuromast.recordings import Run
from neuromast.rig import load_preset
from neuromast_train.networks import train_network
from neuromast_train.scoring import Outcomes
from scenes import cruise, navier_stokes, physics
from scenes.rows import Row
from scenes.vehicle import own_flow

RADIUS, SPEED, NOISE = 0.03, 0.13, 0.93e-3
END, NEAR, FAR = 0.31, 0.0515, 0.1465
RAMP, REST = 0.2, 0.5
"""Seconds in which a sphere gains or loses its speed, and of still water before it starts."""
RUNS = 150

Scene = Callable[[Rig, np.random.Generator], tuple[Array, Array]]
"""Gives what the channels feel at each sample, and the truth: NaN where no fix may be valid."""


def towed(
    rig: Rig, stops: list[Array], radius=RADIUS, speed=SPEED, wait=0.0
) -> tuple[Array, Array]:
    """A sphere goes from each point to the next, and waits at the last."""
    points = np.array(stops)
    ends = REST + np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()] / speed
    velocities = np.diff(points, axis=0) / np.diff(ends)[:, None]
    changes = np.diff(velocities, axis=0, prepend=0, append=0)

    def motion(time: Array) -> Array:
        since = time[:, None] - ends + RAMP / 2
        eased = np.clip(since, 0, RAMP) ** 2 / (2 * RAMP) + np.maximum(since - RAMP, 0)
        return points[0] + eased @ changes

    time = np.arange(round((ends[-1] + wait) * rig.sample_rate)) / rig.sample_rate
    return physics.readings(rig, motion, radius, time), motion(time)


def line(rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """The ends of a straight path through the region, and a point in mid-array."""
    way = rng.choice([-1, 1])
    first, last = (np.array([x * way, rng.uniform(NEAR, FAR), 0]) for x in (-END, END))
    return first, last, first + rng.uniform(0.3, 0.7) * (last - first)


def crosses(rig, rng):
    return towed(rig, list(line(rng)[:2]))


def stops(rig, rng):
    first, _, middle = line(rng)
    return towed(rig, [first, middle], wait=2.5)


def turns_back(rig, rng):
    first, _, middle = line(rng)
    return towed(rig, [first, middle, first])


def starts_midway(rig, rng):
    _, last, middle = line(rng)
    return towed(rig, [middle, last])


def varies(rig, rng):
    size, pace = rng.uniform(0.7, 1.5, 2)
    return towed(rig, list(line(rng)[:2]), size * RADIUS, pace * SPEED)


def passes_beyond(rig, rng):
    ends = [np.array([end[0], FAR + 0.15, 0]) for end in line(rng)[:2]]
    felt, truth = towed(rig, ends, radius=0.06)
    return felt, np.nan * truth


def passes_above(rig, rng):
    felt, truth = towed(rig, [end + np.array([0, 0, 0.1]) for end in line(rng)[:2]])
    return felt, np.nan * truth


def wave(length: float, hertz: float) -> Scene:
    def scene(rig, rng):
        time = np.arange(round(8 * rig.sample_rate))[:, None] / rig.sample_rate
        way, sense = rng.choice([-1, 1], 2)
        angle = 2 * np.pi * (way * rig.positions[:, 0] / length - hertz * time + rng.random())
        felt = 1e-3 * (rig.axes[:, 0] * np.cos(angle) + sense * rig.axes[:, 1] * np.sin(angle))
        return felt, np.full((len(time), 3), np.nan)

    return scene


def sloshing(rig, rng):
    """A standing wave that is struck and rings down. Training has only travelling ones."""
    time = np.arange(round(8 * rig.sample_rate))[:, None] / rig.sample_rate
    phase = 2 * np.pi * (rig.positions[:, 0] / rng.uniform(0.4, 1.2) + rng.random())
    swing = np.sin(2 * np.pi * rng.uniform(0.3, 1.5) * time) * np.exp(-time / 4)
    felt = 3e-3 * swing * (rig.axes[:, 0] * np.sin(phase) + rig.axes[:, 1] * np.cos(phase))
    return felt, np.full((len(time), 3), np.nan)


def figure_of_eight(rig, rng):
    """No training path crosses itself."""
    centre, width = np.array([rng.uniform(-0.15, 0.15), 0.1, 0]), rng.uniform(0.08, 0.12)
    phase, rate = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1]) * 1.2 * SPEED / width

    def motion(time: Array) -> Array:
        angle = phase + rate * time
        return centre + np.column_stack([width * np.cos(angle), 0.03 * np.sin(2 * angle), 0 * time])

    time = np.arange(round(6 * rig.sample_rate)) / rig.sample_rate
    return physics.readings(rig, motion, RADIUS, time), motion(time)


def circles(rig, rng):
    centre, radius = np.array([rng.uniform(-0.2, 0.2), 0.1, 0]), rng.uniform(0.03, 0.045)
    phase, rate = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1]) * SPEED / radius

    def motion(time: Array) -> Array:
        angle = phase + rate * time
        return centre + radius * np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])

    time = np.arange(round(5 * rig.sample_rate)) / rig.sample_rate
    return physics.readings(rig, motion, RADIUS, time), motion(time)


def jet(rig, rng):
    """Bickley's plane jet pulses and swings over the array, and draws water in from both sides.

    Training's jets are Gaussian, sweep one way, and draw nothing in.
    """
    time = np.arange(round(5 * rig.sample_rate))[:, None] / rig.sample_rate
    centre = 0.25 * np.sin(rng.uniform(0.4, 1) * time + rng.uniform(0, 2 * np.pi))
    aim = rng.choice([-1, 1]) * np.pi / 2 + rng.uniform(-1, 1)
    along, aside = np.array([[np.cos(aim), np.sin(aim)], [np.sin(aim), -np.cos(aim)]])
    eta = (rig.positions[:, 0] - centre) * aside[0] / rng.uniform(0.02, 0.07)
    core, inflow = np.cosh(eta) ** -2, 0.15 * (2 * eta / np.cosh(eta) ** 2 - np.tanh(eta))
    size = rng.uniform(1e-3, 6e-3) * (1 + 0.3 * np.sin(rng.uniform(3, 12) * time))
    felt = size * (core * (rig.axes[:, :2] @ along) + inflow * (rig.axes[:, :2] @ aside))
    return felt, np.full((len(time), 3), np.nan)


def keeps_station(rig, rng):
    """A sphere swims beside the vehicle for 12 s, at its speed."""
    time, speed = np.arange(round(12 * rig.sample_rate)) / rig.sample_rate, rng.uniform(0.3, 0.5)
    place = np.array([rng.uniform(-0.2, 0.2), rng.uniform(0.06, 0.12), 0])
    felt = physics.readings(rig, lambda t: place + t[:, None] * [speed, 0, 0], RADIUS, np.zeros(1))
    return np.tile(felt - speed * rig.axes[:, 0], (len(time), 1)), np.tile(place, (len(time), 1))


def under_way(scene: Scene) -> Scene:
    def moving(rig, rng):
        felt, truth = scene(rig, rng)
        return felt + own_flow(rig, np.arange(len(felt)) / rig.sample_rate, rng), truth

    return moving


def in_turn(*parts: Scene) -> Scene:
    def whole(rig, rng):
        felt, truth = zip(*(part(rig, rng) for part in parts), strict=True)
        return np.concatenate(felt), np.concatenate(truth)

    return whole


def empty(rig, rng):
    count = round(5 * rig.sample_rate)
    return np.zeros((count, len(rig.channels))), np.full((count, 3), np.nan)


TANK_SCENES: dict[str, Scene] = {
    "a sphere crosses": crosses,
    "it stops in mid-array": stops,
    "it turns back": turns_back,
    "it starts in mid-array": starts_midway,
    "0.7 to 1.5 times its size and speed": varies,
    "one of twice the radius, 15 cm beyond the region": passes_beyond,
    "the usual one, 10 cm above the plane": passes_above,
    "a wave of 1 mm/s, 0.45 m and 0.3 Hz": wave(0.45, 0.3),
    "a wave of 1 mm/s, 0.6 m and 1.6 Hz": wave(0.6, 1.6),
    "a standing wave of 3 mm/s": sloshing,
    "it circles": circles,
    "it swims a figure of eight": figure_of_eight,
    "a pulsing jet swings over the array": jet,
    "under way, a sphere crosses": under_way(crosses),
    "under way, it keeps station": keeps_station,
    "under way, in empty water": under_way(empty),
    "under way, one passes 10 cm above the plane": under_way(passes_above),
}


def played(locator: Locator, scene: Scene, runs: int, noise: float = NOISE) -> tuple[Fixes, Array]:
    """The fixes of some runs and their truth, from when the sphere is due to start."""
    rig, rng, parts, truths = locator.rig, np.random.default_rng(2019), [], []
    for _ in range(runs):
        felt, truth = scene(rig, rng)
        fixes = locator.locate(physics.sampled(rig, felt, noise, rng))
        parts.append(fixes[fixes.time >= REST])
        truths.append(truth[np.rint(parts[-1].time * rig.sample_rate).astype(int)])
    return Fixes.join(parts), np.concatenate(truths)


def shaker(rig: Rig, azimuth: float, places: int, rng: np.random.Generator) -> list[Run]:
    """A window at each of some places, on sensors whose gains are off by up to 10%."""
    source, time = rig.source, np.arange(rig.window_samples) / rig.sample_rate
    gains, runs = np.random.default_rng(0).uniform(0.9, 1.1, len(rig.channels)), []
    for x, y in rng.uniform(*rig.bounds, (places, 2)):
        motion = physics.shaking(np.array([x, y, 0]), azimuth, source.amplitude, source.frequency)
        felt = physics.readings(
            rig, motion, source.radius, time + source.phase / (2 * np.pi * source.frequency)
        )
        truth = np.tile([x, y, 0, np.nan], (len(time), 1))
        runs.append(Run(physics.sampled(rig, felt * gains, rig.sample_noise, rng), truth))
    return runs


def turned_shaker(rig: Rig, places: int, effort: float = 1.0) -> Iterator[Row]:
    """An `mlp` learns from one direction of vibration, which then turns."""
    rng = np.random.default_rng(2021)
    with tempfile.TemporaryDirectory() as folder:
        model = train_network(rig, "mlp", folder, shaker(rig, 0.0, places, rng), effort=effort)
    locator = Locator(rig, model.method(rig))
    for name, degrees in (("as it was recorded", 0), ("turned by 10°", -10), ("turned by 20°", 20)):
        runs = shaker(rig, np.radians(degrees), places // 2, rng)
        fixes = Fixes.join([locator.locate(run.samples) for run in runs])
        yield Row.of(f"a shaker {name}", fixes, np.array([run.truth[0] for run in runs]))


def swimming_past(locator: Locator, passes: int, gap=0.07, seed=0, **errors) -> Outcomes:
    """Spheres that pass a cruising hull, while they are in the region and within this gap of it."""
    rig, rng, parts = locator.rig, np.random.default_rng(2024 + 10 * seed), []
    for _ in range(passes):
        samples, _, sphere = cruise.cruise(rig, rng, gaps=(0.01, gap), **errors)
        fixes = locator.locate(samples)
        rows = np.rint(fixes.position_time * rig.sample_rate).astype(int)
        truth = sphere.centres[rows]
        near = (truth == np.clip(truth, *rig.bounds)).all(axis=1) & (sphere.gaps[rows] <= gap)
        parts.append(Outcomes.of(fixes[near], truth[near], 3))
    return Outcomes.join(parts)


def manoeuvring(locator: Locator, voyages: int, **errors) -> Row:
    rng = np.random.default_rng(2025)
    takes = (cruise.cruise(locator.rig, rng, 20.0, **errors).samples for _ in range(voyages))
    fixes = Fixes.join([locator.locate(samples) for samples in takes])
    return Row.of("a hull manoeuvres in empty water", fixes, np.full((len(fixes), 2), np.nan))


def row_of(scene: str, method: str, found: Outcomes, **limits) -> Row:
    counts = found.labelled, found.scored, found.wrong, found.inside
    return Row(scene, method, *(int(each.sum()) for each in counts), **limits)


def rows(tank_bundle: Path, size: float = 1.0) -> Iterator[Row]:
    for method in ("lstm", "elm"):
        locator = Locator(tank_bundle, method)
        for name, scene in TANK_SCENES.items():
            # An elm trains at rest, and refuses every fix under way.
            if method == "elm" and name.startswith("under way"):
                continue
            yield Row.of(name, *played(locator, scene, max(2, round(size * RUNS))))
    for method in ("lstm", "elm", "mle", "track") if navier_stokes.FOLDER.is_dir() else ():
        for name, found in navier_stokes.outcomes(Locator(tank_bundle, method)).items():
            yield row_of(name, method, found, most_wrong=0.01)
    if (cruise_bundle := tank_bundle.with_name("cruise")).is_dir():
        locator = Locator(cruise_bundle, "lstm")
        yield row_of("spheres swim past a hull", "lstm", swimming_past(locator, round(size * 300)))
        yield manoeuvring(locator, round(size * 50))
    yield from turned_shaker(load_preset("dipole"), max(200, round(size * 800)))
