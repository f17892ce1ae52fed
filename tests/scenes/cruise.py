"""A spheroid that cruises and manoeuvres, and spheres that swim past it, in potential flow.

It shares no method with the product. The potential on the skin follows from the flow through it
by prolate spheroidal harmonics. Pressure is Bernoulli's equation in the water's frame, with
derivatives by differences. Of a rig it uses the rates, the density, the region and the sensors,
which must lie on a spheroid of these semi-axes about the origin.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation
from scipy.special import sph_legendre_p_all

from neuromast import Fixes, Rig
from neuromast.arrays import Array
from neuromast.rig import parse_rig, preset_text

AXES = np.array([0.5, 0.1, 0.1])
DEGREES, ORDERS = 72, 17
STEP = 1e-4
GRAVITY = 9.81


def reference_rig() -> Rig:
    """The preset's hull and sensors, all sampled at once at 200 Hz, with a fix every 40 ms."""
    text = re.sub(r"(?m)^\[node\].*\n(.+\n)*", "", preset_text("cruise"))
    text = re.sub(r"(?m)^sample_rate = \S+", "sample_rate = 200.0", text)
    text = re.sub(r"(?m)^noise = \S+", "noise = 2.8", text)
    return parse_rig(re.sub(r"(?m)^fix_rate = \S+", "fix_rate = 25.0", text), "cruise")


class Spheroid:
    """Quadrature nodes on the skin, and the map from the flow through them to the potential."""

    def __init__(self) -> None:
        a, b, _ = AXES
        focus = np.sqrt(a * a - b * b)
        cosines, weights = np.polynomial.legendre.leggauss(DEGREES)
        turns = np.arange(2 * ORDERS) * np.pi / ORDERS
        eta, turn = (g.ravel() for g in np.meshgrid(cosines, turns, indexing="ij"))
        ring = np.sqrt(1 - eta**2)
        self.nodes = AXES * np.c_[eta, ring * np.cos(turn), ring * np.sin(turn)]
        self.normals = normals_at(self.nodes)
        solid_angles = weights.repeat(2 * ORDERS) * np.pi / ORDERS
        stretch = np.sqrt(a * a - (focus * eta) ** 2)
        self.areas = solid_angles * b * stretch
        # Q / Q' of each harmonic at the skin, by the continued fraction of Q(n + 1) / Q(n).
        xi, m, ratio = a / focus, np.arange(ORDERS), np.zeros(ORDERS)
        gains = np.zeros((DEGREES, ORDERS))
        for n in range(DEGREES + 200, -1, -1):
            if n < DEGREES:
                gains[n] = (xi * xi - 1) / ((n - m + 1) * ratio - (n + 1) * xi)
            ratio = np.where(n > m, (n + m) / ((2 * n + 1) * xi - (n - m + 1) * ratio), 0)
        self._gains = (gains * np.where(m, 2, 1)).ravel()
        self._harmonics = self._harmonics_at(self.nodes)
        self._weights = solid_angles * stretch * focus / b
        self.pushed = np.c_[self.normals, np.cross(self.nodes, self.normals)]
        """The flow through the skin for each rigid motion, (nodes, 6)."""
        parts = self._harmonics.conj().T @ (self._weights[:, None] * self.pushed)
        self._own = (self._harmonics @ (self._gains[:, None] * parts)).real

    def potential_map(self, points: Array) -> Array:
        """(points, nodes): the potential at points on the skin per unit flow through each node."""
        series = (self._harmonics_at(points) * self._gains) @ self._harmonics.conj().T
        return series.real * self._weights

    def own_potential(self, points: Array) -> Array:
        """Of each rigid motion at points in the water, (points, 6), by Green's identity."""
        reach, inverse = self._towards(points)
        layers = (reach * inverse**3 * self.areas) @ self._own
        return (layers - (inverse * self.areas) @ self.pushed) / (4 * np.pi)

    def through_skin(self, centres: Array, moments: Array) -> Array:
        """The outward flow of free dipoles at the nodes, (n, nodes)."""
        reach, inverse = self._towards(centres)
        along = (moments * centres).sum(axis=1)[:, None] - moments @ self.nodes.T
        return (3 * along * reach * inverse**2 - moments @ self.normals.T) * inverse**3

    def _towards(self, points: Array) -> tuple[Array, Array]:
        """From each node to each point: the part along the normal, and one over the distance."""
        squares = (points**2).sum(axis=1)[:, None] - 2 * points @ self.nodes.T
        reach = points @ self.normals.T - (self.nodes * self.normals).sum(axis=1)
        return reach, 1 / np.sqrt(squares + (self.nodes**2).sum(axis=1))

    def _harmonics_at(self, points: Array) -> Array:
        x, y, z = (points / AXES).T
        legendre = sph_legendre_p_all(DEGREES - 1, ORDERS - 1, np.arctan2(np.hypot(y, z), x))
        waves = np.exp(1j * np.arange(ORDERS)[:, None] * np.arctan2(z, y))
        return (legendre[0, :, :ORDERS] * waves).reshape(-1, len(points)).T


spheroid = cache(Spheroid)


def normals_at(points: Array) -> Array:
    return points / AXES**2 / np.linalg.norm(points / AXES**2, axis=-1, keepdims=True)


def onto_skin(points: Array) -> Array:
    return points / np.linalg.norm(points / AXES, axis=-1, keepdims=True)


def distance_from_skin(points: Array) -> Array:
    """Of points (n, 3), negative inside."""
    angles = np.linspace(0, np.pi, 800)
    axial = points[:, :1] - AXES[0] * np.cos(angles)
    radial = np.hypot(points[:, 1:2], points[:, 2:]) - AXES[1] * np.sin(angles)
    return np.hypot(axial, radial).min(axis=1) * np.sign(np.linalg.norm(points / AXES, axis=1) - 1)


class Voyage(NamedTuple):
    """The hull's motion at each sample. The water's frame has z up, and z = 0 at the surface."""

    time: Array
    place: Array
    """Of the hull's centre, in the water's frame."""
    attitude: Rotation
    motion: Array
    """(n, 6): the centre's velocity and the rate of turn, in the hull's frame."""

    def velocity_at(self, points: Array) -> Array:
        """Through the water, in the hull's frame, for one point (3,) or one a sample."""
        return self.motion[:, :3] + np.cross(self.motion[:, 3:], points)


class Sphere(NamedTuple):
    radius: float
    centres: Array
    """At each sample, in the hull's frame."""
    velocities: Array
    """Through the water, in the hull's frame."""

    @property
    def gaps(self) -> Array:
        """Between its surface and the skin."""
        return distance_from_skin(self.centres) - self.radius


def voyage(rig: Rig, seconds: float, rng, speeds=(0.5, 1.0), vigour: float = 1.0) -> Voyage:
    """It surges by 5%, slips by 4°, turns at 0.3 rad/s, pitches by 9° and rolls by 6°, at most.

    The swings take 3 to 12 s, and `vigour` multiplies them. It begins 1 to 2 m deep.
    """
    time = np.arange(round(seconds * rig.sample_rate)) / rig.sample_rate
    rates = 2 * np.pi / rng.uniform(3, 12, 6)
    swings = vigour * rng.uniform(0.3, 1, 6) * np.sin(rates * time[:, None] + rng.uniform(0, 7, 6))
    velocity = rng.uniform(*speeds) * ([1, 0, 0] + swings[:, :3] * [0.05, 0.07, 0.04])
    attitude = Rotation.from_euler("xyz", swings[:, 3:] * [0.1, 0.15, 0.3 / rates[5]])
    matrices = attitude.as_matrix()
    spin = matrices.swapaxes(1, 2) @ np.gradient(matrices, time, axis=0, edge_order=2)
    place = cumulative_trapezoid(attitude.apply(velocity), time, axis=0, initial=0)
    place[:, 2] -= rng.uniform(1, 2)
    return Voyage(time, place, attitude, np.c_[velocity, spin[:, [2, 0, 1], [1, 2, 0]]])


def swimmer(
    rig: Rig, trip: Voyage, rng, gaps=(0.01, 0.1), radii=(0.04, 0.07), speeds=(0.3, 1.0)
) -> Sphere:
    """A sphere on a straight course against the vehicle's, within about 10°.

    It is in the region two thirds through the voyage, and its least gap lies within `gaps`.
    """
    at, (low, high) = 2 * len(trip.time) // 3, np.pad(rig.bounds, ((0, 0), (0, 3 - rig.dimensions)))
    radius, wanted = rng.uniform(*radii), rng.uniform(*gaps)
    for _ in range(1000):
        places = rng.uniform(low, high, (50, 3))
        place = places[np.abs(distance_from_skin(places) - radius - wanted).argmin()]
        heading = np.r_[-1, rng.uniform(-0.15, 0.15, 2) * [1, rig.dimensions == 3]]
        velocity = trip.attitude[at].apply(heading / np.linalg.norm(heading) * rng.uniform(*speeds))
        path = trip.place[at] + trip.attitude[at].apply(place)
        path = path + (trip.time - trip.time[at])[:, None] * velocity
        back = trip.attitude.inv()
        sphere = Sphere(radius, back.apply(path - trip.place), back.apply(velocity))
        if gaps[0] <= distance_from_skin(sphere.centres[::4]).min() - radius <= gaps[1]:
            return sphere
    raise ValueError("the region has no room for such a gap")


@cache
def _ports(positions: tuple) -> tuple[Array, Array, Array]:
    """Each port with two neighbours on either side, its two tangents, and the map to them all."""
    ports = onto_skin(np.array(positions))
    first = np.cross(normals_at(ports), [0.3, 0.5, 0.8])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    tangents = np.array([first, np.cross(normals_at(ports), first)])
    points = onto_skin(np.concatenate([[ports], ports + STEP * tangents, ports - STEP * tangents]))
    return points, tangents, spheroid().potential_map(points.reshape(-1, 3))


def pressures(rig: Rig, trip: Voyage, sphere: Sphere | None = None) -> Array:
    """At each sensor, (n, channels), in Pa above the atmosphere's.

    The sphere is a dipole of its velocity through the water that the hull has set moving.
    Reflections beyond the hull's of that dipole are left out.
    """
    body, (points, tangents, to_ports) = spheroid(), _ports(tuple(map(tuple, rig.positions)))
    potential = trip.motion @ (to_ports @ body.pushed).T
    if sphere:
        # The hull's flow at the sphere changes slowly, so every fourth sample shows it.
        rows = np.unique(np.r_[0 : len(trip.time) : 4, len(trip.time) - 1])
        here = body.own_potential(sphere.centres[rows])
        slopes = [body.own_potential(sphere.centres[rows] + h) - here for h in STEP * np.eye(3)]
        stirred = (np.array(slopes) * trip.motion[rows]).sum(axis=2) / STEP
        stirred = np.transpose([np.interp(trip.time, trip.time[rows], u) for u in stirred])
        moments = sphere.radius**3 / 2 * (sphere.velocities - stirred)
        offsets = points.reshape(-1, 3) - sphere.centres[:, None]
        potential -= (offsets * moments[:, None]).sum(axis=2) / np.linalg.norm(offsets, axis=2) ** 3
        for first in range(0, len(moments), 32):
            some = slice(first, first + 32)
            potential[some] -= body.through_skin(sphere.centres[some], moments[some]) @ to_ports.T
    potential, ports = potential.reshape(len(potential), 5, -1), points[0]
    carried = np.stack([trip.velocity_at(port) for port in ports], axis=1)
    slopes = (potential[:, 1:3] - potential[:, 3:]) / (2 * STEP)
    across = (carried * normals_at(ports)).sum(axis=2, keepdims=True) * normals_at(ports)
    water = np.einsum("ntp,tpi->npi", slopes, tangents) + across
    rate = np.gradient(potential[:, 0], trip.time, axis=0, edge_order=2) - (carried * water).sum(2)
    heights = trip.place[:, 2:] + trip.attitude.as_matrix()[:, 2] @ ports.T
    felt = -rig.density * (rate + (water**2).sum(axis=2) / 2 + GRAVITY * heights)
    for channel in np.flatnonzero(rig.delays):
        felt[:, channel] = CubicSpline(trip.time, felt[:, channel])(trip.time + rig.delays[channel])
    return felt


def sensed(rig: Rig, felt: Array, rng, gain_error: float = 0.002, drift: float = 0.0) -> Array:
    """Raw samples. The sensors were zeroed against each other at the depth of the first sample.

    `gain_error` is the gains' deviation. `drift` is that of offsets that wander over 20 to 60 s.
    """
    time, channels = np.arange(len(felt))[:, None] / rig.sample_rate, felt.shape[1]
    level, gains = felt[0].mean(), 1 + gain_error * rng.standard_normal(channels)
    angles = 2 * np.pi * time / rng.uniform(20, 60, channels)
    wander = (rng.standard_normal((2, 1, channels)) * [np.cos(angles), np.sin(angles)]).sum(axis=0)
    read = (
        level
        + (felt - level) * gains
        + drift * wander
        + rig.sample_noise * rng.standard_normal(felt.shape)
    )
    return read * rig.gains + rig.offsets


def per_fix(rig: Rig, values: Array) -> Array:
    """The mean of a truth, (samples, ...), over the samples behind each fix."""
    starts, ends = rig.fix_spans(np.arange(rig.fix_count(len(values))))
    return np.array([values[a:b].mean(axis=0) for a, b in zip(starts, ends, strict=True)])


class OwnScores(NamedTuple):
    speed: float
    """The median error, as a share of the speed."""
    degrees: float
    """The median angle between the estimate and the truth."""
    inside: float
    """The share of truths within the 95% ellipsoid."""


def own_scores(fixes: Fixes, truth: Array) -> OwnScores:
    found, miss = fixes.own_velocity, (fixes.own_velocity - truth)[..., None]
    speeds = np.linalg.norm([found, truth], axis=2) + 1e-12
    angles = np.arccos(np.clip((found * truth).sum(axis=1) / speeds.prod(axis=0), -1, 1))
    distances = miss.swapaxes(1, 2) @ np.linalg.solve(fixes.own_covariance, miss)
    speed = np.median(np.abs(speeds[0] / speeds[1] - 1))
    return OwnScores(speed, np.degrees(np.median(angles)), np.mean(distances < 7.815))


class Cruise(NamedTuple):
    samples: Array
    own_velocity: Array
    """Of the sensors' mean position, at each sample."""
    sphere: Sphere | None


def cruise(rig: Rig, rng, seconds: float = 3.0, gaps=None, speeds=(0.5, 1.0), **errors) -> Cruise:
    """Empty water, or with `gaps` a sphere that passes. `errors` are those of `sensed`."""
    trip = voyage(rig, seconds, rng, speeds)
    sphere = swimmer(rig, trip, rng, gaps) if gaps else None
    samples = sensed(rig, pressures(rig, trip, sphere), rng, **errors)
    return Cruise(samples, trip.velocity_at(rig.positions.mean(axis=0)), sphere)
