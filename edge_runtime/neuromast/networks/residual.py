"""Check a network's fix against the sensor model, which owes nothing to that network.

A dipole is fitted at the network's position, with any strength and direction. What it leaves
unexplained is compared with what noise, the model's known error and the fix's own deviation allow.
A plane wave is fitted too, as the rival that most often passes for a moving source.
"""

from functools import lru_cache

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.card import Card
from neuromast.networks.processing import without_background
from neuromast.physics.response import Response
from neuromast.rig import Rig

POSITION_SENSITIVITY = 6.0
"""The share of the power that a dipole leaves unexplained, per (its position's error / range)²."""
LARGEST_RATIO = 30.0
"""One wild fix then weighs on the running mean for a short while only."""
WAVE_NOISE = 0.25
"""In floors squared per channel. It keeps very quiet water from counting as a wave."""
RIDGE = 1e-6


@lru_cache(maxsize=2)
def _response_of(rig: Rig) -> Response:
    """Every stream has a check of its own, and a tank or a hull is slow to set up."""
    return rig.region_response()


class ResidualCheck:
    """For one stream, or for several side by side."""

    def __init__(self, rig: Rig, card: Card) -> None:
        self._card, self._response = card, _response_of(rig)
        self._mean: Array | float = 0.0

    def basis(self, position: Array) -> tuple[Array, Array]:
        """Readings per unit moment in floors, (n, channels, dimensions), and 1/range², (n,)."""
        card, response = self._card, self._response
        geometry = response.geometry(np.ascontiguousarray(position.T, float))
        basis = response.basis_at(geometry).T[:, card.channels]
        weights = card.model_gains / (card.scale * card.floor)
        return basis * weights[:, None], response.inverse_range_squared(geometry)

    def fit(self, flow: Array, position: Array, under_way: Array) -> tuple[Array, Array, Array]:
        """The data and the best dipole's readings, (n, channels) in floors, and 1/range².

        Both are zero in a missing channel.
        """
        present, (basis, inverse_range_squared) = ~np.isnan(flow), self.basis(position)
        data, basis = np.where(present, flow / self._card.floor, 0), basis * present[..., None]
        if under_way.any():
            patterns = np.where(present[:, None], basis.swapaxes(1, 2), np.nan)[under_way]
            cleared = np.nan_to_num(without_background(self._card, patterns))
            basis[under_way] = cleared.swapaxes(1, 2)
        basis /= np.sqrt((basis**2).sum(axis=(1, 2), keepdims=True)) + 1e-30
        across = basis.swapaxes(1, 2)
        normal = across @ basis + RIDGE * np.eye(self._card.dimensions)
        fitted = basis @ np.linalg.solve(normal, across @ data[..., None])
        return data, fitted[..., 0], inverse_range_squared

    def __call__(
        self, flow: Array, position: Array, variance: Array, restart: Array, under_way: Array
    ) -> Array:
        """Running means, (2, n, ...), for flow (n, ..., channels).

        The first is the dipole's residual over its allowance. The second, the waviness, is the
        power that the best wave explains over that which it leaves.
        """
        card, ratios = self._card, np.zeros((2, restart.size))
        with np.errstate(all="ignore"):
            rows = flow.reshape(restart.size, -1), position.reshape(restart.size, -1)
            data, fitted, inverse_range_squared = self.fit(*rows, under_way.ravel())
            share = (
                card.model_error + POSITION_SENSITIVITY * variance.ravel() * inverse_range_squared
            )
            allowance = len(card.channels) + share * (fitted**2).sum(axis=1)
            ratios[0] = ((data - fitted) ** 2).sum(axis=1) / allowance
            if len(card.wave_bases):
                wave = ((card.wave_bases @ data.T) ** 2).sum(axis=1).max(axis=0)
                ratios[1] = wave / ((data**2).sum(axis=1) - wave + WAVE_NOISE * len(card.channels))
        means = np.fmin(ratios, LARGEST_RATIO).reshape(2, *restart.shape)
        for step, rate in enumerate(np.where(restart, 1, card.residual_rate)):
            means[:, step] = self._mean = self._mean + rate * (means[:, step] - self._mean)
        return means
