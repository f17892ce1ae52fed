"""Evidence of a vibrating source: each channel's signed amplitude, and its noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fault, Reason
from neuromast.frontend import health, noise, retuning
from neuromast.frontend.spectrum import RADIANS_PER_BIN, RAW_BINS, Demodulator, Tone, measure_tone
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
        holes = windows[holed]
        if len(holes):
            windows[holed] = self.bridge(holes, self.cycles[0])
        raw = (windows.reshape(-1, windows.shape[-1]) @ self.table).view(complex)
        raw = raw.reshape(*faults.shape, -1) / self.rig.gains[:, None]
        usable, steps = health.usable_channels(self.rig, faults), health.converter_steps(windows)
        tone = measure_tone(raw, self.response, self.noise_bins, usable)
        evidence = self.evidence(tone, faults.copy(), steps, ends, self.cycles.repeat(len(ends)))

        assert evidence.phase_margin is not None
        (rows,) = np.isnan(evidence.phase_margin).nonzero()
        if len(rows):
            assert evidence.noise is not None
            weights = np.where(np.isnan(evidence.values[rows]), 0, evidence.noise[rows] ** -2)
            rows, cycles = self._nearby_tones(raw[rows], weights, rows)
        if len(rows):
            windows[holed] = holes
            tone = self.measure_at(windows, holed, rows, cycles, usable)
            self._adopt(
                evidence, rows, self.evidence(tone, faults[rows], steps[rows], ends[rows], cycles)
            )
        return evidence

    def _nearby_tones(self, raw: Array, weights: Array, rows: Array) -> tuple[Array, Array]:
        """Those of the rows that hold a tone near the stated frequency, and its frequency."""
        cycles = self.cycles + retuning.peak_offsets(raw, weights)
        slack = retuning.MAINS_BINS / self.seconds
        hum = retuning.is_mains(cycles / self.seconds, slack)
        hum &= ~retuning.is_mains(self.cycles / self.seconds, slack)
        found = np.isfinite(cycles) & ~hum
        return rows[found], np.clip(cycles[found], 2, self.demodulator.length / 2 - 1.5)

    def _adopt(self, evidence: Evidence, rows: Array, retuned: Evidence) -> None:
        """Replace rows by their second measurement."""
        assert retuned.snr is not None
        assert retuned.frequency is not None
        assert retuned.phase_margin is not None
        thresholds = self._thresholds
        # A phase is stated for one frequency, so only a rig without one can follow a tone.
        reach = thresholds.frequency_reach if self.rig.source.phase is None else 0.0
        margin = thresholds.frequency_tolerance + thresholds.contradiction_sigmas / retuned.snr**0.5
        off_tone = np.abs(retuned.frequency * self.seconds - self.cycles) > reach + margin
        retuned.code[off_tone], retuned.phase_margin[off_tone] = Reason.FREQUENCY, np.nan
        evidence.put(rows, retuned)

    def measure_at(
        self, windows: Array, holed: Array, rows: Array, cycles: Array, usable: Array
    ) -> Tone:
        """The tone in each of these rows of `windows`, at a frequency of its own."""
        demodulator = self.demodulator
        raw = np.empty((len(rows), len(self.rig.channels), len(RAW_BINS)), complex)
        response = np.empty((len(rows), 2, len(RAW_BINS)), complex)
        for number, (row, frequency) in enumerate(zip(rows, cycles, strict=True)):
            window = windows[row].copy()
            if holed[row].any():
                window[holed[row]] = self.bridge(window[holed[row]], frequency)
            both = np.concatenate([window, demodulator.carrier(frequency)])
            bins = (demodulator.without_drift(both) @ demodulator.table(frequency)).view(complex)
            raw[number], response[number] = bins[:-2] / self.rig.gains[:, None], bins[-2:]
        return measure_tone(raw, response, demodulator.noise_bins(cycles), usable[rows])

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

    def evidence(
        self, tone: Tone, faults: Array, steps: Array, ends: Array, cycles: Array
    ) -> Evidence:
        """Settle each channel's noise, and find the tone's phase and frequency."""
        rig, source, thresholds = self.rig, self.rig.source, self._thresholds
        tone = tone._replace(variance=noise.channel_variances(rig, tone, faults))
        usable = health.usable_channels(rig, faults)
        restless = self._restless(tone, usable)
        if steps.any():
            step = steps / np.abs(rig.gains)
            bias = noise.quantisation_variance(step, tone.variance / rig.noise_factor**2)
            # A tone that spans many steps averages the bias out.
            bias *= np.fmin(step / np.abs(tone.amplitude), 1)
            tone = tone._replace(variance=tone.variance + bias)
        if not self._plain:
            tone = tone.divided(rig.transfer(cycles / self.seconds))
        weights = np.where(usable, 1 / tone.variance, 0)
        noise_samples = tone.noise_bins.view(np.float64).transpose(0, 2, 1)
        centres = (ends - (rig.window_samples + 1) / 2) / rig.window_samples
        stated = cycles if source.band else self.cycles
        turn = np.exp(-1j * (2 * np.pi * (stated * centres % 1) + (source.phase or 0.0)))
        phase = np.angle((weights * tone.amplitude**2).sum(axis=1) * turn**2) / 2
        turn *= np.exp(-1j * phase)
        aligned, modulation = tone.amplitude * turn[:, None], tone.modulation * turn[:, None, None]
        pattern = weights * aligned.real
        power = (pattern * aligned.real).sum(axis=1)
        along = np.einsum("nkc,nc->nk", noise_samples, pattern)
        snr = power / np.maximum((along**2).mean(axis=1) / power, 1)
        margin = thresholds.contradiction_sigmas / np.sqrt(snr)
        offset = (pattern * modulation[:, 0].imag).sum(axis=1) / power / RADIANS_PER_BIN

        channels = usable.sum(axis=1)
        detected = snr > thresholds.detection + 2 * channels
        off_tone = np.abs(offset) > thresholds.frequency_tolerance + margin
        quadrature = (weights * aligned.imag**2).sum(axis=1)
        out_of_step = quadrature > noise_bound(channels) + thresholds.quadrature_share * power
        code = health.gap_code(rig, faults)
        code[detected & out_of_step] = Reason.MISFIT
        code[detected & off_tone] = Reason.FREQUENCY
        if source.band:
            # The phase is carried back to t = 0 at the frequency that was found.
            margin = margin + 2 * np.pi * centres * (margin + np.abs(offset))
        aligned[~usable] = np.nan
        return Evidence(
            fix_times(rig, ends),
            aligned.real,
            faults,
            code,
            noise=np.sqrt(tone.variance),
            frequency=(cycles + np.where(detected & ~off_tone, offset, 0)) / self.seconds,
            signed=np.zeros(len(ends), bool),
            phase=phase,
            phase_margin=np.where((detected & ~off_tone) | bool(source.band), margin, np.nan),
            snr=snr,
            restless=restless,
            modulation=modulation.real,
            modulation_noise=tone.modulation_noise,
            amplitudes=aligned,
            noise_samples=noise_samples,
            noise_degrees_of_freedom=tone.degrees_of_freedom,
        )

    def _restless(self, tone: Tone, usable: Array) -> Array:
        """Whether a window holds a tone of any pattern, however brief, or far too much noise."""
        changes = (np.abs(tone.modulation) ** 2 / tone.modulation_noise[..., None]).sum(axis=1)
        power = np.where(usable, (np.abs(tone.amplitude) ** 2 + changes) / tone.variance, 0)
        bar = self._thresholds.detection + noise_bound(6 * usable.sum(axis=1))
        restless = power.sum(axis=1) > bar
        if self.rig.fix_noise is not None:
            loud = tone.variance > self._thresholds.restless_noise * self.rig.fix_noise**2
            restless |= (loud | ~usable).all(axis=1)
        return restless
