"""Golden vectors: inputs for nm_self_test.c, with the fixes that NumPy gives for them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neuromast import Fixes, Locator, Rig
from neuromast.arrays import Array
from neuromast_export.firmware.source import Source, braces, initialiser, real
from neuromast_export.firmware.tables import open_windows
from neuromast_train.networks import Trained
from neuromast_train.simulator.vibrating import random_states

MULTIPLIER, INCREMENT = 1_664_525, 1_013_904_223
CANDIDATES = 48
BARE_VECTORS = 4
NETWORK_SETTLINGS, MOST_NETWORK_ROWS = 6, 48
NETWORK_TRIES = 40
# Where the rig leaves the strength or the noise open, the loudest channel is this far above noise.
ASSUMED_SNR = 1000.0
# C may differ from NumPy by this many metres, or this share of the fix's own deviation.
LEAST_TOLERANCE, SIGMA_TOLERANCE = 1e-4, 0.1
# TFLite rounds a network's activations more coarsely than C does.
NETWORK_SLACK = 5.0
# Ratios by which a variance may differ. In a stream, C measures the noise in bins of its own.
BARE_VARIANCE, STREAM_VARIANCE = 1.2, 3.0


@dataclass
class Golden:
    method: str
    label: str
    rows: Array
    """Amplitudes or interval means, (rows, channels), in the samples' unit less the offsets."""
    noise: Array | None
    """Rms per sample, for all rows or for each. None for bare amplitudes."""
    fix: Fixes

    def samples(self, rig: Rig) -> int:
        return 0 if self.noise is None else _stream_length(rig, len(self.rows))


def tolerance(fixes: Fixes, network: bool) -> Array:
    """How far another implementation's position may lie from each of these, in metres."""
    sigma = np.sqrt(np.trace(fixes.covariance, axis1=1, axis2=2))
    return np.maximum(LEAST_TOLERANCE, SIGMA_TOLERANCE * sigma) * (NETWORK_SLACK if network else 1)


def make_goldens(locators: Mapping[str, Locator], models: Mapping[str, Trained]) -> list[Golden]:
    goldens: list[Golden] = []
    for name, locator in locators.items():
        goldens += _for_network(locator, models[name]) if name in models else _for_solver(locator)
    return goldens


def _for_solver(locator: Locator) -> Iterator[Golden]:
    """Clear cases, since rounding may settle a close one either way and prove nothing."""
    rig, name, rng = locator.rig, locator.method.name, np.random.default_rng(0)
    states = random_states(rig, CANDIDATES, rng, margin=0.1)
    moments = np.array([np.cos(states[:, 3]), np.sin(states[:, 3]), 0 * states[:, 3]])
    flow = rig.response(weights=rig.enabled).readings(states[:, :3].T, moments).T
    # Each channel's noise, but for a common factor, and each source's loudest channel in that unit.
    unit = rig.enabled / np.where(rig.enabled, rig.channel_weights, 1)
    peaks, averaging = np.abs(flow * rig.channel_weights).max(axis=1)[:, None], rig.noise_factor
    if rig.sample_noise is None:
        strength = rig.source.strength or _fitting_level(rig) / peaks
        noise = np.broadcast_to(strength * peaks * unit / ASSUMED_SNR / averaging, flow.shape)
    else:
        noise = np.broadcast_to(rig.sample_noise, flow.shape)
        quietest = (rig.sample_noise * rig.channel_weights).max()
        strength = rig.source.strength or ASSUMED_SNR * averaging * quietest / peaks
    flow *= strength
    rows, noise = flow * rig.gains, noise * np.abs(rig.gains)
    bare = rows + rng.standard_normal(rows.shape) * noise * averaging
    bare = (bare + rig.offsets * (not rig.source.vibrating)).astype(np.float32)
    fixes = locator.solve(bare)
    spread = np.trace(fixes.covariance, axis1=1, axis2=2)
    clearest = np.lexsort((spread, ~fixes.valid))
    for k in clearest[:BARE_VECTORS]:
        yield Golden(name, "amplitudes", bare[k : k + 1], None, fixes[k])

    first, dead = clearest[:1], np.ones(len(rig.channels))
    dead[np.flatnonzero(rig.enabled)[0]] = np.nan
    yield _stream(locator, "samples", rows[first], noise[first[0]])
    yield _stream(locator, "a dead channel", rows[first] * dead, noise[first[0]])
    if name == "mle":
        yield _stream(locator, "empty water", 0 * rows[first], noise[first[0]])


def _fitting_level(rig: Rig) -> float:
    """A weighted reading that no channel's range clips."""
    room = np.minimum(np.abs(rig.ranges - rig.offsets).min(axis=0) / 2, 1) / np.abs(rig.gains)
    # Float32 samples resolve a signal only well above a millionth of their offset.
    least = (1e-3 * np.abs(rig.offsets / rig.gains) * rig.channel_weights).max()
    return float(max((room * rig.channel_weights)[rig.enabled].min(), least)) or 1.0


def _for_network(locator: Locator, model: Trained) -> Iterator[Golden]:
    """Stretches of held-out data whose last fix is valid, and stays so with other noise."""
    rig, card, rng = locator.rig, model.card, np.random.default_rng(0)
    lead = min(NETWORK_SETTLINGS * card.settle_fixes, MOST_NETWORK_ROWS)
    count = 1 if card.vibrating else lead + card.settle_fixes
    noise = rig.sample_noise
    if noise is None:
        noise = np.zeros(len(rig.channels))
        for kind in rig.kinds:
            floors = (card.scale * card.floor)[kind[card.channels]]
            noise[kind] = np.median(floors) / 2 if len(floors) else 0
    found = []
    for _ in range(NETWORK_TRIES):
        clip = model.held_out[rng.integers(len(model.held_out))]
        start = rng.integers(max(1, len(clip) - count + 1))
        clip = clip[start : start + count]
        rows = np.where(rig.enabled, clip.values, 0)
        if card.reads_fluctuation:
            assert clip.fluctuation is not None
            noise = np.nan_to_num(clip.fluctuation)
        golden, *others = (
            _stream(locator, "samples", rows * rig.gains * share, noise * np.abs(rig.gains))
            for share in (1, 0.97, 1.03)
        )
        if all(other.fix.code == golden.fix.code for other in others):
            found.append(golden)
        if sum(golden.fix.valid[0] for golden in found) == 2:
            break
    yield from sorted(found or [golden], key=lambda golden: golden.fix.code[0])[:2]


def _hold(rig: Rig) -> int:
    """Samples per row."""
    return _stream_length(rig, 1) if rig.source.vibrating else math.ceil(rig.samples_per_fix)


def _stream_length(rig: Rig, rows: int) -> int:
    """Overlapping windows take a second fix to show what a sample costs."""
    return int(rig.fix_spans(np.array(rows - (open_windows(rig) == 1)))[1])


def _stream(locator: Locator, label: str, rows: Array, noise: Array) -> Golden:
    """Make the samples as nm_self_test.c does, and locate them."""
    rig, rows = locator.rig, rows.astype(np.float32)
    index = np.arange(_stream_length(rig, len(rows)))
    # The generator's nth state is INCREMENT times the sum of MULTIPLIER's first n powers.
    factors = np.full(len(index) * len(rig.channels), MULTIPLIER, np.uint32)
    factors[0] = INCREMENT
    states = factors.cumprod(dtype=np.uint32).cumsum(dtype=np.uint32).reshape(len(index), -1)
    samples = rows[index // _hold(rig)].astype(float)
    if rig.source.frequency:
        angles = 2 * np.pi * rig.source.frequency * index / rig.sample_rate
        angles += rig.source.phase or 0
        samples *= (np.exp(1j * angles)[:, None] * rig.transfer(rig.source.frequency)).real
    levels = np.broadcast_to(noise, rows.shape)[index // _hold(rig)]
    samples += ((states >> 8) / 2**24 - 0.5) * levels * math.sqrt(12) + rig.offsets
    fix = locator.locate(samples.astype(np.float32))[-1]
    return Golden(locator.method.name, label, rows, noise, fix)


def add_goldens(
    source: Source, rig: Rig, goldens: Sequence[Golden], networks: Sequence[str]
) -> None:
    source.begin("nm_golden_vectors.c")
    source.define(
        golden_count=len(goldens),
        golden_hold=f"{_hold(rig)}u",
        golden_multiplier=f"{MULTIPLIER}u",
        golden_increment=f"{INCREMENT}u",
    )
    entries = []
    for number, golden in enumerate(goldens):
        fix, noise, stride, ratio = golden.fix, "NULL", 0, BARE_VARIANCE
        if golden.noise is not None:
            spans = golden.noise.ravel() * math.sqrt(12)
            noise = source.array(f"noise{number}", spans, scope="static")
            stride, ratio = len(rig.channels) * (golden.noise.ndim - 1), STREAM_VARIANCE
        rows = source.array(f"rows{number}", golden.rows.ravel(), scope="static")
        limits = tolerance(fix, golden.method in networks)[0], fix.covariance[0].trace()
        inputs = f"NM_{golden.method.upper()}", str(golden.samples(rig)), rows, noise, str(stride)
        answer = str(fix.code[0]), initialiser(fix.position[0]), *map(real, limits)
        entries.append(braces([*inputs, *answer, real(math.log(ratio))]))
    source.constant(f"const nm_golden nm_goldens[{len(goldens)}]", braces(entries))
