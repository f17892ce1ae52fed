"""Tell apart two tones that are too close to show as two peaks.

A tone at f bins reads a·(−1)ᵏ/(f − k) in bin k, so k times that is f times it, plus a constant. Two
sources have different patterns across the channels, and the matrix pencil of these two forms then
has the two frequencies as its eigenvalues.
"""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.frontend.demodulation import Spectra

OFFSETS = np.arange(-8, 9)
"""The bins around a peak that are examined."""
# Two tones explain those bins if the second singular value is this many times the third.
RANK_GAP = 4.0
# In bins: how far apart they may be, and how much either may grow or fade within the window.
LEAST_APART, MOST_APART, MOST_DAMPING = 0.15, 6.0, 0.1
# One source that moves or swells has two side bands, each the other's conjugate.
MOST_SYMMETRY = 0.98
# Tones further out leak in smoothly. This takes out polynomials of up to the second degree.
_SMOOTH = np.linalg.qr(np.vander(OFFSETS, 3))[0]
_WITHOUT_LEAKS = np.eye(len(OFFSETS)) - _SMOOTH @ _SMOOTH.T


class Pair(NamedTuple):
    cycles: Array
    """Both frequencies in bins, (2,). The one nearer to the peak is first."""
    spectra: Array
    """What each tone adds to the window's spectrum, (2, bins, channels)."""

    @property
    def noise_gain(self) -> float:
        """The factor on each amplitude's variance, for the other being unknown too."""
        return float(1 / (1 - np.sinc(np.ptp(self.cycles)) ** 2))


def find_pair(spectra: Spectra, spectrum: Array, weights: Array, cycles: float) -> Pair | None:
    """The two tones behind a peak of one window's spectrum, (bins, channels), if there are two.

    `weights` are complex, and bring the channels to equal noise and to the water's phase.
    """
    centre = round(cycles)

    def around_peak(values: Array) -> Array:
        bins = spectra.centred(values, centre + OFFSETS[None])
        return bins * (-1.0) ** OFFSETS[:, None]

    near = around_peak(spectrum[None])[0]
    weighted = np.nan_to_num(near * weights)
    left, sizes, right = np.linalg.svd(_WITHOUT_LEAKS @ weighted, full_matrices=False)
    if len(sizes) < 3 or not sizes[1] > RANK_GAP * sizes[2]:
        return None
    shifted = left[:, :2].conj().T @ (OFFSETS[:, None] * weighted) @ right[:2].conj().T
    roots = centre + np.linalg.eigvals(shifted / sizes[:2, None])
    found = roots.real[np.abs(roots.real - cycles).argsort()]
    if np.abs(roots.imag).max() > MOST_DAMPING or not LEAST_APART < np.ptp(found) < MOST_APART:
        return None
    carriers = spectra.carriers(found)
    design = np.hstack(list(_WITHOUT_LEAKS @ around_peak(carriers)))
    parts = np.linalg.pinv(np.vstack([design.real, design.imag]))
    parts = (parts @ np.vstack([near.real, near.imag])).reshape(2, 2, -1)
    first, second = (parts[:, 0] + 1j * parts[:, 1]) * weights
    if abs(first @ second) > MOST_SYMMETRY * np.linalg.norm(first) * np.linalg.norm(second):
        return None
    return Pair(found, carriers @ parts)
