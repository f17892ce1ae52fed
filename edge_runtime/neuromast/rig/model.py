"""A validated rig: its description, and the sensor model that is built from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.physics.background import orthonormal
from neuromast.physics.response import Response
from neuromast.rig.background import background_patterns
from neuromast.rig.description import Description
from neuromast.rig.response import build_response, own_flow, solution_error


@dataclass(frozen=True)
class Rig(Description):
    """An array, a region and a source, as `load_rig` reads them. Units are SI and radians.

    `region` is (low, high) along x, y and in 3D z. Arrays such as `positions`, `axes`, `gains` and
    `offsets` have a row per channel, disabled ones too, in the order of `channel_names`.
    """

    def response(
        self, dimensions: int = 3, dtype: DTypeLike = np.float64, weights: Array | None = None
    ) -> Response:
        """What the channels read, in m/s and Pa, each times its entry of `weights`.

        With two dimensions, the source lies and moves in z = 0.
        """
        return build_response(self, dimensions, dtype, self._per_channel(weights), False)

    def region_response(
        self, dtype: DTypeLike = np.float64, weights: Array | None = None
    ) -> Response:
        """As `response`, for sources in the region only. A tank or a hull then needs fewer taps."""
        return build_response(self, self.dimensions, dtype, self._per_channel(weights), True)

    def _per_channel(self, weights: Array | None) -> Array:
        return np.ones(len(self.channels)) * (1 if weights is None else weights)

    @cached_property
    def own_flow(self) -> Array:
        """What each channel reads as the array and its hull move through still water.

        The shape is (channels, 6): for 1 m/s along x, y and z, then for 1 rad/s about them, all in
        the array's frame. A velocity channel's entry is the flow past it. A pressure channel's is
        the potential φ, less that at its reference, so that an acceleration gives it −ρ dφ/dt.
        """
        return own_flow(self)

    @cached_property
    def background(self) -> Array:
        """Patterns of unknown size that are fitted beside the source, (k, channels), in m/s or Pa.

        For a moving source they begin with depth and the vehicle's own motions, as far as the
        channels suffice, unless the water is stated to be still. The learnt ones follow.
        """
        return background_patterns(self, self.channel_weights)

    @cached_property
    def weighted_background(self) -> Array:
        """An orthonormal basis of `background` under `channel_weights`."""
        return orthonormal(self.background * self.channel_weights)

    @cached_property
    def model_variance(self) -> float:
        """The square of `model_error`, plus that of the error in a hull's or a tank's solution."""
        return self.model_error**2 + solution_error(self) ** 2

    @property
    def spare_channels(self) -> int:
        """How many are left to check a solver's fit."""
        return int(self.enabled.sum()) - self.unknowns - len(self.background)

    @property
    def fewest_channels(self) -> int:
        """For a solver: the unknowns, and a channel or a stated strength to check them by."""
        return self.unknowns + len(self.background) + (self.source.amplitude is None)

    @cached_property
    def channel_weights(self) -> Array:
        """Each channel's weight in a fit, at most 1: the inverse of its noise, and 0 if disabled.

        Without a stated noise, channels of one kind are equally noisy in the samples' unit, and
        each kind has the same share in a typical source.
        """
        if self.sample_noise is not None:
            weights = self.enabled / self.sample_noise
            return weights / weights.max()
        weights = self.enabled * np.abs(self.gains)
        if len(self.kinds) > 1:
            points = self.random_places(32, np.random.default_rng(0)).T
            basis = self.region_response(weights=weights).basis(points)
            for kind in self.kinds:
                weights[kind] /= np.median(np.linalg.norm(basis[:, kind], axis=(0, 1))) or 1.0
        return weights / weights.max()
