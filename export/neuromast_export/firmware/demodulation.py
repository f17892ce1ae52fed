"""The tables of the C front end for a vibrating source.

That front end is linear, so its matrix is written out here. The tables then undo whatever it does
to a drift and to the tone, and give each bin the noise power that the host's exact bin has.
"""

import math
from fractions import Fraction

import numpy as np

from neuromast.arrays import Array
from neuromast.frontend import spectrum
from neuromast.frontend.windows import BRIDGED_SHARE
from neuromast.rig import Rig
from neuromast_export.firmware.source import GeneratedC

KNOTS = 32
LONGEST_BLOCK = 32
# With fewer blocks than this in a window, far bins would fold onto those beside the tone.
FEWEST_BLOCKS = 64
# Beyond one long hole, a window has room to note this many short ones.
SCATTERED_HOLES = 96
DRIFT_TERMS = spectrum.DRIFT_DEGREE + 1


def block_length(rig: Rig) -> int:
    return min(LONGEST_BLOCK, 2 ** max(0, (rig.window_samples // FEWEST_BLOCKS).bit_length() - 1))


def add_demodulation(source: GeneratedC, rig: Rig) -> None:
    length, block = rig.window_samples, block_length(rig)
    step = Fraction(rig.source.frequency or 0) / Fraction(rig.sample_rate)
    phase = Fraction((rig.source.phase or 0.0) / (2 * np.pi))
    source.begin("nm_demodulation_table.c")
    source.define(True, block=block, knots=KNOTS, drift_terms=DRIFT_TERMS)
    source.define(True, tapers=len(spectrum.TAPERS), tone_bins=len(spectrum.BINS))
    source.define(
        phase_step=_turns(step),
        first_phase=_turns(phase),
        centre_phase=_turns(phase + step * (length - 1) / 2),
        first_block_phase=_turns(step * (block - length) / 2),
        first_sample_phase=_turns(step * (1 - length) / 2),
        demodulated_together=next(n for n in (4, 3, 2, 1) if len(rig.channels) % n == 0),
        fix_seconds=1 / rig.fix_rate,
        noise_factor=rig.noise_factor,
        bin_hertz=rig.sample_rate / length,
        taper_terms=max(map(len, spectrum.TAPERS)),
        has_transfer=bool((rig.transfer(rig.source.frequency or 0) != 1).any()),
    )
    # A block of one sample pairs it with itself.
    early = (block - 1) / 2 - np.arange((block + 1) // 2)
    cosine, sine = np.cos(2 * np.pi * float(step) * early), np.sin(2 * np.pi * float(step) * early)
    late = -early * KNOTS / length
    weights = cosine / (1 + (block == 1)), sine, late * cosine, late * sine
    source.array("demodulation", np.transpose(weights))
    source.array("transfer", _parts(rig.transfer(rig.source.frequency or 0), -1))
    source.array("ignored", [*rig.source.ignore, (0, 0)])
    source.define(ignored_bands=len(rig.source.ignore))
    source.array("delays", rig.delays)
    source.array("is_pressure", rig.pressure, "uint8")
    bits = KNOTS.bit_length() - 1
    slots = [int(f"{(k + KNOTS // 2) % KNOTS:0{bits}b}"[::-1], 2) for k in range(KNOTS)]
    source.array("knot_slots", slots, "uint8")
    source.array("twiddles", _parts(np.exp(2j * np.pi * np.arange(KNOTS // 2) / KNOTS), -1))
    _add_spectrum(source, length, block, float(step) * length)
    _add_bridging(source, length, block, float(step) * length)


def _add_bridging(source: GeneratedC, length: int, block: int, cycles: float) -> None:
    """How the drift's moments and the tone's bin depend on the model that fills holes."""
    host = spectrum.Demodulator(length)
    model = np.c_[np.vander(host.time, DRIFT_TERMS, increasing=True), host.carrier(cycles).T]
    powers = np.vander(_block_middles(length, block) - 0.5, DRIFT_TERMS, increasing=True)
    source.array("bridging", np.c_[powers, model[:, DRIFT_TERMS:]].T @ model)
    most = math.floor(BRIDGED_SHARE * length)
    source.define(most_bridged=most)
    source.define(True, most_holes=min(most + 1, SCATTERED_HOLES) + most // block)


def _add_spectrum(source: GeneratedC, length: int, block: int, cycles: float) -> None:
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
    """What each sample adds to the transformed knots, and to the drift's moments."""
    along, turns = _block_middles(host.length, block), np.arange(KNOTS) - KNOTS // 2
    knot = np.floor(along * KNOTS + 0.5)
    # The spline's weights at the middle of a whole block, and their slopes.
    middle = (np.arange(host.length) // block + 0.5) * block * KNOTS / host.length
    u, late = middle - knot, (host.time + 0.5) * KNOTS - middle
    shares = np.c_[(0.5 - u) ** 2 / 2, 0.75 - u**2, (0.5 + u) ** 2 / 2]
    shares += np.c_[u - 0.5, -2 * u, u + 0.5] * late[:, None]
    bins = shares @ np.exp(-2j * np.pi * np.outer([-1, 0, 1], turns) / KNOTS)
    bins *= np.exp(-2j * np.pi * np.outer(knot - KNOTS // 2, turns) / KNOTS)
    bins *= np.exp(-2j * np.pi * cycles * host.time)[:, None] * (2 / host.length)
    return bins, np.vander(along - 0.5, DRIFT_TERMS, increasing=True) * (1 + (block == 1))


def _block_middles(length: int, block: int) -> Array:
    """For each sample, the middle of its block as a share of the window."""
    first = np.arange(length) // block * block
    return (first + np.minimum(block, length - first) / 2) / length


def _parts(values: Array, axis: int) -> Array:
    return np.stack([values.real, values.imag], axis)


def _turns(turns: Fraction) -> str:
    """A phase in which a whole turn is 2⁶⁴, so that it wraps by itself and never drifts."""
    return f"0x{round(turns * 2**64) % 2**64:016x}ull"
