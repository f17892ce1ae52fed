"""One family of moving bodies: bluff to streamlined, round to long, towed or swimming.

Seen from outside its wake, a body at speed U is a line of dipoles along its own path, with a moment
of U·A(s)/4π a metre. A(s) is the cross-section that it displaces at a distance s behind its centre:
its own, that of its separated bubble, and that of its far wake.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_jacobi

from neuromast.arrays import Array

LONG_BODY_DIPOLES = 5
BUBBLE_NODES, BUBBLE_WEIGHTS = np.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6
"""Gauss-Hermite quadrature of a hump of unit deviation."""
# Lengths are in diameters, and times in those that the body takes to travel one.
BUBBLE_WIDTH = 0.4
PARCEL_SPACING, MOST_PARCELS = 0.8, 96
COASTING = 3.0
"""The time constant of a bubble's speed once its body has stopped."""
PARCEL_DRIFT = 0.8
"""How far a parcel of the wake moves on, per unit of its displaced area."""
TAIL_WAVELENGTH = 0.67
"""Body lengths travelled in a beat, at a Strouhal number of 0.3 and a swing of 0.2 lengths."""


class MovingDipoles(NamedTuple):
    """Each (3, dipoles, times), in m and m⁴/s."""

    position: Array
    moment: Array


@dataclass(frozen=True)
class Body:
    """A spheroid that moves along its axis. The defaults are a sphere in potential flow."""

    radius: float
    """Of the sphere with the same volume, in metres."""
    elongation: float = 1.0
    """Its length over its diameter."""
    bubble: float = 0.0
    """The volume that the bubble displaces, over the frontal area times the diameter."""
    bubble_lag: float = 0.4
    """From the tail to the bubble's centre, in diameters."""
    growth: float = 1.5
    """The diameters travelled from rest until the bubble has 63% of its size."""
    pinch_off: float = math.inf
    """The diameters travelled until the bubble leaves as a vortex ring, and another grows."""
    drag: float = 0.0
    """The drag coefficient. The far wake displaces half of it, in frontal areas."""
    shedding: float = 0.0
    """The rms of the far wake's random part, in frontal areas. The bubble wavers in step."""
    tail_beat: float = 0.0
    """A swimmer's sideways moment over its forward one."""
    life: float = 50.0
    """When the wake has died away, in diameters' worth of travel."""

    @property
    def diameter(self) -> float:
        return 2 * self.radius / self.elongation ** (1 / 3)

    @property
    def has_wake(self) -> bool:
        return bool(self.bubble or self.drag or self.shedding)

    def dipoles(
        self,
        time: Array,
        place: Array,
        velocity: Array,
        rng: np.random.Generator,
        run_up: float,
        stirred: Array | float = 0.0,
    ) -> MovingDipoles:
        """For its centre's place and velocity in the water, (3, times).

        It has come `run_up` metres in a straight line before the first of those times. `stirred`
        is the water's own velocity at its place.
        """
        track = Track(time, place, velocity, self.diameter, run_up)
        parts = [self._own(track, place, velocity - stirred)]
        if self.tail_beat:
            parts.append(self._tail(track, rng))
        if self.has_wake:
            parts += [self._bubble(track, 0, self.pinch_off, rng), self._far_wake(track, rng)]
            if self.pinch_off < track.arc[-1]:
                parts.append(self._bubble(track, self.pinch_off, math.inf, rng))
        return MovingDipoles(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))

    def line(self, count: int) -> tuple[Array, Array]:
        """The body alone as so many dipoles: their places along its axis, and moments at 1 m/s.

        They lie between the foci, with a parabolic density (Lamb, Hydrodynamics, article 105).
        """
        nodes, weights = _parabolic_quadrature(count)
        focus = self.diameter / 2 * np.sqrt(self.elongation**2 - 1)
        return focus * nodes, self.radius**3 / 3 * (1 + added_mass(self.elongation)) * weights

    def _own(self, track: "Track", place: Array, velocity: Array) -> MovingDipoles:
        offsets, volumes = self.line(LONG_BODY_DIPOLES if self.elongation > 1 else 1)
        axis = track.heading(track.arc)[:, None]
        return MovingDipoles(
            place[:, None] + offsets[:, None] * axis,
            volumes[:, None] * velocity[:, None],
        )

    def _tail(self, track: "Track", rng: np.random.Generator) -> MovingDipoles:
        beats = track.arc / (TAIL_WAVELENGTH * self.elongation) + rng.random()
        size = self.tail_beat * self.radius**3 / 3 * track.speed * np.sin(2 * np.pi * beats)
        sideways = np.cross([0, 0, 1], track.heading(track.arc), axisb=0, axisc=0)
        position = track.place(track.arc - 0.4 * self.elongation)
        return MovingDipoles(position[:, None], (size * sideways)[:, None])

    def _bubble(
        self, track: "Track", first: float, end: float, rng: np.random.Generator
    ) -> MovingDipoles:
        """It follows the body between these arcs, and then rolls on as a vortex ring."""
        grown = self._grown(np.clip(track.arc - first, 0, end - first))
        speed = track.speed * (track.arc < end)
        ahead = _cumulative(_coasting(speed, track.clock / COASTING) - track.speed)
        arc = track.arc + ahead * np.gradient(track.clock) / track.usual_speed
        lag, size, *sideways = self.shedding * _wavering(track.clock, 5, rng)
        lags = self.elongation / 2 + (self.bubble_lag + lag) * grown**0.75
        arcs = arc - lags + BUBBLE_WIDTH * BUBBLE_NODES[:, None]
        rolled = np.maximum(arc - min(end, track.arc[-1]), 0)
        veer = self.shedding * rng.standard_normal((3, 1, 1)) * rolled
        impulse = _coasting(speed * grown, 3 * track.clock / self.life)
        impulse *= self._fading(track.clock - track.clock[track.last])
        direction = track.heading(arc) * (1 + size) + np.array(sideways) / 2
        moment = self.bubble * self._unit_moment * impulse * direction
        return MovingDipoles(
            track.place(arcs) + self.diameter * veer, BUBBLE_WEIGHTS[:, None] * moment[:, None]
        )

    def _far_wake(self, track: "Track", rng: np.random.Generator) -> MovingDipoles:
        """Parcels of water that keep the impulse which the body gave them."""
        spacing = max(PARCEL_SPACING, track.arc[-1] / MOST_PARCELS)
        arcs = np.arange(spacing * rng.random(), track.arc[-1], spacing)
        area = self.drag / 2 * track.heading(arcs)
        area += self.shedding * rng.standard_normal(area.shape) / 2
        # The first impulse goes into the bubble, and only a grown one sheds it.
        area *= self._grown(arcs) ** 4
        behind = track.arc - arcs[:, None] - self.elongation / 2
        formed = np.clip(behind / (2 * spacing) + 0.5, 0, 1)
        age = track.clock - track.clock_at(arcs)[:, None]
        size = formed**2 * (3 - 2 * formed) * self._fading(age) * track.speed_at(arcs)[:, None]
        drift = PARCEL_DRIFT * self.diameter * np.sqrt(np.maximum(age, 0) + 1) * area[..., None]
        moment = spacing * self._unit_moment * area[..., None] * size
        return MovingDipoles(track.place(arcs)[..., None] + drift, moment)

    @property
    def _unit_moment(self) -> float:
        """Of one frontal area over one diameter, at 1 m/s."""
        return self.diameter**3 / 16

    def _grown(self, arcs: Array) -> Array:
        return 1 - np.exp(-arcs / self.growth)

    def _fading(self, age: Array) -> Array:
        return 1 - np.clip(age / self.life, 0, 1) ** 2


class Track:
    """A body's path through the water, by diameters travelled. It runs straight past its ends."""

    def __init__(
        self, time: Array, place: Array, velocity: Array, diameter: float, run_up: float
    ) -> None:
        self.speed = np.linalg.norm(velocity, axis=0)
        moving = np.flatnonzero(self.speed > 0)
        self.last, self.usual_speed = moving[-1], self.speed[moving].mean()
        self.arc = (run_up + _cumulative(self.speed * np.gradient(time))) / diameter
        self.clock = time * self.usual_speed / diameter
        """The time, in units of that which the body takes to travel its diameter."""
        self._diameter, self._arcs, self._moving = diameter, self.arc[moving], moving
        self._places, self._headings = place[:, moving], velocity[:, moving] / self.speed[moving]

    def heading(self, arcs: Array) -> Array:
        return np.array([np.interp(arcs, self._arcs, row) for row in self._headings])

    def place(self, arcs: Array) -> Array:
        on_path = np.array([np.interp(arcs, self._arcs, row) for row in self._places])
        return on_path + self._diameter * self._beyond(arcs) * self.heading(arcs)

    def speed_at(self, arcs: Array) -> Array:
        return np.interp(arcs, self._arcs, self.speed[self._moving])

    def clock_at(self, arcs: Array) -> Array:
        return np.interp(arcs, self._arcs, self.clock[self._moving]) + self._beyond(arcs)

    def _beyond(self, arcs: Array) -> Array:
        return arcs - np.clip(arcs, self._arcs[0], self._arcs[-1])


def added_mass(elongation: float) -> float:
    """Of a prolate spheroid along its axis, over the mass it displaces (Lamb, article 114)."""
    if elongation < 1.0001:
        return 0.5
    e = np.sqrt(1 - elongation**-2)
    alpha = 2 * (1 - e**2) / e**3 * (np.arctanh(e) - e)
    return float(alpha / (2 - alpha))


def sphere(radius: float, rng: np.random.Generator) -> Body:
    """A towed sphere at a Reynolds number of thousands, whose measured drag coefficient is 0.4."""
    growth = rng.uniform(0.9, 3) ** 2
    return Body(
        radius,
        # A bubble that takes long to grow gathers more impulse before it sheds any.
        bubble=rng.uniform(0.7, 2.0) * (1 + growth / 6),
        bubble_lag=rng.uniform(0.35, 0.85),
        growth=growth,
        pinch_off=rng.uniform(5, 50),
        drag=rng.uniform(0.25, 0.8),
        shedding=rng.uniform(0.1, 0.55) ** 2,
        life=rng.uniform(20, 80),
    )


def bluff(radius: float, rng: np.random.Generator) -> Body:
    """Any blunt shape. Its wake ranges from none, at a small Reynolds number, to a disc's."""
    round_one, wake = sphere(radius, rng), rng.uniform(0, 1.4)
    return replace(
        round_one,
        elongation=max(1.0, rng.uniform(0.5, 2)),
        bubble=wake * round_one.bubble,
        bubble_lag=rng.uniform(0.1, 1),
        drag=wake * round_one.drag,
        shedding=wake * round_one.shedding,
    )


def streamlined(radius: float, rng: np.random.Generator) -> Body:
    return replace(
        sphere(radius, rng),
        elongation=rng.uniform(1.8, 5),
        bubble=rng.uniform(0, 1.1),
        growth=rng.uniform(0.8, 3),
        pinch_off=math.inf,
        bubble_lag=rng.uniform(-0.3, 0.6),
        drag=rng.uniform(0.05, 0.35),
        shedding=rng.uniform(0, 0.1),
    )


def swimmer(radius: float, rng: np.random.Generator) -> Body:
    """Its thrust cancels its drag, but for a little as it speeds up or slows down."""
    towed = streamlined(radius, rng)
    return replace(towed, bubble=0.0, drag=rng.normal(0, 0.04), tail_beat=rng.uniform(0.1, 0.6))


def potential(radius: float, rng: np.random.Generator) -> Body:
    return Body(radius)


BODIES = {draw.__name__: draw for draw in (sphere, bluff, streamlined, swimmer, potential)}


@cache
def _parabolic_quadrature(count: int) -> tuple[Array, Array]:
    nodes, weights = roots_jacobi(count, 1, 1)
    return nodes, weights / weights.sum()


def _cumulative(steps: Array) -> Array:
    """The trapezoidal sum from the first step on."""
    return steps.cumsum() - (steps + steps[0]) / 2


def _coasting(values: Array, decay: Array) -> Array:
    """The values, where they may fall no faster than exp(−decay)."""
    return np.exp(np.maximum.accumulate(np.log(values + 1e-300) + decay) - decay)


def _wavering(clock: Array, count: int, rng: np.random.Generator) -> Array:
    """Smooth signals of rms 1, (count, times), up to a sphere's Strouhal number of 0.2."""
    rates, phases = rng.uniform(0.02, 0.22, (count, 2, 1)), rng.random((count, 2, 1))
    return np.sin(2 * np.pi * (rates * clock + phases)).sum(axis=1)
