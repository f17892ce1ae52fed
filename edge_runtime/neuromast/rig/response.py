"""Build a rig's sensor model. This is the one place that turns sensors into taps."""

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.physics.boundaries import mirror_images
from neuromast.physics.compression import TOLERANCE
from neuromast.physics.dipole import Taps
from neuromast.physics.own_motion import PortFlow, rigid_velocity
from neuromast.physics.response import PressurePorts, Response
from neuromast.rig.description import Description
from neuromast.rig.solutions import Site, Solution, Solutions


def build_response(
    rig: Description, dimensions: int, dtype: DTypeLike, weights: Array, region_only: bool
) -> Response:
    """`weights` multiply the channels."""
    taps, signs = channel_taps(rig)
    omega, is_port = 2 * np.pi * rig.source.nominal_frequency, taps.potential > 0
    ports = None
    if is_port.any():
        places = taps.positions[is_port].repeat(3, axis=0)
        flow = Taps.of_velocity(places, np.tile(np.eye(3), (is_port.sum(), 1)))
        densities = rig.density * weights[:, None] * signs[:, is_port]
        ports = PressurePorts(
            omega, densities, lambda: Response(*_surround(rig, flow, None), dimensions, dtype)
        )
    gains = weights * np.where(rig.pressure, rig.density * omega, 1)
    differential = len(is_port) > len(gains)
    surrounded, mix = _surround(rig, taps, signs if differential else None, gains, region_only)
    return Response(surrounded, mix, dimensions, dtype, ports, _own_count(rig, taps, region_only))


def channel_taps(rig: Description) -> tuple[Taps, Array]:
    """A tap for each channel and each reference port, and their signs in the channels."""
    differential = [k for k, channel in enumerate(rig.channels) if channel.reference]
    owners = np.r_[np.arange(len(rig.channels)), differential].astype(int)
    references = np.reshape([rig.channels[k].reference for k in differential], (-1, 3))
    positions = rig.surroundings.onto_water(np.concatenate([rig.positions, references]))
    signs = (np.arange(len(rig.channels))[:, None] == owners).astype(float)
    signs[:, len(rig.channels) :] *= -1
    return Taps(positions, rig.axes[owners], rig.pressure[owners].astype(float)), signs


def own_flow(rig: Description) -> Array:
    """See `Rig.own_flow`."""
    taps, signs = channel_taps(rig)
    # A sensor moves with the vehicle, so still water passes it the other way.
    flow = -signs @ np.c_[taps.axes, np.cross(taps.positions, taps.axes)]
    if rig.surroundings.hull:
        site, parts = site_of(rig, taps)
        flow += _solution(rig, site, signs @ parts).own_flow
    return flow


def port_flow(rig: Description) -> PortFlow:
    """The vehicle's own flow at each pressure port, with any hull and boundaries."""
    taps, signs = channel_taps(rig)
    places, signs = taps.positions[taps.potential > 0], signs[:, taps.potential > 0]
    flow = np.zeros((len(places), 4, 6))
    if rig.surroundings.hull and len(places):
        site, parts = site_of(rig, Taps.of_flow(places))
        flow = (parts @ rig.solutions.own_flow(site)).reshape(flow.shape)
    return PortFlow(places, rig.density * signs, flow[:, :3] - rigid_velocity(places), flow[:, 3])


def port_response(rig: Description, dtype: DTypeLike = np.float64) -> Response:
    """A source's flow at the ports of `port_flow`: for each, u along x, y and z, and then φ."""
    taps = channel_taps(rig)[0]
    flow = Taps.of_flow(taps.positions[taps.potential > 0])
    return Response(*_surround(rig, flow, None), 3, dtype, None, _own_count(rig, flow, False))


def plane_responses(
    rig: Description, weights: Array, tolerance: float, dtype: DTypeLike
) -> list[Response]:
    """For each plane, how the weighted readings change if it lies `tolerance` metres off.

    That is the change in the sensors' first image. A plane is known to half of its gap from them.
    """
    taps, signs = channel_taps(rig)
    # A tap for each channel's own port, and then one for each reference, which most lack.
    ports = [np.arange(len(signs)), *([signs.argmin(axis=1)] if signs.min() < 0 else [])]
    omega = 2 * np.pi * rig.source.nominal_frequency
    gains = weights * np.where(rig.pressure, rig.density * omega, 1)
    parts = zip(ports, (gains, gains * signs.min(axis=1).clip(max=0)), strict=False)
    taps = Taps.join(*(taps.take(rows).scaled(gain) for rows, gain in parts))
    gaps = {plane: plane.clearance(taps.positions).min() for plane in rig.surroundings.boundaries}
    for plate in (plane for plane, gap in gaps.items() if gap <= 0):
        both = mirror_images([plate]).of_taps(taps)
        taps = Taps(taps.positions, *(np.add(*np.split(column, 2)) for column in both[1:]))
    responses = []
    for plane, gap in gaps.items():
        if gap > 0:
            shifts = min(tolerance, gap / 2) * np.array([0.5, -0.5])
            moved = (mirror_images([plane._replace(level=plane.level + k)]) for k in shifts)
            near, far = (images.take(slice(1, 2)).of_taps(taps) for images in moved)
            change = Taps.join(near, far.scaled(-np.ones(len(far.positions))))
            mix = np.tile(np.eye(len(signs)), 2 * len(ports))
            responses.append(Response(change, mix, rig.dimensions, dtype))
    return responses


def solution_error(rig: Description) -> float:
    """Of a hull's or a tank's model, as a share of the readings."""
    if not rig.surroundings.hull:
        return TOLERANCE * rig.surroundings.needs_solving
    taps, signs = channel_taps(rig)
    site, parts = site_of(rig, taps)
    return max(TOLERANCE, _solution(rig, site, signs @ parts).error)


def solve_surroundings(rig: Description) -> Solutions:
    """Every solution that running this rig can need."""
    for region_only in (True, False):
        build_response(rig, 3, np.float64, np.ones(len(rig.channels)), region_only)
    return rig.solutions


def site_of(rig: Description, taps: Taps) -> tuple[Site, Array]:
    """The rig's site, and the taps as sums of the flow at its ports, (taps, 4 × ports)."""
    # A part of a rig shares the whole one's solution.
    known = channel_taps(rig.whole)[0].positions if rig.whole else channel_taps(rig)[0].positions
    ports, places = np.unique(
        np.concatenate([taps.positions, known]).round(9) + 0.0, axis=0, return_inverse=True
    )
    count = len(taps.positions)
    parts = np.zeros((count, len(ports), 4))
    parts[np.arange(count), places.ravel()[:count]] = np.c_[taps.axes, taps.potential]
    site = Site(rig.surroundings, rig.region, tuple(map(tuple, ports.tolist())))
    return site, parts.reshape(count, -1)


def _surround(
    rig: Description,
    taps: Taps,
    signs: Array | None,
    gains: Array | None = None,
    region_only: bool = False,
) -> tuple[Taps, Array | None]:
    """The taps and the mix that give `gains` × `signs` @ `taps` in the rig's surroundings."""
    sums = np.eye(len(taps.positions)) if signs is None else signs
    gains = np.ones(len(sums)) if gains is None else gains
    if rig.surroundings.needs_solving:
        site, parts = site_of(rig, taps)
        if region_only:
            solution = _solution(rig, site, sums @ parts)
            return solution.taps, gains[:, None] * solution.mix
        solution = _solution(rig, site, None)
        return solution.taps, gains[:, None] * (sums @ parts @ solution.mix)
    taps = taps.scaled(gains @ sums)
    for plane in rig.surroundings.boundaries:
        both = mirror_images([plane]).of_taps(taps)
        if np.abs(plane.clearance(taps.positions)).max() > 0:
            taps = both
        else:
            # Sensors on the plane coincide with their images, which then cost nothing.
            axes, potential = (np.add(*np.split(column, 2)) for column in both[1:])
            taps = Taps(taps.positions, axes, potential)
    copies = len(taps.positions) // sums.shape[1]
    return taps, None if signs is None and copies == 1 else np.tile(np.abs(sums), copies)


def _own_count(rig: Description, taps: Taps, region_only: bool) -> int:
    """How many of the leading taps lie at the sensors."""
    if rig.surroundings.needs_solving and not region_only:
        return 4 * len(site_of(rig, taps)[0].ports)
    return len(taps.positions)


def _solution(rig: Description, site: Site, outputs: Array | None) -> Solution:
    try:
        return rig.solutions.get(site, outputs)
    except NeuromastError as error:
        raise NeuromastError(f"{rig.origin}: {error}") from None
