"""A vehicle under way, its thruster, and several sources at once."""

import re
from collections.abc import Iterator

import numpy as np

from neuromast import Fixes, Rig
from neuromast.arrays import Array
from neuromast.rig import parse_rig
from scenes.physics import readings, sampled, shaking
from scenes.solvers import HERTZ, NOISE, RADIUS, SECOND, SWING, Take, edited, shaker, towed
from scenes.sources import PRESSURE, amplitudes, dipole
from scenes.surroundings import tone

TANK_NOISE = 9e-4
THRUSTER = np.array([-0.33, 0.06, 0.03])


def with_source_keys(rig: Rig, keys: str) -> Rig:
    return parse_rig(rig.text.replace("[source]\n", f"[source]\n{keys}\n"), rig.origin)


def own_flow(rig: Rig, time: Array, rng: np.random.Generator) -> Array:
    """The water passing the sensors at 0.3 to 0.5 m/s, with surge, sway and turns of 0.3 rad/s."""
    surge, sway, turn = np.sin(rng.uniform(0.5, 6, (3, 1)) * time + rng.uniform(0, 7, (3, 1)))
    ahead, aside, rate = rng.uniform(0.3, 0.5) * (1 + 0.02 * surge), 0.05 * sway, 0.3 * turn
    columns = []
    for channel in rig.channels:
        x, y, _ = channel.position
        columns.append(-(ahead - rate * y) * channel.axis[0] - (aside + rate * x) * channel.axis[1])
    return np.column_stack(columns)


def under_way(
    rig: Rig, count: int, rng: np.random.Generator, empty: bool = False
) -> Iterator[Take]:
    for take in towed(rig, TANK_NOISE)(count, rng):
        time = np.arange(len(take.samples)) / rig.sample_rate
        if empty:
            nothing = np.full(take.truth.shape, np.nan)
            take = Take(rig, sampled(rig, 0 * take.samples, TANK_NOISE, rng), nothing)
        yield take._replace(samples=take.samples + own_flow(rig, time, rng))


def limit_under_way(rig: Rig, places: Array, velocities: Array) -> Array:
    """The Cramér-Rao covariance of x and y from one interval, with the own flow unknown too."""

    def felt(state: Array) -> Array:
        def path(time: Array) -> Array:
            return np.c_[state[:, :2] + time[:, None] * state[:, 2:], 0 * time]

        return readings(rig, path, 0.03, np.zeros(len(state)))

    states = np.c_[places[:, :2], velocities[:, :2]]
    slopes = [(felt(states + h) - felt(states - h)) / 2e-4 for h in 1e-4 * np.eye(4)]
    (x, y, _), (along, across, _) = rig.positions.T, rig.axes.T
    slopes += [np.tile(p, (len(states), 1)) for p in (along, across, x * across - y * along)]
    jacobian = np.stack(slopes, axis=1)[..., rig.enabled] * rig.window_samples**0.5 / TANK_NOISE
    return np.linalg.inv(jacobian @ jacobian.swapaxes(1, 2))[:, :2, :2]


def median_limit(rig: Rig, takes: list[Take], rng: np.random.Generator) -> float:
    """The median error of an estimator that reaches `limit_under_way` on these passages."""
    places = np.concatenate([take.truth for take in takes])
    velocities = np.concatenate([np.gradient(t.truth, axis=0) * rig.fix_rate for t in takes])
    variances = np.linalg.eigvalsh(limit_under_way(rig, places, velocities))
    draws = rng.standard_normal((50, *variances.shape))
    return float(np.median(np.sqrt((variances * draws**2).sum(axis=-1))))


def thruster(rig: Rig, hertz: float, level: float, time: Array = SECOND) -> Array:
    """A pulsing and a rocking that are a quarter turn apart. `level` is the rms over channels."""
    offsets = rig.positions - THRUSTER
    pulsing = (offsets * rig.axes).sum(axis=1) / np.linalg.norm(offsets, axis=1) ** 3
    rocking = readings(rig, lambda t: THRUSTER + t[:, None] * [1, 0, 0], 1.0, np.zeros(1))[0]
    angle = 2 * np.pi * hertz * time[:, None]
    flow = np.cos(angle) * rocking / rocking.std() + 0.3 * np.sin(angle) * pulsing / pulsing.std()
    return level * flow / np.sqrt(np.mean(flow**2))


def thrusting(rig: Rig, speeds, level: float, rng, targets: Array | None = None) -> Array:
    """Raw samples of a window at each of the thruster's frequencies, with a target if given."""
    felt = [thruster(rig, hertz, level, SECOND + rng.uniform()) for hertz in speeds]
    if targets is not None:
        felt = np.add(felt, [shaker(rig, place, rng) for place in targets])
    return sampled(rig, np.concatenate(felt), NOISE, rng)


def thruster_trial(rig: Rig, count: int, rng: np.random.Generator) -> tuple[Array, float, Array]:
    """Targets, a level three times theirs, and the thruster recorded alone at 70 and 93 Hz."""
    targets = np.c_[rng.uniform([-0.1, 0.06], [0.15, 0.12], (count, 2)), np.zeros(count)]
    level = 3 * np.mean([shaker(rig, place, rng).std() for place in targets])
    return targets, level, thrusting(rig, [70.0] * 4 + [93.0] * 4, level, rng)


def two_frequencies(rng: np.random.Generator) -> Array:
    return rng.uniform(16, 119, 2)


def near_place(rng: np.random.Generator) -> Array:
    return np.r_[rng.uniform([-0.2, 0.05], [0.2, 0.2]), 0.0]


def apart(count: int, rng: np.random.Generator) -> Array:
    """Places 5 to 20 cm from the array, and at least 10 cm from each other."""
    while True:
        places = np.array([near_place(rng) for _ in range(count)])
        distances = np.linalg.norm(places[:, None] - places, axis=2)
        if (distances + np.eye(count)).min() >= 0.1:
            return places


def several(rig: Rig, places: Array, rng, hertz=HERTZ, delays=0.0, time: Array = SECOND) -> Array:
    """Raw samples of a shaker at each place. `delays` are in seconds."""
    felt = sum(
        readings(rig, shaking(place, rng.uniform(0, 2 * np.pi), SWING, f), RADIUS, time + delay)
        for place, f, delay in zip(
            places, *np.broadcast_arrays(hertz, delays, places[:, 0])[:2], strict=True
        )
    )
    return sampled(rig, felt, NOISE, rng)


def misses(fixes: Fixes, places: Array) -> Array:
    """Each source's distance from the nearest valid fix of its interval, (intervals, sources)."""
    found = np.where(fixes.valid[:, None], fixes.position, np.inf).reshape(len(places), 1, -1, 3)
    return np.linalg.norm(found - places[:, :, None], axis=3).min(axis=2)


def nearest_source(fixes: Fixes, places: Array) -> Array:
    """The source nearest to each fix, (fixes, 3), for places (intervals, sources, 3)."""
    own = places.repeat(len(fixes) // len(places), axis=0)
    distances = np.linalg.norm(own - np.nan_to_num(fixes.position)[:, None], axis=2)
    return own[np.arange(len(own)), distances.argmin(axis=1)]


def pressure_line(sensors: int, count: int) -> Rig:
    """The preset `pressure` with this many sensors along its 40 cm, for `count` sources."""
    text = with_source_keys(PRESSURE, f"count = {count}").text
    head, *tables = re.split(r"(?m)^(?=\[)", text)
    kept = [table for table in tables if not table.startswith(("[[sensor]]", "[node]"))]
    sensor = '[[sensor]]\nname = "p{}"\nkind = "pressure"\nposition = [{}, 0.0]\n'
    places = enumerate(np.linspace(-0.2, 0.2, sensors))
    return parse_rig("".join([head, *kept, *(sensor.format(*place) for place in places)]))


def on_pressure(rig: Rig, places: Array, rng: np.random.Generator) -> Array:
    """Raw samples of a source at each place, all in step."""
    return tone(rig, sum(amplitudes(rig, dipole(place, rng)) for place in places), rng)


def dipole_for(count: int, **changes: str) -> Rig:
    return with_source_keys(
        edited("dipole", "radius|amplitude|phase", **changes), f"count = {count}"
    )
