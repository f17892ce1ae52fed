"""Evidence of a vibrating source: each channel's signed amplitude, and its noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fault, Reason
from neuromast.frontend import health
from neuromast.frontend.spectrum import Demodulator, Tone, measure_tone
from neuromast.frontend.stream import fix_times
from neuromast.methods.verdict import DETECTION, noise_bound
from neuromast.rig import Rig

# A window may lack this share of a channel's samples.
BRIDGED_SHARE = 0.05
# A channel's own noise estimate replaces the shared one between these ratios to it.
OWN_NOISE = (2.0, 4.0)
# The same, for the shared estimate against the rig's stated noise, which is a floor.
LOUDER_THAN_STATED = (1.2, 1.5)
# A channel is left out at this many times the shared noise power, unless its signal is far above.
NOISY_RATIO = 100.0
CLEAR_SIGNAL = 1e4
# The data contradict a stated frequency (in bins) or phase (in radians) beyond these, plus
# CONTRADICTION_SIGMAS of their own uncertainty.
FREQUENCY_TOLERANCE = 0.05
PHASE_TOLERANCE = 0.2
CONTRADICTION_SIGMAS = 4.0
# One source moves every channel in step. This share of the power may be out of step.
QUADRATURE_TOLERANCE = 0.15**2


class ToneExtractor:
    """For a source at a stated frequency."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.seconds = rig.window_samples / rig.sample_rate
        self.demodulator = demodulator = Demodulator(rig.window_samples)
        if rig.source.frequency:
            self.cycles = np.array([rig.source.frequency * self.seconds])
            self.table = demodulator.without_drift(demodulator.table(self.cycles[0]).T).T.copy()
            self.response = (demodulator.carrier(self.cycles[0]) @ self.table).view(complex)[None]
            self.noise_bins = demodulator.noise_bins(self.cycles)

    def __call__(self, samples: Array, first_index: int, starts: Array, ends: Array) -> Evidence:
        windows, faults, holed = self.cut(samples, starts - first_index)
        if holed.any():
            windows[holed] = self.bridge(windows[holed], self.cycles[0])
        raw = (windows.reshape(-1, windows.shape[-1]) @ self.table).view(complex)
        raw = raw.reshape(*faults.shape, -1) / self.rig.gains[:, None]
        usable = health.usable_channels(self.rig, faults)
        tone = measure_tone(raw, self.response, self.noise_bins, usable)
        return self.weigh(tone, faults, ends, np.repeat(self.cycles, len(ends)))

    def cut(self, samples: Array, starts: Array) -> tuple[Array, Array, Array]:
        """Windows (n, channels, samples), their faults, and which have holes to bridge.

        Channels that cannot be used are zeroed.
        """
        length = self.demodulator.length
        view = sliding_window_view(samples, length, axis=1).transpose(1, 0, 2)
        windows = np.ascontiguousarray(view[starts])
        lowest, highest = windows.min(axis=-1), windows.max(axis=-1)
        holed = ~(np.maximum(highest, -lowest) < health.LARGEST_SAMPLE)
        if holed.any():
            rows = windows[holed]
            missing = ~(np.abs(rows) < health.LARGEST_SAMPLE)
            rows[missing | (missing.mean(axis=1, keepdims=True) > BRIDGED_SHARE)] = np.nan
            windows[holed] = rows
            lowest[holed], highest[holed] = np.fmin.reduce(rows, 1), np.fmax.reduce(rows, 1)
        faults = health.level_faults(self.rig, lowest, highest)
        health.flag(faults, lowest == highest, Fault.FLAT)
        health.flag(faults, health.sits_on_a_rail(windows, lowest, highest), Fault.CLIPPED)
        faults *= self.rig.enabled
        usable = health.usable_channels(self.rig, faults)
        windows[~usable] = 0
        return windows, faults, holed & usable

    def bridge(self, windows: Array, cycles: float) -> Array:
        """Fill the holes in windows (n, samples) with the drift and tone that fit the rest."""
        model = np.concatenate([self.demodulator.drift.T, self.demodulator.carrier(cycles)])
        present = np.isfinite(windows)
        normal = (present * 1.0) @ (model[:, None] * model).reshape(-1, model.shape[1]).T
        known = np.where(present, windows, 0) @ model.T
        terms = np.linalg.solve(normal.reshape(-1, len(model), len(model)), known[..., None])
        return np.where(present, windows, terms[..., 0] @ model)

    def weigh(self, tone: Tone, faults: Array, ends: Array, cycles: Array) -> Evidence:
        """Settle each channel's noise, find the source's phase, and test what the rig states."""
        rig, source = self.rig, self.rig.source
        variance = self._noise(tone, faults)
        usable = health.usable_channels(rig, faults)
        weights = np.where(usable, 1 / variance, 0)
        centres = (ends - (rig.window_samples + 1) / 2) / rig.window_samples
        turn = np.exp(-1j * (2 * np.pi * (cycles * centres % 1) + (source.phase or 0.0)))
        amplitude = tone.amplitude * turn[:, None]
        phase = np.angle((weights * amplitude**2).sum(axis=1)) / 2
        aligned = amplitude * np.exp(-1j * phase)[:, None]
        power = (weights * aligned.real**2).sum(axis=1)
        along = np.einsum("nkc,nc->nk", tone.probes, weights * aligned.real)
        snr = power / np.maximum((along**2).mean(axis=1) / power, 1)
        doubt = CONTRADICTION_SIGMAS / np.sqrt(snr)
        offset = (weights * (tone.lean * tone.amplitude.conj()).real).sum(axis=1) / power

        channels = usable.sum(axis=1)
        heard = snr > DETECTION + 2 * channels
        code = health.channel_objection(rig, faults)

        def object_to(where: Array, reason: Reason) -> None:
            code[(code == 0) & heard & where] = reason

        phase_doubt = doubt
        if source.band:
            # The phase is carried back to t = 0 at the frequency that was found.
            phase_doubt = doubt + 2 * np.pi * centres * (doubt + np.abs(offset))
        off_tone = np.abs(offset) > FREQUENCY_TOLERANCE + doubt
        object_to(off_tone, Reason.FREQUENCY)
        out_of_step = (weights * aligned.imag**2).sum(axis=1)
        object_to(out_of_step > noise_bound(channels) + QUADRATURE_TOLERANCE * power, Reason.MISFIT)
        signed = np.zeros(len(ends), bool)
        if source.phase is not None:
            object_to(np.abs(phase) > PHASE_TOLERANCE + phase_doubt, Reason.PHASE)
            signed = (phase_doubt < np.pi / 2) | (source.band is None)
            # A weak signal tells the phase less well than the rig does.
            trust = np.where(signed, snr / (snr + DETECTION), 1)
            aligned = amplitude * np.exp(-1j * phase * trust)[:, None]
        return Evidence(
            fix_times(rig, ends),
            np.where(usable, aligned.real, np.nan),
            faults,
            code,
            noise=np.sqrt(variance),
            frequency=(cycles + np.where(heard & ~off_tone, offset, 0)) / self.seconds,
            signed=signed,
            probes=tone.probes,
            probe_freedom=tone.freedom,
        )

    def _noise(self, tone: Tone, faults: Array) -> Array:
        """Each channel's noise variance, (n, channels). Marks the wildly noisy ones in `faults`.

        One window measures a channel's noise roughly, and weights that rough would cost accuracy.
        So channels share one level, unless their own is clearly another.
        """
        rig = self.rig
        expected = rig.gains**-2.0 if rig.fix_noise is None else rig.fix_noise**2
        usable = health.usable_channels(rig, faults)
        signal = np.abs(tone.amplitude) ** 2 / expected
        own = tone.variance / expected + health.ROUNDING * signal.max(axis=1, keepdims=True)
        shared = health.masked_median(own, usable)
        if rig.fix_noise is not None:
            shared = _if_clear(shared, LOUDER_THAN_STATED)
            own = np.maximum(own, 1)
        ratio = own / shared
        noisy = (ratio > NOISY_RATIO) & (signal < CLEAR_SIGNAL * own)
        health.flag(faults, noisy & usable, Fault.NOISY)
        return expected * shared * _if_clear(ratio, OWN_NOISE) / _if_clear(1 / ratio, OWN_NOISE)


def _if_clear(ratio: Array, ramp: tuple[float, float]) -> Array:
    """1 below the ramp and the ratio itself above it, with no jump between."""
    low, high = ramp
    return np.maximum(np.minimum(1 + (ratio - low) * (high - 1) / (high - low), ratio), 1)
