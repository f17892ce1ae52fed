"""Evidence of a vibrating source: each channel's signed amplitude, and its noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fault, Reason
from neuromast.frontend import health
from neuromast.frontend.noise import channel_variances
from neuromast.frontend.spectrum import Demodulator, Tone, measure_tone
from neuromast.frontend.stream import fix_times
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds, noise_bound

# A window may lack this share of a channel's samples.
BRIDGED_SHARE = 0.05


class ToneExtractor:
    """For a source at a stated frequency."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self._thresholds = rig, Thresholds.of(rig)
        self._plain = not (rig.pressure.any() or rig.lags.any() or rig.delays.any())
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
        return self.evidence(tone, faults, ends, np.repeat(self.cycles, len(ends)))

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

    def evidence(self, tone: Tone, faults: Array, ends: Array, cycles: Array) -> Evidence:
        """Settle each channel's noise, find the source's phase, and test what the rig states."""
        rig, source, thresholds = self.rig, self.rig.source, self._thresholds
        tone = tone._replace(variance=channel_variances(rig, tone, faults))
        if not self._plain:
            tone = tone.divided(rig.transfer(cycles / self.seconds))
        usable = health.usable_channels(rig, faults)
        weights = np.where(usable, 1 / tone.variance, 0)
        noise_samples = tone.noise_bins.view(np.float64).transpose(0, 2, 1)
        centres = (ends - (rig.window_samples + 1) / 2) / rig.window_samples
        turn = np.exp(-1j * (2 * np.pi * (cycles * centres % 1) + (source.phase or 0.0)))
        amplitude = tone.amplitude * turn[:, None]
        phase = np.angle((weights * amplitude**2).sum(axis=1)) / 2
        aligned = amplitude * np.exp(-1j * phase)[:, None]
        power = (weights * aligned.real**2).sum(axis=1)
        along = np.einsum("nkc,nc->nk", noise_samples, weights * aligned.real)
        snr = power / np.maximum((along**2).mean(axis=1) / power, 1)
        margin = thresholds.contradiction_sigmas / np.sqrt(snr)
        offset = (weights * (tone.frequency_slope * tone.amplitude.conj()).real).sum(axis=1) / power

        channels = usable.sum(axis=1)
        detected = snr > thresholds.detection + 2 * channels
        code = health.gap_code(rig, faults)

        def reject(where: Array, reason: Reason) -> None:
            code[(code == 0) & detected & where] = reason

        phase_margin = margin
        if source.band:
            # The phase is carried back to t = 0 at the frequency that was found.
            phase_margin = margin + 2 * np.pi * centres * (margin + np.abs(offset))
        off_tone = np.abs(offset) > thresholds.frequency_tolerance + margin
        reject(off_tone, Reason.FREQUENCY)
        quadrature = (weights * aligned.imag**2).sum(axis=1)
        allowed = noise_bound(channels) + thresholds.quadrature_share * power
        reject(quadrature > allowed, Reason.MISFIT)
        signed = np.zeros(len(ends), bool)
        if source.phase is not None:
            reject(np.abs(phase) > thresholds.phase_tolerance + phase_margin, Reason.PHASE)
            signed = (phase_margin < np.pi / 2) | (source.band is None)
            # A weak signal tells the phase less well than the rig does.
            shrinkage = np.where(signed, snr / (snr + thresholds.detection), 1)
            aligned = amplitude * np.exp(-1j * phase * shrinkage)[:, None]
        aligned[~usable] = np.nan
        return Evidence(
            fix_times(rig, ends),
            aligned.real,
            faults,
            code,
            noise=np.sqrt(tone.variance),
            frequency=(cycles + np.where(detected & ~off_tone, offset, 0)) / self.seconds,
            signed=signed,
            amplitudes=aligned,
            noise_samples=noise_samples,
            noise_degrees_of_freedom=tone.degrees_of_freedom,
        )
