"""From flow to what the rig's sensors report."""

import numpy as np

from neuromast.arrays import Array
from neuromast.rig import Rig

DEFAULT_NOISE = 1e-5
"""Simulated noise per sample, in m/s, where the rig states none: that of Bot 2021."""


def simulated_noise(rig: Rig) -> Array:
    """Rms noise of one sample of each channel, as flow."""
    stated = rig.sample_noise
    return np.full(len(rig.channels), DEFAULT_NOISE) if stated is None else stated


def to_samples(rig: Rig, flow: Array) -> Array:
    """Raw samples for a flow (..., channels): gain, offset and range applied, disabled ones 0."""
    return np.clip(flow * rig.gains + rig.offsets, *rig.ranges) * rig.enabled
