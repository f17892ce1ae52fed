"""Slips in a rig or its truth that `calibrate` and `evaluate` both name."""

from collections.abc import Iterable

import numpy as np

from neuromast import NeuromastError, Rig
from neuromast.arrays import Array

WIDEST_PITCH = 2.0
"""Metres between neighbouring sensors. Flow sensing reaches decimetres, so more is another unit."""
TONE_REACH = 0.2
"""A tone is sought within this share of the stated frequency."""
TONE_CYCLES = 0.1
"""A tone is off if it gains so many cycles in one window, which costs 1.6% of its amplitude."""
TONE_POWER = 30.0
"""Over the spectrum's median. Noise in one channel reaches that with odds of 2⁻³⁰."""


def check_metres(rig: Rig) -> None:
    places = np.unique(rig.positions, axis=0)
    gaps = np.sort(np.linalg.norm(places[:, None] - places, axis=2), axis=1)
    if len(places) > 1 and (pitch := np.median(gaps[:, 1])) >= WIDEST_PITCH:
        raise NeuromastError(
            f"{rig.origin}: its sensors are {pitch:.3g} m apart, so its lengths seem to be in "
            "millimetres or centimetres; write every position and the region in metres"
        )


def outside_region(rig: Rig, truth: Array) -> Array:
    """For rows that start x, y, z. An unknown place is not outside."""
    places = truth[:, : rig.dimensions]
    return ((places < rig.bounds[0] - 1e-9) | (places > rig.bounds[1] + 1e-9)).any(axis=1)


def region_remedy(rig: Rig, truth: Array) -> str:
    low, high = (f(truth[:, : rig.dimensions], axis=0) for f in (np.nanmin, np.nanmax))
    spans = (f"{a} from {lo:.3g} to {hi:.3g}" for a, lo, hi in zip("xyz", low, high, strict=False))
    return f"widen the region to hold {' and '.join(spans)} m, or check the truth's frame and unit"


def tone_frequency(rig: Rig, samples: Array) -> float:
    """The strongest tone near the rig's, by a zero-padded periodogram. NaN if there is none."""
    if not rig.source.frequency:
        return np.nan
    window = np.nan_to_num(samples[: 4 * rig.window_samples, rig.enabled])
    scaled = (window - window.mean(axis=0)) / (window.std(axis=0) + 1e-300)
    size = 8 * len(window)
    power = (np.abs(np.fft.rfft(scaled.T * np.hanning(len(window)), size)) ** 2).sum(axis=0)
    hertz = np.fft.rfftfreq(size, 1 / rig.sample_rate)
    near = np.abs(hertz / rig.source.frequency - 1) < TONE_REACH
    if not near.any() or power[near].max() < TONE_POWER * np.median(power):
        return np.nan
    return float(hertz[near][power[near].argmax()])


def tone_mistake(rig: Rig, tones: Iterable[float]) -> str | None:
    """From the `tone_frequency` of some recordings."""
    found, stated = [tone for tone in tones if np.isfinite(tone)], rig.source.frequency
    if not found or not stated:
        return None
    tone = float(np.median(found))
    if abs(tone - stated) * rig.window_samples / rig.sample_rate < TONE_CYCLES:
        return None
    return (
        f"the tone is at {tone:.4g} Hz, {abs(tone / stated - 1):.1%} off the rig's "
        f"{stated:g} Hz; correct source.frequency, or sample_rate"
    )
