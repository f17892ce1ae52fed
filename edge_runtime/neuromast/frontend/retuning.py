"""Find a tone that lies a few bins from the frequency at which a window was measured."""

import numpy as np

from neuromast.arrays import Array
from neuromast.frontend.spectrum import BINS, NOISE_BINS, TAPERING
from neuromast.rig import Source

# The peak is sought this many bins to either side.
REACH = 2
MAINS_HZ = (50.0, 60.0)
MAINS_WANDER = 0.006
# A faint tone's frequency is known to this many bins.
MAINS_BINS = 0.3
# The peak's power in noise variances, beyond twice the noise's mean. It is half of the threshold of
# detection, since Hann's taper costs a third, and a tone between two bins a quarter.
PEAK_POWER = 32.0
HANN = TAPERING[:, 1] / np.linalg.norm(TAPERING[:, 1, NOISE_BINS])


def peak_offsets(raw: Array, weights: Array) -> Array:
    """How many bins away each window's peak lies, (n,), from raw bins. NaN where it has none.

    `weights` are the channels' inverse noise variances, and 0 for those left out.
    Under Hann's taper, the peak and its two neighbours give a tone's frequency in closed form.
    """
    bins = raw @ HANN
    power = bins.real**2 + bins.imag**2
    pooled = np.einsum("ncb,nc->nb", power[..., np.abs(BINS) <= REACH], weights)
    peak = pooled.argmax(axis=1) - REACH
    columns = (NOISE_BINS + peak)[:, None, None] + np.arange(-1, 2)
    near = np.take_along_axis(bins, columns, axis=2)
    below, middle, above = np.einsum("ncb,nc->bn", near, weights * near[..., 1].conj()).real
    offset = peak + 2 * (above - below) / (below + 2 * middle + above)
    clear = middle > PEAK_POWER + 4 * np.count_nonzero(weights, axis=1)
    return np.where(clear & (np.abs(offset) < REACH + 1), offset, np.nan)


def is_mains(hertz: Array, slack: float) -> Array:
    """Whether each frequency is within `slack` Hz of a harmonic of the mains."""
    nearest = np.maximum(np.rint(hertz[:, None] / MAINS_HZ), 1) * MAINS_HZ
    return (np.abs(hertz[:, None] - nearest) - MAINS_WANDER * nearest).min(axis=1) < slack


def is_ignored(hertz: Array, source: Source) -> Array:
    """Whether each frequency lies in a band of `source.ignore`."""
    low, high = np.reshape(source.ignore, (-1, 2)).T
    return ((low <= hertz[..., None]) & (hertz[..., None] <= high)).any(axis=-1)
