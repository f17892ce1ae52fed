"""Potential flow around a sphere in unbounded water, and its derivatives.

A sphere of radius a and velocity w has the moment m = a³w/2. At an offset r from its centre the
potential is φ = −m·r/|r|³, and the water moves at ∇φ = (3 r (m·r)/|r|² − m)/|r|³. Both are singular
at r = 0.

Arrays are component-major, with the batch last, so that every operation runs over long rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.physics.linalg import dot


def dipole_moment(radius: float, velocity: Any) -> Any:
    """Of a sphere, in m⁴/s, for a speed or for velocities in m/s."""
    return radius**3 / 2 * velocity


class Taps(NamedTuple):
    """Points in free water. Each reads e·∇φ + qφ, with its axis e and its potential weight q."""

    positions: Array
    """(taps, 3), in metres."""
    axes: Array
    """(taps, 3). An axis's length acts as a gain."""
    potential: Array
    """(taps,)."""

    @classmethod
    def of_velocity(cls, positions: Array, axes: Array) -> "Taps":
        return cls(positions, axes, np.zeros(len(positions)))

    @classmethod
    def of_potential(cls, positions: Array) -> "Taps":
        return cls(positions, np.zeros_like(positions), np.ones(len(positions)))

    @classmethod
    def of_flow(cls, positions: Array) -> "Taps":
        """Four at each position: the velocity along x, y and z, and the potential."""
        parts = np.tile(np.eye(4), (len(positions), 1))
        return cls(positions.repeat(4, axis=0), parts[:, :3], parts[:, 3])

    @classmethod
    def join(cls, *groups: "Taps") -> "Taps":
        return cls(*(np.concatenate(column) for column in zip(*groups, strict=True)))

    def take(self, rows: Array | slice) -> "Taps":
        return Taps(*(column[rows] for column in self))

    def scaled(self, gains: Array) -> "Taps":
        return Taps(self.positions, self.axes * gains[:, None], self.potential * gains)


class Geometry(NamedTuple):
    """What the basis and the gradient share. r runs from the source to a tap."""

    offset: Array
    """r, (dimensions, taps, n)."""
    inverse_square: Array
    inverse_cube: Array
    axial_term: Array
    """3 (e·r)/|r|² − q, (taps, n)."""


class DipoleField:
    """The field at a set of taps. A source with two dimensions lies and moves in z = 0."""

    def __init__(self, taps: Taps, dimensions: int = 3, dtype: DTypeLike = np.float64) -> None:
        positions, axes = (np.array(a.T[:, :, None], dtype, order="C") for a in taps[:2])
        self._positions, self._axes = positions[:dimensions], axes[:dimensions]
        self._triple_axes = 3 * self._axes
        self._axis_rows = self._triple_axes[:, :, 0].T.copy()
        self._off_plane = dimensions == 2 and bool(positions[2].any())
        self._height_squared, self._height_along = positions[2] ** 2, 3 * positions[2] * axes[2]
        self._potential = taps.potential.astype(dtype)[:, None] if taps.potential.any() else None
        self._five = np.array(5, dtype)

    def geometry(self, source: Array) -> Geometry:
        """For source positions (dimensions, n)."""
        offset = self._positions - source[:, None]
        square, axial_term = dot(offset, offset), dot(offset, self._triple_axes)
        if self._off_plane:
            square += self._height_squared
            axial_term += self._height_along
        inverse_square = np.reciprocal(square, square)
        inverse_cube = np.sqrt(inverse_square)
        inverse_cube *= inverse_square
        axial_term *= inverse_square
        if self._potential is not None:
            axial_term -= self._potential
        return Geometry(offset, inverse_square, inverse_cube, axial_term)

    def basis(self, geometry: Geometry, out: Array | None = None) -> Array:
        """Readings per unit moment, (dimensions, taps, n)."""
        basis = np.multiply(geometry.offset, geometry.axial_term, out)
        basis -= self._axes
        basis *= geometry.inverse_cube
        return basis

    def gradient(self, geometry: Geometry, moment: Array, out: Array | None = None) -> Array:
        """The readings' derivative by the source's position, (dimensions, taps, n).

        With t the axial term, it is (((5t + 2q)(m·r) − 3 e·m) r − 3 (m·r) e)/|r|⁵ − t m/|r|³.
        """
        offset, inverse_square, inverse_cube, axial_term = geometry
        per_tap = moment[:, None]
        projection = dot(offset, per_tap)
        radial = axial_term * self._five
        if self._potential is not None:
            radial += 2 * self._potential
        radial *= projection
        radial -= self._axis_rows.dot(moment)
        gradient = np.multiply(offset, radial, out)
        gradient -= self._triple_axes * projection
        gradient *= inverse_square
        gradient -= per_tap * axial_term
        gradient *= inverse_cube
        return gradient

    def monopole(self, geometry: Geometry) -> Array:
        """Readings of the potential −1/|r|, (taps, n): (e·r/|r|² − q)/|r|, or (t − 2q)/3|r|."""
        axial_term = geometry.axial_term
        if self._potential is not None:
            axial_term = axial_term - 2 * self._potential
        return axial_term * np.sqrt(geometry.inverse_square / 9)

    def quadrupole_gradient(self, geometry: Geometry, tensor: Array) -> Array:
        """`gradient` for the quadrupole of a symmetric tensor Q, (dimensions, dimensions, n).

        With s = r·Qr/|r|², |r|⁵ times it is
        6Qe − (10t + 4q) Qr + 3 (tr Q − 5s) e + ((35t + 20q) s − 30 e·Qr/|r|² − (5t + 2q) tr Q) r.
        """
        offset, inverse_square, inverse_cube, axial_term = geometry
        potential, trace = 0 if self._potential is None else self._potential, tensor.trace()
        turned, turned_axes = (dot(tensor[:, :, None], a[:, None]) for a in (offset, self._axes))
        square, common = dot(offset, turned) * inverse_square, 5 * axial_term + 2 * potential
        radial = (7 * common + 6 * potential) * square - common * trace
        radial -= 30 * dot(self._axes, turned) * inverse_square
        gradient = 6 * turned_axes - 2 * common * turned + radial * offset
        return (gradient + self._triple_axes * (trace - 5 * square)) * inverse_square * inverse_cube
