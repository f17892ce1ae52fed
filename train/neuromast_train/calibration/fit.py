"""Fit each channel's gain and each sensor's rotation to sources at known places.

Each sighting's moment is solved exactly for every trial, so neither strength nor direction has to
be known. Weak priors hold what the data leave open at the rig's own values.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from neuromast import Rig
from neuromast.arrays import Array
from neuromast_train.calibration.readings import Sightings

GAIN_PRIOR = 2.0
ROTATION_PRIOR = 0.5
# Errors in the stated places, and the sphere's swing, as a share of a sighting's largest value.
MODEL_ERROR = 0.003
SIGN_ROUNDS = 20
# Signal over noise power, summed over sightings, that fixes a gain to 1%.
WELL_MEASURED = 1e4


@dataclass(frozen=True)
class Corrections:
    """Changes to the rig, each with its standard error."""

    gains: Array
    """Factors on the rig's gains, (channels,)."""
    gain_errors: Array
    turns: Array
    """Rotation vectors in the array's frame, (sensors, 3)."""
    turn_errors: Array
    scale_known: bool
    misfit: float
    """Median share of a sighting's signal that neither the fit nor the noise explains."""


class _Model:
    def __init__(self, rig: Rig, sightings: Sightings, noise: Array) -> None:
        self.rig, self.channels = rig, len(rig.channels)
        self.owners = rig.sensor_masks.argmax(axis=0)
        self.values = np.nan_to_num(sightings.values)
        sizes = np.abs(self.values)
        largest = sum(kind * sizes[:, kind].max(axis=1, keepdims=True) for kind in rig.kinds)
        self.weights = np.isfinite(sightings.values) / np.hypot(noise, MODEL_ERROR * largest)
        power = np.maximum(((self.values * self.weights) ** 2 - 2).sum(axis=0), 1e-9)
        influence = power / (power + WELL_MEASURED)
        self.influence = influence / influence.sum()
        """Each channel's share in the gains' mean: none if it felt no source."""

        azimuth = sightings.truth[:, 3]
        self.aimed = np.isfinite(azimuth)
        # Columns: the directions that each moment may have. A known azimuth rules one out.
        directions = np.tile(np.eye(3, rig.dimensions), (len(azimuth), 1, 1))
        directions[self.aimed, 0, 0] = np.cos(azimuth[self.aimed])
        directions[self.aimed, 1, 0] = np.sin(azimuth[self.aimed])
        directions[self.aimed, :, 1] = 0
        # A velocity channel is modelled along all three axes, so that any turn of it is a sum.
        axes = np.eye(3)[:, None] * ~rig.pressure[:, None]
        responses = (rig.with_channels(axis=axis).response() for axis in axes)
        tensor = np.stack([each.basis(sightings.truth[:, :3].T).T for each in responses], axis=2)
        self.flows = tensor @ directions[:, None]

    def predict(self, gains: Array, turns: Array) -> tuple[Array, Array]:
        """The flow along the turned axes, (n, channels), and the moments that fit best."""
        axes = Rotation.from_rotvec(turns[self.owners]).apply(self.rig.axes)
        axes[self.rig.pressure] = 1, 0, 0
        basis = np.einsum("ca,ncad->ncd", axes, self.flows, optimize=True)
        design = basis * (gains * self.weights)[..., None]
        normal = design.swapaxes(1, 2) @ design
        normal += np.eye(normal.shape[1]) * 1e-12 * normal.max(axis=(1, 2), keepdims=True)
        moments = np.linalg.solve(
            normal, design.swapaxes(1, 2) @ (self.values * self.weights)[..., None]
        )
        return (basis @ moments)[..., 0], moments[..., 0]

    def split(self, parameters: Array) -> tuple[Array, Array]:
        return parameters[: self.channels], parameters[self.channels :].reshape(-1, 3)

    def residuals(self, parameters: Array) -> Array:
        gains, turns = self.split(parameters)
        misses = (gains * self.predict(gains, turns)[0] - self.values) * self.weights
        # The moments can absorb a common factor, so the gains' mean size is pinned.
        common = (np.abs(gains) @ self.influence - 1) * 1e3
        priors = (np.abs(gains) - 1) / GAIN_PRIOR, turns.ravel() / ROTATION_PRIOR
        return np.concatenate([misses.ravel(), *priors, [common]])


def fit_corrections(rig: Rig, sightings: Sightings, noise: Array) -> Corrections:
    """`noise` is that of the sightings' values, per channel."""
    model = _Model(rig, sightings, noise)
    gains, turns = np.ones(model.channels), np.zeros((model.owners.max() + 1, 3))
    # Alternating linear fits find the signs, which a descent could not change.
    for _ in range(SIGN_ROUNDS):
        flow = model.predict(gains, turns)[0] * model.weights
        gains = ((flow * model.values * model.weights).sum(axis=0) + 1) / (
            (flow**2).sum(axis=0) + 1
        )
        gains /= np.abs(gains) @ model.influence
    result = least_squares(model.residuals, np.r_[gains, turns.ravel()], max_nfev=30)
    gains, turns = model.split(result.x)
    flow, moments = model.predict(gains, turns)

    taken = np.count_nonzero(moments) + 2 * model.channels
    degrees_of_freedom = max(np.count_nonzero(model.weights) - taken, 1)
    covariance = np.linalg.inv(result.jac.T @ result.jac) * max(
        1, 2 * result.cost / degrees_of_freedom
    )
    gain_errors, turn_errors = model.split(np.sqrt(np.abs(covariance.diagonal())))

    power = ((model.values * model.weights) ** 2).sum(axis=1)
    missed = (((gains * flow - model.values) * model.weights) ** 2).sum(axis=1)
    excess = np.maximum(missed - np.count_nonzero(model.weights, axis=1), 0)
    told = sightings.signed & model.aimed
    factor = np.sign(np.sign(moments[told, 0] if told.any() else gains).sum()) or 1.0
    if sightings.strength is not None:
        sizes = np.linalg.norm(moments, axis=1) / sightings.strength
        factor *= np.average(sizes, weights=power)
    else:
        factor /= np.median(np.abs(gains[rig.enabled]))
    misfit = float(np.median(np.sqrt(excess / power)))
    return Corrections(
        gains * factor, gain_errors, turns, turn_errors, sightings.strength is not None, misfit
    )
