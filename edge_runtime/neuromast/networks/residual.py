"""Check a network's fix against the sensor model, which owes nothing to that network.

A dipole of any strength and direction is fitted at the network's position, and for a moving body a
second one behind it. What they leave is compared with what noise, the model's known error and the
fix's own deviation allow.
"""

from functools import lru_cache

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.networks.features import Inputs, without_background
from neuromast.networks.outputs import Estimate
from neuromast.physics.response import Response
from neuromast.rig import Rig

POSITION_SENSITIVITY = 6.0
"""The share of the power that a dipole leaves unexplained, per (its position's error / range)²."""
LARGEST_RATIO = 30.0
"""One wild fix then weighs on the running mean for a short while only."""
MEAN_TIME = 4
"""Of that mean, in fixes at the usual pace."""
RIDGE = 1e-6


@lru_cache(maxsize=2)
def _response_of(rig: Rig) -> Response:
    """Every stream has a check of its own, and a tank or a hull is slow to set up."""
    return rig.region_response()


def mean_rate(config: ModelConfig) -> float:
    return 1.0 if config.vibrating else 1 / (MEAN_TIME * config.pace)


class ResidualCheck:
    """For one stream, or for several side by side."""

    def __init__(self, rig: Rig, config: ModelConfig) -> None:
        self._config, self._response = config, _response_of(rig)
        self._mean: Array | float = 0.0

    def basis(self, position: Array) -> tuple[Array, Array]:
        """Readings per unit moment in noise units, (n, dimensions, channels), and 1/range²."""
        config, response = self._config, self._response
        geometry = response.geometry(np.ascontiguousarray(position.T, float))
        basis = response.basis_at(geometry).transpose(2, 0, 1)[..., config.channels]
        weights = config.model_gains / (config.scale * config.noise)
        return basis * weights, response.inverse_range_squared(geometry)

    def fit(
        self, flow: Array, under_way: Array, position: Array, direction: Array
    ) -> tuple[Array, Array, Array]:
        """The data and the best dipoles' readings, (n, channels) in noise units, and 1/range².

        Both are zero in a missing channel.
        """
        config, present = self._config, ~np.isnan(flow)
        basis, inverse_range_squared = self.basis(position)
        if config.trail:
            behind = position.copy()
            behind[:, :2] -= config.trail * direction / (np.hypot(*direction.T)[:, None] + 1e-30)
            basis = np.concatenate([basis, self.basis(behind)[0]], axis=1)
        data, basis = np.where(present, flow / config.noise, 0), basis * present[:, None]
        if under_way.any():
            patterns = np.where(present[:, None], basis, np.nan)[under_way]
            basis[under_way] = np.nan_to_num(without_background(config, patterns))
        basis /= np.sqrt((basis**2).sum(axis=(1, 2), keepdims=True)) + 1e-30
        across = basis.swapaxes(1, 2)
        normal = basis @ across + RIDGE * np.eye(basis.shape[1])
        fitted = across @ np.linalg.solve(normal, basis @ data[..., None])
        return data, fitted[..., 0], inverse_range_squared

    def __call__(self, inputs: Inputs, estimate: Estimate, restart: Array) -> Array:
        """The running mean of the residual over its allowance, (n, ...)."""
        config, size = self._config, restart.size
        with np.errstate(all="ignore"):
            data, fitted, inverse_range_squared = self.fit(
                inputs.flow.reshape(size, -1),
                inputs.under_way.ravel(),
                *(part.reshape(size, -1) for part in (estimate.position, estimate.direction)),
            )
            variance = np.trace(estimate.covariance, axis1=-2, axis2=-1).ravel()
            share = config.model_error + POSITION_SENSITIVITY * variance * inverse_range_squared
            allowance = len(config.channels) + share * (fitted**2).sum(axis=1)
            ratios = ((data - fitted) ** 2).sum(axis=1) / allowance
        means = np.fmin(ratios, LARGEST_RATIO).reshape(restart.shape)
        for step, rate in enumerate(np.where(restart, 1, mean_rate(config))):
            means[step] = self._mean = self._mean + rate * (means[step] - self._mean)
        return means
