"""Rigid walls and a free surface, by the method of images.

A rigid wall mirrors the potential, so that no water crosses it. A free surface mirrors it with a
minus sign, so that the pressure there stays constant. Two parallel planes give an endless series,
which converges slowly if it is cut off sharply and quickly under a smooth window.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.dipole import Taps

# Richardson's extrapolation compares the window with one of this share of its width.
NARROWER = 0.75
# Between rigid walls the sum's error falls with this power of the width, for 1, 2 and 3 pairs.
TAIL_POWERS = (2, 1, 2)
STEEPNESS = 2.2
NEGLIGIBLE_WEIGHT = 1e-5


class Boundary(NamedTuple):
    """The plane on which coordinate `axis` equals `level`."""

    kind: Literal["wall", "surface"]
    axis: int
    level: float
    side: int
    """1 if the water lies above `level`, and −1 if below."""

    def __str__(self) -> str:
        return f"the {self.kind} at {'xyz'[self.axis]} = {self.level:g}"

    @property
    def sign(self) -> int:
        return 1 if self.kind == "wall" else -1

    def clearance(self, points: Array) -> Array:
        """How far points (..., 3) lie inside the water."""
        return self.side * (points[..., self.axis] - self.level)


class Images(NamedTuple):
    """Mirror images of space, each p → flips · p + shifts. The first is space itself."""

    flips: Array
    """(images, 3), of ±1."""
    shifts: Array
    weights: Array
    """(images,): the sign of the image's potential, times its share in the window."""
    reflections: Array
    """(images,): how many reflections lead to each, in rising order."""

    def take(self, rows: Array | slice) -> "Images":
        return Images(*(column[rows] for column in self))

    def of_points(self, points: Array) -> Array:
        """(images, n, 3)."""
        return self.flips[:, None] * points + self.shifts[:, None]

    def of_vectors(self, vectors: Array) -> Array:
        """Moments or axes (n, 3), mirrored and weighted, (images, n, 3)."""
        return (self.flips * self.weights[:, None])[:, None] * vectors

    def of_taps(self, taps: Taps) -> Taps:
        """Every tap in the first image, then in the second, and so on."""
        return Taps(
            self.of_points(taps.positions).reshape(-1, 3),
            self.of_vectors(taps.axes).reshape(-1, 3),
            np.outer(self.weights, taps.potential).ravel(),
        )


def paired_axes(boundaries: Sequence[Boundary]) -> list[int]:
    """The axes that have a plane on both sides."""
    return [axis for axis in range(3) if sum(plane.axis == axis for plane in boundaries) == 2]


def mirror_images(boundaries: Sequence[Boundary], orders: Sequence[int] = (1, 1, 1)) -> Images:
    """The images, with up to `orders[axis]` reflections between each pair of parallel planes."""
    series = [
        _series([plane for plane in boundaries if plane.axis == axis], orders[axis])
        for axis in range(3)
    ]
    chosen = np.indices([len(rows) for rows in series]).reshape(3, -1)
    flips, shifts, signs, counts = np.array([s[k] for s, k in zip(series, chosen, strict=True)]).T
    paired = paired_axes(boundaries)

    open_axes = [plane.axis for plane in boundaries if plane.kind == "surface"]
    damping = sorted(
        set(paired) & set(open_axes), key=lambda axis: np.ptp(shifts[counts[:, axis] < 2, axis])
    )
    # Under a surface the field dies away sideways, so only the series across it needs a window.
    windowed = damping[:1] or paired

    def window(width: float) -> Array:
        steps = [_window(orders[axis], width)[counts[:, axis].astype(int)] for axis in windowed]
        return np.prod([np.ones(len(counts)), *steps], axis=0)

    weights = window(1)
    if paired and not damping:
        ratio = NARROWER ** TAIL_POWERS[len(paired) - 1]
        weights = (weights - ratio * window(NARROWER)) / (1 - ratio)
    images = Images(flips, shifts, weights * signs.prod(axis=1), counts.sum(axis=1))
    images = images.take(np.abs(weights) > NEGLIGIBLE_WEIGHT)
    return images.take(images.reflections.argsort(kind="stable"))


def _series(planes: Sequence[Boundary], order: int) -> Array:
    """Flip, shift, sign and number of reflections of each image along one axis."""
    rows = [(1.0, 0.0, 1.0, 0.0)]
    for turns in itertools.permutations(planes) if planes else ():
        flip, shift, sign = 1.0, 0.0, 1.0
        for count in range(order if len(turns) == 2 else 1):
            plane = turns[count % 2]
            flip, shift, sign = -flip, 2 * plane.level - shift, sign * plane.sign
            rows.append((flip, shift, sign, count + 1))
    return np.array(rows)


def _window(order: int, width: float) -> Array:
    """The weights of 0 to `order` reflections: an error function, stretched by `width`."""
    middle, slope = width * (order + 2) / 2, width * math.sqrt(order / STEEPNESS)
    return np.array([math.erfc((k - middle) / slope) / 2 if k > 1 else 1 for k in range(order + 1)])
