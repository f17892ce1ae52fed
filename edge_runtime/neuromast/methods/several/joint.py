"""Several dipoles as one source model, whose moments may be complex."""

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.fit.projection import FitProblem
from neuromast.physics.dipole import Geometry
from neuromast.physics.response import Response


class JointModel:
    """Its channels are the real parts of one row's amplitudes, and then any imaginary ones.

    Positions run over the dimensions and then the sources, and coefficients over the parts first.
    It weighs its own rows, as `problem` does.
    """

    def __init__(self, dipole: Response, problem: FitProblem, sources: int, parts: int) -> None:
        self._dipole, self._weigh = dipole, problem.weigh
        self._sources, self._parts = sources, parts
        self.terms = parts * dipole.dimensions * sources
        self.inverse_range_squared = dipole.inverse_range_squared

    def geometry(self, positions: Array) -> Geometry:
        return self._dipole.geometry(positions.reshape(self._dipole.dimensions, -1))

    def basis_at(self, geometry: Geometry, out: Array) -> Array:
        basis, out[:] = self._by_source(self._dipole.basis_at(geometry)), 0
        blocks = out.reshape(self._parts, len(basis), self._parts, *basis.shape[1:])
        for part in range(self._parts):
            blocks[part, :, part] = basis
        return out

    def gradient_at(self, geometry: Geometry, coefficients: Array, out: Array) -> Array:
        moments = coefficients.reshape(self._parts, self._dipole.dimensions, -1)
        gradients = [self._by_source(self._dipole.gradient_at(geometry, m)) for m in moments]
        return np.concatenate(gradients, axis=1, out=out)

    def _by_source(self, rows: Array) -> Array:
        """From (dimensions, channels, sources × n) to (dimensions × sources, channels, n)."""
        ndim, channels, _ = rows.shape
        rows = self._weigh(rows).reshape(ndim, channels, self._sources, -1)
        return rows.swapaxes(1, 2).reshape(ndim * self._sources, channels, -1)
