"""Runs as the front end sees them: one row per fix, with the truth at the fix's last sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence, IntervalEvidence
from neuromast.locator import evidence_of
from neuromast.networks.method import is_signed
from neuromast.recordings.run import Run
from neuromast.rig import Rig
from neuromast_train.simulator.tank.manoeuvres import FRINGE


@dataclass
class Clip:
    values: Array
    """Evidence values, (n, channels)."""
    code: Array
    truth: Array
    """x, y, z and azimuth, (n, 4); NaN throughout in a row without truth."""
    empty: Array
    """(n,): rows known to have no source near the region. Other rows without truth are context."""
    noise: Array | None = None
    """Of a vibrating source's amplitudes, as the front end measured it."""
    fluctuation: Array | None = None
    """Of a moving source's recorded samples. The simulator's objects do not oscillate."""
    spans: Array | None = None
    """(n, 3): the number of a row's recorded run, its first sample, and the one after its last."""

    def __len__(self) -> int:
        return len(self.code)

    def __getitem__(self, rows: slice | Array) -> "Clip":
        return replace(self, **{name: a[rows] for name, a in vars(self).items() if a is not None})

    @classmethod
    def join(cls, clips: Sequence["Clip"]) -> "Clip":
        """An optional array is kept if every clip has it."""
        names = [name for name in vars(clips[0]) if all(vars(c)[name] is not None for c in clips)]
        return cls(**{name: np.concatenate([vars(c)[name] for c in clips]) for name in names})

    @classmethod
    def of_nothing(cls, values: Array) -> "Clip":
        count = len(values)
        truth = np.full((count, 4), np.nan)
        return cls(
            values.astype(np.float32), np.zeros(count, np.uint8), truth, np.ones(count, bool)
        )

    @property
    def labelled(self) -> Array:
        return ~np.isnan(self.truth[:, 0]) & (self.code == 0)

    def evidence(self, rig: Rig) -> Evidence:
        time, faults = np.arange(len(self)) / rig.fix_rate, np.zeros(self.values.shape, np.uint8)
        values = self.values.astype(float)
        columns = time, values, faults, self.code, self.noise
        if self.fluctuation is None:
            return Evidence(*columns)
        return IntervalEvidence(*columns, fluctuation=self.fluctuation)


def at_most(clips: Sequence[Clip], rows: int) -> list[Clip]:
    """The first clips, cut off after this many rows in all."""
    starts = np.cumsum([0, *map(len, clips)])
    return [clip[: rows - at] for clip, at in zip(clips, starts, strict=False) if at < rows]


def truth_of(rig: Rig, truth: Array, starts: Array, ends: Array) -> Array:
    """From the truth of each sample, that at the end of each span. NaN throughout if unknown."""
    last = np.array(truth[ends - 1], float)
    last[:, rig.dimensions : 3] = 0
    unknown = ~np.isfinite(last[:, :3]).all(axis=1)
    if rig.source.may_rest:
        # A window in which the source was moved has no one position.
        moved = np.linalg.norm(truth[starts, :2] - last[:, :2], axis=1)
        unknown |= moved > 0.05 * np.ptp(rig.bounds, axis=0).max()
    last[unknown] = np.nan
    return last


def beyond_region(rig: Rig, truth: Array) -> Array:
    """How far each row's place lies outside the region, in lengths of it. NaN without truth."""
    places = truth[:, : rig.dimensions]
    return (
        np.abs(places - np.clip(places, *rig.bounds)).max(axis=1) / np.ptp(rig.bounds, axis=0).max()
    )


def _labelled(rig: Rig, values: Array, code: Array, run: Run, simulated: bool) -> Clip:
    """A row without truth is empty water if its run is simulated, or has no truth at all.

    A source well outside the region is an example to refuse.
    """
    truth = np.full((len(values), 4), np.nan)
    if run.truth is not None:
        truth = truth_of(rig, run.truth, *rig.fix_spans(np.arange(len(values))))
    empty = np.isnan(truth[:, 0]) & (simulated or is_empty_water(run))
    empty |= beyond_region(rig, truth) > FRINGE
    truth[empty] = np.nan
    # A static pressure leaves float32 too few digits for the signal.
    return Clip(values if rig.pressure.any() else values.astype(np.float32), code, truth, empty)


def is_empty_water(run: Run) -> bool:
    return run.truth is None or bool(np.isnan(run.truth[:, 0]).all())


def noiseless_clip(rig: Rig, run: Run) -> Clip:
    """A simulated run's plain means. The front end would take noiseless channels for dead ones."""
    starts, ends = rig.fix_spans(np.arange(rig.fix_count(len(run.samples))))
    means = np.add.reduceat(run.samples[: ends[-1]], starts) / (ends - starts)[:, None]
    if rig.delays.any() and len(means) > 1:
        means -= np.gradient(means, axis=0) * rig.fix_rate * rig.delays
    values = np.where(rig.enabled, (means - rig.offsets) / rig.gains, np.nan)
    return _labelled(rig, values, np.zeros(len(values), np.uint8), run, simulated=True)


def clip_of(rig: Rig, run: Run, simulated: bool = False) -> Clip:
    evidence = evidence_of(rig, run.samples)
    clip = _labelled(rig, evidence.values, evidence.code, run, simulated)
    truth, unknown = clip.truth, np.isnan(clip.truth[:, 0])
    if not simulated and isinstance(evidence, IntervalEvidence):
        clip.fluctuation = evidence.fluctuation
    if rig.source.vibrating:
        clip.noise = evidence.noise
        _orient(rig, clip, is_signed(rig, evidence))
    elif len(clip) > 1:
        step = np.gradient(truth[:, :2], axis=0)
        heading = np.where(step.any(axis=1), np.arctan2(step[:, 1], step[:, 0]), np.nan)
        truth[:, 3] = np.where(np.isfinite(truth[:, 3]) | unknown, truth[:, 3], heading)
    return clip


def _orient(rig: Rig, clip: Clip, signed: Array) -> None:
    """Where the sign or the azimuth is unknown, take the azimuth that goes with the amplitudes."""
    rows = np.flatnonzero(clip.labelled & ~(signed & np.isfinite(clip.truth[:, 3])))
    values = clip.values[rows]
    basis = rig.response().basis(clip.truth[rows, :3].T).T
    basis = np.nan_to_num(basis[..., : rig.dimensions]) * ~np.isnan(values)[..., None]
    moment = (np.linalg.pinv(basis) @ np.nan_to_num(values)[..., None])[..., 0]
    fitted, stated = np.arctan2(moment[:, 1], moment[:, 0]), clip.truth[rows, 3]
    turned = stated + np.pi * (np.cos(stated - fitted) < 0)
    clip.truth[rows, 3] = np.where(np.isfinite(stated), turned, fitted)
