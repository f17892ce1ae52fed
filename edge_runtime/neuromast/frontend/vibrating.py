"""Evidence of a vibrating source: each channel's signed amplitude, and its noise."""

from functools import cached_property

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import ToneEvidence
from neuromast.fixes import Reason
from neuromast.frontend import health, noise, retuning
from neuromast.frontend.demodulation import FixedTone, Spectra
from neuromast.frontend.other_tones import OtherTones
from neuromast.frontend.sliding import FEWEST_WINDOWS
from neuromast.frontend.spectrum import RADIANS_PER_BIN, Demodulator, Tone, measure_tone
from neuromast.frontend.stream import PIECE_VALUES, fix_times
from neuromast.frontend.windows import Windows
from neuromast.physics.background import remove_weighted
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds, noise_bound

# Windows times channels per pass: enough to spread NumPy's overhead, and to stay near the cache.
BATCH_CHANNELS = 2048


class ToneExtractor:
    """For a source at a stated frequency."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self._thresholds = rig, Thresholds.of(rig)
        self._plain = not (rig.pressure.any() or rig.lags.any() or rig.delays.any())
        self.seconds = rig.window_samples / rig.sample_rate
        self.demodulator = Demodulator(rig.window_samples)
        channels, overlap = len(rig.channels), int(rig.window_samples / rig.samples_per_fix)
        self.batch = max(1, min(BATCH_CHANNELS, PIECE_VALUES // rig.window_samples) // channels)
        self._overlapping = overlap >= FEWEST_WINDOWS
        if rig.source.frequency:
            self.cycles = np.array([rig.source.frequency * self.seconds])
            self._tone = FixedTone(self.demodulator, self.cycles[0], self._overlapping)
            self._noise_bins = self.demodulator.noise_bins(self.cycles)
            if self._overlapping:
                self.batch = min(self.batch, overlap)

    @cached_property
    def spectra(self) -> Spectra:
        highest = self.rig.source.frequency or max(self.rig.source.band or ())
        return Spectra(self.demodulator, highest * self.seconds)

    def __call__(
        self, samples: Array, first_index: int, starts: Array, ends: Array
    ) -> ToneEvidence:
        windows = Windows(self.rig, samples, starts - first_index, self._overlapping)
        raw = self._tone.bins(windows)
        faults, holed, steps = windows.survey()
        if holed.any():
            raw[holed] = self._tone.bins_of(self.bridge(windows.channels(holed), self.cycles[0]))
        usable = health.usable_channels(self.rig, faults)
        raw = self.calibrated(raw, usable)
        tone = measure_tone(raw, self._tone.response, self._noise_bins, usable)
        evidence = self.evidence(tone, faults.copy(), steps, ends, self.cycles.repeat(len(ends)))

        (rows,) = np.isnan(evidence.phase_margin).nonzero()
        if len(rows):
            weights = np.where(np.isnan(evidence.values[rows]), 0, evidence.noise[rows] ** -2)
            rows, cycles = self._nearby_tones(raw[rows], weights, rows)
        if len(rows):
            transform, length = self.spectra.transform, windows.length
            spectra = np.array([transform(samples[k : k + length]) for k in windows.starts[rows]])
            tone = self.measure_at(windows, spectra, holed, rows, cycles, usable)
            retuned = self.evidence(tone, faults[rows], steps[rows], ends[rows], cycles)
            self._adopt(evidence, rows, retuned)
        return self.completed(evidence, windows, holed)

    def completed(self, evidence: ToneEvidence, windows: Windows, holed: Array) -> ToneEvidence:
        """Add what the whole of each row's window shows: its means, and any other tone."""
        assert evidence.excess_noise is not None
        _, firsts, numbers = np.unique(evidence.time, return_index=True, return_inverse=True)
        evidence.means = np.where(evidence.faults, np.nan, windows.means(holed)[numbers])
        empty = np.where(evidence.code, evidence.code == Reason.NO_TONE, ~evidence.excess_noise)
        for number in np.flatnonzero(np.logical_and.reduceat(empty, firsts)).tolist():
            samples = windows.samples[windows.starts[number] :][: windows.length]
            usable = np.isfinite(evidence.values[firsts[number]])
            evidence.other_tone[numbers == number] = self._other_tones(samples, usable)
        return evidence

    @cached_property
    def _other_tones(self) -> OtherTones:
        return OtherTones(self.rig, self.demodulator)

    def calibrated(self, values: Array, usable: Array) -> Array:
        """Bins (n, channels, bins) in m/s or Pa, and zero where a channel is left out."""
        values[~usable] = 0
        if not self.rig.reads_plain_flow:
            values *= 1 / self.rig.gains[:, None]
        return values

    def _nearby_tones(self, raw: Array, weights: Array, rows: Array) -> tuple[Array, Array]:
        """Those of the rows that hold a tone near the stated frequency, and its frequency."""
        if len(self.rig.background):
            raw = raw / self.rig.transfer(self.cycles / self.seconds)[..., None]
            raw = remove_weighted(self.rig.background, weights, raw)
        cycles = self.cycles + retuning.peak_offsets(raw, weights)
        slack = retuning.MAINS_BINS / self.seconds
        hum = retuning.is_mains(cycles / self.seconds, slack)
        hum &= ~retuning.is_mains(self.cycles / self.seconds, slack)
        found = (
            np.isfinite(cycles)
            & ~hum
            & ~retuning.is_ignored(cycles / self.seconds, self.rig.source)
        )
        return rows[found], np.clip(cycles[found], 2, self.demodulator.length / 2 - 1.5)

    def _adopt(self, evidence: ToneEvidence, rows: Array, retuned: ToneEvidence) -> None:
        """Replace rows by their second measurement."""
        thresholds = self._thresholds
        # A phase is stated for one frequency, so only a rig without one can follow a tone.
        reach = thresholds.frequency_reach if self.rig.source.phase is None else 0.0
        margin = thresholds.frequency_tolerance + thresholds.contradiction_sigmas / retuned.snr**0.5
        off_tone = np.abs(retuned.frequency * self.seconds - self.cycles) > reach + margin
        retuned.code[off_tone], retuned.phase_margin[off_tone] = Reason.FREQUENCY, np.nan
        evidence.put(rows, retuned)

    def measure_at(
        self,
        windows: Windows,
        spectra: Array,
        holed: Array,
        rows: Array,
        cycles: Array,
        usable: Array,
    ) -> Tone:
        """The tone in these rows of `windows`, each with a spectrum and a frequency of its own."""
        for number in np.flatnonzero(holed[rows].any(axis=1)):
            holes = holed & (np.arange(len(holed)) == rows[number])[:, None]
            filled = self.bridge(windows.channels(holes), cycles[number])
            spectra[number][:, holed[rows[number]]] = self.spectra.transform(filled.T)
        raw, response = self.spectra.raw_bins(spectra, cycles)
        raw, allowed = self.calibrated(raw, usable[rows]), self.demodulator.noise_bins(cycles)
        return measure_tone(raw, response, allowed, usable[rows])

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
    ) -> ToneEvidence:
        """Estimate each channel's noise, and find the tone's phase and frequency."""
        rig, source, thresholds = self.rig, self.rig.source, self._thresholds
        tone = tone._replace(variance=noise.channel_variances(rig, tone, faults))
        usable = health.usable_channels(rig, faults)
        transfer = np.ones((1, 1)) if self._plain else rig.transfer(cycles / self.seconds)
        bias = None
        if steps.any():
            step = steps / np.abs(rig.gains)
            # A channel that sits between two codes is noisy without dither, so the quietest counts.
            squared_steps = np.where(
                step > 0, tone.variance / (rig.noise_factor * step) ** 2, np.inf
            )
            bias = noise.quantisation_variance(step, squared_steps.min(axis=1)[:, None] * step**2)
            # A tone that spans many steps averages the bias out.
            bias *= np.fmin(step / np.abs(tone.amplitude), 1)
        if not self._plain:
            tone = tone.divided(transfer)
        if len(rig.background):
            tone = tone.without(rig.background, np.where(usable, 1 / tone.variance, 0))
        excess_noise = self._excess_noise(tone, usable, transfer)
        if bias is not None:
            tone = tone._replace(variance=tone.variance + bias / np.abs(transfer) ** 2)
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
        return ToneEvidence(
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
            excess_noise=excess_noise,
            other_tone=np.zeros(len(ends), bool),
            modulation=modulation.real,
            modulation_noise=tone.modulation_noise,
            amplitudes=aligned,
            noise_samples=noise_samples,
            noise_degrees_of_freedom=tone.degrees_of_freedom,
            other_sources=np.zeros(len(ends), int),
        )

    def _excess_noise(self, tone: Tone, usable: Array, transfer: Array) -> Array:
        """Whether a window holds a tone of any pattern, however brief, or far too much noise."""
        changes = (np.abs(tone.modulation) ** 2 / tone.modulation_noise[..., None]).sum(axis=1)
        power = np.where(usable, (np.abs(tone.amplitude) ** 2 + changes) / tone.variance, 0)
        threshold = self._thresholds.detection + noise_bound(6 * usable.sum(axis=1))
        excess_noise = power.sum(axis=1) > threshold
        if self.rig.fix_noise is not None:
            stated = (self.rig.fix_noise / np.abs(transfer)) ** 2
            loud = tone.variance > self._thresholds.excess_noise * stated
            excess_noise |= (loud | ~usable).all(axis=1)
        return excess_noise
