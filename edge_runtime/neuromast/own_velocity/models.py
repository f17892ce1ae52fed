"""What each kind of sensor reads of the vehicle's motion, as tables for the fit and the firmware.

Both models have six unknowns, each with a Gaussian prior about zero. The motion is that of the
sensors' mean position, along and about the vehicle's own axes.

- Velocity sensors read `table` @ (velocity, rate of turn).
- Pressure on a hull reads u² mᵀ `table` m, for the forward speed u and m = motion / u. The
  unknowns are u² and the last five of m. Unlike u, its square can be fitted through zero.
"""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.own_motion import GRAVITY, rigid_velocity
from neuromast.physics.rotation import rotation_matrix
from neuromast.rig import Rig
from neuromast.rig.response import port_flow

# One deviation of an offset since it was zeroed, in m/s and in Pa. The MS5837-02BA resolves 1.6 Pa.
VELOCITY_DRIFT, PRESSURE_DRIFT = 1e-3, 5.0
# The priors' deviations. They are wide, and matter only for what the sensors cannot feel.
SPEED = 3.0  # m/s
TURN_RATE = 1.0  # rad/s
SLIP = 0.5  # the tangent of a flow angle
CURVATURE = 0.4  # radians of turn per hull length travelled
ACCELERATION = 0.5  # m/s², and rad/s² about each axis
DEPTH = 1000.0  # m


class Model(NamedTuple):
    """Of one kind of sensor. The tables have a row for every channel of the rig."""

    channels: Array
    """A mask of those that take part."""
    deviations: Array
    """Of a mean's error from stated noise and drift, in m/s or Pa."""
    priors: Array
    """The deviations of the six unknowns."""
    nuisances: Array
    """(k, channels): patterns that are fitted beside the motion, each at one deviation."""
    table: Array
    """(channels, 6) for velocity sensors, and (channels, 6, 6) for pressure."""

    @property
    def is_quadratic(self) -> bool:
        return self.table.ndim == 3

    def scaled_table(self) -> Array:
        """For unknowns that are counted in their priors' deviations."""
        if not self.is_quadratic:
            return self.table * self.priors
        scales = np.r_[1, self.priors[1:]]
        return self.table * np.outer(scales, scales) * self.priors[0]

    def readings(self, motions: Array) -> Array:
        """Of steady motions (n, 6), (n, channels)."""
        if self.is_quadratic:
            return np.einsum("ni,cij,nj->nc", motions, self.table, motions)
        return motions @ self.table.T


def vehicle_axes(rig: Rig) -> Array:
    """Columns: the vehicle's forward, left and up in the array's frame."""
    return rotation_matrix(*rig.mount.rotation).T


def models_of(rig: Rig) -> list[Model]:
    """That of the velocity sensors and then that of pressure, as far as the rig has them."""
    models = []
    # A converter that cannot read a flow in both directions has a zero that the rig leaves out.
    zeroed = (rig.ranges[0] < rig.offsets) & (rig.offsets < rig.ranges[1])
    if (channels := rig.enabled & ~rig.pressure & zeroed).any():
        models.append(_velocity_model(rig, channels))
    # Without a hull the water passes undisturbed, and a steady motion changes no pressure.
    if (rig.enabled & rig.pressure).any() and (hull := rig.surroundings.hull):
        models.append(_pressure_model(rig, np.ptp(hull.extent, axis=0).max()))
    return models


def _velocity_model(rig: Rig, channels: Array) -> Model:
    return Model(
        channels,
        _deviations(rig, VELOCITY_DRIFT),
        np.repeat([SPEED, TURN_RATE], 3),
        np.empty((0, len(rig.channels))),
        _calibrated(rig, rig.own_flow @ _to_origin(rig)),
    )


def _pressure_model(rig: Rig, length: float) -> Model:
    flow, to_origin = port_flow(rig), _to_origin(rig)
    # Gravity may point anywhere, and a zeroing takes its pattern at that attitude into the offsets.
    places = flow.positions - flow.positions.mean(axis=0)
    static = GRAVITY * np.c_[np.full(len(places), DEPTH), places]
    potential = flow.potential @ to_origin
    patterns = np.c_[static, ACCELERATION * (potential - potential.mean(axis=0))]
    return Model(
        rig.enabled & rig.pressure,
        _deviations(rig, PRESSURE_DRIFT),
        np.r_[SPEED**2, SLIP, SLIP, np.full(3, CURVATURE / length)],
        (flow.densities @ patterns).T,
        _calibrated(rig, to_origin.T @ flow.quadratic_form() @ to_origin),
    )


def forward_readings(rig: Rig) -> Array:
    """What each channel reads per unit of its `own_bias`, at 1 m/s ahead."""
    return np.where(rig.pressure, rig.density / 2, 1)


def _calibrated(rig: Rig, table: Array) -> Array:
    gains, biases = np.transpose([(c.own_gain, c.own_bias) for c in rig.channels])
    rows = table.reshape(len(table), -1) * gains[:, None]
    rows[:, 0] += biases * forward_readings(rig)
    return rows.reshape(table.shape)


def _to_origin(rig: Rig) -> Array:
    """(6, 6): from the models' motion to that of the array's origin, in the array's frame."""
    centre = np.mean([sensor.position for sensor in rig.sensors], axis=0)
    shift = np.r_[rigid_velocity(-centre[None])[0], np.eye(6)[3:]]
    return shift @ np.kron(np.eye(2), vehicle_axes(rig))


def _deviations(rig: Rig, drift: float) -> Array:
    noise = np.zeros(len(rig.channels)) if rig.sample_noise is None else rig.sample_noise
    return np.sqrt(noise**2 / rig.window_samples + drift**2)
