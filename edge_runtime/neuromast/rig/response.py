"""Build a rig's sensor model. This is the one place that turns sensors into taps."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.physics.dipole import Taps
from neuromast.physics.response import PressurePorts, Response

if TYPE_CHECKING:
    from neuromast.rig.model import Rig


def build_response(rig: "Rig", dimensions: int, dtype: DTypeLike, weights: Array) -> Response:
    """`weights` multiply the channels."""
    differential = [k for k, channel in enumerate(rig.channels) if channel.reference]
    owners = np.r_[np.arange(len(rig.channels)), differential].astype(int)
    references = np.reshape([rig.channels[k].reference for k in differential], (-1, 3))
    positions = np.concatenate([rig.positions, references])
    # A reference port counts with a minus sign.
    signs = (np.arange(len(rig.channels))[:, None] == owners) * weights[:, None]
    signs[:, len(rig.channels) :] *= -1

    omega, is_port = 2 * np.pi * rig.source.nominal_frequency, rig.pressure[owners]
    taps = Taps(positions, rig.axes[owners], rig.density * omega * is_port)
    ports = None
    if is_port.any():
        places = positions[is_port].repeat(3, axis=0)
        flow = Taps.of_velocity(places, np.tile(np.eye(3), (is_port.sum(), 1)))
        densities = rig.density * signs[:, is_port]
        ports = PressurePorts(omega, densities, lambda: Response(flow, None, dimensions, dtype))
    if differential:
        return Response(taps, signs, dimensions, dtype, ports)
    return Response(taps.scaled(weights), None, dimensions, dtype, ports)
