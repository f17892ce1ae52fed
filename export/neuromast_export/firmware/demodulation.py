"""The tables of the C front end for a vibrating source.

That front end is linear, so its matrix is written out here. The tables then undo whatever it does
to a drift and to the tone, and give each bin the noise power that the host's exact bin has.
"""

from fractions import Fraction

import numpy as np

from neuromast.arrays import Array
from neuromast.frontend import spectrum
from neuromast.rig import Rig
from neuromast_export.firmware.source import Source

KNOTS = 32
LONGEST_BLOCK = 16
# With fewer blocks than this in a window, far bins would fold onto those beside the tone.
FEWEST_BLOCKS = 128
DRIFT_TERMS = spectrum.DRIFT_DEGREE + 1


def block_length(rig: Rig) -> int:
    return min(LONGEST_BLOCK, 2 ** max(0, (rig.window_samples // FEWEST_BLOCKS).bit_length() - 1))


def add_demodulation(source: Source, rig: Rig) -> None:
    length, block = rig.window_samples, block_length(rig)
    step = Fraction(rig.source.frequency or 0) / Fraction(rig.sample_rate)
    phase = Fraction((rig.source.phase or 0.0) / (2 * np.pi))
    source.begin("nm_demodulation_table.c")
    source.define(True, block=block, knots=KNOTS, drift_terms=DRIFT_TERMS)
    source.define(
        phase_step=_turns(step),
        first_phase=_turns(phase),
        centre_phase=_turns(phase + step * (length - 1) / 2),
        first_block_phase=_turns(step * (block - length) / 2),
        fix_seconds=1 / rig.fix_rate,
        noise_factor=rig.noise_factor,
        bin_hertz=rig.sample_rate / length,
        tapers=len(spectrum.TAPERS),
        taper_terms=max(map(len, spectrum.TAPERS)),
        has_transfer=bool((rig.transfer(rig.source.frequency or 0) != 1).any()),
    )
    # A block of one sample pairs it with itself.
    angles = 2 * np.pi * float(step) * ((block - 1) / 2 - np.arange((block + 1) // 2))
    source.array("demodulation", np.c_[np.cos(angles) / (1 + (block == 1)), np.sin(angles)])
    source.array("transfer", _parts(rig.transfer(rig.source.frequency or 0), -1))
    source.array("delays", rig.delays)
    source.array("is_pressure", rig.pressure, "uint8")
    bits = KNOTS.bit_length() - 1
    slots = [int(f"{(k + KNOTS // 2) % KNOTS:0{bits}b}"[::-1], 2) for k in range(KNOTS + 1)]
    source.array("knot_slots", slots, "uint8")
    source.array("twiddles", _parts(np.exp(2j * np.pi * np.arange(KNOTS // 2) / KNOTS), -1))
    _add_spectrum(source, length, block, float(step) * length)


def _add_spectrum(source: Source, length: int, block: int, cycles: float) -> None:
    host = spectrum.Demodulator(length)
    bins, moments = _front_end(host, block, cycles)
    drift = np.linalg.solve(host.drift.T @ moments, host.drift.T @ bins)
    raw = (bins - moments @ drift)[:, spectrum.RAW_BINS + KNOTS // 2]
    exact = host.without_drift(host.table(cycles).T).T.copy().view(complex)
    gains, responses = [], []
    for tapering in spectrum.TAPERING.transpose(1, 0, 2):
        ours = raw @ tapering
        wanted, found = (np.linalg.norm(matrix, axis=0) for matrix in (exact @ tapering, ours))
        gains.append(wanted / np.maximum(found, 1e-6 * found.max()))
        responses.append(_parts(host.carrier(cycles) @ ours * gains[-1], -1).transpose(1, 2, 0))
    middle, reach = spectrum.NOISE_BINS, max(map(len, spectrum.TAPERS))
    source.array("drift", _parts(drift.T, 1))
    source.array("tapers", spectrum.TAPERING[len(spectrum.RAW_BINS) // 2 :, :, middle][:reach].T)
    source.array("bin_gains", gains)
    source.array("response", responses)
    unmixing = np.linalg.inv(np.array(responses)[:, middle])
    source.array("unmixing", unmixing * np.array(gains)[:, middle, None, None])
    source.array("noise_bins", host.noise_bins(np.array([cycles]))[0], "uint8")
    source.array("first_noise_bin", spectrum.FIRST_NOISE_BIN, "uint8")
    source.array("bins_per_draw", spectrum.BINS_PER_DRAW)
    source.array("modulation_filters", _parts(spectrum.MODULATION_FILTERS, -1))
    source.array("modulation_noise", spectrum.MODULATION_NOISE)


def _front_end(host: spectrum.Demodulator, block: int, cycles: float) -> tuple[Array, Array]:
    """What each sample adds to the transformed knots, and to the drift's moments, in nm_tone.c."""
    first = np.arange(host.length) // block * block
    along = (first + np.minimum(block, host.length - first) / 2) / host.length
    knot, late = np.divmod(along[:, None] * KNOTS, 1)
    turns = -2j * np.pi * (np.arange(KNOTS) - KNOTS // 2) / KNOTS
    bins = np.exp(turns * (knot - KNOTS // 2)) * (1 - late + late * np.exp(turns))
    bins *= np.exp(-2j * np.pi * cycles * host.time)[:, None] * (2 / host.length)
    return bins, np.vander(along - 0.5, DRIFT_TERMS, increasing=True) * (1 + (block == 1))


def _parts(values: Array, axis: int) -> Array:
    return np.stack([values.real, values.imag], axis)


def _turns(turns: Fraction) -> str:
    """A phase in which a whole turn is 2⁶⁴, so that it wraps by itself and never drifts."""
    return f"0x{round(turns * 2**64) % 2**64:016x}ull"
