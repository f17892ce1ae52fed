"""Fit one model to the means of one set of working channels, by weighted least squares.

Readings are divided by `Model.deviations`, and each unknown by its prior's deviation. The
covariance is the fit's own, plus what further errors in the channels add through its gain matrix.
"""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.own_velocity.models import Model

# One deviation of a gain: each channel's own, and one more that all of them share.
GAIN_ERROR = 0.01
# The channels' variance is at least this many times what the residual shows. With 5 degrees of
# freedom, F(3, 5) asks for 2. The rest is for a source, which the fit partly absorbs.
RESIDUAL_WEIGHT = 4.0
# A channel is at fault, as a blocked port is, if its normalised residual (Baarda's w-test) passes
# this many deviations and holds this share of the whole, with this many degrees of freedom.
OUTLIER_SIGMAS, OUTLIER_SHARE, OUTLIER_FREEDOM = 5.0, 0.9, 3.5
# A channel whose leverage is within this of 1 is checked by no other.
LEAST_SPARE = 0.01
# Gauss-Newton begins at the best of these flow angles' tangents: ahead, and 45° off all round.
STARTS = np.r_[[[0, 0]], [[np.cos(k * np.pi / 4), np.sin(k * np.pi / 4)] for k in range(8)]]
STEPS = 3
LONGEST_STEP = 1.0  # in the priors' deviations
# In deviations: 5 bar between ports, or 100 m/s of flow. Past it rounding spoils the covariance.
LARGEST_READING = 1e5
# A fitted u² of z deviations is still as good as rest by the weight exp(−z² / REST_WIDTH).
REST_WIDTH = 8.0


class VelocityEstimate(NamedTuple):
    velocity: Array
    """(n, 3), along the vehicle's axes."""
    covariance: Array
    """(n, 3, 3)."""


def after_nuisances(model: Model, working: Array) -> Array:
    """The matrix that leaves of weighted readings what the nuisances' fit does not explain."""
    patterns = (model.nuisances / model.deviations)[:, working]
    basis = np.linalg.qr(np.r_[patterns.T, np.eye(len(patterns))])[0][: working.sum()]
    return np.eye(len(basis)) - basis @ basis.T


class MotionFit:
    def __init__(self, model: Model, working: Array) -> None:
        self._model, self._columns = model, np.flatnonzero(working)
        self._weights = 1 / model.deviations[working]
        self._leaves = after_nuisances(model, working)

    def __call__(self, means: Array, noise: Array | None) -> tuple[VelocityEstimate, Array]:
        """Also a mask of outliers. It, `means` and their measured `noise` are (n, channels)."""
        raise NotImplementedError

    def _linearised(self, jacobian: Array) -> tuple[Array, Array, Array]:
        """For (..., channels, 6): the covariance, the gain matrix, and 1 − each leverage."""
        left = self._leaves @ jacobian
        covariance = np.linalg.inv(jacobian.swapaxes(-1, -2) @ left + np.eye(6))
        gain = covariance @ left.swapaxes(-1, -2)
        spare = self._leaves.diagonal() - (left * gain.swapaxes(-1, -2)).sum(axis=-1)
        return covariance, gain, spare

    def _errors(
        self, data: Array, noise: Array | None, residual: Array, spare: Array
    ) -> tuple[Array, Array]:
        """Each working channel's variance beyond its unit weight, and the mask of outliers."""
        further = (GAIN_ERROR * data) ** 2
        if noise is not None:
            further += np.fmax((noise[:, self._columns] * self._weights) ** 2 - 1, 0)
        squares, expected = residual * residual, spare * (1 + further)
        misfit, freedom = squares.sum(axis=1, keepdims=True), spare.sum(axis=-1, keepdims=True)
        excess = RESIDUAL_WEIGHT * misfit - expected.sum(axis=1, keepdims=True)
        outliers = np.zeros((len(data), len(self._model.channels)), bool)
        threshold = np.maximum(OUTLIER_SIGMAS**2 * expected, OUTLIER_SHARE * misfit * spare)
        checked = (freedom > OUTLIER_FREEDOM) & (spare > LEAST_SPARE)
        outliers[:, self._columns] = (squares > threshold) & checked
        return further + np.maximum(excess, 0) / np.maximum(freedom, 1), outliers


class LinearFit(MotionFit):
    """Of velocity sensors. One gain matrix serves every fix."""

    def __init__(self, model: Model, working: Array) -> None:
        super().__init__(model, working)
        jacobian = model.scaled_table()[working] * self._weights[:, None]
        covariance, gain, self._spare = self._linearised(jacobian)
        self._residual = np.eye(len(jacobian)) - jacobian @ gain
        self._gain = (gain * model.priors[:, None])[:3].T
        self._spread = (self._gain[:, :, None] * self._gain[:, None]).reshape(-1, 9)
        self._covariance = covariance[:3, :3] * np.outer(model.priors[:3], model.priors[:3])

    def __call__(self, means: Array, noise: Array | None) -> tuple[VelocityEstimate, Array]:
        data = (means[:, self._columns] * self._weights).clip(-LARGEST_READING, LARGEST_READING)
        further, outliers = self._errors(data, noise, data @ self._residual, self._spare)
        velocity = data @ self._gain
        covariance = (further @ self._spread).reshape(-1, 3, 3) + self._covariance
        return VelocityEstimate(velocity, covariance + _outer(GAIN_ERROR * velocity)), outliers


class BernoulliFit(MotionFit):
    """Of pressure on a hull. A motion and its reverse read alike, so it is taken to be forward."""

    def __init__(self, model: Model, working: Array) -> None:
        super().__init__(model, working)
        forms = model.scaled_table()[working] * self._weights[:, None, None]
        self._forms = forms.reshape(-1, 6).T
        directions = np.c_[np.ones(len(STARTS)), STARTS / model.priors[1:3]]
        patterns = np.einsum("si,cij,sj->cs", directions, forms[:, :3, :3], directions)
        self._starts = self._leaves @ patterns
        self._start_powers = (self._starts * patterns).sum(axis=0) + 1
        depth = model.nuisances[0, working] * self._weights
        self._depth = depth / (np.linalg.norm(depth) or 1)

    def __call__(self, means: Array, noise: Array | None) -> tuple[VelocityEstimate, Array]:
        data = means[:, self._columns] * self._weights
        data -= (data @ self._depth)[:, None] * self._depth
        data = data.clip(-LARGEST_READING, LARGEST_READING)
        unknowns = self._start(data)
        for _ in range(STEPS):
            jacobian, residual = self._evaluate(unknowns, data)
            left = (self._leaves @ jacobian).swapaxes(1, 2)
            downhill = left @ residual[..., None] - unknowns[..., None]
            step = np.linalg.solve(left @ jacobian + np.eye(6), downhill)[..., 0]
            step[:, 1:] = step[:, 1:].clip(-LONGEST_STEP, LONGEST_STEP)
            unknowns += step
        jacobian, residual = self._evaluate(unknowns, data)
        covariance, gain, spare = self._linearised(jacobian)
        further, outliers = self._errors(data, noise, residual @ self._leaves, spare)
        gain, priors = gain[:, :3], self._model.priors[:3]
        covariance = covariance[:, :3, :3] + (gain * further[:, None]) @ gain.swapaxes(1, 2)
        return _velocity(unknowns[:, :3] * priors, covariance * np.outer(priors, priors)), outliers

    def _start(self, data: Array) -> Array:
        """A start off the axis must leave under half the misfit, as 1 + tan² 45° = 2."""
        squares = data @ self._starts / self._start_powers
        whole = (data @ self._leaves * data).sum(axis=1, keepdims=True)
        misfits = whole - np.maximum(squares, 0) ** 2 * self._start_powers + len(self._weights)
        best = (misfits * (1 + (STARTS**2).sum(axis=1))).argmin(axis=1)
        unknowns = np.zeros((len(data), 6))
        unknowns[:, 0] = squares[np.arange(len(data)), best]
        unknowns[:, 1:3] = STARTS[best] / self._model.priors[1:3]
        return unknowns

    def _evaluate(self, unknowns: Array, data: Array) -> tuple[Array, Array]:
        """The Jacobian, (n, channels, 6), and the residual."""
        shape = unknowns.copy()
        shape[:, 0] = 1
        slopes = (shape @ self._forms).reshape(len(data), -1, 6)
        pattern = (slopes @ shape[..., None])[..., 0]
        jacobian = slopes * (2 * unknowns[:, :1, None])
        jacobian[..., 0] = pattern
        return jacobian, data - unknowns[:, :1] * pattern


def _velocity(fitted: Array, covariance: Array) -> VelocityEstimate:
    """From u² and the two flow angles' tangents, (n, 3), with their covariance."""
    square, variance = fitted[:, 0], covariance[:, 0, 0]
    forward = np.maximum(square, 0)
    direction = np.c_[np.ones(len(fitted)), fitted[:, 1:]]
    velocity = np.sqrt(forward)[:, None] * direction
    # The root has no slope to speak of within a deviation of zero, so it is taken no nearer.
    speed = (forward**2 + variance) ** 0.25
    slopes = speed[:, None, None] * np.eye(3)
    slopes[:, :, 0] = direction / (2 * speed[:, None])
    # Near rest, or with a pattern that no forward motion gives, the water may come from any side.
    anyhow = np.sqrt(variance) * np.exp(-(forward**2) / variance / REST_WIDTH) + forward - square
    covariance = slopes @ covariance @ slopes.swapaxes(1, 2) + anyhow[:, None, None] * np.eye(3)
    return VelocityEstimate(velocity, covariance + _outer(GAIN_ERROR / 2 * velocity))


def _outer(vectors: Array) -> Array:
    return vectors[:, :, None] * vectors[:, None]
