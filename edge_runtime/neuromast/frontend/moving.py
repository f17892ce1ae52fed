"""Evidence of a moving source: each channel's mean over one fix interval."""

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fault
from neuromast.frontend import health
from neuromast.frontend.stream import fix_times
from neuromast.rig import Rig

# Shorter intervals show too little of a channel to call it flat or noisy.
JUDGED_SAMPLES = 8
# A channel is noisy if its sample-to-sample power is this many times the median channel's,
NOISY_ROUGHNESS = 1000.0
# and also this share of the power of the array's largest mean.
NOISY_SHARE = 0.01


class IntervalExtractor:
    """A channel needs half of an interval's samples."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig

    def __call__(self, samples: Array, first_index: int, starts: Array, ends: Array) -> Evidence:
        rig = self.rig
        raw = samples[:, starts[0] - first_index : ends[-1] - first_index]
        edges, lengths = starts - starts[0], (ends - starts)[:, None]

        def each(reduction: np.ufunc, values: Array) -> Array:
            single = len(edges) == values.shape[1]
            return (values if single else reduction.reduceat(values, edges, axis=1)).T

        sums, counts = each(np.add, raw), lengths
        if not np.isfinite(sums).all():
            present = np.isfinite(raw)
            raw = np.where(present, raw, np.nan)
            sums, counts = each(np.add, np.where(present, raw, 0)), each(np.add, present * 1)
        values = (sums / counts - rig.offsets) / rig.gains
        lowest, highest = each(np.fmin, raw), each(np.fmax, raw)
        faults = health.level_faults(rig, lowest, highest)
        faults[np.broadcast_to(2 * counts < lengths, faults.shape)] = Fault.MISSING
        health.flag(faults, (lowest == 0) & (highest == 0), Fault.FLAT)
        noise = None
        if rig.window_samples >= JUDGED_SAMPLES:
            jumps = np.nan_to_num(np.diff(raw, prepend=0.0))
            jumps[:, edges] = 0
            roughness = each(np.add, jumps**2) / lengths
            usable = health.usable_channels(rig, faults)
            typical = health.masked_median(roughness, usable)
            health.flag(faults, (roughness == 0) & (typical > 0), Fault.FLAT)
            signal = np.where(usable, (values * rig.gains) ** 2, 0).max(axis=1, keepdims=True)
            loud = roughness > np.maximum(NOISY_ROUGHNESS * typical, NOISY_SHARE * signal)
            health.flag(faults, loud & (typical > 0), Fault.NOISY)
            if rig.sample_noise is None:
                # A difference of two samples has twice the variance of one.
                noise = np.sqrt(typical / 2 / (lengths - 1) + health.ROUNDING * signal) / np.abs(
                    rig.gains
                )
        faults *= rig.enabled
        values[~health.usable_channels(rig, faults)] = np.nan
        code = health.gap_code(rig, faults)
        return Evidence(fix_times(rig, ends), values, faults, code, noise)


def amplitude_evidence(rig: Rig, amplitudes: Array) -> Evidence:
    """Evidence from amplitudes or means that the user took, (n, channels), in the samples' unit.

    NaN marks a missing channel and an exact zero a flat one.
    """
    count, source = len(amplitudes), rig.source
    values = amplitudes
    if not rig.reads_plain_flow:
        values = (amplitudes - rig.offsets * (not source.vibrating)) / rig.gains
        values[:, ~rig.enabled] = np.nan
    faults, code = np.zeros(amplitudes.shape, np.uint8), np.zeros(count, np.uint8)
    sizes = np.abs(amplitudes)
    if np.count_nonzero(sizes) + np.count_nonzero(sizes < health.LARGEST_SAMPLE) < 2 * sizes.size:
        faults[amplitudes == 0] = Fault.FLAT
        faults[~(sizes < health.LARGEST_SAMPLE)] = Fault.MISSING
        faults *= rig.enabled
        values, code = np.where(faults, np.nan, values), health.gap_code(rig, faults)
    time = np.arange(count, dtype=float) / rig.fix_rate
    return Evidence(time, values, faults, code, from_amplitudes=True)
