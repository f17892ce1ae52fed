"""Potential flow around a moving sphere, and its derivatives.

A sphere of radius a and velocity w has the moment m = a³w/2, and at an offset r from its centre
the water moves at (3 r (m·r)/|r|² − m)/|r|³. The field is singular at r = 0.

Arrays are component-major, with the batch last, so that every operation runs over long rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.physics.linalg import dot


class Geometry(NamedTuple):
    """What the basis and the gradient share. r runs from the source to a channel with axis e."""

    offset: Array
    """r, (dimensions, channels, n)."""
    inverse_square: Array
    inverse_cube: Array
    lean: Array
    """3 (e·r)/|r|², (channels, n)."""


class DipoleField:
    """The field as a set of channels feels it. A source with two dimensions lies in z = 0."""

    def __init__(
        self, positions: Array, axes: Array, dimensions: int = 3, dtype: DTypeLike = np.float64
    ) -> None:
        """`positions` and `axes` are (channels, 3). An axis's length acts as the channel's gain."""
        self.dimensions, self.channels, self.dtype = dimensions, len(positions), np.dtype(dtype)
        where, along = (np.array(a.T[:, :, None], dtype, order="C") for a in (positions, axes))
        self._positions, self._axes = where[:dimensions], along[:dimensions]
        self._triple_axes = 3 * self._axes
        self._axis_rows = self._triple_axes[:, :, 0].T.copy()
        self._off_plane = dimensions == 2 and bool(where[2].any())
        self._height_squared, self._height_along = where[2] ** 2, 3 * where[2] * along[2]
        self._five = np.array(5, dtype)

    def geometry(self, source: Array) -> Geometry:
        """For source positions (dimensions, n)."""
        offset = self._positions - source[:, None]
        square, lean = dot(offset, offset), dot(offset, self._triple_axes)
        if self._off_plane:
            square += self._height_squared
            lean += self._height_along
        inverse_square = np.divide(1, square, square)
        inverse_cube = np.sqrt(inverse_square)
        inverse_cube *= inverse_square
        lean *= inverse_square
        return Geometry(offset, inverse_square, inverse_cube, lean)

    def basis_from(self, geometry: Geometry, out: Array | None = None) -> Array:
        """Flow per unit moment, (dimensions, channels, n)."""
        basis = np.multiply(geometry.offset, geometry.lean, out)
        basis -= self._axes
        basis *= geometry.inverse_cube
        return basis

    def gradient_from(self, geometry: Geometry, moment: Array, out: Array | None = None) -> Array:
        """The flow's derivative by the source's position, (dimensions, channels, n).

        It is ((15 (e·r)(m·r)/|r|² − 3 e·m) r − 3 (m·r) e − 3 (e·r) m)/|r|⁵.
        """
        offset, inverse_square, inverse_cube, lean = geometry
        spread = moment[:, None]
        reach = dot(offset, spread)
        radial = lean * reach
        radial *= self._five
        radial -= self._axis_rows.dot(moment)
        gradient = np.multiply(offset, radial, out)
        gradient -= self._triple_axes * reach
        gradient *= inverse_square
        gradient -= spread * lean
        gradient *= inverse_cube
        return gradient

    def basis(self, source: Array) -> Array:
        """Flow per unit moment, (dimensions, channels, n), for positions (dimensions, n)."""
        return self.basis_from(self.geometry(source))

    def flow(self, source: Array, moment: Array) -> Array:
        """Flow along each channel, (channels, n), for positions and moments (dimensions, n)."""
        return dot(self.basis(source), moment[:, None])

    def jacobian(self, source: Array, moment: Array) -> Array:
        """The flow's derivatives by the moment, then by position: (2 × dimensions, channels, n)."""
        geometry = self.geometry(source)
        return np.concatenate([self.basis_from(geometry), self.gradient_from(geometry, moment)])
