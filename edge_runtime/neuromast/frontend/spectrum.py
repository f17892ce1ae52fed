"""A tone's amplitude in one window, and the noise beside it.

The window's spectrum is taken at the tone and at whole bins around it, less any drift. Three tapers
are combinations of those bins. No taper is best in white noise, and a stronger one where hum or
turbulence leaks in, so each window takes the taper that shows the least noise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neuromast.arrays import Array
from neuromast.frontend.health import masked_median
from neuromast.physics.background import remove_weighted

# Bins on each side of the tone that measure the noise.
NOISE_BINS = 12
# Cosine-series terms of no taper, Hann's, and Nuttall's with a continuous first derivative.
TAPERS = ((1.0,), (0.5, 0.5), (0.355768, 0.487396, 0.144232, 0.012604))
# For each taper w: the nearest bin whose noise is its own, and how many bins make one free draw,
# which is mean(w⁴)/mean(w²)².
FIRST_NOISE_BIN = (1, 2, 3)
BINS_PER_DRAW = (1.0, 1.9, 2.7)
# A steady current and its drift are a polynomial of this degree.
DRIFT_DEGREE = 2
# A bin with this many times the median power holds another tone. The noise of one channel, whose
# power is exponential, reaches it with the chance 2⁻⁸.
OTHER_TONE = 8.0
# Below one, so that chance in two bins seldom rules out the lighter taper.
LEAK_WEIGHT = 0.8
# The bins on each side that show how the tone changes within the window.
MODULATION_REACH = 2

RAW_BINS = np.arange(-NOISE_BINS - 3, NOISE_BINS + 4)
BINS = np.arange(-NOISE_BINS, NOISE_BINS + 1)


def _taper_matrix(terms: tuple[float, ...]) -> Array:
    weights = np.r_[1.0, np.array(terms[1:]) / (2 * terms[0]), np.zeros(2 * len(RAW_BINS))]
    return weights[np.abs(RAW_BINS[:, None] - BINS)]


TAPERING = np.stack([_taper_matrix(terms) for terms in TAPERS], axis=1)
"""From raw bins to tapered ones, (raw bins, tapers, bins)."""
_BY_TAPER = TAPERING.transpose(1, 0, 2).copy()


def _modulation_filter(taper: int, degree: int) -> tuple[Array, float]:
    """The matched filter for an envelope that is a Legendre polynomial of rms 1, and its noise.

    It takes the bins beside the tone, less the tone. Hum may lie in the bins further out.
    """
    time = (np.arange(256) - 127.5) / 256
    tapering = TAPERING[:, taper]
    to_bins = np.exp(-2j * np.pi * time[:, None] * RAW_BINS) @ tapering / len(time)
    beside = to_bins - to_bins[:, NOISE_BINS, None] * to_bins.sum(axis=0)
    envelope = np.polynomial.Legendre.basis(degree)(2 * time) * np.sqrt(2 * degree + 1)
    response = envelope @ beside * (np.abs(BINS) <= (1 if taper else MODULATION_REACH))
    matched = response.conj() / np.linalg.norm(response) ** 2
    noise = np.linalg.norm(beside @ matched) / np.linalg.norm(to_bins[:, NOISE_BINS])
    return matched[np.abs(BINS) <= MODULATION_REACH], float(noise) ** 2


_FILTERS = [[_modulation_filter(t, degree) for degree in (1, 2)] for t in range(len(TAPERS))]
MODULATION_FILTERS = np.array([[matched for matched, _ in pair] for pair in _FILTERS])
"""(tapers, 2, bins within MODULATION_REACH), complex."""
MODULATION_NOISE = np.array([[noise for _, noise in pair] for pair in _FILTERS])
"""(tapers, 2): each filter's noise variance over the amplitude's."""
# A tone that is one bin off turns once in a window. This is that ramp's rms, in radians.
RADIANS_PER_BIN = 2 * np.pi / np.sqrt(12)


class Tone(NamedTuple):
    """What n windows hold at the tone's frequency. The phase is that at the window's centre."""

    amplitude: Array
    """Complex, (n, channels)."""
    variance: Array
    """Of the amplitude's real part, (n, channels)."""
    noise_bins: Array
    """Complex, (n, channels, bins). Their parts are draws of the noise, with that mean square."""
    degrees_of_freedom: Array
    """Independent draws in `noise_bins`, (n,)."""
    modulation: Array
    """Complex, (n, 2, channels): the amplitude's rms change, linear and quadratic in time."""
    modulation_noise: Array
    """(n, 2): its variance over `variance`."""

    def divided(self, transfer: Array) -> "Tone":
        """The tone before the channels multiplied it by `transfer`, (n or 1, channels)."""
        return Tone(
            self.amplitude / transfer,
            self.variance / np.abs(transfer) ** 2,
            self.noise_bins / transfer[..., None],
            self.degrees_of_freedom,
            self.modulation / transfer[:, None],
            self.modulation_noise,
        )

    def without(self, patterns: Array, weights: Array) -> "Tone":
        """The tone less the background patterns that fit it best, under these inverse variances."""
        parts = self.amplitude[..., None], self.modulation.swapaxes(1, 2), self.noise_bins
        rest = remove_weighted(patterns, weights, np.concatenate(parts, axis=2))
        return self._replace(
            amplitude=rest[..., 0],
            modulation=rest[..., 1:3].swapaxes(1, 2),
            noise_bins=rest[..., 3:].copy(),
        )


class Demodulator:
    """Tables for windows of one length. Frequencies are in bins: cycles per window."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.time = (np.arange(length) - (length - 1) / 2) / length
        self.drift = np.linalg.qr(np.vander(self.time, DRIFT_DEGREE + 1, increasing=True))[0]

    def without_drift(self, windows: Array) -> Array:
        return windows - (windows @ self.drift) @ self.drift.T

    def carrier(self, cycles: ArrayLike) -> Array:
        """The tones whose amplitudes are 1 and i, (..., 2, samples)."""
        # A product of coarse and fine steps takes far fewer exponentials.
        turns, step = -2j * np.pi * np.asarray(cycles)[..., None], math.isqrt(self.length)
        coarse = np.exp(turns * self.time[::step])
        fine = np.exp(turns * np.arange(step) / self.length)
        tone = (coarse[..., None] * fine[..., None, :]).reshape(*turns.shape[:-1], -1)
        return np.stack([tone.real, tone.imag], axis=-2)[..., : self.length]

    def table(self, cycles: float) -> Array:
        """Samples times this give the raw bins, real and imaginary parts in turn."""
        table = np.exp(-2j * np.pi * self.time[:, None] * (cycles + RAW_BINS)) * (2 / self.length)
        return table.view(np.float64)

    def noise_bins(self, cycles: Array) -> Array:
        """Which bins may measure the noise, (n, tapers, bins), for frequencies (n,).

        Near either end of the spectrum one side runs out. The other is then kept short too,
        because coloured noise is not the same far away.
        """
        centre = cycles[:, None, None]
        room = np.minimum(centre, self.length / 2 - centre)
        inside = (centre + BINS >= 1.5) & (centre + BINS <= self.length / 2 - 1)
        own = np.abs(BINS) >= np.array(FIRST_NOISE_BIN)[:, None]
        return inside & own & (np.abs(BINS) <= room + 3)


def measure_tone(raw: Array, response: Array, allowed: Array, usable: Array) -> Tone:
    """Measure a tone from complex raw bins, (n, channels, raw bins).

    `response` holds the raw bins of the carrier's two tones, (n or 1, 2, raw bins), through which
    the tone, its mirror image and what the drift took from it are removed exactly. `allowed` is
    from `noise_bins`, and `usable`, (n, channels), says which channels take part.
    """
    bins, unit = _tapered(raw), _tapered(response)
    # The amplitude is that which explains the centre bin.
    centre = slice(NOISE_BINS, None, len(BINS))
    # Windows that share a response make one large product, which is quicker than many small ones.
    grouped = bins.reshape(*unit.shape[:2], -1, bins.shape[-1])
    parts = grouped[..., centre] @ np.linalg.inv(unit[..., centre])
    power = (parts @ unit).reshape(bins.shape)
    parts = parts.reshape(*bins.shape[:-1], 2)
    bins -= power
    np.square(bins, power)

    def over_bins(shares: Array) -> Array:
        return (power @ np.concatenate([shares, shares], axis=-1)[..., None])[..., 0]

    def over_channels(weights: Array) -> Array:
        sums = (weights[..., None, :] @ power)[..., 0, :]
        return sums[..., : len(BINS)] + sums[..., len(BINS) :]

    allowed = allowed.swapaxes(0, 1)
    pooled = over_channels(usable / (over_bins(allowed * 1.0) + 1e-200))
    loud = pooled > OTHER_TONE * masked_median(pooled, allowed)
    quiet = allowed & ~loud
    # A taper spreads another tone, whose skirts are no noise either.
    quiet[1:, :, 1:] &= ~loud[1:, :, :-1]
    quiet[1:, :, :-1] &= ~loud[1:, :, 1:]
    counts = quiet.sum(axis=-1)
    variance = over_bins(quiet / (2 * counts[..., None]))
    weights = usable / (variance.sum(axis=0) + 1e-200)
    score, pooled = np.einsum("tnc,nc->tn", variance, weights), over_channels(weights)
    # The far bins understate what leaks in from a tone nearby. The nearest pair brackets it.
    for lighter, first in enumerate(FIRST_NOISE_BIN[:-1]):
        pair = pooled[lighter, :, NOISE_BINS - first] * pooled[lighter, :, NOISE_BINS + first]
        score[lighter] = np.maximum(score[lighter], LEAK_WEIGHT * np.sqrt(pair) / 2)
    taper = score.argmin(axis=0)

    chosen = taper, np.arange(len(raw))
    real, counts = bins[chosen], counts[chosen]
    beside = np.empty((*raw.shape[:2], len(BINS)), complex)
    beside.real, beside.imag = real[..., : len(BINS)], real[..., len(BINS) :]
    near = beside[..., NOISE_BINS - MODULATION_REACH : NOISE_BINS + MODULATION_REACH + 1]
    modulation = MODULATION_FILTERS[taper] @ near.swapaxes(1, 2)
    beside *= (quiet[chosen] * np.sqrt(len(BINS) / counts[:, None]))[:, None]
    return Tone(
        parts[chosen].view(complex)[..., 0],
        variance[chosen],
        beside,
        2 * counts / np.array(BINS_PER_DRAW)[taper],
        modulation,
        MODULATION_NOISE[taper],
    )


def _tapered(raw: Array) -> Array:
    """(tapers, n, channels, 2 × bins), with the real parts before the imaginary ones."""
    parts = np.concatenate([raw.real, raw.imag], axis=-1).reshape(-1, len(RAW_BINS))
    tapered = np.empty((len(TAPERS), len(parts), len(BINS)))
    tapered[0] = parts[:, np.abs(RAW_BINS).max() - NOISE_BINS :][:, : len(BINS)]
    np.matmul(parts, _BY_TAPER[1:], tapered[1:])
    return tapered.reshape(len(TAPERS), *raw.shape[:2], -1)
