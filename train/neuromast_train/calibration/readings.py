"""What calibration takes from recordings: the quiet water, and sources at known places."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Reason
from neuromast.locator import evidence_of
from neuromast.recordings import Run

MOST_VALUES = 40_000
# A vibrating source counts as still if it moves under this share of its distance in a window.
STILL_SHARE = 0.02
FEWEST_QUIET_FIXES = 8


@dataclass(frozen=True)
class Background:
    """Per channel, in the samples' unit. NaN where the data do not tell."""

    offsets: Array
    noise: Array
    """The white noise per sample that would disturb a fix as much as the measured noise does."""


@dataclass(frozen=True)
class Sightings:
    values: Array
    """Flow by the uncalibrated rig, (n, channels); NaN where a channel failed."""
    truth: Array
    """(n, 4)."""
    signed: Array
    """(n,): whether the values' sign is that of a motion along the azimuth."""
    strength: Array | None


def is_quiet(run: Run) -> bool:
    return run.truth is None or not np.isfinite(run.truth[:, 0]).any()


def measure_background(rig: Rig, runs: Sequence[Run]) -> Background:
    """A vibrating source leaves the mean and the nearby spectrum alone, so any run can serve."""
    quiet = [run for run in runs if is_quiet(run)] or list(runs) * rig.source.vibrating
    unknown = np.full(len(rig.channels), np.nan)
    if not quiet:
        return Background(unknown, unknown)
    samples = np.ma.masked_invalid(np.concatenate([run.samples for run in quiet]))
    evidence = [evidence_of(_without_noise(rig), run.samples) for run in quiet]
    evidence = [part for part in evidence if len(part)]
    variance = unknown
    if evidence and rig.source.vibrating:
        whole = Evidence.join(evidence)
        assert whole.noise_samples is not None
        assert whole.frequency is not None
        powers = (whole.noise_samples**2).mean(axis=1) * np.abs(rig.transfer(whole.frequency)) ** 2
        variance = np.ma.masked_where(np.isnan(whole.values), powers).mean(axis=0).filled(np.nan)
    elif sum(map(len, evidence)) >= FEWEST_QUIET_FIXES:
        means = np.ma.masked_invalid(Evidence.join(evidence).values)
        variance = means.var(axis=0, ddof=1).filled(np.nan)
    noise = np.where(variance > 0, np.sqrt(variance) * np.abs(rig.gains) / rig.noise_factor, np.nan)
    return Background(samples.mean(axis=0).filled(np.nan), noise)


def gather_sightings(rig: Rig, runs: Sequence[Run], background: Background) -> Sightings | None:
    """One row per fix whose source is at a known place, or None if there are none."""
    offsets = np.where(np.isnan(background.offsets), rig.offsets, background.offsets)
    levelled = _without_noise(rig).with_channels(offset=offsets)
    parts, truths = [], []
    for run in runs:
        if run.truth is None or is_quiet(run):
            continue
        evidence, truth = evidence_of(levelled, run.samples), run.truth.copy()
        if rig.dimensions == 2:
            truth[:, 2] = np.nan_to_num(truth[:, 2])
        starts, ends = rig.fix_spans(np.arange(len(evidence)))
        middle = (truth[(starts + ends - 1) // 2] + truth[(starts + ends) // 2]) / 2
        middle[:, 3] = truth[(starts + ends) // 2, 3]
        usable = np.isin(evidence.code, (Reason.OK, Reason.PHASE, Reason.FREQUENCY))
        usable &= np.isfinite(middle[:, :3]).all(axis=1)
        if rig.source.vibrating:
            distance = np.linalg.norm(middle[:, None, :3] - rig.positions, axis=2).min(axis=1)
            for edge in (starts, ends - 1):
                usable &= (
                    np.linalg.norm((truth[edge] - middle)[:, :3], axis=1) < STILL_SHARE * distance
                )
        if usable.any():
            parts.append(evidence[usable])
            truths.append(middle[usable])
    if not parts:
        return None
    whole, truth = Evidence.join(parts), np.concatenate(truths)
    rows = slice(None, None, 1 + whole.values.size // MOST_VALUES)
    whole = whole[rows]
    signed = (whole.code == Reason.OK) & (True if whole.signed is None else whole.signed)
    return Sightings(whole.values, truth[rows], signed, rig.source.strength_at(whole.frequency))


def _without_noise(rig: Rig) -> Rig:
    return rig.with_channels(noise=[None] * len(rig.channels))
