"""From evidence to the own velocity of each fix, whatever method locates the source."""

from functools import lru_cache

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes
from neuromast.own_velocity.fit import BernoulliFit, LinearFit, MotionFit, VelocityEstimate
from neuromast.own_velocity.models import VELOCITY_DRIFT, models_of, vehicle_axes
from neuromast.rig import Rig

REMEMBERED_FITS = 64
# Offsets also drift together, as with temperature, which no residual shows.
SHARED_DRIFT = VELOCITY_DRIFT**2 * np.eye(3)


class OwnVelocity:
    """It is false for a rig that cannot tell."""

    def __init__(self, rig: Rig) -> None:
        self._models, self._axes = models_of(rig), vehicle_axes(rig)
        self._turned, self._from_values = any(rig.mount.rotation), rig.source.reads_offsets
        self._fit = lru_cache(REMEMBERED_FITS)(self._make_fit)

    def __bool__(self) -> bool:
        return bool(self._models)

    def add(self, fixes: Fixes, evidence: Evidence) -> Fixes:
        """Fill in the fixes that a method made of this evidence, and return them."""
        means = evidence.values if self._from_values else evidence.means
        if means is None or not self._models or not len(evidence):
            return fixes
        velocity, covariance = self.estimate(means, evidence.faults, evidence.noise)
        if len(fixes) != len(evidence):
            rows = np.searchsorted(evidence.time, fixes.time)
            velocity, covariance = velocity[rows], covariance[rows]
        fixes.own_velocity, fixes.own_covariance = velocity, covariance
        return fixes

    def estimate(self, means: Array, faults: Array, noise: Array | None = None) -> VelocityEstimate:
        """In the array's frame, for (n, channels) of each. NaN where no channel works."""
        parts = [self._of_kind(kind, means, faults, noise) for kind in range(len(self._models))]
        velocity, covariance = parts[0] if len(parts) == 1 else _fused(*parts)
        if self._turned:
            velocity, covariance = velocity @ self._axes.T, self._axes @ covariance @ self._axes.T
        return VelocityEstimate(velocity, covariance + SHARED_DRIFT)

    def _of_kind(
        self, kind: int, means: Array, faults: Array, noise: Array | None
    ) -> VelocityEstimate:
        estimate, outliers = self._grouped(kind, means, faults, noise)
        if np.count_nonzero(outliers):
            # Two channels that the fit cannot tell apart both stay in.
            rows = outliers.sum(axis=1) == 1
            noise = None if noise is None else noise[rows]
            again, _ = self._grouped(kind, means[rows], (faults | outliers)[rows], noise)
            estimate.velocity[rows], estimate.covariance[rows] = again
        return estimate

    def _grouped(
        self, kind: int, means: Array, faults: Array, noise: Array | None
    ) -> tuple[VelocityEstimate, Array]:
        """One fit for the rows of each set of working channels."""
        channels = self._models[kind].channels
        if len(means) and not np.count_nonzero(faults):
            return self._fit(kind, channels.tobytes())(means, noise)
        velocity, covariance = np.full((len(means), 3), np.nan), np.full((len(means), 3, 3), np.nan)
        outliers = np.zeros(faults.shape, bool)
        masks, groups = np.unique(channels & (faults == 0), axis=0, return_inverse=True)
        for number in np.flatnonzero(masks.any(axis=1)):
            rows, fit = groups.ravel() == number, self._fit(kind, masks[number].tobytes())
            found = fit(means[rows], None if noise is None else noise[rows])
            (velocity[rows], covariance[rows]), outliers[rows] = found
        return VelocityEstimate(velocity, covariance), outliers

    def _make_fit(self, kind: int, working: bytes) -> MotionFit:
        model = self._models[kind]
        return (BernoulliFit if model.is_quadratic else LinearFit)(
            model, np.frombuffer(working, bool)
        )


def _fused(flow: VelocityEstimate, pressure: VelocityEstimate) -> VelocityEstimate:
    """By Kalman's update. The velocity sensors also tell whether the vehicle goes astern."""
    known = [np.isfinite(part.velocity[:, :1]) for part in (flow, pressure)]
    both = (known[0] & known[1])[..., None]
    inverse = np.linalg.inv(np.where(both, flow.covariance + pressure.covariance, np.eye(3)))
    agreement = flow.velocity[:, None] @ inverse @ pressure.velocity[..., None]
    surprise = np.where(agreement[:, 0] < 0, -1, 1) * pressure.velocity - flow.velocity
    gain = flow.covariance @ inverse
    fused = flow.velocity + (gain @ surprise[..., None])[..., 0], gain @ pressure.covariance
    velocity = np.where(known[0], flow.velocity, pressure.velocity)
    covariance = np.where(known[0][..., None], flow.covariance, pressure.covariance)
    symmetric = (fused[1] + fused[1].swapaxes(1, 2)) / 2
    return VelocityEstimate(
        np.where(both[:, 0], fused[0], velocity), np.where(both, symmetric, covariance)
    )
