"""Evidence of a moving source: each channel's mean and fluctuation over one fix interval."""

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence, IntervalEvidence
from neuromast.fixes import Fault
from neuromast.frontend import health
from neuromast.frontend.noise import quantisation_variance
from neuromast.frontend.stream import fix_times
from neuromast.physics.background import remove_weighted
from neuromast.rig import Rig

# Shorter intervals show too little of a channel to call it flat or noisy.
JUDGED_SAMPLES = 8
# A channel is noisy if its sample-to-sample power is this many times the median of its kind,
NOISY_ROUGHNESS = 1000.0
# and also this share of the power of that kind's largest signal.
NOISY_SHARE = 0.01
# Something vibrates nearby if more channels than a two-axis sensor has are this many times as rough
# as the median. Hum is about as strong in all, and chance gives up to 4 times.
VIBRATION_CHANNELS, VIBRATION_ROUGHNESS = 2, 8.0
# Channels are taken to share one noise in the samples' unit, as behind one ADC. One whose power is
# this many times off is taken to share it in m/s or Pa, as behind an amplifier of its own.
AMPLIFIED = 10.0
# Values per pass, few enough to stay near the processor's cache.
BATCH_VALUES = 2**17


class IntervalExtractor:
    """A channel needs half of an interval's samples."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.batch = max(1, BATCH_VALUES // (len(rig.channels) * rig.window_samples))

    def __call__(self, samples: Array, first_index: int, starts: Array, ends: Array) -> Evidence:
        rig = self.rig
        raw = samples[starts[0] - first_index : ends[-1] - first_index].T.copy()
        edges, lengths = starts - starts[0], (ends - starts)[:, None]

        def each(reduction: np.ufunc, values: Array) -> Array:
            single = len(edges) == values.shape[1]
            return (values if single else reduction.reduceat(values, edges, axis=1)).T

        sums, counts = each(np.add, raw), lengths
        if not np.isfinite(sums).all():
            present = np.isfinite(raw)
            raw = np.where(present, raw, np.nan)
            sums, counts = each(np.add, np.where(present, raw, 0)), each(np.add, present * 1)
        means = sums / counts
        lowest, highest = each(np.fmin, raw), each(np.fmax, raw)
        faults = health.level_faults(rig, lowest, highest)
        faults[np.broadcast_to(2 * counts < lengths, faults.shape)] = Fault.MISSING
        health.flag(faults, (lowest == 0) & (highest == 0), Fault.FLAT)

        # Everything else is taken about the mean, so a static pressure costs no precision.
        centred = raw - means.T.repeat(ends - starts, axis=1)
        fluctuation = np.sqrt(each(np.add, np.fmax(centred**2, 0)) / counts) / np.abs(rig.gains)
        if rig.delays.any():
            ticks = np.arange(raw.shape[1]) - edges.repeat(ends - starts)
            slopes = each(np.add, centred * ticks) * 12 / (lengths**3 - lengths)
            # An interval that lacks a sample, or has only one, shows no slope.
            means -= np.nan_to_num(slopes, posinf=0, neginf=0) * rig.delays * rig.sample_rate
        values, noise = (means - rig.offsets) / rig.gains, None
        excess = np.zeros(len(starts), bool)
        if rig.window_samples >= JUDGED_SAMPLES:
            jumps = np.fmax(np.diff(raw, prepend=0.0) ** 2, 0)
            jumps[:, edges] = 0
            roughness = each(np.add, jumps) / lengths / rig.gains**2
            noise, excess = self._judge(faults, values, roughness, lengths)
            least_jumps = each(np.minimum, np.where(jumps > 0, jumps, np.inf))
            noise = self._with_quantisation(noise, np.sqrt(least_jumps), roughness)
        faults *= rig.enabled
        values[~health.usable_channels(rig, faults)] = np.nan
        code = health.gap_code(rig, faults)
        time = fix_times(rig, ends)
        return IntervalEvidence(
            time, values, faults, code, noise, excess_noise=excess, fluctuation=fluctuation
        )

    def _with_quantisation(self, noise: Array, least_jumps: Array, roughness: Array) -> Array:
        """The noise with the bias that a coarse converter leaves, which no mean removes.

        The converters of one kind have the step of its least jump between two samples.
        """
        step = np.empty(noise.shape)
        for kind in self.rig.kinds:
            step[:, kind] = least_jumps[:, kind].min(axis=1, keepdims=True)
        step = np.nan_to_num(step, posinf=0) / np.abs(self.rig.gains)
        return np.sqrt(noise**2 + quantisation_variance(step, roughness / 2))

    def _judge(
        self, faults: Array, values: Array, roughness: Array, lengths: Array
    ) -> tuple[Array, Array]:
        """Flag flat and noisy channels. Return the noise of `values`, and where something vibrates.

        `roughness` is the mean square of the steps from sample to sample, in m/s or Pa.
        """
        rig = self.rig
        usable = health.usable_channels(rig, faults)
        typical, expected, signal = np.empty((3, *values.shape))
        for kind in rig.kinds:
            peers = usable & kind
            typical[:, kind] = health.masked_median(roughness, peers)
            in_samples = health.masked_median(roughness * rig.gains**2, peers)
            expected[:, kind] = in_samples / rig.gains[kind] ** 2
            # The static part of a pressure is no signal.
            static = health.masked_median(values, peers) if rig.pressure[kind].any() else 0
            signal[:, kind] = np.where(peers, (values - static) ** 2, 0).max(axis=1, keepdims=True)
        health.flag(faults, (roughness == 0) & (typical > 0), Fault.FLAT)
        loud = roughness > np.maximum(NOISY_ROUGHNESS * typical, NOISY_SHARE * signal)
        health.flag(faults, loud & (typical > 0), Fault.NOISY)
        # A thruster that the rig has learnt is as rough as a source, and means cannot tell which.
        rough = (usable & (roughness > VIBRATION_ROUGHNESS * typical) & (typical > 0)).sum(axis=1)
        vibration = (rough > VIBRATION_CHANNELS) & (not rig.stated_background.patterns)
        if rig.fix_noise is not None:
            return np.broadcast_to(rig.fix_noise, values.shape), vibration
        alike = (roughness < AMPLIFIED * expected) & (expected < AMPLIFIED * roughness)
        # A difference of two samples has twice the variance of one.
        variance = np.where(alike, expected, typical) / 2 / (lengths - 1)
        return np.sqrt(variance + health.ROUNDING * signal), vibration


def amplitude_evidence(rig: Rig, amplitudes: Array) -> Evidence:
    """Evidence from amplitudes or means that the user took, (n, channels), in the samples' unit.

    NaN marks a missing channel and an exact zero a flat one.
    """
    count, source = len(amplitudes), rig.source
    values = amplitudes
    if not rig.reads_plain_flow:
        values = (amplitudes - rig.fix_offsets) / rig.gains
        values[:, ~rig.enabled] = np.nan
    faults, code = np.zeros(amplitudes.shape, np.uint8), np.zeros(count, np.uint8)
    sizes = np.abs(amplitudes)
    present = sizes < health.LARGEST_SAMPLE
    if np.count_nonzero(np.logical_and(present, sizes)) < sizes.size:
        faults[amplitudes == 0] = Fault.FLAT
        faults[~present] = Fault.MISSING
        faults *= rig.enabled
        values, code = np.where(faults, np.nan, values), health.gap_code(rig, faults)
    if source.vibrating and len(rig.background):
        weights = np.isfinite(values) * rig.channel_weights**2
        rest = remove_weighted(rig.background, weights, np.nan_to_num(values)[..., None])
        values = np.where(weights > 0, rest[..., 0], np.nan)
    time = np.arange(count, dtype=float) / rig.fix_rate
    return Evidence(time, values, faults, code)
