"""What a network learns from, and how recordings are split by path for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.run import Run
from neuromast.rig import Rig
from neuromast_train.networks.clips import Clip, at_most, clip_of

HELD_OUT_SHARE = 0.1
LEAST_GROUPS = 10
LEAST_LABELS = 100
MOST_HELD_ROWS = 150_000
SAME_PATH = 0.005
"""Runs whose ends and middles agree to this share of the region's length follow one path."""


@dataclass
class Corpus:
    train: list[Clip]
    validation: list[Clip]
    held_out: list[Clip]
    source: str
    noise: Array | None = None
    """Empty water, (n, channels), to add afresh to `train` whenever it is drawn on."""
    notes: list[str] = field(default_factory=list)


def recorded_corpus(rig: Rig, runs: Sequence[Run], seed: int) -> Corpus:
    """A tenth of the paths for validation and a tenth held out. No path is in two parts."""
    runs = [run for run in runs if len(run.samples) >= rig.window_samples]
    clips = [clip_of(rig, run) for run in runs if run.truth is not None]
    _check_labels(rig, clips)
    clips = [clip for clip in clips if clip.labelled.any()]
    if len(clips) < LEAST_GROUPS:
        clips = [part for clip in clips for part in _passes(rig, clip)]
    notes, groups = [], path_groups(rig, clips)
    if groups.max() + 1 < LEAST_GROUPS:
        notes.append(
            f"The recordings hold fewer than {LEAST_GROUPS} distinct paths, so they are split in "
            "time instead. The held-out error may not hold on other paths."
        )
        if len(clips) < LEAST_GROUPS:
            clips = _blocks(clips)
        groups = np.arange(len(clips))
    train, validation, held_out = (
        [clips[k] for k in np.random.default_rng(seed).permutation(part)]
        for part in split_groups(groups, seed)
    )
    validation, held_out = (at_most(part, MOST_HELD_ROWS) for part in (validation, held_out))
    return Corpus(train, validation, held_out, "recordings", notes=notes)


def split_groups(groups: Array, seed: int) -> list[Array]:
    """Indices for training, for validation and to hold out, with each group in one of them."""
    count = groups.max() + 1
    rank = np.random.default_rng([seed, 2]).permutation(count)[groups]
    part = np.minimum(rank // max(1, round(HELD_OUT_SHARE * count)), 2)
    return [np.flatnonzero(part == k) for k in (2, 1, 0)]


def _check_labels(rig: Rig, clips: Sequence[Clip]) -> None:
    count = sum(int(clip.labelled.sum()) for clip in clips)
    if count < LEAST_LABELS:
        columns = ", ".join(f"source_{axis}" for axis in "xyz"[: rig.dimensions])
        raise NeuromastError(
            f"the recordings give {count} usable fixes with truth, and training needs at least "
            f"{LEAST_LABELS}; fill in {columns}, or record more"
        )
    places = np.concatenate([clip.truth[clip.labelled, : rig.dimensions] for clip in clips])
    margin = 0.1 * np.ptp(rig.bounds, axis=0).max()
    inside = ((places >= rig.bounds[0] - margin) & (places <= rig.bounds[1] + margin)).all(axis=1)
    if inside.mean() < 0.5:
        raise NeuromastError(
            f"{1 - inside.mean():.0%} of the recordings' truth lies outside the region of "
            f"{rig.origin}; give it in metres in the array's frame, or widen the region"
        )


def _passes(rig: Rig, clip: Clip) -> list[Clip]:
    """A long recording, cut halfway through each stretch without truth, or wherever it jumps."""
    rows = np.flatnonzero(~np.isnan(clip.truth[:, 0]))
    jumps = np.linalg.norm(np.diff(clip.truth[rows, :3], axis=0), axis=1)
    if rig.source.vibrating:
        breaks = jumps > 0
    else:
        breaks = (np.diff(rows) > 0.5 * rig.fix_rate + 1) | (jumps > 10 * np.median(jumps))
    cuts = np.r_[0, (rows[:-1] + rows[1:] + 1)[breaks] // 2, len(clip)]
    parts = (clip[start:end] for start, end in pairwise(cuts))
    return [part for part in parts if part.labelled.any()]


def _blocks(clips: Sequence[Clip]) -> list[Clip]:
    size = sum(int(clip.labelled.sum()) for clip in clips) // (2 * LEAST_GROUPS)
    blocks = []
    for clip in clips:
        cuts = np.r_[0, np.flatnonzero(clip.labelled)[size::size], len(clip)]
        blocks += [clip[start:end] for start, end in pairwise(cuts)]
    return blocks


def path_groups(rig: Rig, clips: Sequence[Clip]) -> Array:
    """A number per clip, shared by the clips that follow one path in either direction."""
    marks = np.empty((len(clips), 3, 3))
    for mark, clip in zip(marks, clips, strict=True):
        places = clip.truth[~np.isnan(clip.truth[:, 0]), :3]
        mark[:] = places[0], places.mean(axis=0), places[-1]
    # Fixes fall at different places along a path each time, so allow one step in its direction.
    steps = [np.abs(np.diff(clip.truth[clip.labelled, :3], axis=0)) for clip in clips[:200]]
    slack = SAME_PATH * np.ptp(rig.bounds, axis=0).max()
    if not rig.source.vibrating and any(map(len, steps)):
        slack = slack + np.median(np.concatenate(steps), axis=0)
    groups = np.full(len(clips), -1)
    while (free := np.flatnonzero(groups < 0)).size:
        first = marks[free[0]]
        near = [
            (np.abs(marks[free] - way) <= slack).all(axis=(1, 2)) for way in (first, first[::-1])
        ]
        groups[free[near[0] | near[1]]] = groups.max() + 1
    return groups
