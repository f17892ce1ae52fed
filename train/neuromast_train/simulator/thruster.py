"""The flow of the vehicle's own thruster."""

import numpy as np

from neuromast.arrays import Array
from neuromast.rig import Rig

# The thruster sits this share of the array's length behind it.
BEHIND = 0.3
# The push and the side force of its blades, a quarter turn apart, and its second harmonic.
SIDE_FORCE, HARMONIC = 0.3, 0.2


def thruster_flow(rig: Rig, time: Array, hertz: float, strength: float) -> Array:
    """Readings (n, channels) at these ticks. `strength` is its dipole moment, in m⁴/s.

    Its pattern across the channels is the same at every blade rate `hertz`.
    """
    low, high = rig.ports.min(axis=0), rig.ports.max(axis=0)
    place = (low + high) / 2
    place[0] = low[0] - BEHIND * np.linalg.norm(high - low)
    if hull := rig.surroundings.hull:
        place[0] = min(place[0], hull.extent[0, 0] - hull.radius)
    push, side = rig.response().basis(place[:, None])[:2, :, 0]
    flow = np.zeros((len(time), len(rig.channels)))
    for frequency, size in ((hertz, 1.0), (2 * hertz, HARMONIC)):
        if frequency < rig.sample_rate / 2:
            amplitude = size * strength * (push + 1j * SIDE_FORCE * side) * rig.transfer(frequency)
            flow += (np.exp(2j * np.pi * frequency * time[:, None]) * amplitude).real
    return flow
