"""The monopole and the quadrupole, at the same taps as a dipole and so among the same surroundings.

With r from the source to a tap, a monopole's potential is −1/|r|. A dipole is its derivative by the
source's position, and a quadrupole is the second derivative. Both classes have the interface of
`Response` that a fit needs, with other coefficients in place of the moment.
"""

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.dipole import Geometry
from neuromast.physics.response import Response


class Multipole:
    terms: int

    def __init__(self, dipole: Response) -> None:
        self._dipole, self.geometry = dipole, dipole.geometry
        self.inverse_range_squared = dipole.inverse_range_squared


class Monopole(Multipole):
    """A pulsating source. Its one coefficient is its volume flow over 4π."""

    terms = 1

    def basis_at(self, geometry: Geometry, out: Array | None = None) -> Array:
        return self._dipole.mixed(self._dipole.field.monopole(geometry)[None], out)

    def gradient_at(self, geometry: Geometry, flow: Array, out: Array | None = None) -> Array:
        return np.multiply(self._dipole.basis_at(geometry), flow[0], out)


class Quadrupole(Multipole):
    """Opposed dipoles, such as a pivoting fin.

    Its coefficients are the upper triangle of a symmetric tensor. In 3D the last is left out, since
    the trace gives no flow.
    """

    def __init__(self, dipole: Response) -> None:
        super().__init__(dipole)
        self._pairs = tuple(axes[:5] for axes in np.triu_indices(dipole.dimensions))
        self._units = np.eye(dipole.dimensions, dtype=dipole.dtype)[..., None]
        self.terms = len(self._pairs[0])

    def basis_at(self, geometry: Geometry, out: Array | None = None) -> Array:
        field = self._dipole.field
        second = np.array([field.gradient(geometry, unit) for unit in self._units[:2]])
        return self._dipole.mixed(second[self._pairs], out)

    def gradient_at(self, geometry: Geometry, terms: Array, out: Array | None = None) -> Array:
        size = len(self._units)
        half = np.zeros((size, size, terms.shape[1]), terms.dtype)
        half[self._pairs] = terms / 2
        return self.tensor_gradient_at(geometry, half + half.swapaxes(0, 1), out)

    def tensor_gradient_at(
        self, geometry: Geometry, tensor: Array, out: Array | None = None
    ) -> Array:
        """The same for a whole tensor, (dimensions, dimensions, n or 1)."""
        return self._dipole.mixed(self._dipole.field.quadrupole_gradient(geometry, tensor), out)
