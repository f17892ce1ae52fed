"""What a rig would read at the known places, if its sensors and surroundings were otherwise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.physics.boundaries import Boundary, mirror_images, paired_axes
from neuromast.physics.response import Response
from neuromast.physics.surroundings import Surroundings

# Reflections across the narrowest pair of planes, and across any other pair.
ORDERS = (12, 2)
BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class Corrections:
    """How the real array differs from its rig."""

    gains: Array
    """Factors on the rig's gains, (channels,)."""
    lags: Array
    """Added to the rig's lags, (channels,)."""
    turns: Array
    """Rotation vectors in the array's frame, (sensors, 3)."""
    shift: Array
    """Where the array's origin lies in the frame of the truth, (3,)."""
    planes: tuple[Boundary, ...]
    """In the array's frame: first the rig's own boundaries, then any that it omits."""

    @classmethod
    def none(cls, rig: Rig) -> "Corrections":
        count, turns = len(rig.channels), np.zeros((len(rig.sensors), 3))
        return cls(np.ones(count), np.zeros(count), turns, np.zeros(3), rig.surroundings.boundaries)

    @property
    def factors(self) -> Array:
        return self.gains * np.exp(-1j * self.lags)

    @property
    def vector(self) -> Array:
        levels = [plane.level for plane in self.planes]
        return np.concatenate([self.gains, self.lags, self.turns.ravel(), self.shift, levels])

    def with_vector(self, vector: Array) -> "Corrections":
        sizes = np.cumsum([len(self.gains), len(self.lags), self.turns.size, 3])
        gains, lags, turns, shift, levels = np.split(vector, sizes)
        planes = (p._replace(level=float(v)) for p, v in zip(self.planes, levels, strict=True))
        return Corrections(gains, lags, turns.reshape(-1, 3), shift, tuple(planes))

    @property
    def terms(self) -> Array:
        """The name of the term that each entry of `vector` belongs to."""
        names = ["gains"] * len(self.gains) + ["lags"] * len(self.lags)
        names += ["rotations"] * self.turns.size + ["shift"] * 3
        return np.array(names + [plane_term(plane) for plane in self.planes])


def plane_term(plane: Boundary) -> str:
    return f"{plane.kind} on the {'+-'[plane.side > 0]}{'xyz'[plane.axis]} side"


class FlowModel:
    """The boundaries act by mirroring the source, so that moving one needs no new solution."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.owners = rig, rig.sensor_masks.argmax(axis=0)
        self._open = replace(rig, surroundings=Surroundings((), rig.surroundings.hull))
        self._stated = self._open.response()
        region = np.pad(rig.bounds, ((0, 0), (0, 3 - rig.dimensions)))
        hull = rig.surroundings.hull
        solid = np.vstack([rig.ports, hull.extent + np.c_[[-1e-3, 1e-3]]]) if hull else rig.ports
        self._region, self._solid = region, np.array([solid.min(axis=0), solid.max(axis=0)])
        self.size = float(np.linalg.norm(np.ptp(np.vstack([region, rig.ports]), axis=0)))

    def nearest_level(self, plane: Boundary, shift: Array) -> float:
        """A plane may touch the array and the region, but not cut them."""
        end = int(plane.side < 0)
        limits = self._solid[end, plane.axis], self._region[end, plane.axis] - shift[plane.axis]
        # A plane region has no thickness, and so no side for the water to be on.
        gap = 1e-3 * (plane.axis >= self.rig.dimensions)
        return float(min(limits) - gap if plane.side > 0 else max(limits) + gap)

    def confined(self, state: Corrections) -> Corrections:
        planes = []
        for plane in state.planes:
            limit = self.nearest_level(plane, state.shift)
            planes.append(
                plane._replace(level=(min if plane.side > 0 else max)(plane.level, limit))
            )
        return replace(state, planes=tuple(planes))

    def axes(self, state: Corrections) -> Array:
        return Rotation.from_rotvec(state.turns[self.owners]).apply(self.rig.axes)

    def basis(self, state: Corrections, places: Array) -> Array:
        """Readings per unit moment, before gains and lags, (n, channels, 3)."""
        if not state.turns.any():
            return self._among_planes(self._stated, state, places)
        axes = np.where(self.rig.pressure[:, None], [1, 0, 0], self.axes(state))
        return np.einsum("ca,ancd->ncd", axes, self.components(state, places))

    def exact_basis(self, state: Corrections, places: Array) -> Array:
        """As `basis`, with the hull and the planes solved together, which takes about a second."""
        surroundings = Surroundings(state.planes, self.rig.surroundings.hull)
        rig = replace(self.rig, surroundings=surroundings).with_channels(axis=self.axes(state))
        return rig.response().basis((places - state.shift).T).T

    def components(self, state: Corrections, places: Array) -> Array:
        """The same for sensors that point along x, y and z, (3, n, channels, 3)."""
        return np.stack([self._among_planes(each, state, places) for each in self._along_axes])

    @cached_property
    def _along_axes(self) -> list[Response]:
        axes = np.eye(3)[:, None] * ~self.rig.pressure[:, None]
        return [self._open.with_channels(axis=axis).response() for axis in axes]

    def _among_planes(self, response: Response, state: Corrections, places: Array) -> Array:
        widths = np.ptp(Surroundings(state.planes).box, axis=0)
        paired = paired_axes(state.planes)
        damping = [p.axis for p in state.planes if p.kind == "surface" and p.axis in paired]
        orders = np.full(3, ORDERS[1] if damping else ORDERS[0] // max(1, len(paired) - 1))
        orders[min(damping or range(3), key=lambda axis: widths[axis])] = ORDERS[0]
        images = mirror_images(state.planes, orders.tolist())
        total = np.zeros((len(places), response.channels, 3))
        step = max(1, BLOCK_VALUES // total.size)
        for first in range(0, len(images.weights), step):
            some = images.take(slice(first, first + step))
            basis = response.basis(some.of_points(places - state.shift).reshape(-1, 3).T)
            basis = basis.reshape(3, response.channels, -1, len(places))
            total += np.einsum("dcin,id->ncd", basis, some.flips * some.weights[:, None])
        return total
