"""A sphere in potential flow, written apart from the product so that it can check the product.

The sphere is a source and a sink close together. Its velocity and the potential's rate of change
are taken by differences in time, and pressure follows Bernoulli's equation. Of the product, this
uses only what a rig file states.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.rig import Channel

Motion = Callable[[Array], Array]
"""From times (n,) to the sphere's centre, (n, 3)."""

TIME_STEP = 2e-6
# The source and the sink lie this many seconds of travel from the centre.
SEPARATION = 1e-4


def shaking(centre: Motion | Array, azimuth: float, swing: float, hertz: float) -> Motion:
    """A swing about a centre, at the speed 2π f × swing × cos(2π f t)."""
    direction = swing * np.array([np.cos(azimuth), np.sin(azimuth), 0.0])

    def motion(time: Array) -> Array:
        middle = centre(time) if callable(centre) else centre
        return middle + np.sin(2 * np.pi * hertz * time)[:, None] * direction

    return motion


def readings(rig: Rig, motion: Motion, radius: float, time: Array) -> Array:
    """What the channels feel at these ticks, (n, channels), in m/s and Pa."""
    omega = 2 * np.pi * (rig.source.frequency or np.inf)

    @cache
    def poles_at(shift: float) -> list[Array]:
        before, after = (motion(time + shift + k * TIME_STEP).T.copy() for k in (-1, 1))
        half = (after - before) * (SEPARATION / TIME_STEP / 2)
        return [(before + after) / 2 + sign * half for sign in (1, -1)]

    @cache
    def field(point: tuple[float, ...], shift: float) -> tuple[Array, Array]:
        potential, velocity = np.zeros(len(time)), np.zeros((3, len(time)))
        for sign, pole in zip((1, -1), poles_at(shift), strict=True):
            offset = np.array(point)[:, None] - pole
            square = (offset * offset).sum(axis=0)
            monopole = sign * radius**3 / (4 * SEPARATION) / np.sqrt(square)
            potential -= monopole
            velocity += offset * (monopole / square)
        return potential, velocity

    def pressure(point: tuple[float, ...], shift: float) -> Array:
        step = 50 * TIME_STEP
        rate = (field(point, shift + step)[0] - field(point, shift - step)[0]) / (2 * step)
        return -rig.density * (rate + (field(point, shift)[1] ** 2).sum(axis=0) / 2)

    def reading(channel: Channel) -> Array:
        shift = channel.delay - channel.lag / omega
        if channel.kind == "velocity":
            return np.array(channel.axis) @ field(channel.position, shift)[1]
        other = pressure(channel.reference, shift) if channel.reference else 0.0
        return pressure(channel.position, shift) - other

    return np.column_stack([reading(channel) for channel in rig.channels])


def sampled(rig: Rig, felt: Array, noise: Array | float, rng: np.random.Generator) -> Array:
    """Raw samples. `noise` is rms per sample, in m/s and Pa."""
    return (felt + noise * rng.standard_normal(felt.shape)) * rig.gains + rig.offsets


def cramer_rao(rig: Rig, state: Array, radius: float, swing: float, noise: Array) -> Array:
    """The least covariance of a vibrating source's x and y, with its strength unknown."""
    assert rig.source.frequency
    hertz, points = rig.source.frequency, 8
    cycle = np.arange(points) / (points * hertz)

    def whitened(x: float, y: float, azimuth: float, size: float) -> Array:
        motion = shaking(np.array([x, y, 0.0]), azimuth, swing * size, hertz)
        return np.fft.rfft(readings(rig, motion, radius, cycle), axis=0)[1] * 2 / points / noise

    middle = np.array([state[0], state[1], state[3], 1.0])
    slopes = np.array([whitened(*middle + h) - whitened(*middle - h) for h in 1e-4 * np.eye(4)])
    information = (slopes @ slopes.conj().T).real / 2e-4**2 * rig.window_samples / 2
    return np.linalg.inv(information)[:2, :2]
