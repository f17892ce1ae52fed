"""The paper's front end: a Hamming-windowed DFT's magnitude, with the sign of its phase.

It is kept to reproduce the published figures. It flips signs where the signal is weak.
"""

from dataclasses import dataclass

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.rig import Rig
from neuromast_train.simulator.vibrating import Sphere


@dataclass
class WindowEvidence(Evidence):
    """Evidence that also holds what a beamformer needs."""

    covariance: Array | None = None
    """Mean product of the flow samples behind each row, (n, channels, channels)."""


def cycle_angles(rig: Rig) -> Array:
    """The source's phase at each sample of a window that starts at t = 0."""
    sphere = Sphere.of(rig)
    time = np.arange(rig.window_samples) / rig.sample_rate
    return 2 * np.pi * sphere.frequency * time + sphere.phase


def dft_weights(rig: Rig) -> Array:
    """Complex weights of a window's samples, which give the amplitude at the source frequency."""
    # The paper's clock starts at one sample. Its signs rest on the small phase that this leaves.
    lag = 2 * np.pi * Sphere.of(rig).frequency / rig.sample_rate
    window = np.hamming(rig.window_samples)
    return 2 * window / window.sum() * np.exp(-1j * (cycle_angles(rig) - lag))


def signed_magnitude(spectrum: Array) -> Array:
    return np.copysign(np.abs(spectrum), spectrum.imag)


def paper_amplitudes(rig: Rig, windows: Array) -> Array:
    """Amplitudes for `Locator.solve`, (n, channels), from raw samples (n, samples, channels).

    Each window starts at t = 0, or a whole number of the source's cycles later.
    """
    return signed_magnitude(dft_weights(rig) @ (windows - rig.offsets))
