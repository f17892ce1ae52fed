"""The lookup table that tells the solver where to start.

The field is linear in the moment, so the best fit at a grid point is the projection of the data on
that point's orthonormal basis. One matrix product scores every point.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from neuromast import limits
from neuromast.arrays import Array
from neuromast.physics.background import remove
from neuromast.physics.linalg import solve
from neuromast.physics.response import Response
from neuromast.rig import Rig

# Scores per pass, few enough to stay in cache and for BLAS to start no threads.
SCORE_BLOCK, FEWEST_ROWS = 2**14, 16
# Keeps a point's weighted basis invertible when the channels that see it are left out.
BASIS_RIDGE = 1e-5
# Closer to a sensor than this share of the sensor pitch, the grid gets no finer.
NEAREST_SHARE = 0.4
# Seeking neighbours among this many points to either side keeps the cost linear in the points.
NEIGHBOUR_REACH = 256


@dataclass(frozen=True)
class SearchTable:
    """Grid points with their bases, and the solver effort that this rig needs."""

    points: Array
    """(dimensions, points), float32."""
    bases: Array
    """(dimensions, channels, points), float32: orthonormal under the rig's channel weights."""
    neighbours: Array
    """(points, k): each point and its nearest others, which a further start skips."""
    starts: int
    steps: int

    def save(self, file: Path) -> None:
        np.savez(file, **{name: getattr(self, name) for name in self.__dataclass_fields__})

    @classmethod
    def load(cls, file: Path) -> "SearchTable":
        with np.load(file) as saved:
            points, bases, neighbours = (saved[name] for name in ("points", "bases", "neighbours"))
            return cls(points, bases, neighbours, int(saved["starts"]), int(saved["steps"]))

    def suits(self, background: Array | None) -> bool:
        """Whether this background, (k, channels), was taken out of the bases."""
        return background is None or bool(np.abs(background @ self.bases).max() < 1e-3)

    def best(
        self, data: Array, weights: Array | None, background: Array | None, starts: int
    ) -> Array:
        """Indices of the best points, (starts, n), for a `FitProblem`'s arrays."""
        count = data.shape[1]
        chosen = np.empty((starts, count), np.intp)
        block = max(FEWEST_ROWS, SCORE_BLOCK // self.points.shape[1])
        for first in range(0, count, block):
            rows = slice(first, first + block)
            if weights is None:
                scores = self._scores(data[:, rows].T)
            else:
                patterns = None if background is None else background[..., rows].swapaxes(1, 2)
                scores = self._scores(data[:, rows].T, weights[:, rows].T, patterns)
            for start in range(starts):
                if start:
                    taken = self.neighbours[chosen[start - 1, rows]]
                    np.put_along_axis(scores, taken, -1, axis=1)
                chosen[start, rows] = scores.argmax(axis=1)
        return chosen

    def _scores(
        self, data: Array, weights: Array | None = None, background: Array | None = None
    ) -> Array:
        """The share of the data's power that each point explains, (n, points)."""
        # Bases stay float32 for every caller. In float64 the products are as good as exact, so
        # that a tie falls the same way whatever the batch size.
        bases = self.bases if data.dtype == np.float32 else self._double_bases
        if weights is None:
            shares = data @ bases
            shares *= shares
            total = shares[0]
            for axis in range(1, len(shares)):
                total += shares[axis]
            return total
        ndim = len(bases)
        shares = (data * weights) @ bases
        system = np.empty((ndim, ndim + 1, *shares.shape[1:]), data.dtype)
        system[:, :ndim] = (weights * weights) @ self._products.astype(data.dtype, copy=False)
        for pattern in () if background is None else background:
            overlap = (pattern * weights) @ bases
            system[:, :ndim] -= overlap[:, None] * overlap
        system[range(ndim), range(ndim)] += BASIS_RIDGE
        system[:, ndim] = shares
        solved = solve(system.reshape(ndim, ndim + 1, -1)).reshape(shares.shape)
        return np.einsum("inp,inp->np", solved, shares)

    @cached_property
    def _double_bases(self) -> Array:
        return self.bases.astype(np.float64)

    @cached_property
    def _products(self) -> Array:
        return self._double_bases[:, None] * self._double_bases


def most_points(rig: Rig) -> int:
    return min(limits.MAX_TABLE_POINTS, limits.MAX_TABLE_VALUES // rig.positions.size)


def build_table(
    rig: Rig, response: Response, spacing: float, starts: int, steps: int
) -> SearchTable | None:
    """A table whose cells are at most `spacing` times their distance from the nearest sensor.

    None if that takes more than `most_points`.
    """
    points = _grid(rig, spacing)
    if points is None:
        return None
    # A point on a sensor has no finite basis; nudging every point keeps clear of that.
    basis = response.basis(points.T * (1 + 1e-6) + 1e-7)
    remove(rig.weighted_background, basis)
    orthonormal = np.linalg.qr(basis.transpose(2, 1, 0))[0].transpose(2, 1, 0)
    return SearchTable(
        np.array(points.T, np.float32, order="C"),
        np.array(orthonormal, np.float32, order="C"),
        _nearest(points, min(len(points), 2 * rig.dimensions + 1)),
        starts,
        steps,
    )


def _grid(rig: Rig, spacing: float) -> Array | None:
    """Cell centres, (points, dimensions), from halving the region until every cell is small.

    Those inside the hull are left out.

    Halves stay side by side in the order, so points that are close in it are close in space.
    """
    sensors = rig.ports
    pitch = np.median(np.sort(_distances(sensors, sensors), axis=1)[:, min(1, len(sensors) - 1)])
    centres, sizes = rig.bounds.mean(axis=0)[None], np.diff(rig.bounds, axis=0)
    large = np.ones(1, bool)
    while len(centres) <= most_points(rig):
        spatial = np.pad(centres[large], ((0, 0), (0, 3 - rig.dimensions)))
        distance = np.maximum(_distances(spatial, sensors).min(axis=1), NEAREST_SHARE * pitch)
        split = sizes[large].max(axis=1) > spacing * distance
        if hull := rig.surroundings.hull:
            split &= hull.clearance(spatial) > -np.linalg.norm(sizes[large], axis=1) / 2
        large[large] = split
        if not large.any():
            return centres[rig.in_water(centres)]
        centres, sizes, large = (a.repeat(1 + large, axis=0) for a in (centres, sizes, large))
        cut = sizes[large] * np.eye(rig.dimensions)[sizes[large].argmax(axis=1)] / 2
        centres[large] += cut * np.resize([-0.5, 0.5], len(cut))[:, None]
        sizes[large] -= cut
    return None


def _distances(a: Array, b: Array) -> Array:
    return np.sqrt(sum((a[:, None, axis] - b[:, axis]) ** 2 for axis in range(a.shape[1])))


def _nearest(points: Array, count: int) -> Array:
    """Each point's nearest among those within NEIGHBOUR_REACH of it in the grid's order."""
    nearest = np.empty((len(points), count), np.uint16)
    for first in range(0, len(points), NEIGHBOUR_REACH):
        rows, lowest = slice(first, first + NEIGHBOUR_REACH), max(0, first - NEIGHBOUR_REACH)
        apart = _distances(points[rows], points[lowest : first + 2 * NEIGHBOUR_REACH])
        nearest[rows] = lowest + np.argpartition(apart, count - 1)[:, :count]
    return nearest
