"""What the channels feel of the dipoles in the tank, and of the array's own motion."""

import copy

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.response import Response
from neuromast.rig import Rig
from neuromast.rig.response import port_flow, port_response
from neuromast_train.simulator.tank.bodies import Body, MovingDipoles
from neuromast_train.simulator.tank.vehicle import Voyage

SKIN = 0.12
"""Dipoles fade out between twice and once this share of a hull's radius from its skin."""
HULL_DIPOLES = 24
REACH = 1.9
"""Dipoles further from the region's middle than so many times its length are left out."""


class Flow:
    """The field of many dipoles adds up, so it is kept linear until `felt` forms the pressure.

    A field has a row for each channel's velocity, then u, v, w and φ for each pressure port.
    """

    def __init__(self, rig: Rig) -> None:
        self._rig, self._velocity, self.rows = rig, ~rig.pressure, len(rig.channels)
        self._middle = np.pad(rig.bounds.mean(axis=0), (0, 3 - rig.dimensions))[:, None, None]
        self._reach = REACH * np.ptp(rig.bounds, axis=0).max()
        self._ports = port_flow(rig) if rig.pressure.any() else None
        self._parts: dict[int, tuple[Response, Array | None]] = {}
        if self._velocity.any():
            self._parts[0] = _unmixed(rig.response(weights=self._velocity * 1.0))
        if self._ports:
            self._parts[self.rows] = _unmixed(port_response(rig))
            self.rows += 4 * len(self._ports.positions)

    def with_axes(self, axes: Array) -> "Flow":
        other = copy.copy(self)
        if self._velocity.any():
            other._rig = rig = self._rig.with_channels(axis=axes)
            other._parts = self._parts | {0: _unmixed(rig.response(weights=self._velocity * 1.0))}
        return other

    def field(self, dipoles: MovingDipoles, core: float) -> Array:
        """Summed over the dipoles, (rows, times). Each stops growing at `core` from its centre."""
        # Dipoles fade where they are left out, since a sudden cut would be a spike of pressure.
        ranges = np.linalg.norm(dipoles.position - self._middle, axis=0)
        shares = np.clip(4 * (1 - ranges / self._reach), 0, 1)
        kept = dipoles.moment.any(axis=0) & (shares > 0)
        times, numbers = np.nonzero(kept.T)
        position, moment = (part[:, numbers, times].astype(np.float32) for part in dipoles)
        moment *= shares[numbers, times]
        if self._rig.surroundings:
            moment *= self._rig.in_water(position.T)
        if hull := self._rig.surroundings.hull:
            # The hull's solution fails at its skin.
            skin, (low, high) = SKIN * hull.radius, hull.extent
            near = ((low - 2 * skin < position.T) & (high + 2 * skin > position.T)).all(axis=1)
            moment[:, near] *= np.clip(hull.clearance(position.T[near]) / skin - 1, 0, 1)
        wet = moment.any(axis=0)
        times, position, moment = times[wet], position[:, wet], moment[:, wet]
        field = np.zeros((self.rows, kept.shape[1]))
        for first_row, (taps, mix) in self._parts.items():
            sums = np.zeros((taps.channels, kept.shape[1]))
            for start in range(0, len(times), taps.block):
                block = slice(start, start + taps.block)
                firsts = np.flatnonzero(np.diff(times[block], prepend=-1))
                each = taps.readings(position[:, block], moment[:, block], core)
                sums[:, times[block][firsts]] += np.add.reduceat(each, firsts, axis=1)
            sums = sums if mix is None else mix @ sums
            field[first_row : first_row + len(sums)] = sums
        return field

    def felt(self, field: Array, time: Array, voyage: Voyage | None) -> Array:
        """The dipoles' part of the readings, (channels, times), in m/s and Pa."""
        velocity, at_ports = np.split(field, [len(self._velocity)])
        if not self._ports:
            return velocity
        flow, potential = np.split(at_ports.reshape(-1, 4, len(time)), [3], axis=1)
        motion = voyage.motion if voyage else np.zeros((6, len(time)))
        rate = np.gradient(potential[:, 0], time, axis=1)
        both = self._ports.pressure(motion, 0 * motion, flow, rate)
        return velocity + both - self._ports.pressure(motion, 0 * motion)

    def stirred(self, position: Array, voyage: Voyage) -> Array:
        """The velocity that the hull's surge gives the water at a point for each time, (3, times).

        The spheroid that fills the hull's bounding box stands for it.
        """
        if not (hull := self._rig.surroundings.hull):
            return np.zeros(position.shape)
        length, *widths = np.ptp(hull.extent, axis=0)
        spheroid = Body(
            np.cbrt(length * np.prod(widths)) / 2, max(length / np.prod(widths) ** 0.5, 1)
        )
        offsets, volumes = spheroid.line(HULL_DIPOLES)
        along = np.eye(3)[:, :1]
        taps = Response.in_free_water(
            position.T.repeat(3, axis=0), np.tile(np.eye(3), (position.shape[1], 1))
        )
        each = taps.readings(
            hull.extent.mean(axis=0)[:, None] + along * offsets, along * volumes, min(widths) / 4
        )
        return each.sum(axis=1).reshape(-1, 3).T * voyage.motion[0]

    def own(self, time: Array, voyage: Voyage) -> Array:
        """What the channels read in empty water. The depth counts from that at the start."""
        readings = self._velocity[:, None] * (self._rig.own_flow @ voyage.motion)
        if self._ports:
            rate = np.gradient(voyage.motion, time, axis=1)
            readings += self._ports.pressure(voyage.motion, rate)
            readings += self._ports.static_pressure(-voyage.place[2], -voyage.attitude[:, 2].T)
        return readings


def _unmixed(response: Response) -> tuple[Response, Array | None]:
    """The bare taps and their mix, which is cheaper to apply once, to the sum of all dipoles."""
    taps, mix = response.tables()
    return Response(taps, dtype=np.float32, own_taps=response.own_taps), mix
