"""What a network learns from, and how recordings are split by path for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, pairwise

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.run import Run
from neuromast.rig import Rig
from neuromast_train.networks.data.clips import Clip, at_most, clip_of
from neuromast_train.networks.data.held_out import Stretch

HELD_OUT_SHARE = 0.1
WATER_SHARES = (0.6, 0.8)
"""Where a recording of empty water is cut, for training, for validation and to hold out."""
LEAST_GROUPS = 10
AMPLE_GROUPS, LEAST_REPEATS = 20, 5
"""With fewer paths, each travelled so many times in one recording, none can be spared."""
MOST_SHIFTS, SHIFTED_ROWS = 8, 200_000
"""Small data are multiplied by cutting them into intervals in several ways, up to so many rows."""
LEAST_LABELS, LEAST_INSIDE = 100, 0.02
MOST_HELD_ROWS = 150_000
SAME_PATH = 0.005
"""Runs whose ends and middles agree to this share of the region's length follow one path."""


@dataclass
class Corpus:
    train: list[Clip]
    validation: list[Clip]
    held_out: list[Clip]
    source: str
    noise: list[Array] = field(default_factory=list)
    """Stretches of empty water, (n, channels), to add afresh to `train` whenever it is drawn on."""
    water: list[Clip] = field(default_factory=list)
    """More training data: recorded empty water."""
    notes: list[str] = field(default_factory=list)
    held_samples: list[Stretch] = field(default_factory=list)
    """The recorded samples behind `held_out`."""
    variants: list[Clip] = field(default_factory=list)
    """More training data, made from `train`."""
    under_way: list[Clip] = field(default_factory=list)
    """More training data, of objects that a vehicle passes. They leave out its own flow. If there
    are any, the network learns to work under way."""
    trials: dict[str, list[Clip]] = field(default_factory=dict)
    """More validation data: hard scenes, in each of which the valid fixes must be right."""
    trials_under_way: list[Clip] = field(default_factory=list)
    """The same for `under_way`."""

    def add_water(self, rig: Rig, runs: Sequence[Run]) -> None:
        """Split recordings of empty water in time. They replace the simulator's in the checks."""
        clips = [clip_of(rig, run) for run in runs if len(run.samples) >= rig.window_samples]
        if not clips:
            return
        self.validation, self.held_out = (
            [clip for clip in part if not clip.empty.all()]
            for part in (self.validation, self.held_out)
        )
        for number, clip in enumerate(clips):
            # Rotating the shares serves recordings of a single window too.
            cuts = np.floor(len(clip) * np.array(WATER_SHARES) + (number * 0.618) % 1).astype(int)
            parts = self.water, self.validation, self.held_out
            for part, rows in zip(parts, np.split(np.arange(len(clip)), cuts), strict=True):
                part += [clip[rows]] if len(rows) else []
        own = [clip.values[clip.code == 0] for clip in self.water if (clip.code == 0).any()]
        if self.noise and own:
            self.noise += own * max(1, round(sum(map(len, self.noise)) / sum(map(len, own))))
        seconds = sum(len(run.samples) for run in runs) / rig.sample_rate
        self.notes.append(
            f"{len(runs)} recorded run(s) with no true position, {seconds:.0f} s in all, were "
            "taken as empty water."
        )


def recorded_corpus(rig: Rig, runs: Sequence[Run], seed: int) -> Corpus:
    """A tenth of the data for validation and a tenth held out, by path if there are enough."""
    runs = [r for r in runs if r.truth is not None and len(r.samples) >= rig.window_samples]
    clips = [clip_of(rig, run) for run in runs]
    for number, clip in enumerate(clips):
        numbers = np.arange(len(clip))
        clip.spans = np.column_stack([0 * numbers + number, *rig.fix_spans(numbers)])
    _check_labels(rig, clips)
    parts, by_path = _split(rig, [clip for clip in clips if clip.labelled.any()], seed)
    train, validation, held_out = (
        [part[k] for k in np.random.default_rng(seed).permutation(len(part))] for part in parts
    )
    validation, held_out = (at_most(part, MOST_HELD_ROWS) for part in (validation, held_out))
    corpus = Corpus(train, validation, held_out, "recordings")
    corpus.held_samples = [_samples_behind(clip, runs) for clip in held_out]
    corpus.variants = _shifted(rig, train, runs) + [c for c in clips if not c.labelled.any()]
    if not by_path:
        corpus.notes.append(
            "The recordings hold too few distinct paths to spare any, so they are split in time "
            "instead. The held-out error may not hold on other paths."
        )
    return corpus


def _split(rig: Rig, clips: list[Clip], seed: int) -> tuple[list[list[Clip]], bool]:
    """The clips for training, for validation and to hold out, and whether they share no path."""
    if len(clips) < LEAST_GROUPS:
        clips = [part for clip in clips for part in _passes(rig, clip)]
    groups = path_groups(rig, clips)
    paths = groups.max() + 1
    shuttling = not rig.source.may_rest and np.median(list(map(_repeats, clips))) >= LEAST_REPEATS
    if len(clips) < LEAST_GROUPS or (shuttling and paths < AMPLE_GROUPS):
        return _split_each(clips, seed), False
    if paths < LEAST_GROUPS:
        groups = np.arange(len(clips))
    return [[clips[k] for k in part] for part in split_groups(groups, seed)], paths >= LEAST_GROUPS


def _repeats(clip: Clip) -> int:
    """How often the source goes from one end of its longest stretch to the other."""
    places = clip.truth[clip.labelled, :3]
    along = places[:, np.ptp(places, axis=0).argmax()]
    ends = np.digitize(along, along.min() + np.ptp(along) * np.array([0.25, 0.75]))
    return int(np.count_nonzero(np.diff(ends[ends != 1])))


def _split_each(clips: Sequence[Clip], seed: int) -> list[list[Clip]]:
    """From every clip, two neighbouring tenths for validation and to hold out."""
    parts: list[list[Clip]] = [[], [], []]
    train, validation, held_out = parts
    rng, tenths = np.random.default_rng([seed, 2]), round(1 / HELD_OUT_SHARE)
    # Taking the places in turn spreads them over the recordings' course.
    for clip, first in zip(clips, cycle(rng.permutation(tenths - 1))):
        rows = np.flatnonzero(clip.labelled)
        cuts = np.r_[0, rows[np.arange(1, tenths) * len(rows) // tenths], len(clip)]
        start, middle, end = cuts[first : first + 3]
        train += [clip[:start], clip[end:]]
        validation.append(clip[start:middle])
        held_out.append(clip[middle:end])
    return [[clip for clip in part if clip.labelled.any()] for part in parts]


def _samples_behind(clip: Clip, runs: Sequence[Run]) -> Stretch:
    assert clip.spans is not None
    (number, start, _), end = clip.spans[0], clip.spans[-1, 2]
    run = runs[number]
    assert run.truth is not None
    return Stretch(run.samples[start:end], run.truth[start:end], int(start))


def _shifted(rig: Rig, clips: Sequence[Clip], runs: Sequence[Run]) -> list[Clip]:
    ways = min(MOST_SHIFTS, rig.window_samples, SHIFTED_ROWS // sum(map(len, clips)))
    if rig.source.vibrating or ways < 2:
        return []
    stretches = [_samples_behind(clip, runs) for clip in clips if len(clip) > 2]
    shifts = np.arange(1, ways) * rig.window_samples // ways
    return [clip_of(rig, Run(s.samples[k:], s.truth[k:])) for k in shifts for s in stretches]


def split_groups(groups: Array, seed: int) -> list[Array]:
    """Indices for training, for validation and to hold out, with each group in one of them."""
    count = groups.max() + 1
    rank = np.random.default_rng([seed, 2]).permutation(count)[groups]
    part = np.minimum(rank // max(1, round(HELD_OUT_SHARE * count)), 2)
    return [np.flatnonzero(part == k) for k in (2, 1, 0)]


def _check_labels(rig: Rig, clips: Sequence[Clip]) -> None:
    count = sum(int(clip.labelled.sum()) for clip in clips)
    refused = sum(int(clip.empty.sum()) for clip in clips)
    if refused and count < max(LEAST_LABELS, LEAST_INSIDE * refused):
        raise NeuromastError(
            f"the recordings' truth is in or near the region of {rig.origin} for {count} fixes, "
            f"and far outside it for {refused}; give it in metres in the array's frame, or widen "
            "the region"
        )
    if count < LEAST_LABELS:
        columns = ", ".join(f"source_{axis}" for axis in "xyz"[: rig.dimensions])
        raise NeuromastError(
            f"the recordings give {count} usable fixes with truth, and training needs at least "
            f"{LEAST_LABELS}; fill in {columns}, or record more"
        )


def _passes(rig: Rig, clip: Clip) -> list[Clip]:
    """A long recording, cut halfway through each stretch without truth, or wherever it jumps."""
    rows = np.flatnonzero(~np.isnan(clip.truth[:, 0]))
    jumps = np.linalg.norm(np.diff(clip.truth[rows, :3], axis=0), axis=1)
    if rig.source.may_rest:
        breaks = jumps > 0
    else:
        breaks = (np.diff(rows) > 0.5 * rig.fix_rate + 1) | (jumps > 10 * np.median(jumps))
    cuts = np.r_[0, (rows[:-1] + rows[1:] + 1)[breaks] // 2, len(clip)]
    parts = (clip[start:end] for start, end in pairwise(cuts))
    return [part for part in parts if part.labelled.any()]


def path_groups(rig: Rig, clips: Sequence[Clip]) -> Array:
    """A number per clip, shared by the clips that follow one path in either direction."""
    marks = np.empty((len(clips), 3, 3))
    for mark, clip in zip(marks, clips, strict=True):
        places = clip.truth[~np.isnan(clip.truth[:, 0]), :3]
        mark[:] = places[0], places.mean(axis=0), places[-1]
    # Fixes fall at different places along a path each time, so allow one step in its direction.
    steps = [np.abs(np.diff(clip.truth[clip.labelled, :3], axis=0)) for clip in clips[:200]]
    slack = SAME_PATH * np.ptp(rig.bounds, axis=0).max()
    if not rig.source.may_rest and any(map(len, steps)):
        slack = slack + np.median(np.concatenate(steps), axis=0)
    groups = np.full(len(clips), -1)
    while (free := np.flatnonzero(groups < 0)).size:
        first = marks[free[0]]
        near = [
            (np.abs(marks[free] - way) <= slack).all(axis=(1, 2)) for way in (first, first[::-1])
        ]
        groups[free[near[0] | near[1]]] = groups.max() + 1
    return groups
