"""Choose the golden vectors: clear cases, hard ones, and one for each reason to refuse a fix.

Rounding may decide a close case either way, and that would prove nothing. A case is therefore kept
only if the host's answer holds when its input is slightly disturbed. C has no say in the choice.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from neuromast import Fixes, Locator, Rig
from neuromast.arrays import Array
from neuromast.fixes import Fault, Reason
from neuromast.frontend.windows import BRIDGED_SHARE
from neuromast_export.firmware.demodulation import KNOTS, block_length
from neuromast_export.firmware.golden import (
    AMPLITUDES,
    APPROXIMATE,
    NETWORK,
    STREAM,
    Golden,
    GoldenScene,
    Tolerance,
    tolerance,
)
from neuromast_train.networks import Trained
from neuromast_train.simulator.vibrating import random_states

PLAIN, DEAD_CHANNEL, SILENT_SENSOR = "samples", "a dead channel", "a silent sensor"
RIVALS = "gains that are off"
SOURCES = 48
STREAM_RANKS = (12, 8, 4, 2, 0)
"""The sources to try in each stream scene, by their rank in clarity."""
# Where the rig leaves the strength or the noise open, the loudest channel is this far above noise.
ASSUMED_SNR = 1000.0
# Noise, as a share of the scene's own, that must not change the host's answer.
AMPLITUDE_DISTURBANCE, STREAM_DISTURBANCE = 0.02, 0.1
DISTURBED_COPIES = 4
# For these reasons, the disturbance may move the fit by this share of the region at most.
FROM_THE_FIT = (Reason.OUTSIDE_REGION, Reason.AMBIGUOUS, Reason.IMPRECISE, Reason.ONE_SENSOR)
MOST_SHIFT = 0.002
LOUD_TONE = 100.0
# With fewer in a window, C follows a tone off its frequency less well, and may refuse it.
FEWEST_FOLLOWED_CYCLES = 10
# Longer windows get the plain scenes only, which keeps the self-test short.
MOST_HARD_VALUES = 2**18
NETWORK_SETTLINGS, MOST_NETWORK_ROWS = 6, 48
NETWORK_TRIES = 40


def make_goldens(locators: Mapping[str, Locator], models: Mapping[str, Trained]) -> list[Golden]:
    goldens: list[Golden] = []
    for name, locator in locators.items():
        goldens += _for_network(locator, models[name]) if name in models else _for_solver(locator)
    return goldens


def _for_solver(locator: Locator) -> Iterator[Golden]:
    rig, rng = locator.rig, np.random.default_rng(0)
    rows, noise = _sources(rig, random_states(rig, SOURCES, rng, margin=0.02))
    fixes = locator.solve(_amplitudes(rig, rows, noise, rng))
    clearest = np.lexsort((np.trace(fixes.covariance, axis1=1, axis2=2), ~fixes.valid))
    rows, noise = rows[clearest], noise[clearest]
    yield from _amplitude_goldens(locator, rows, noise, rng)

    opposite = (rows @ rows[: max(STREAM_RANKS) + 1].T)[: len(rows) // 2].argmin(axis=0)
    tries = [dict(_scenes(rig, rows[k], rows[opposite[k]], noise[k])) for k in STREAM_RANKS]
    # The solvers share the front end, so one of them is enough to try it.
    is_short = rig.window_samples * len(rig.channels) <= MOST_HARD_VALUES
    for label in tries[0] if is_short and locator.method.name == "mle" else (PLAIN, DEAD_CHANNEL):
        scene = tries[0][label]
        limits = APPROXIMATE if scene.hum or scene.detuning or len(scene.rows) > 1 else STREAM
        goldens = (_located(locator, label, scenes[label], limits) for scenes in tries)
        if len(scene.rows) > 1:
            # A jump that leaves the fix valid is always a close case.
            goldens = (golden for golden in goldens if not golden.fix.valid[0])
        stable = next((golden for golden in goldens if _is_stable(locator, golden, rng)), None)
        if stable or label == PLAIN:
            # The plain scene also measures the cost of a sample, so it is never left out.
            yield stable or _located(locator, label, tries[-1][label], APPROXIMATE)


def _sources(rig: Rig, states: Array) -> tuple[Array, Array]:
    """Each source's readings and their noise per sample, in the samples' unit."""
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
    return flow * strength * rig.gains, noise * np.abs(rig.gains)


def _fitting_level(rig: Rig) -> float:
    """A weighted reading that no channel's range clips."""
    room = np.minimum(np.abs(rig.ranges - rig.offsets).min(axis=0) / 2, 1) / np.abs(rig.gains)
    # Float32 samples resolve a signal only well above a millionth of their offset.
    least = (1e-3 * np.abs(rig.offsets / rig.gains) * rig.channel_weights).max()
    return float(max((room * rig.channel_weights)[rig.enabled].min(), least)) or 1.0


def _amplitudes(rig: Rig, rows: Array, noise: Array, rng: np.random.Generator) -> Array:
    values = rows + rng.standard_normal(rows.shape) * noise * rig.noise_factor
    return (values + rig.fix_offsets).astype(np.float32)


def _loudest_sensor(rig: Rig, rows: Array) -> Array:
    """Which channels belong to the sensor that feels the most, in each row."""
    loudest = np.abs(rows / rig.gains * rig.channel_weights).argmax(axis=-1)
    return rig.sensor_masks[rig.sensor_masks.argmax(axis=0)[loudest]]


def _amplitude_goldens(
    locator: Locator, rows: Array, noise: Array, rng: np.random.Generator
) -> Iterator[Golden]:
    """`rows` are in order of clarity. They are spoilt in many ways, and the host sorts them."""
    rig, loudest = locator.rig, _loudest_sensor(locator.rig, rows)
    states = random_states(rig, len(rows), rng)
    states[:, 0] = rig.bounds[1, 0] + 0.03 * np.ptp(rig.bounds[:, 0])
    faint = rows / np.abs(rows / np.where(noise, noise, 1)).max(axis=1)[:, None] * rig.noise_factor
    kept = rng.random(rows.shape).argsort(axis=1) < rig.fewest_channels + 1
    pool = [
        *(rows, rows * np.resize([1.03, 0.97, 1.0], rows.shape[1])),
        *(np.where(loudest, np.nan, rows), np.where(loudest, 0, rows)),
        *(_sources(rig, states)[0], rows + rows[::-1], 3 * rows, rows * loudest),
        *(faint * level for level in (0, 6, 12, 25)),
        *(faint * loudest * level for level in (8, 9, 10, 11, 12, 25)),
        *(np.where(loudest, rows, np.nan), rows * np.nan),
    ]
    # With so few channels qm's steps are singular, and rounding alone decides where they end.
    if locator.method.name == "mle":
        pool += [np.where(kept, part, np.nan) for part in (rows, 25 * faint)]
    noise = np.tile(noise, (len(pool), 1))
    values = _amplitudes(rig, np.concatenate(pool), noise, rng)
    fixes = locator.solve(values)
    stable = _is_clear_of_hull(rig, fixes)
    for _ in range(DISTURBED_COPIES):
        nudge = rng.standard_normal(values.shape) * AMPLITUDE_DISTURBANCE * noise * rig.noise_factor
        nudge += rng.standard_normal(values.shape) * 2e-7 * values
        others = locator.solve(values + nudge)
        # A singular fit ends wherever rounding sends it, and its reason only happens to hold.
        moved = np.linalg.norm(others.position - fixes.position, axis=1)
        wanders = np.isin(fixes.code, FROM_THE_FIT) & (
            moved > MOST_SHIFT * np.ptp(rig.bounds, 0).max()
        )
        stable &= _agree(fixes, others, AMPLITUDES) & ~wanders

    ranked = np.flatnonzero(stable)
    ranked = ranked[np.argsort(np.trace(fixes.covariance[ranked], axis1=1, axis2=2), kind="stable")]
    valid = ranked[fixes.valid[ranked]]
    faults = fixes.faults[valid].max(axis=1)
    spoilt = valid // len(rows) == 1
    gains_off = valid[spoilt & (faults == 0)]
    whole = valid[(faults == 0) & ~spoilt]
    chosen = {
        "amplitudes": whole[:2],
        "a faint source": whole[2:][-2:],
        RIVALS: gains_off[len(gains_off) // 4 :][: 2 * rig.source.vibrating],
        DEAD_CHANNEL: valid[faults == Fault.MISSING][-1:],
        SILENT_SENSOR: valid[faults == Fault.SILENT][:1],
    }
    for reason in filter(None, Reason):
        # The sharpest fit is the least sensitive to rounding, unless it is then nearly valid.
        alike = ranked[fixes.code[ranked] == reason]
        vague = reason in (Reason.AMBIGUOUS, Reason.IMPRECISE)
        chosen[reason.name.lower()] = alike[vague * len(alike) // 2 :][:1]
    for label, numbers in chosen.items():
        for k in numbers:
            yield Golden(label, GoldenScene(values[k : k + 1]), fixes[k], AMPLITUDES)


def _scenes(rig: Rig, row: Array, other: Array, noise: Array) -> Iterator[tuple[str, GoldenScene]]:
    """What the front end has to cope with, for one source. `other` is a source elsewhere."""
    plain, window = GoldenScene(row[None], noise), rig.window_samples
    first, end = np.arange(len(row)) == rig.enabled.argmax(), plain.length(rig)

    def losing(share: float) -> GoldenScene:
        return replace(plain, lost=range(end - window * 3 // 4, end)[: round(share * window)])

    yield PLAIN, plain
    yield DEAD_CHANNEL, GoldenScene(np.where(first, np.nan, row)[None], noise)
    yield "empty water", GoldenScene(0 * row[None], noise)
    yield "a flat channel", GoldenScene((row * ~first)[None], noise * ~first)
    yield "a noisy channel", GoldenScene((row * ~first)[None], noise * np.where(first, 300, 1))
    yield SILENT_SENSOR, GoldenScene((row * ~_loudest_sensor(rig, row))[None], noise)
    yield "a lost frame", losing(0.8 * BRIDGED_SHARE)
    yield "a long gap", losing(0.7)
    if not rig.source.vibrating:
        return
    yield "a clipped channel", replace(plain, clipped=int(np.abs(row / rig.gains).argmax()))
    cycles = rig.source.nominal_frequency * window / rig.sample_rate
    if cycles >= FEWEST_FOLLOWED_CYCLES:
        # The same stroke at a higher frequency gives more velocity, and more pressure again.
        detuned = row * (1 + 0.6 / cycles) ** (1 + rig.pressure)
        yield "a tone off its frequency", GoldenScene(detuned[None], noise, detuning=0.6 / window)
    yield "a tone off its phase", replace(plain, shift=0.15)
    yield "a source that jumps", GoldenScene(np.array([row, other]), noise)
    # The host finds a faint tone at any frequency. C needs it above a sample's noise.
    loud = row * max(1.0, LOUD_TONE / np.abs(row / np.where(noise, noise, np.inf)).max())
    yield "a tone far off its frequency", GoldenScene(loud[None], noise, detuning=2.7 / window)
    for name, bins in (("knots", KNOTS + 1.5), ("blocks", window / block_length(rig) + 0.5)):
        frequency = (rig.source.frequency or 0) / rig.sample_rate + bins / window
        if frequency < 0.45:
            yield f"hum beside the rate of {name}", replace(plain, hum=20, hum_frequency=frequency)


def _located(locator: Locator, label: str, scene: GoldenScene, limits: Tolerance) -> Golden:
    return Golden(label, scene, locator.locate(scene.samples(locator.rig))[-1], limits)


def _is_stable(locator: Locator, golden: Golden, rng: np.random.Generator) -> bool:
    rig, scene = locator.rig, golden.scene
    if not _is_clear_of_hull(rig, golden.fix)[0]:
        return False
    if golden.tolerance is APPROXIMATE:
        for share in (0.6, 1.4):
            rows = scene.rows[0] + share * (scene.rows - scene.rows[0])
            changed = replace(scene, rows=rows, hum=share * scene.hum)
            changed = replace(changed, detuning=scene.detuning * share**0.2)
            if locator.locate(changed.samples(rig)).code[-1] != golden.fix.code[0]:
                return False
    samples, spread = scene.samples(rig), STREAM_DISTURBANCE * scene.noise_of_samples(rig)
    spread[:, np.arange(len(rig.channels)) == scene.clipped] = 0
    # The added noise itself moves a fix by a tenth of its deviation.
    limits = golden.tolerance._replace(slack=golden.tolerance.slack + 5)
    copies = (samples + rng.normal(0, spread) for _ in range(DISTURBED_COPIES))
    return all(_agree(golden.fix, locator.locate(copy)[-1], limits)[0] for copy in copies)


def _is_clear_of_hull(rig: Rig, fixes: Fixes) -> Array:
    """A fit that ends among the hull's own taps goes wherever rounding sends it."""
    return np.isnan(fixes.position[:, 0]) | rig.has_room(np.nan_to_num(fixes.position))


def _agree(fixes: Fixes, others: Fixes, limits: Tolerance) -> Array:
    """Whether each pair of fixes is within half of these limits."""
    variances = [np.trace(each.covariance, axis1=1, axis2=2) for each in (fixes, others)]
    apart = np.linalg.norm(fixes.position - others.position, axis=1)
    turned = np.abs(np.sin(fixes.azimuth - others.azimuth))
    with np.errstate(all="ignore"):
        close = np.abs(np.log(variances[0] / variances[1])) < np.log(limits.variance) / 2
        changes = np.fmax(turned, np.abs(np.log(fixes.strength / others.strength)))
    close &= apart < tolerance(fixes, network=False) * limits.slack / 2
    close &= ~(changes > limits.estimates / 2) & (fixes.signed == others.signed)
    alike = (fixes.code == others.code) & (fixes.faults == others.faults).all(axis=1)
    return alike & (close | ~fixes.valid)


def _for_network(locator: Locator, model: Trained) -> Iterator[Golden]:
    """Stretches of held-out data: two that end in a valid fix, and one for each other outcome."""
    rig, config, rng = locator.rig, model.config, np.random.default_rng(0)
    lead = min(NETWORK_SETTLINGS * config.debounce_fixes, MOST_NETWORK_ROWS)
    count = 1 if config.vibrating else lead + config.debounce_fixes
    noise = rig.sample_noise
    if noise is None:
        noise = np.zeros(len(rig.channels))
        for kind in rig.kinds:
            levels = (config.scale * config.noise)[kind[config.channels]]
            noise[kind] = np.median(levels) / 2 if len(levels) else 0

    def if_stable(label: str, scene: GoldenScene) -> list[Golden]:
        golden, *others = (
            _located(locator, label, replace(scene, rows=scene.rows * share), NETWORK)
            for share in (1, 0.99, 1.01)
        )
        # Only the outcome must hold, since a stronger flow rightly moves the fix.
        limits = NETWORK._replace(slack=np.inf)
        return [golden] * all(_agree(golden.fix, other.fix, limits)[0] for other in others)

    found: list[Golden] = []
    for _ in range(NETWORK_TRIES):
        clip = model.held_out[rng.integers(len(model.held_out))]
        start = rng.integers(max(1, len(clip) - count + 1))
        clip = clip[start : start + count]
        if config.reads_fluctuation:
            assert clip.fluctuation is not None
            noise = np.nan_to_num(clip.fluctuation)
        scene = GoldenScene(
            np.where(rig.enabled, clip.values, 0) * rig.gains, noise * np.abs(rig.gains)
        )
        found += if_stable(PLAIN, scene)
        if sum(golden.fix.valid[0] for golden in found) >= 2 and len(found) >= NETWORK_TRIES // 4:
            break
    found.sort(key=lambda golden: golden.fix.code[0])
    yield from found[:2] or [_located(locator, PLAIN, scene, NETWORK)]

    scene = found[0].scene if found else scene
    end, window, rows = scene.length(rig), rig.window_samples, scene.rows
    spoilt = {
        "a long gap": replace(scene, lost=range(end - window, end)),
        "just after a gap": replace(scene, lost=range(max(0, end - 2 * window), end - window)),
        "most channels dead": replace(scene, rows=np.where(rig.enabled.cumsum() > 1, np.nan, rows)),
        "crossed cables": replace(scene, rows=rows * (-1) ** (np.arange(rows.shape[1]) // 3)),
        "a flow far too strong": replace(scene, rows=50 * np.roll(rows, 1, axis=1) * rig.enabled),
        "empty water": replace(scene, rows=0 * rows),
    }
    seen = {Reason.OK, *(golden.fix.code[0] for golden in found[:2])}
    for golden in found[2:] + [each for pair in spoilt.items() for each in if_stable(*pair)]:
        if golden.fix.code[0] not in seen:
            seen.add(golden.fix.code[0])
            yield golden
