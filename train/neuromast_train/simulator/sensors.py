"""From flow to what the rig's sensors report."""

import numpy as np

from neuromast.arrays import Array
from neuromast.rig import Rig

DEFAULT_NOISE = {"velocity": 1e-5, "pressure": 2.8}
"""Noise per sample where the rig states none: Bot 2021's in m/s, and a MEMS sensor's in Pa."""


def simulated_noise(rig: Rig) -> Array:
    """Rms noise of one sample of each channel, in m/s or Pa."""
    stated = rig.sample_noise
    return np.array([DEFAULT_NOISE[c.kind] for c in rig.channels]) if stated is None else stated


def to_samples(rig: Rig, flow: Array) -> Array:
    """Raw samples for a flow (..., channels): gain, offset and range applied, disabled ones 0."""
    return np.clip(flow * rig.gains + rig.offsets, *rig.ranges) * rig.enabled
