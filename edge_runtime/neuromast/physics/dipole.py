"""Potential flow around a moving sphere, and its derivatives.

A sphere of radius a and velocity w has the moment m = a³w/2, and at an offset r from its centre
the water moves at (3 r (m·r)/|r|² − m)/|r|³. The field is singular at r = 0.

Arrays are component-major, with the batch last, so that every operation runs over long rows.
"""

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array


class DipoleField:
    """The field as a set of channels feels it. A source with two dimensions lies in z = 0."""

    def __init__(
        self, positions: Array, axes: Array, dimensions: int = 3, dtype: DTypeLike = np.float64
    ) -> None:
        """`positions` and `axes` are (channels, 3). An axis's length acts as the channel's gain."""
        self.dimensions, self.channels, self.dtype = dimensions, len(positions), np.dtype(dtype)
        where, along = (np.array(a.T[:, :, None], dtype, order="C") for a in (positions, axes))
        self._positions, self._axes = where[:dimensions], along[:dimensions]
        self._off_plane = dimensions == 2 and bool(where[2].any())
        self._height_squared, self._height_along = where[2] ** 2, where[2] * along[2]
        self._one, self._three, self._five_thirds = (np.array(k, dtype) for k in (1, 3, 5 / 3))

    def basis(self, source: Array) -> Array:
        """Flow per unit moment, (dimensions, channels, n), for positions (dimensions, n)."""
        out = np.empty((self.dimensions, self.channels, source.shape[1]), self.dtype)
        self._basis(source, out)
        return out

    def flow(self, source: Array, moment: Array) -> Array:
        """Flow along each channel, (channels, n), for positions and moments (dimensions, n)."""
        return np.einsum("dcn,dn->cn", self.basis(source), moment)

    def jacobian(self, source: Array, moment: Array, out: Array | None = None) -> Array:
        """The flow's derivatives by the moment, then by position: (2 × dimensions, channels, n)."""
        count = self.dimensions
        if out is None:
            out = np.empty((2 * count, self.channels, source.shape[1]), self.dtype)
        offset, inverse_square, inverse_cube, lean = self._basis(source, out[:count])
        # With q = 1/|r|², the gradient is 3q/|r|³ · ((5q (e·r)(m·r) − e·m) r − (m·r) e − (e·r) m).
        reach = np.einsum("dcn,dn->cn", offset, moment)
        radial = lean * reach
        radial *= self._five_thirds
        radial -= self._axes[:, :, 0].T @ moment
        gradient = out[count : 2 * count]
        np.multiply(offset, radial, out=gradient)
        gradient -= np.multiply(self._axes, reach, out=offset)
        inverse_square *= self._three
        gradient *= inverse_square
        gradient -= np.multiply(moment[:, None], lean, out=offset)
        gradient *= inverse_cube
        return out

    def _basis(self, source: Array, out: Array) -> tuple[Array, Array, Array, Array]:
        """Fill `out`, and return r, 1/|r|², 1/|r|³ and 3 (e·r)/|r|², which the gradient reuses."""
        offset = self._positions - source[:, None]
        inverse_square = np.einsum("dcn,dcn->cn", offset, offset)
        lean = np.einsum("dcn,dcn->cn", offset, self._axes)
        if self._off_plane:
            inverse_square += self._height_squared
            lean += self._height_along
        np.divide(self._one, inverse_square, out=inverse_square)
        inverse_cube = np.sqrt(inverse_square)
        inverse_cube *= inverse_square
        lean *= inverse_square
        lean *= self._three
        np.multiply(offset, lean, out=out)
        out -= self._axes
        out *= inverse_cube
        return offset, inverse_square, inverse_cube, lean
