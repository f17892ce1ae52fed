"""From a network's outputs to an estimate, and whether that is valid. The firmware mirrors it."""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast.networks.config import ModelConfig
from neuromast.rig import Rig

SIGMA_GAIN = 2.0
BUMP_SPACING = 0.1
"""In half lengths of the region."""
REGION_MARGIN = 0.04
"""How far outside the region a valid fix may lie, in the same unit."""
LEAST_POWER = 12.0
"""Of a tone over the noise. Turbulence that all sensors share often reaches a third of this."""


class Estimate(NamedTuple):
    position: Array
    """(..., dimensions), in metres."""
    direction: Array
    """(..., 2), of any length. For a vibrating source it is that of the turned profile."""
    score: Array
    """It grows with the odds that a source is there and that the position is near it."""
    covariance: Array


def bump_centres(count: int) -> Array:
    return BUMP_SPACING * (np.arange(count) - (count - 1) / 2)


def coordinates(config: ModelConfig, outputs: Array) -> Array:
    """The position in half lengths. Along an axis with bumps, it is their fourth powers' centroid.

    A linear readout of a coordinate would shrink towards the region's middle.
    """
    found, first = outputs[..., : config.dimensions].copy(), -int(config.bumps.sum())
    for axis in np.flatnonzero(config.bumps):
        count = int(config.bumps[axis])
        weights = np.maximum(outputs[..., first:][..., :count], 1e-3) ** 4
        found[..., axis], first = (
            weights @ bump_centres(count) / weights.sum(axis=-1),
            first + count,
        )
    return found


def decode(config: ModelConfig, outputs: Array) -> Estimate:
    """Outputs are (..., output_count). The covariance is R Rᵀ, with R = diag(deviations) (I + L).

    The outputs after the deviations fill the strict lower triangle L row by row: yx, zx and zy.
    """
    size = config.dimensions
    deviations = config.sigma * np.exp(SIGMA_GAIN * outputs[..., size + 3 : 2 * size + 3])
    root = np.tile(np.eye(size), (*outputs.shape[:-1], 1, 1))
    rows, columns = np.nonzero(np.tri(size, k=-1))
    root[..., rows, columns] = outputs[..., 2 * size + 3 :][..., : len(rows)]
    root *= deviations[..., None]
    return Estimate(
        position=config.centre + config.half_length * coordinates(config, outputs),
        direction=outputs[..., size : size + 2],
        score=outputs[..., size + 2],
        covariance=root @ root.swapaxes(-1, -2),
    )


def signal_power(values: Array, noise: Array) -> Array:
    """Mean over the channels of (amplitude / its noise)², a missing channel counting as zero."""
    return np.nansum((values / (noise + 1e-30)) ** 2, axis=1) / values.shape[1]


def valid_bounds(rig: Rig, config: ModelConfig) -> Array:
    return rig.bounds + REGION_MARGIN * config.half_length * np.array([[-1], [1]])


def rejection_reasons(
    rig: Rig,
    config: ModelConfig,
    estimate: Estimate,
    loudness: Array,
    under_way: Array,
    residual: Array | float,
    power: Array | float = np.inf,
) -> Array:
    """A Reason per fix; the first that applies wins. `power` is infinite where noise is unknown."""
    absent, (low, high) = ~(estimate.score >= config.least_score), valid_bounds(rig, config)
    absent |= under_way & (estimate.score < config.least_score_under_way)
    # A flow that the network half believes in is refused, but is not nothing.
    quiet = absent & (estimate.score < 0) & (loudness <= config.quiet_limit)
    outside = ((estimate.position < low) | (estimate.position > high)).any(axis=-1)
    tests = (
        (Reason.NO_SOURCE, (power < LEAST_POWER) | quiet),
        (Reason.UNFAMILIAR, absent),
        (Reason.OUTSIDE_REGION, outside),
        (Reason.IMPRECISE, np.trace(estimate.covariance, 0, -2, -1) > config.most_variance),
        (Reason.MISFIT, residual > config.most_residual),
    )
    code = np.zeros(absent.shape, np.uint8)
    for reason, applies in reversed(tests):
        code[applies] = reason
    return code


def debounce(config: ModelConfig, code: Array, streak: int) -> tuple[Array, int]:
    """A fix is valid once it ends `debounce_fixes` in a row that pass. Carries the streak."""
    numbers = np.arange(len(code))
    streaks = numbers - np.maximum.accumulate(np.where(code != 0, numbers, -1 - streak))
    early = (code == 0) & (streaks < config.debounce_fixes)
    return np.where(early, np.uint8(Reason.WARMING_UP), code), int(streaks[-1])
