"""A rigid hull of any shape, held as its signed distance on a grid.

The grid stands in for the mesh that it came from, so the cost of a query does not grow with the
triangles, and NumPy alone serves it.
"""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.hull import COARSEST, FINEST, GROWTH, OVERSAMPLING, Patches
from neuromast.physics.rotation import rotation_matrix

DIPOLES = 1600
# They lie this many spacings deep. At 1.8, their uneven places ripple the skin's velocity by 1%.
DEPTH = 2.6
# Their spacing is at least this many cells, so that each patch of skin has points to average.
LEAST_CELLS = 2.4
# A dipole stops this share of the way to the middle of a thin part, so that two sides differ.
DEEPEST = 0.8
# Where the hull is thin or sharply curved, the spacing shrinks with the room, down to this share.
THINNEST = 0.8
# Patches are seeded from this many candidates each, and evened out by Lloyd's algorithm.
CANDIDATES, LLOYD_ROUNDS = 12, 4
# A unit difference of normals counts as this many spacings of distance.
FACING = 1.5
# Beyond the grid, the nearest of this many points of the skin gives the distance.
LANDMARKS = 800
POINTS_PER_BLOCK = 512


@dataclass(frozen=True)
class DistanceGrid:
    """In metres, in the hull's own frame. Two grids with one `digest` are equal."""

    digest: str
    distances: Array = field(compare=False, repr=False)
    """From the skin at each node, negative inside. Float16 is finest there."""
    origin: Array = field(compare=False, repr=False)
    cell: float = field(compare=False, repr=False)

    def distance(self, points: Array) -> Array:
        """Trilinear, at points (n, 3). One beyond the grid gets the value at the grid's edge."""
        shape, flat = np.array(self.distances.shape), self.distances.ravel()
        places = np.clip(np.nan_to_num((points - self.origin) / self.cell), 0, shape - 1.001)
        corners = places.astype(np.intp)
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        values = flat[
            np.tensordot(strides, np.indices((2, 2, 2)), 1)[..., None] + corners @ strides
        ]
        values = values.astype(float)
        for share in (places - corners).T:
            values = values[0] + share * (values[1] - values[0])
        return values

    def outward(self, points: Array) -> Array:
        """The unit gradient, by differences over one cell."""
        steps = np.eye(3) * self.cell / 2
        slopes = np.transpose(
            [self.distance(points + h) - self.distance(points - h) for h in steps]
        )
        # Midway between two faces the gradient vanishes, and either way is out.
        slopes[:, 2] += 1e-9 * self.cell
        return slopes / np.linalg.norm(slopes, axis=1, keepdims=True)

    def onto_skin(self, points: Array) -> Array:
        for _ in range(3):
            points = points - self.distance(points)[:, None] * self.outward(points)
        return points

    @property
    def skin(self) -> Array:
        return self.quadrature[0]

    @cached_property
    def quadrature(self) -> tuple[Array, Array, Array]:
        """Where the grid's lines cross the skin, with the normal and the area of each point.

        A crossing along an axis covers cell² / |n| of skin, for the normal's part n along that
        axis. The three axes share the skin as n² (Beale, Ying and Wilson's rule).
        """
        points, axes = [], []
        for number, step in enumerate(np.eye(3, dtype=int)):
            nodes = np.argwhere(np.diff(self.distances < 0, axis=number))
            here, there = (self.distances[*at.T].astype(float) for at in (nodes, nodes + step))
            points.append(self.origin + self.cell * (nodes + np.outer(here / (here - there), step)))
            axes.append(np.full(len(nodes), number))
        normals = self.outward(np.concatenate(points))
        areas = self.cell**2 * np.abs(normals[np.arange(len(normals)), np.concatenate(axes)])
        return np.concatenate(points), normals, areas + 1e-6 * self.cell**2


@dataclass(frozen=True)
class MeshHull:
    """It answers as `Hull` does."""

    grid: DistanceGrid
    position: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)
    file: Path = field(default=Path(), compare=False, repr=False)
    """Of the mesh."""

    @cached_property
    def frame(self) -> Array:
        """Columns: the hull's own axes in the array's frame."""
        return rotation_matrix(*self.rotation)

    @cached_property
    def radius(self) -> float:
        """That of the spheroid with the hull's length and volume."""
        volume = (self.grid.distances < 0).sum() * self.grid.cell**3
        return float(np.sqrt(1.5 * volume / np.pi / np.ptp(self.grid.skin, axis=0).max()))

    @cached_property
    def extent(self) -> Array:
        """The corners of the smallest box around the hull, (2, 3)."""
        skin = self._placed(self.grid.skin)
        return np.array([skin.min(axis=0), skin.max(axis=0)])

    def contains(self, points: Array) -> Array:
        """Whether each of the points (..., 3) lies inside."""
        return (self.grid.distance(self._own(points.reshape(-1, 3))) < 0).reshape(points.shape[:-1])

    def clearance(self, points: Array) -> Array:
        """The distance of points (n, 3) from the skin, negative inside."""
        own = self._own(points)
        distances, beyond = self.grid.distance(own), self._beyond(own)
        distances[beyond] = np.linalg.norm(own[beyond] - self._far_feet(own[beyond]), axis=1)
        return distances

    def nearest(self, points: Array) -> Array:
        """The point of the skin that is nearest to each of (n, 3)."""
        own = self._own(points)
        beyond = self._beyond(own)
        own[~beyond], own[beyond] = self.grid.onto_skin(own[~beyond]), self._far_feet(own[beyond])
        return self._placed(own)

    def patches(self, ports: Array, finest: float) -> tuple[Patches, Patches]:
        """For the inner dipoles and for the skin. Both are finest near `ports`, (n, 3).

        `finest` is the spacing there, unless the hull's own shape needs less.
        """
        (skin, _, areas), ports = self.grid.quadrature, self._own(ports)
        distance = np.linalg.norm(skin - ports[nearest_of(skin, ports)], axis=1)
        wanted = min(finest, FINEST * self.radius) + GROWTH * distance
        wanted = np.minimum(wanted, COARSEST * self.radius)
        wanted *= self._room(DEPTH * wanted)
        wanted *= np.sqrt((areas / wanted**2).sum() / DIPOLES)
        wanted = np.maximum(wanted, LEAST_CELLS * self.grid.cell)
        return self._patches(wanted), self._patches(wanted / OVERSAMPLING)

    def _patches(self, spacing: Array) -> Patches:
        """Even patches of the skin, for a wanted spacing at each of `grid.skin`."""
        skin, normals, areas = self.grid.quadrature
        count = round((areas / spacing**2).sum())
        some = np.random.default_rng(0).permutation(len(skin))[: CANDIDATES * count]
        # A patch that straddled an edge would act as a chamfer, so normals count as distance.
        lever = FACING * np.median(spacing)
        features = np.c_[skin, lever * normals]
        centres = features[some[_farthest_points(features[some], spacing[some], count)]]
        parts = areas[:, None] * np.c_[features, spacing, np.ones(len(skin))]
        for _ in range(LLOYD_ROUNDS):
            owners = nearest_of(features, centres)
            sums = np.transpose([np.bincount(owners, part) for part in parts.T])
            sums = sums[sums[:, -1] > 0]
            centres = sums[:, :6] / sums[:, -1:]
        points, sums[:, 3:6] = centres[:, :3], sums[:, 3:6] / lever
        areas, sizes = np.linalg.norm(sums[:, 3:6], axis=1), sums[:, 6] / sums[:, 7]
        inner = self._sunk(self.grid.onto_skin(points), DEPTH * sizes)
        normals = sums[:, 3:6] / areas[:, None] @ self.frame.T
        return Patches(self._placed(points), normals, areas, sizes, self._placed(inner))

    def _sunk(self, feet: Array, depths: Array) -> Array:
        """Points under the skin. Each goes down the steepest way, and so keeps clear of an edge."""
        points, under = feet.copy(), np.zeros(len(feet))
        for _ in range(16):
            step = np.clip(depths / DEEPEST - under, 0, depths / 6)
            trial = points - step[:, None] * self.grid.outward(points)
            deeper = -self.grid.distance(trial)
            gains = deeper - under > 0.3 * step
            points[gains], under[gains] = trial[gains], deeper[gains]
        return feet + DEEPEST * (points - feet)

    def _room(self, depths: Array) -> Array:
        """The share of each depth that is clear of other faces, straight under `grid.skin`."""
        skin, normals, _ = self.grid.quadrature
        shares, rows = np.ones(len(skin)), np.arange(len(skin))
        while len(rows) and shares[rows[0]] > THINNEST:
            reach = (shares * depths)[rows] / DEEPEST
            under = -self.grid.distance(skin[rows] - reach[:, None] * normals[rows])
            rows = rows[under < DEEPEST * reach]
            shares[rows] *= 0.88
        return shares

    def _beyond(self, own: Array) -> Array:
        places = (own - self.grid.origin) / self.grid.cell
        return ((places < 1) | (places > np.array(self.grid.distances.shape) - 2)).any(axis=1)

    def _far_feet(self, own: Array) -> Array:
        """The nearest landmark, slid along the skin towards each point."""
        if not len(own):
            return own
        marks, normals, reach = self._landmarks
        nearest = nearest_of(own, marks)
        feet, normals = marks[nearest], normals[nearest]
        slide = own - feet - ((own - feet) * normals).sum(axis=1, keepdims=True) * normals
        slide *= reach / np.maximum(np.linalg.norm(slide, axis=1, keepdims=True), reach)
        slid = self.grid.onto_skin(feet + slide)
        closer = np.linalg.norm(own - slid, axis=1) < np.linalg.norm(own - feet, axis=1)
        return np.where(closer[:, None], slid, feet)

    @cached_property
    def _landmarks(self) -> tuple[Array, Array, float]:
        """Points of the skin, their normals, and half their spacing."""
        skin = self.grid.skin
        some = np.random.default_rng(0).permutation(skin)[: 10 * LANDMARKS]
        marks = some[_farthest_points(some, np.ones(len(some)), LANDMARKS)]
        return marks, self.grid.outward(marks), self.grid.cell * (len(skin) / LANDMARKS) ** 0.5 / 2

    def _own(self, points: Array) -> Array:
        return (points - self.position) @ self.frame

    def _placed(self, own: Array) -> Array:
        return own @ self.frame.T + self.position


def nearest_of(points: Array, others: Array) -> Array:
    """The index of the nearest of `others` to each point."""
    centre = others.mean(axis=0)
    ours = np.c_[points - centre, np.ones(len(points))].astype(np.float32)
    theirs = np.c_[2 * (centre - others), ((others - centre) ** 2).sum(axis=1)].T.astype(np.float32)
    step = max(16, POINTS_PER_BLOCK**2 // len(others))
    blocks = [(ours[k : k + step] @ theirs).argmin(axis=1) for k in range(0, len(ours), step)]
    return np.concatenate(blocks)


def _farthest_points(points: Array, spacings: Array, count: int) -> Array:
    """Indices of points that are each the farthest from those before, in units of `spacings`."""
    rows = np.array((points - points.mean(axis=0)).T, np.float32, order="C")
    weights, gaps = (spacings**-2).astype(np.float32), np.full(len(points), np.inf, np.float32)
    chosen, squares = np.zeros(count, np.intp), (rows * rows).sum(axis=0)
    for number in range(count):
        chosen[number] = k = gaps.argmax()
        np.minimum(gaps, (squares - 2 * rows[:, k] @ rows + squares[k]) * weights, out=gaps)
    return chosen
