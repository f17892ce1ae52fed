"""A rigid body of revolution: its shape, and the points on and in it that its solution uses."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.rotation import rotation_matrix

# The spacing of the inner dipoles, as a share of the hull's radius: at the sensors, and at most.
FINEST, COARSEST = 0.13, 0.3
# Away from the sensors it grows by this share of the distance.
GROWTH = 0.2
# The dipoles lie this many spacings under the skin, where the hull is thick enough.
DEPTH = 1.8
# Skin points stand this many times closer together than the dipoles.
OVERSAMPLING = 1.6
MOST_DIPOLES = 1100
FEWEST_ON_RING = 6
STATIONS, ANGLES = 600, 96


class Patches(NamedTuple):
    """Points spread over the skin, (n, 3)."""

    points: Array
    normals: Array
    """Outward unit vectors."""
    areas: Array
    spacings: Array
    inner: Array
    """A point under each, inside the hull."""


@dataclass(frozen=True)
class Hull:
    """`profile` holds x and radius, in the hull's frame, from axis to axis with x rising."""

    profile: tuple[tuple[float, float], ...]
    position: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @cached_property
    def outline(self) -> Array:
        return np.array(self.profile)

    @cached_property
    def frame(self) -> Array:
        """Columns: the hull's own axes in the array's frame."""
        return rotation_matrix(*self.rotation)

    @property
    def radius(self) -> float:
        return float(self.outline[:, 1].max())

    @property
    def extent(self) -> Array:
        """The corners of the smallest box around the hull, (2, 3)."""
        x, radius = self.outline.T[:, :, None]
        centres = self.position + x * self.frame[:, 0]
        reach = radius * np.hypot(self.frame[:, 1], self.frame[:, 2])
        return np.array([(centres - reach).min(axis=0), (centres + reach).max(axis=0)])

    def contains(self, points: Array) -> Array:
        """Whether each of the points (..., 3) lies inside."""
        x, y, z = np.moveaxis((points - self.position) @ self.frame, -1, 0)
        return np.hypot(y, z) < self._radius_at(x)

    def clearance(self, points: Array) -> Array:
        """The distance of points (n, 3) from the skin, negative inside."""
        distance = np.linalg.norm(points - self.nearest(points), axis=1)
        return np.where(self.contains(points), -distance, distance)

    def nearest(self, points: Array) -> Array:
        """The point of the skin that is nearest to each of (n, 3)."""
        x, y, z = ((points - self.position) @ self.frame).T
        foot = self._nearest_on_outline(np.c_[x, np.hypot(y, z)])
        return self.revolve(foot, np.arctan2(z, y)) + self.position

    def revolve(self, vectors: Array, angles: Array) -> Array:
        """Axial and radial parts (..., 2), turned about the axis, in the array's frame."""
        x, radius = vectors[..., 0], vectors[..., 1]
        parts = np.broadcast_arrays(x, radius * np.cos(angles), radius * np.sin(angles))
        return np.stack(parts, axis=-1) @ self.frame.T

    def patches(self, ports: Array, finest: float) -> tuple[Patches, Patches]:
        """For the inner dipoles and for the skin. Both are finest near `ports`, (n, 3).

        `finest` is the spacing there, unless the hull's own shape needs less.
        """
        places = self._along(np.linspace(0, self._arcs[-1], STATIONS))
        angles = np.linspace(0, 2 * np.pi, ANGLES + 1)
        grid = self.revolve(places[:, None], angles) + self.position
        distance = np.full(grid.shape[:2], np.inf)
        for port in ports[:: 1 + len(ports) // 64]:
            np.minimum(distance, np.linalg.norm(grid - port, axis=2), out=distance)
        wanted = min(finest, FINEST * self.radius) + GROWTH * distance
        wanted = np.minimum(wanted, COARSEST * self.radius)
        # A thin tail has no room for deep dipoles, and shallow ones must stand closer together.
        depth = self._room(DEPTH * wanted.min(axis=1))[:, None]
        wanted *= np.clip(depth / wanted.min(axis=1, keepdims=True) / DEPTH, 0.4, 1)
        while len((dipoles := self._patches(wanted)).points) > MOST_DIPOLES:
            wanted *= max(1.05, np.sqrt(len(dipoles.points) / MOST_DIPOLES))
        return dipoles, self._patches(wanted / OVERSAMPLING)

    def _patches(self, spacing: Array) -> Patches:
        """Rings of points, for a wanted spacing at each of (STATIONS, ANGLES + 1)."""
        arcs, widths = _spread(spacing.min(axis=1), self._arcs[-1], 2, 0.5)
        rings = []
        for number, (arc, width) in enumerate(zip(arcs, widths, strict=True)):
            local = spacing[round(arc / self._arcs[-1] * (STATIONS - 1))]
            place = self._along(arc)
            # Neighbouring rings are staggered, which samples the skin more evenly.
            angles, spans = _spread(local / place[1], 2 * np.pi, FEWEST_ON_RING, number % 2 / 2)
            sizes = np.interp(angles, np.linspace(0, 2 * np.pi, ANGLES + 1), local)
            rings.append(np.c_[np.tile([arc, width], (len(angles), 1)), angles, spans, sizes])
        arcs, widths, angles, spans, sizes = np.concatenate(rings).T
        places, normals = self._along(arcs), self._normals(arcs, widths)
        depths = DEPTH * sizes
        inward = -self._normals(arcs, depths)
        inner = places + self._room(depths, arcs)[:, None] * inward
        return Patches(
            self.revolve(places, angles) + self.position,
            self.revolve(normals, angles),
            widths * spans * places[:, 1],
            sizes,
            self.revolve(inner, angles) + self.position,
        )

    def _room(self, depths: Array, arcs: Array | None = None) -> Array:
        """These depths, lessened where a point so deep would near the axis or another face."""
        arcs = np.linspace(0, self._arcs[-1], len(depths)) if arcs is None else arcs
        places, inward = self._along(arcs), -self._normals(arcs, depths)
        depths, rows = depths.copy(), np.arange(len(depths))
        for _ in range(24):
            inner = places[rows] + depths[rows, None] * inward[rows]
            free = np.linalg.norm(inner - self._nearest_on_outline(inner), axis=1)
            inside = inner[:, 1] < self._radius_at(inner[:, 0])
            fits = inside & (free > 0.6 * depths[rows]) & (inner[:, 1] >= 0.3 * places[rows, 1])
            rows = rows[~fits]
            depths[rows] *= 0.85
        return depths

    def _radius_at(self, x: Array) -> Array:
        return np.interp(x, self.outline[:, 0], self.outline[:, 1], left=0, right=0)

    @cached_property
    def _arcs(self) -> Array:
        return np.r_[0, np.linalg.norm(np.diff(self.outline, axis=0), axis=1).cumsum()]

    def _along(self, arcs: Array) -> Array:
        """The outline at these distances along it. Past its ends it goes on across the axis."""
        length = self._arcs[-1]
        folded = length - np.abs(length - np.abs(arcs))
        x, radius = (np.interp(folded, self._arcs, column) for column in self.outline.T)
        return np.stack([x, np.where((arcs < 0) | (arcs > length), -radius, radius)], axis=-1)

    def _normals(self, arcs: Array, widths: Array) -> Array:
        """Outward, and averaged over a width so that they do not jump at the profile's corners."""
        chords = self._along(arcs + widths / 2) - self._along(arcs - widths / 2)
        return chords[:, ::-1] * [-1, 1] / np.linalg.norm(chords, axis=1, keepdims=True)

    def _nearest_on_outline(self, places: Array) -> Array:
        starts, edges = self.outline[:-1], np.diff(self.outline, axis=0)
        offsets = places[:, None] - starts
        shares = np.clip((offsets * edges).sum(axis=2) / (edges * edges).sum(axis=1), 0, 1)
        misses = shares[..., None] * edges - offsets
        return places + misses[np.arange(len(places)), (misses * misses).sum(axis=2).argmin(axis=1)]


def _spread(spacing: Array, length: float, fewest: int, phase: float) -> tuple[Array, Array]:
    """Points along a line and the width of each, for a spacing given at even steps along it."""
    grid = np.linspace(0, length, len(spacing))
    counts = np.r_[0, (np.diff(grid) * 2 / (spacing[1:] + spacing[:-1])).cumsum()]
    count = max(fewest, round(counts[-1]))
    counts *= count / counts[-1]
    edges = np.interp(np.arange(count + 1), counts, grid)
    return np.interp(np.arange(count) + phase, counts, grid), np.diff(edges)
