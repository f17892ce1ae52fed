"""What calibration takes from recordings: the quiet water, and sources at known places."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.fixes import Reason
from neuromast.locator import evidence_of
from neuromast.recordings import Run
from neuromast.thresholds import Thresholds, noise_bound

MOST_VALUES = 100_000
# A vibrating source counts as still if it moves under this share of its distance in a window.
STILL_SHARE = 0.02
# Without quiet water, this many runs with a source stand in for it.
QUIET_RUNS = 12
FEWEST_QUIET_FIXES = 8
# Water is not quiet if this share of its windows holds a tone.
LOUD_SHARE = 0.2
# With fewer recordings of a moving source than this, each is cut into stretches.
FEWEST_PLACES = 12
MOST_PLACES_PER_RUN = 200


@dataclass(frozen=True)
class QuietWater:
    """Per channel, in the samples' unit. NaN where the data do not tell."""

    offsets: Array
    offset_errors: Array
    noise: Array
    """The white noise per sample that would disturb a fix as much as the measured noise does."""
    noise_error: float
    """The standard error of `noise`, as a share of it."""
    loud: list[int]
    """The runs that have no truth, and yet hold a source."""


class Place(NamedTuple):
    """A source at one place, or a stretch of its path. It is left out or kept as a whole."""

    name: str
    run: int
    """Its run's place in the list."""
    fixes: Array
    """The numbers of its fixes in the run."""
    truth: Array
    """(fixes, 4)."""


@dataclass(frozen=True)
class Sightings:
    """A row for each place of a vibrating source, or for each fix of a moving one."""

    values: Array
    """By the uncalibrated rig, (n, channels): complex amplitudes, or means. NaN where unusable."""
    truth: Array
    """(n, 4)."""
    windows: Array
    """How many fixes each row averages, (n,)."""
    frequency: Array
    place: Array
    """Each row's index among the places, (n,)."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> "Sightings":
        return Sightings(*(column[rows] for column in vars(self).values()))

    def thinned(self, most: int) -> "Sightings":
        return self[:: 1 + (len(self) - 1) // most]


def has_truth(run: Run) -> bool:
    return run.truth is not None and bool(np.isfinite(run.truth[:, 0]).any())


def measure_quiet_water(rig: Rig, runs: Sequence[Run]) -> QuietWater:
    """A vibrating source leaves the mean and the nearby spectrum alone, so any run can serve."""
    bare = _without_noise(rig)
    unlabelled = {
        k: evidence_of(bare, run.samples) for k, run in enumerate(runs) if not has_truth(run)
    }
    loud = _loud(rig, runs, {k: part for k, part in unlabelled.items() if len(part)})
    quiet = [runs[k] for k in unlabelled if k not in loud]
    evidence = [part for k, part in unlabelled.items() if k not in loud]
    if not quiet and rig.source.vibrating:
        quiet = [runs[k] for k in range(0, len(runs), 1 + len(runs) // QUIET_RUNS)]
        evidence = [evidence_of(bare, run.samples) for run in quiet]
    unknown = np.full(len(rig.channels), np.nan)
    if not quiet:
        return QuietWater(unknown, unknown, unknown, np.inf, loud)
    samples = np.ma.masked_invalid(np.concatenate([run.samples for run in quiet]))
    evidence = [part for part in evidence if len(part)]
    variance, draws = unknown, sum(map(len, evidence))
    if evidence and rig.source.vibrating:
        whole = Evidence.join(evidence)
        assert isinstance(whole, ToneEvidence)
        powers = (whole.noise_samples**2).mean(axis=1) * np.abs(rig.transfer(whole.frequency)) ** 2
        variance = np.ma.masked_where(np.isnan(whole.values), powers).mean(axis=0).filled(np.nan)
        draws = len(samples) // rig.window_samples * whole.noise_samples.shape[1] // 2
    elif draws >= FEWEST_QUIET_FIXES:
        means = np.ma.masked_invalid(Evidence.join(evidence).values)
        variance = means.var(axis=0, ddof=1).filled(np.nan)
    noise = np.where(variance > 0, np.sqrt(variance) * np.abs(rig.gains) / rig.noise_factor, np.nan)
    errors = np.fmax(samples.std(axis=0).filled(np.nan), noise) / np.sqrt(len(samples))
    noise_error = 1 / np.sqrt(2 * max(draws, 1))
    return QuietWater(samples.mean(axis=0).filled(np.nan), errors, noise, noise_error, loud)


def _loud(rig: Rig, runs: Sequence[Run], evidence: dict[int, Evidence]) -> list[int]:
    if rig.source.vibrating:
        return [k for k, part in evidence.items() if _has_tone(rig, part).mean() > LOUD_SHARE]

    def variance(values: Array) -> Array:
        return np.ma.masked_invalid(values).var(axis=0).filled(np.nan)

    def exceeds(own: Array, other: Array, factor: float) -> bool:
        return bool(np.ma.median(np.ma.masked_invalid(own / (other + 1e-300))) > factor)

    # A passing source varies far more than white noise, and about as much as the known ones.
    labelled = islice((run.samples for run in runs if has_truth(run)), 8)
    known = [evidence_of(_without_noise(rig), samples).values for samples in labelled]
    levels = {k: variance(part.values) for k, part in evidence.items()}
    loud = []
    for k, level in levels.items():
        white = variance(np.diff(runs[k].samples / rig.gains, axis=0)) / 2 * rig.noise_factor**2
        like_known = (
            exceeds(level, variance(np.concatenate(known)), 0.1)
            if known
            else exceeds(level, white, 30)
        )
        louder = any(exceeds(level, other, 10) for other in levels.values())
        if louder or (like_known and exceeds(level, white, 6)):
            loud.append(k)
    return loud


def _has_tone(rig: Rig, evidence: Evidence) -> Array:
    assert isinstance(evidence, ToneEvidence)
    power = np.nansum(np.abs(evidence.amplitudes / evidence.noise) ** 2, axis=1)
    return power > Thresholds.of(rig).detection + noise_bound(np.array(2 * len(rig.channels)))


def gather_sightings(
    rig: Rig, runs: Sequence[Run], names: Sequence[str]
) -> tuple[list[Place], Sightings | None, list[str]]:
    """The places, what was felt at them, and the runs with truth that gave nothing to use."""
    places: list[Place] = []
    rows, useless = [], []
    labelled = [number for number, run in enumerate(runs) if has_truth(run)]
    for number in labelled:
        run, name = runs[number], names[number]
        evidence = evidence_of(_without_noise(rig), run.samples)
        fixes, truth = _usable_fixes(rig, run, evidence)
        if not len(fixes):
            useless.append(name)
            continue
        if rig.source.may_rest:
            parts = _still_stretches(evidence[fixes], truth)
            parts = parts[:: 1 + len(parts) // MOST_PLACES_PER_RUN]
        else:
            count = min(len(fixes), -(-FEWEST_PLACES // len(labelled)))
            parts = np.array_split(np.arange(len(fixes)), count)
        for part in parts:
            start = rig.fix_spans(fixes[part[0]])[0] / rig.sample_rate
            label = name if len(parts) == 1 else f"{name} from {start:g} s"
            rows.append(_rows(rig, evidence[fixes[part]], truth[part], len(places)))
            places.append(Place(label, number, fixes[part], truth[part]))
    if not rows:
        return places, None, useless
    columns = zip(*(vars(row).values() for row in rows), strict=True)
    whole = Sightings(*map(np.concatenate, columns))
    return places, whole.thinned(max(MOST_VALUES // len(rig.channels), 16)), useless


def _usable_fixes(rig: Rig, run: Run, evidence: Evidence) -> tuple[Array, Array]:
    """The numbers of the fixes whose source is at a known place, and that place."""
    assert run.truth is not None
    truth = run.truth.copy()
    if rig.dimensions == 2:
        truth[:, 2] = np.nan_to_num(truth[:, 2])
    starts, ends = rig.fix_spans(np.arange(len(evidence)))
    middle = (truth[(starts + ends - 1) // 2] + truth[(starts + ends) // 2]) / 2
    middle[:, 3] = truth[(starts + ends) // 2, 3]
    # Lags that are not yet known put the channels out of step, which the front end calls a misfit.
    usable = np.isin(evidence.code, (Reason.OK, Reason.PHASE, Reason.FREQUENCY, Reason.MISFIT))
    usable &= np.isfinite(middle[:, :3]).all(axis=1)
    if rig.source.vibrating and len(evidence):
        usable &= _has_tone(rig, evidence)
        distance = np.linalg.norm(middle[:, None, :3] - rig.ports, axis=2).min(axis=1)
        for edge in (starts, ends - 1):
            usable &= np.linalg.norm((truth[edge] - middle)[:, :3], axis=1) < STILL_SHARE * distance
    return np.flatnonzero(usable), middle[usable]


def _still_stretches(evidence: Evidence, truth: Array) -> list[Array]:
    """Runs of fixes with one place and one pattern across the channels."""
    assert isinstance(evidence, ToneEvidence)
    pattern = np.nan_to_num(evidence.amplitudes) / np.nanmedian(evidence.noise, axis=0).clip(1e-300)
    pattern = np.nan_to_num(pattern)
    power = (np.abs(pattern) ** 2).sum(axis=1)
    shared = np.abs((pattern[1:] * pattern[:-1].conj()).sum(axis=1)) ** 2 / power[:-1]
    noise = 3 * noise_bound(np.array(2 * pattern.shape[1]))
    turned = power[1:] - shared > noise + 0.01 * power[1:]
    # Rounding keeps a slow drift from passing for one place.
    moved = np.diff(np.round(np.nan_to_num(truth) * [2e3, 2e3, 2e3, 100]), axis=0).any(axis=1)
    return np.split(np.arange(len(truth)), 1 + np.flatnonzero(moved | turned))


def _rows(rig: Rig, evidence: Evidence, truth: Array, place: int) -> Sightings:
    ones = np.ones(len(truth))
    rows = Sightings(evidence.values, truth, ones, ones * np.nan, np.full(len(truth), place))
    if not isinstance(evidence, ToneEvidence):
        return rows
    # The windows are turned to the phase of the first, which keeps its own against the clock.
    values = evidence.amplitudes * np.exp(1j * evidence.phase)[:, None]
    values[np.isnan(evidence.values)] = np.nan
    weighted = np.nan_to_num(values) * rig.channel_weights
    values *= np.exp(-1j * np.angle(weighted @ weighted[0].conj()))[:, None]
    counts = np.isfinite(values).sum(axis=0)
    mean = np.where(counts, np.nansum(values, axis=0) / np.maximum(counts, 1), np.nan)
    windows = 1 + (len(values) - 1) * min(1, rig.samples_per_fix / rig.window_samples)
    return replace(
        rows[:1],
        values=mean[None],
        windows=np.array([windows]),
        frequency=evidence.frequency.mean(keepdims=True),
    )


def _without_noise(rig: Rig) -> Rig:
    return rig.with_channels(noise=[None] * len(rig.channels))
