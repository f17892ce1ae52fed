"""What every channel reads for a source, and how that changes with the source's position.

    channels = mix @ taps(position) @ moment

A tap is the potential, or the velocity along an axis, at one point in free water. `mix` is a
constant matrix. `Rig.response` builds both, and nothing else needs to know them.

multipoles.py gives other sources the same taps. Positions and moments are
(dimensions, n), in m and m⁴/s. Readings are (channels, n).
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.physics.dipole import DipoleField, Geometry, Taps
from neuromast.physics.linalg import dot

# Taps times sources per pass, few enough to stay in the processor's cache.
BLOCK_VALUES = 2**15
FEWEST_PER_BLOCK = 16


class PressurePorts(NamedTuple):
    """What Bernoulli's equation needs beyond the linear model."""

    angular_frequency: float
    """The ω of the pressure channels' linear model, which is ρωφ."""
    densities: Array
    """(channels, ports): ρ at a channel's own port, −ρ at its reference, and 0 elsewhere."""
    velocity: Callable[[], "Response"]
    """Makes the response of the x, y and z velocity at each port, in that order."""


class Response:
    """The sensor model of one array, in one floating-point type."""

    def __init__(
        self,
        taps: Taps,
        mix: Array | None = None,
        dimensions: int = 3,
        dtype: DTypeLike = np.float64,
        ports: PressurePorts | None = None,
        own_taps: int | None = None,
    ) -> None:
        """`mix` is (channels, taps). None stands for the identity, and costs nothing.

        The first `own_taps` lie at the sensors. The rest stand for boundaries and a hull.
        """
        self.dimensions, self.dtype = dimensions, np.dtype(dtype)
        self.terms = dimensions
        """The coefficients of a dipole: its moment."""
        self.channels = len(taps.positions if mix is None else mix)
        self._taps, self._ports = taps, ports
        self.field = DipoleField(taps, dimensions, dtype)
        self._mix = None if mix is None else mix.astype(dtype)
        self.own_taps = own_taps or len(taps.positions)
        self.block = max(FEWEST_PER_BLOCK, BLOCK_VALUES // len(taps.positions))
        """How many sources to take at once."""
        # Mirror images only add up, which for many channels is far quicker than a product.
        self._adds_images = mix is not None and np.array_equal(
            mix, np.tile(np.eye(self.channels), mix.shape[1] // self.channels)
        )

    @classmethod
    def in_free_water(
        cls, positions: Array, axes: Array, dimensions: int = 3, dtype: DTypeLike = np.float64
    ) -> "Response":
        """Of ideal velocity sensors, for the published methods that are defined on those."""
        return cls(Taps.of_velocity(positions, axes), None, dimensions, dtype)

    def tables(self) -> tuple[Taps, Array | None]:
        """The taps and the mix, for the firmware's copy of this model."""
        return self._taps, self._mix

    def basis(self, source: Array, core: float = 0.0) -> Array:
        """Readings per unit moment, (dimensions, channels, n).

        Within `core` metres of the source, the field stops growing.
        """
        return self._in_blocks(lambda at: self.basis_at(self._geometry(at, core)), source)

    def readings(self, source: Array, moment: Array, core: float = 0.0) -> Array:
        """The signed amplitudes of a vibrating source, or the flow of a moving one.

        Where the moment is m cos θ, a velocity channel reads its amplitude times cos θ, and a
        pressure channel its amplitude times sin θ. For a moving source's pressure, see `passing`.
        """
        return dot(self.basis(source, core), moment.astype(self.dtype, copy=False)[:, None])

    def jacobian(self, source: Array, moment: Array, core: float = 0.0) -> Array:
        """The readings' derivatives by the moment, then by position: (unknowns, channels, n)."""

        def of_block(source: Array, moment: Array) -> Array:
            geometry = self._geometry(source, core)
            return np.concatenate([self.basis_at(geometry), self.gradient_at(geometry, moment)])

        return self._in_blocks(of_block, source, moment)

    def passing(
        self, source: Array, moment: Array, velocity: Array, moment_rate: Array, core: float = 0.0
    ) -> Array:
        """What the channels read at one instant, for a source in any motion through still water.

        Pressure follows the unsteady Bernoulli equation, p = −ρ (∂φ/∂t + |∇φ|²/2). `velocity` is
        the source's, in m/s, and `moment_rate` is the moment's derivative by time.
        """
        if self._ports is None:
            return self.readings(source, moment, core)
        basis, gradient = np.split(self.jacobian(source, moment, core), 2)
        rate = dot(basis, moment_rate[:, None]) + dot(gradient, velocity[:, None])
        flow = self._port_velocity.readings(source, moment, core).reshape(-1, 3, source.shape[1])
        dynamic = self._ports.densities @ (flow * flow).sum(axis=1) / 2
        pressure = -rate / self._ports.angular_frequency - dynamic
        is_pressure = self._ports.densities.any(axis=1, keepdims=True)
        return np.where(is_pressure, pressure, dot(basis, moment[:, None]))

    # The solvers' steps share one geometry between the basis and the gradient.

    def geometry(self, source: Array) -> Geometry:
        """What `basis_at` and `gradient_at` need of these positions. Callers only pass it on."""
        return self.field.geometry(source)

    def basis_at(self, geometry: Geometry, out: Array | None = None) -> Array:
        if self._mix is None:
            return self.field.basis(geometry, out)
        return self.mixed(self.field.basis(geometry), out)

    def gradient_at(self, geometry: Geometry, moment: Array, out: Array | None = None) -> Array:
        """The readings' derivative by the source's position, (dimensions, channels, n)."""
        if self._mix is None:
            return self.field.gradient(geometry, moment, out)
        return self.mixed(self.field.gradient(geometry, moment), out)

    def inverse_range_squared(self, geometry: Geometry) -> Array:
        """1/distance² from each source to the array, (n,)."""
        return np.maximum.reduce(geometry.inverse_square[: self.own_taps])

    def mixed(self, values: Array, out: Array | None) -> Array:
        """From the taps' values to the channels', (k, channels, n)."""
        if self._mix is None:
            return values if out is None else np.positive(values, out)
        if self._adds_images:
            return np.add.reduce(
                values.reshape(len(values), -1, self.channels, values.shape[2]), 1, out=out
            )
        return np.matmul(self._mix, values, out=out)

    def _in_blocks(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """Memory then grows with the channels, and not with the taps."""
        count = arrays[0].shape[-1]
        if self._mix is None or count <= self.block:
            return function(*arrays)
        whole = np.broadcast_arrays(*arrays)
        blocks = (slice(first, first + self.block) for first in range(0, count, self.block))
        return np.concatenate([function(*(a[:, b] for a in whole)) for b in blocks], axis=-1)

    def _geometry(self, source: Array, core: float = 0.0) -> Geometry:
        geometry = self.field.geometry(source.astype(self.dtype, copy=False))
        if core:
            # A fitted tap may cancel much of its neighbour, so only a sensor's own is limited.
            own = geometry.inverse_cube[: None if self._adds_images else self.own_taps]
            np.minimum(own, core**-3, out=own)
        return geometry

    @cached_property
    def _port_velocity(self) -> "Response":
        assert self._ports is not None
        return self._ports.velocity()
