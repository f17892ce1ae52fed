"""The Cramér-Rao limit for a sphere that passes pressure sensors, which are not linear in it.

One fix interval shows too little of such a body, so the limit is that of a stretch of its path:
straight, along the skin, against the vehicle, and twice as long as its distance from the skin. Its
place is unknown, and its velocity and volume are known to a half. The background's patterns are
unknown too, and each changes evenly along the stretch.
"""

import numpy as np

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.own_velocity.models import vehicle_axes
from neuromast.physics.background import orthonormal
from neuromast.physics.dipole import dipole_moment
from neuromast.rig.response import port_flow, port_response
from neuromast_train.simulator.sensors import simulated_noise

# Shares of the stretch at which it is sampled.
INSTANTS = np.array([-0.4, -0.2, 0, 0.2, 0.4])
# Beyond this, offsets and the vehicle's manoeuvres would drift through the stretch.
LONGEST_SECONDS = 1.0
PRIOR_SHARE = 0.5
STEP = 1e-5


def passing_bound(rig: Rig, places: Array, radius: float, speed: float) -> tuple[Array, Array]:
    """The signal's power in noise variances, (n,), and the least covariance, (n, d, d).

    `places` is (n, 3), and `speed` is the sphere's through the water.
    """
    ndim, hull, forward = rig.dimensions, rig.surroundings.hull, vehicle_axes(rig)[:, 0]
    own = np.mean(rig.stated_background.speed or 0.0) * forward
    sensors = rig.ports[np.linalg.norm(places[:, None] - rig.ports, axis=2).argmin(axis=1)]
    outward = places - (hull.nearest(places) if hull else sensors)
    gaps = np.linalg.norm(outward, axis=1, keepdims=True)
    # The small sideways part gives a heading where the skin faces straight ahead.
    headings = -forward + [0, 1e-3, 0]
    headings = headings - outward * (outward @ headings)[:, None] / gaps**2 * (hull is not None)
    headings[:, ndim:] = 0
    velocities = speed * headings / np.linalg.norm(headings, axis=1, keepdims=True)
    seconds = 2 * gaps / np.linalg.norm(velocities - own, axis=1, keepdims=True)
    seconds = np.minimum(seconds, LONGEST_SECONDS)
    flow, at_ports, at_channels = port_flow(rig), port_response(rig), rig.response()
    weights = rig.enabled / simulated_noise(rig)
    background = orthonormal(np.kron([1 + 0 * INSTANTS, INSTANTS], rig.background * weights))

    def whitened(unknowns: Array) -> Array:
        """For rows of place, velocity and volume over the assumed one: (n, instants × channels)."""
        place, velocity, volume = np.split(unknowns.repeat(len(INSTANTS), axis=0), [3, 6], axis=1)
        path = (place + (velocity - own) * (seconds * INSTANTS).reshape(-1, 1)).T
        moment = (dipole_moment(radius, velocity) * volume).T
        slopes = at_ports.jacobian(path, moment).reshape(6, -1, 4, len(place))
        stirred = (slopes[:3, :, :3] * moment[:, None, None]).sum(axis=0)
        rate = (slopes[3:, :, 3] * (velocity - own).T[:, None]).sum(axis=0)
        motion = np.r_[own, 0, 0, 0][:, None]
        readings = flow.pressure(motion, 0 * motion, stirred, rate) - flow.pressure(
            motion, 0 * motion
        )
        if not rig.pressure.all():
            readings[~rig.pressure] = at_channels.readings(path, moment)[~rig.pressure]
        readings = (readings.T * weights).reshape(len(unknowns), -1)
        readings -= readings @ background.T @ background
        return readings * np.sqrt(seconds * rig.sample_rate / len(INSTANTS))

    truth = np.c_[places, velocities, np.ones(len(places))]
    signal, steps = whitened(truth), STEP * np.eye(7)[[*range(ndim), *range(3, 3 + ndim), 6]]
    jacobian = np.stack([(whitened(truth + step) - signal) / STEP for step in steps], axis=1)
    # The place's prior is far wider than any answer, and only keeps the inverse finite.
    priors = np.r_[np.repeat([100.0, PRIOR_SHARE * speed], ndim), PRIOR_SHARE]
    information = jacobian @ jacobian.swapaxes(1, 2) + np.diag(priors**-2)
    return (signal**2).sum(axis=1), np.linalg.inv(information)[:, :ndim, :ndim]
