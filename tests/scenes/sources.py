"""Vibrating things that are no dipole in the region's plane, and rigs that are not as stated.

Each is a few point sources, summed with their images. Nothing is shared with the product's field.
"""

from collections.abc import Callable, Iterator

import numpy as np

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.rig import parse_rig
from scenes.physics import readings, sampled, shaking
from scenes.solvers import HERTZ, NOISE, SECOND, Scene, Take, Trial, edited, unstated
from scenes.surroundings import boundary_tables, tone

Poles = list[tuple[Array, float]]
"""The place of each point source, and its volume flow over 4π for a unit dipole moment."""

GAP = 1e-4
VELOCITY = unstated()
PRESSURE = edited("pressure", "radius|amplitude|phase")
# The dipole moments of the presets' spheres, in m⁴/s.
MOMENTS = {False: 2.8e-7, True: 3.7e-6}


def heading(rng: np.random.Generator) -> Array:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle), 0.0])


def dipole(centre: Array, rng: np.random.Generator, way: Array | None = None) -> Poles:
    way = heading(rng) if way is None else way
    return [(centre + sign * GAP / 2 * way, sign / GAP) for sign in (1, -1)]


def pulsating(centre: Array, rng: np.random.Generator) -> Poles:
    """As loud as the dipole is at 5 to 20 cm."""
    return [(centre, 1 / rng.uniform(0.05, 0.2))]


def partly_pulsating(centre: Array, rng: np.random.Generator) -> Poles:
    return [*dipole(centre, rng), (centre, 1 / rng.uniform(0.15, 0.6))]


def fin(centre: Array, rng: np.random.Generator) -> Poles:
    """Opposed dipoles, 3 cm apart."""
    way = heading(rng)
    arm = 0.015 * np.cross(way, [0, 0, 1])
    return [(at, 3 * s) for k in (1, -1) for at, s in dipole(centre + k * arm, rng, k * way)]


def off_plane(centre: Array, rng: np.random.Generator) -> Poles:
    return dipole(centre + np.array([0, 0, 0.08]), rng)


def amplitudes(rig: Rig, poles: Poles, planes=None) -> Array:
    """In m/s or Pa. `planes` are (axis, level, sign), at most one an axis; by default the rig's."""
    stated = [(plane.axis, plane.level, plane.sign) for plane in rig.surroundings.boundaries]
    for axis, level, sign in stated if planes is None else planes:
        flip = np.arange(3) == axis
        poles = poles + [(np.where(flip, 2 * level - at, at), sign * s) for at, s in poles]
    felt = np.zeros(len(rig.channels))
    omega = 2 * np.pi * rig.source.frequency
    for at, strength in poles:
        offset = rig.positions - at
        distance = np.linalg.norm(offset, axis=1)
        flow = (offset * rig.axes).sum(axis=1) / distance**3
        felt += strength * np.where(rig.pressure, -rig.density * omega / distance, flow)
    return felt * MOMENTS[bool(rig.pressure.any())]


def nearby(rng: np.random.Generator) -> Array:
    return np.array([rng.uniform(-0.2, 0.2), rng.uniform(0.05, 0.24), 0.0])


def tones(
    rig: Rig, felt_at: Callable[[Array, np.random.Generator], Array], further: float = 0.0
) -> Scene:
    def scene(count: int, rng: np.random.Generator) -> Iterator[Take]:
        for first in range(0, count, 100):
            places = np.array([nearby(rng) for _ in range(min(100, count - first))])
            places[:, 1] += further
            samples = [tone(rig, felt_at(centre, rng), rng) for centre in places]
            yield Take(rig, np.concatenate(samples), places)

    return scene


def made_of(rig: Rig, poles: Callable, gain_error: float = 0.0) -> Scene:
    def felt_at(centre: Array, rng: np.random.Generator) -> Array:
        return amplitudes(rig, poles(centre, rng)) * rng.normal(1, gain_error, len(rig.channels))

    return tones(rig, felt_at)


def floor_off(rig: Rig, depth: float = 0.1) -> Scene:
    """The floor is 1 cm above or below where the rig states it."""
    known = [(plane.axis, plane.level, plane.sign) for plane in rig.surroundings.boundaries]
    rig = parse_rig(rig.text + boundary_tables(("wall", "z", -depth)))

    def felt_at(centre: Array, rng: np.random.Generator) -> Array:
        floor = 2, rng.choice([-0.01, 0.01]) - depth, 1
        return amplitudes(rig, dipole(centre, rng), [*known, floor])

    return tones(rig, felt_at)


def wide_swing(count: int, rng: np.random.Generator) -> Iterator[Take]:
    """A sphere of 2.5 cm radius swings 4 cm at 1 to 5 Hz. The plate doubles the pressure."""
    rig = edited("pressure", "radius|amplitude|phase", frequency="[1.0, 12.0]", window="4.0")
    rig = parse_rig(rig.text.replace("fix_rate = 1.0", "fix_rate = 0.25"))
    time = np.arange(rig.window_samples) / rig.sample_rate
    places = np.c_[rng.uniform([-0.2, 0.08], [0.2, 0.24], (count, 2)), np.zeros(count)]
    motions = (shaking(at, rng.uniform(0, 7), 0.04, rng.uniform(1.2, 5)) for at in places)
    felt = np.concatenate([2 * readings(rig, motion, 0.025, time) for motion in motions])
    yield Take(rig, sampled(rig, felt, rig.sample_noise, rng), places)


def coarse_converter(count: int, rng: np.random.Generator) -> Iterator[Take]:
    """A step of 40 times the noise, and each channel's zero anywhere between two codes."""
    for take in made_of(VELOCITY, dipole)(count, rng):
        step, zeros = 40 * NOISE, rng.uniform(-0.5, 0.5, (len(take.truth), 16))
        codes = np.rint(take.samples / step + zeros.repeat(VELOCITY.window_samples, axis=0))
        yield take._replace(samples=codes * step)


def rod(centre: Array, rng: np.random.Generator) -> Poles:
    """10 cm long, along the array, and shaken across its length."""
    parts = (centre + np.array([x, 0, 0]) for x in np.linspace(-0.04, 0.04, 5))
    return [(at, s / 5) for part in parts for at, s in dipole(part, rng, np.eye(3)[1])]


def spoilt(change: Callable[[Array, np.random.Generator], Array], planes=None) -> Scene:
    """`change` takes the readings of the velocity sensors, (sensors, 2)."""

    def felt_at(centre: Array, rng: np.random.Generator) -> Array:
        felt = amplitudes(VELOCITY, dipole(centre, rng), planes)
        return change(felt.reshape(-1, 2), rng).ravel()

    return tones(VELOCITY, felt_at)


def crossed_cables(felt: Array, rng: np.random.Generator) -> Array:
    first = rng.integers(len(felt) - 1)
    felt[[first, first + 1]] = felt[[first + 1, first]]
    return felt


def turned_sensor(felt: Array, rng: np.random.Generator) -> Array:
    cosine, sine = np.cos(np.radians(20)), np.sin(np.radians(20))
    sensor = rng.integers(len(felt))
    felt[sensor] = felt[sensor] @ [[cosine, -sine], [sine, cosine]]
    return felt


def crosstalk(felt: Array, rng: np.random.Generator) -> Array:
    """A multiplexer leaves 5% of each channel in the next."""
    return 0.95 * felt + 0.05 * np.roll(felt, 1)


def waveforms(felt_at: Callable[[Array, np.random.Generator], Array]) -> Scene:
    """`felt_at` gives the velocity sensors' readings throughout one window."""

    def scene(count: int, rng: np.random.Generator) -> Iterator[Take]:
        for first in range(0, count, 100):
            places = np.array([nearby(rng) for _ in range(min(100, count - first))])
            felt = np.concatenate([felt_at(centre, rng) for centre in places])
            yield Take(VELOCITY, sampled(VELOCITY, felt, NOISE, rng), places)

    return scene


def whirling(centre: Array, rng: np.random.Generator) -> Array:
    """On an ellipse whose width is up to 0.3 of its length, as a loose shaker rod does."""
    way, angle = heading(rng), 2 * np.pi * HERTZ * SECOND + rng.uniform(0, 7)
    axes = way, np.cross(way, [0, 0, 1])
    along, across = (amplitudes(VELOCITY, dipole(centre, rng, axis)) for axis in axes)
    return np.outer(np.cos(angle), along) + np.outer(np.sin(angle), rng.uniform(0, 0.3) * across)


def sweeping(centre: Array, rng: np.random.Generator) -> Array:
    """The frequency changes by up to 2 Hz within the window, as a motor's does under load."""
    turns = HERTZ * SECOND + rng.uniform(-1, 1) * (SECOND - 0.5) ** 2 + rng.uniform()
    return np.outer(np.cos(2 * np.pi * turns), amplitudes(VELOCITY, dipole(centre, rng)))


def saturating(centre: Array, rng: np.random.Generator) -> Array:
    """Every sensor's response flattens towards 0.5 mm/s, which near sources exceed."""
    carrier = np.cos(2 * np.pi * HERTZ * SECOND + rng.uniform(0, 7))
    return 5e-4 * np.tanh(np.outer(carrier, amplitudes(VELOCITY, dipole(centre, rng))) / 5e-4)


def blocked_port(centre: Array, rng: np.random.Generator) -> Array:
    """A bubble in one port halves what it passes."""
    felt = amplitudes(PRESSURE, dipole(centre, rng))
    felt[rng.integers(len(felt))] /= 2
    return felt


def under_a_surface(centre: Array, rng: np.random.Generator) -> Array:
    """The rig states the plate, and not the free surface 20 cm above."""
    return amplitudes(PRESSURE, dipole(centre, rng), [(1, 0.0, 1), (2, 0.2, -1)])


def foreign(rig: Rig, poles: Callable) -> Trial:
    return Trial(made_of(rig, poles), ("mle",), foreign=True)


SCENES = {
    "a pulsating source": foreign(VELOCITY, pulsating),
    "a pivoting fin": foreign(VELOCITY, fin),
    "a dipole with a pulsating part": foreign(VELOCITY, partly_pulsating),
    "a source 8 cm off the plane": foreign(VELOCITY, off_plane),
    "pressure: a still source": Trial(made_of(PRESSURE, dipole), ("mle",), 0.6),
    "pressure: a pulsating source": foreign(PRESSURE, pulsating),
    "pressure: gains 3% off": Trial(made_of(PRESSURE, dipole, 0.03), ("mle",), 0.5),
    "pressure: a floor 1 cm off": Trial(floor_off(PRESSURE), ("mle",), 0.5),
    "pressure: a swing of 4 cm": Trial(wide_swing, ("mle",), 0.2),
    "an ADC step of 40 times the noise, any zero": Trial(coarse_converter, ("mle",)),
    "two sensors' cables crossed": Trial(spoilt(crossed_cables), ("mle",)),
    "one sensor turned by 20°": Trial(spoilt(turned_sensor), ("mle",)),
    "5% crosstalk": Trial(spoilt(crosstalk), ("mle",)),
    "an unstated floor 15 cm below": Trial(spoilt(lambda felt, _: felt, [(2, -0.15, 1)]), ("mle",)),
    "a source that whirls": Trial(waveforms(whirling), ("mle",)),
    "a tone that sweeps": Trial(waveforms(sweeping), ("mle",)),
    "sensors that saturate softly": Trial(waveforms(saturating), ("mle",)),
}
# These often fit a dipole to within the noise, so they show the array's limit and are not judged.
LIMITS = {
    "a rod of 10 cm": foreign(VELOCITY, rod),
    "a pulsating source 15 to 35 cm away": Trial(
        tones(VELOCITY, lambda at, rng: amplitudes(VELOCITY, pulsating(at, rng)), 0.1), ("mle",)
    ),
    "pressure: a pivoting fin": foreign(PRESSURE, fin),
    "pressure: a dipole with a pulsating part": foreign(PRESSURE, partly_pulsating),
    "pressure: one port half blocked": Trial(tones(PRESSURE, blocked_port), ("mle",)),
    "pressure: an unstated surface 20 cm above": Trial(tones(PRESSURE, under_a_surface), ("mle",)),
}
