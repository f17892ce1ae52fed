"""What calibration takes from recordings: the quiet water, and sources at known places."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Reason
from neuromast.recordings import Run
from neuromast_train.calibration.sources import SourceReader, has_truth

MOST_VALUES = 100_000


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


def measure_quiet_water(rig: Rig, runs: Sequence[Run]) -> QuietWater:
    reader = SourceReader.of(rig)
    unlabelled = {k: reader.evidence(run) for k, run in enumerate(runs) if not has_truth(run)}
    loud = reader.loud(runs, {k: part for k, part in unlabelled.items() if len(part)})
    quiet: Sequence[Run] = [runs[k] for k in unlabelled if k not in loud]
    evidence = [part for k, part in unlabelled.items() if k not in loud]
    if not quiet:
        quiet = reader.stand_ins(runs)
        evidence = list(map(reader.evidence, quiet))
    unknown = np.full(len(rig.channels), np.nan)
    if not quiet:
        return QuietWater(unknown, unknown, unknown, np.inf, loud)
    samples = np.ma.masked_invalid(np.concatenate([run.samples for run in quiet]))
    variance, draws = unknown, 0
    if evidence := [part for part in evidence if len(part)]:
        variance, draws = reader.noise_variance(Evidence.join(evidence), len(samples))
    noise = np.where(variance > 0, np.sqrt(variance) * np.abs(rig.gains) / rig.noise_factor, np.nan)
    errors = np.fmax(samples.std(axis=0).filled(np.nan), noise) / np.sqrt(len(samples))
    noise_error = 1 / np.sqrt(2 * max(draws, 1))
    return QuietWater(samples.mean(axis=0).filled(np.nan), errors, noise, noise_error, loud)


def gather_sightings(
    rig: Rig, runs: Sequence[Run], names: Sequence[str]
) -> tuple[list[Place], Sightings | None, list[str]]:
    """The places, what was felt at them, and the runs with truth that gave nothing to use."""
    places: list[Place] = []
    rows, useless, reader = [], [], SourceReader.of(rig)
    labelled = [number for number, run in enumerate(runs) if has_truth(run)]
    for number in labelled:
        run, name = runs[number], names[number]
        evidence = reader.evidence(run)
        fixes, truth = _usable_fixes(reader, run, evidence)
        if not len(fixes):
            useless.append(name)
            continue
        parts = reader.places(evidence[fixes], truth, len(labelled))
        for part in parts:
            start = rig.fix_spans(fixes[part[0]])[0] / rig.sample_rate
            label = name if len(parts) == 1 else f"{name} from {start:g} s"
            values, *rest = reader.sightings(evidence[fixes[part]], truth[part])
            rows.append((values, *rest, np.full(len(values), len(places))))
            places.append(Place(label, number, fixes[part], truth[part]))
    if not rows:
        return places, None, useless
    whole = Sightings(*map(np.concatenate, zip(*rows, strict=True)))
    return places, whole.thinned(max(MOST_VALUES // len(rig.channels), 16)), useless


def _usable_fixes(reader: SourceReader, run: Run, evidence: Evidence) -> tuple[Array, Array]:
    """The numbers of the fixes whose source is at a known place, and that place."""
    assert run.truth is not None
    rig, truth = reader.rig, run.truth.copy()
    if rig.dimensions == 2:
        truth[:, 2] = np.nan_to_num(truth[:, 2])
    starts, ends = rig.fix_spans(np.arange(len(evidence)))
    middle = (truth[(starts + ends - 1) // 2] + truth[(starts + ends) // 2]) / 2
    middle[:, 3] = truth[(starts + ends) // 2, 3]
    # Lags that are not yet known put the channels out of step, which the front end calls a misfit.
    usable = np.isin(evidence.code, (Reason.OK, Reason.PHASE, Reason.FREQUENCY, Reason.MISFIT))
    usable &= np.isfinite(middle[:, :3]).all(axis=1)
    if len(evidence):
        usable &= reader.usable(evidence, middle, truth[[starts, ends - 1], :])
    return np.flatnonzero(usable), middle[usable]
