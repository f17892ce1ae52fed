"""The rig's sizes, geometry and thresholds, and the solvers' tables, as the kernels want them."""

import math
import zlib
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Fault, Reason
from neuromast.frontend.noise import expected_variances
from neuromast.link import wire
from neuromast.methods import qm
from neuromast.methods.fit import fitter as fit
from neuromast.methods.fit import search
from neuromast.methods.integrity import errors, hypotheses
from neuromast.methods.integrity.assessment import SUSPECT_SIGMAS
from neuromast.methods.mle import DEGRADED_STARTS
from neuromast.physics.dipole import Taps
from neuromast.physics.response import Response
from neuromast.recordings.pieces import longest_gap
from neuromast.rig import Rig
from neuromast.thresholds import residual_limits
from neuromast_export.firmware.source import GeneratedC, braces, initialiser

LANES = 4
# Points per group of the search table: one group's sums must fit the M4's registers.
GROUP_SUMS = 24
HULL_CELLS = 2**15
HOP_PARTS = 2**24
WAVELET_REACH, WAVELET_POINTS = 4.0, 129


def crc_table() -> list[int]:
    """With the start value and the final XOR undone, a byte's CRC is its entry in the table."""
    return [zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)]


def add_wire(source: GeneratedC, rig: Rig) -> None:
    channels = len(rig.channels)
    source.define(
        True,
        channels=channels,
        sample_rate=float(rig.sample_rate),
        fingerprint=f"0x{rig.fingerprint:08x}u",
        wire_version=wire.VERSION,
        header_bytes=wire.HEADER.size,
        max_payload=max(wire.USUAL_PAYLOAD, 4 * channels),
        fix_bytes=wire.FIX.size + channels,
        own_velocity_bytes=wire.OWN_VELOCITY.size,
        hello_bytes=wire.HELLO.size,
        status_bytes=wire.STATUS.size,
    )
    for kind in (wire.Kind, Reason, Fault):
        source.define(True, **{f"{kind.__name__}_{member.name}": member.value for member in kind})
    source.define(sync=f"0x{int.from_bytes(wire.SYNC, 'little'):04x}u")
    source.array("crc_table", crc_table(), "uint32")
    source.strings("const char *const nm_channel_names[NM_CHANNELS]", rig.channel_names)


def open_windows(rig: Rig) -> int:
    """How many windows are filling at once."""
    if not rig.source.vibrating:
        return 1
    return math.ceil(rig.window_samples / rig.samples_per_fix)


def _interval_block(rig: Rig) -> int:
    """The samples that a moving source's front end adds at once. What is left over costs more."""
    samples = math.floor(rig.samples_per_fix)
    return min(range(3, 17), key=lambda block: samples // block + samples % block)


def add_intervals(source: GeneratedC, rig: Rig) -> None:
    """The front end of a moving source."""
    source.define(True, block=_interval_block(rig))
    source.define(has_delays=bool(rig.delays.any()), even_gains=not np.ptp(np.abs(rig.gains)))
    source.array("delay_samples", rig.delays * rig.sample_rate)
    source.array("is_pressure", rig.pressure, "uint8")


def add_stream(source: GeneratedC, rig: Rig, methods: Sequence[str], default: str) -> None:
    source.define(True, **{name: number for number, name in enumerate(methods)})
    source.define(
        True,
        default_method=f"NM_{default.upper()}",
        vibrating=rig.source.vibrating,
        dimensions=rig.dimensions,
        window_samples=rig.window_samples,
        windows=open_windows(rig),
    )
    width = wire.HELLO.size - 4
    source.array("method_names", [list(m.encode().ljust(width, b"\0")) for m in methods], "uint8")
    hop = Fraction(rig.samples_per_fix).limit_denominator(HOP_PARTS)
    whole, rest = divmod(2 * hop.numerator, 2 * hop.denominator)
    stated = rig.fix_noise
    source.define(
        hop_whole=f"{whole}u",
        hop_rest=f"{rest}u",
        hop_parts=f"{2 * hop.denominator}u",
        longest_gap=f"{longest_gap(rig)}u",
        fewest_channels=rig.fewest_channels,
        frequency=float(rig.source.frequency or math.nan),
        has_phase=rig.source.phase is not None,
        has_noise=stated is not None,
        has_pressure=bool(rig.pressure.any()),
        kinds=len(rig.kinds),
        has_ranges=bool(np.isfinite(rig.ranges[:, rig.enabled]).any()),
    )
    source.array("enabled", rig.enabled, "uint8")
    source.array("kind", np.argmax(rig.kinds, axis=0), "uint8")
    source.array("inverse_gains", 1 / rig.gains)
    source.array("offsets", rig.offsets)
    source.array("ranges", rig.ranges)
    source.array("expected_variance", expected_variances(rig))
    # C has no empty arrays, so a rig without a background gets one pattern that it never reads.
    patterns = rig.weighted_background / np.where(rig.enabled, rig.channel_weights, 1)
    source.define(backgrounds=len(patterns), learnt_patterns=len(rig.stated_background.patterns))
    source.define(True, background_rows=max(1, len(patterns)))
    source.array("background", patterns if len(patterns) else 0 * rig.gains[None])
    source.array("weights", rig.channel_weights)
    source.array("limits", residual_limits(rig).T)


def add_fit(source: GeneratedC, rig: Rig) -> None:
    fitter = fit.Fitter(rig, np.float64)
    stated = rig.fix_noise
    source.define(
        has_strength=rig.source.strength is not None,
        strength=float(rig.source.strength or 0),
        fix_noise=0.0 if stated is None else float(stated[rig.enabled].min()),
        radius=float(rig.source.radius or 0),
        model_variance=rig.model_variance,
        sensors=len(rig.sensors),
        sensor_channels=rig.sensor_masks.sum(axis=1).max(),
        enabled_channels=rig.enabled.sum(),
    )
    source.array("sensor", rig.sensor_masks.argmax(axis=0), "uint16")
    source.array("region", np.array([fitter.low, fitter.high])[..., 0])
    add_response(source, rig, fitter.response)
    _add_hypotheses(source, rig)
    _add_known_errors(source, rig, errors.KnownErrors(fitter).planes)


def _add_hypotheses(source: GeneratedC, rig: Rig) -> None:
    table, uniform = hypotheses.HYPOTHESES, hypotheses.uniform_patterns(rig)
    source.define(False, **{f"hypothesis_{row.account.__name__}": k for k, row in enumerate(table)})
    source.define(hypotheses=len(table), alternatives=len(hypotheses.ALTERNATIVES))
    source.array("least_ratios", [row.least_ratio(rig) for row in hypotheses.ALTERNATIVES])
    source.array("thresholds", hypotheses.threshold_table(rig))
    source.array("suspect_residuals", hypotheses.threshold_table(rig, SUSPECT_SIGMAS))
    source.define(uniforms=len(uniform))
    source.array("uniform", uniform if len(uniform) else 0 * rig.gains[None])


def _add_known_errors(source: GeneratedC, rig: Rig, planes: Sequence[Response]) -> None:
    """Each plane's taps come in blocks of one for every channel, whose readings add up."""
    channels, blocks = len(rig.channels), []
    for taps, _ in (plane.tables() for plane in planes):
        for first in range(0, len(taps.positions), channels):
            blocks += _tap_blocks(rig, taps.take(slice(first, first + channels)))
    source.define(
        calibrated=rig.calibrated,
        swing=rig.source.amplitude or errors.USUAL_SWING,
        planes=len(planes),
        plane_blocks=len(blocks) // max(len(planes), 1),
    )
    if blocks:
        source.constant(f"const nm_taps nm_plane_taps[{len(blocks)}]", braces(blocks))


def add_response(source: GeneratedC, rig: Rig, response: Response) -> None:
    """The taps come in blocks as wide as the channels, and the mix as each block's runs."""
    taps, mix = response.tables()
    blocks = _tap_blocks(rig, taps)
    source.define(
        sensor_dimensions=3 if taps.positions[:, 2].any() or rig.surroundings else rig.dimensions,
        has_mix=mix is not None,
        tap_blocks=len(blocks),
        own_taps=response.own_taps,
    )
    source.constant(f"const nm_taps nm_tap_blocks[{len(blocks)}]", braces(blocks))
    if mix is not None:
        _add_mix(source, mix, _block_width(rig))
    _add_hull(source, rig)


def _add_hull(source: GeneratedC, rig: Rig) -> None:
    """A bit for each cell of the box that the hull shares with the region, set inside the hull."""
    hull, ndim = rig.surroundings.hull, rig.dimensions
    low, high = np.clip(hull.extent[:, :ndim], *rig.bounds) if hull else np.zeros((2, ndim))
    source.define(has_hull=bool((low < high).all()))
    if not (low < high).all():
        return
    counts = np.maximum((high - low) * (HULL_CELLS / np.prod(high - low)) ** (1 / ndim), 1).round()
    centres = low + (np.indices(counts.astype(int)).reshape(ndim, -1).T + 0.5) / counts * (
        high - low
    )
    assert hull
    inside = hull.contains(np.pad(centres, ((0, 0), (0, 3 - ndim))))
    source.array("hull_box", [low, counts / (high - low), counts])
    source.array("hull_cells", np.packbits(inside, bitorder="little"), "uint8")


def _add_mix(source: GeneratedC, mix: Array, width: int) -> None:
    """A run gives LANES channels' weights for consecutive taps of one block."""
    mix = np.pad(mix, ((0, width - len(mix)), (0, 0)))
    firsts, runs, weights = [0], [], []
    for start in range(0, mix.shape[1], width):
        for channel in range(0, width, LANES):
            part = mix[channel : channel + LANES, start : start + width]
            used = np.flatnonzero(part.any(axis=0))
            for taps in np.split(used, np.flatnonzero(np.diff(used) > 1) + 1) if len(used) else ():
                runs.append((channel, taps[0], taps[-1] + 1))
                weights.append(part[:, taps].T)
        firsts.append(len(runs))
    source.array("mix_firsts", firsts, "uint32")
    source.array("mix_runs", runs, "uint16")
    source.array("mix_weights", np.concatenate(weights))


def _block_width(rig: Rig) -> int:
    return -(-len(rig.channels) // LANES) * LANES


def _tap_blocks(rig: Rig, taps: Taps) -> list[str]:
    """The padding sits on the last tap, and feels nothing."""
    width = _block_width(rig)
    padding = (0, -len(taps.positions) % width)
    parts = (
        np.pad(taps.positions.T, ((0, 0), padding), "edge"),
        np.pad(taps.axes.T, ((0, 0), padding)),
        np.pad(taps.potential, padding),
    )
    firsts = range(0, len(parts[2]), width)
    return [braces(initialiser(part[..., k : k + width]) for part in parts) for k in firsts]


def add_search(source: GeneratedC, table: search.SearchTable) -> None:
    size, channels, points = table.bases.shape
    group = GROUP_SUMS // size // LANES * LANES
    groups = -(-points // group)
    bases = np.pad(table.bases, ((0, 0), (0, 0), (0, groups * group - points)))
    bases = bases.reshape(size, channels, groups, group).transpose(2, 1, 0, 3)
    source.begin("nm_search_table.c")
    source.define(
        starts=table.starts,
        steps=table.steps,
        search_points=points,
        search_group=group,
        search_groups=groups,
        search_neighbours=table.neighbours.shape[1],
    )
    source.define(
        True, most_starts=max(table.starts, DEGRADED_STARTS), search_scores=groups * group
    )
    source.array("search_points", table.points.T)
    source.array("search_bases", bases.reshape(groups, channels, -1))
    source.array("search_neighbours", table.neighbours, "uint16")


def add_qm(source: GeneratedC, rig: Rig) -> None:
    line = qm.StraightArray(rig)
    steps = qm.Quadrature(line, fit.Fitter(rig, np.float64), np.float64)
    source.begin("nm_qm_table.c")
    source.define(qm_sensors=len(line.x))
    source.array("qm_pairs", line.pairs, "uint16")
    source.array("qm_turn", steps.turn)
    for name in ("x", "frame", "origin"):
        source.array(f"qm_{name}", getattr(line, name))
    source.constant("const nm_taps nm_qm_line", _tap_blocks(rig, steps.response.tables()[0])[0])
    source.define(True, wavelet_reach=WAVELET_REACH, wavelet_points=WAVELET_POINTS)
    source.array("qm_wavelets", wavelets(), scope="public")


def wavelets() -> Array:
    """The field of a unit moment at unit distance, along the array: even, odd and navelet."""
    rho = np.linspace(-WAVELET_REACH, WAVELET_REACH, WAVELET_POINTS)
    response = Response.in_free_water(np.zeros((2, 3)), np.eye(3)[:2], 2)
    basis = response.basis(np.array([rho, 1 + 0 * rho]))
    return np.array([basis[0, 0], basis[1, 0], basis[1, 1]])
