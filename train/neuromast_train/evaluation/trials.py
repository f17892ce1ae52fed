"""Replay recordings through several methods at once, and keep what scoring needs of each fix."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neuromast import Fixes, Locator, NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.locator import evidence_of
from neuromast.recordings import Recording, read_recording
from neuromast.recordings.pieces import Piece
from neuromast.runtime.replay import Replay
from neuromast_train.evaluation.own_velocity import OwnCollector, OwnTrial
from neuromast_train.mistakes import outside_region, tone_frequency
from neuromast_train.scoring import Outcomes

MOST_WORKERS = 2
"""Each takes some 70 MB."""
FEWEST_SHARED = 40
"""Fewer recordings than this are not worth starting workers for."""
NOISE_RECORDINGS = 20
GIVE_UP_AFTER = 3
"""If so many recordings fail before any is read, the fault is not theirs."""
SMOOTH_COSINE, SMOOTH_STEP = 0.9, 0.05
"""A path shows its heading where its steps keep their direction, and are under this share of the
region."""


@dataclass
class MethodTrial:
    """One method's fixes on some recordings. The arrays have a row per fix."""

    outcomes: Outcomes
    recording: Array
    """The recording's place in the list."""
    run: Array
    """Counted within the recording."""
    strength: Array
    azimuth: Array
    """As the method estimated them. NaN in an invalid fix."""
    velocity: Array
    """The source's true velocity in m/s, (n, dimensions). NaN where its path is not smooth."""

    @classmethod
    def join(cls, parts: Sequence["MethodTrial"]) -> "MethodTrial":
        names = [name for name in vars(parts[0]) if name != "outcomes"]
        arrays: dict[str, Any] = {n: np.concatenate([vars(p)[n] for p in parts]) for n in names}
        return cls(Outcomes.join([part.outcomes for part in parts]), **arrays)

    @property
    def run_numbers(self) -> Array:
        """Counted through all recordings, from 0."""
        changes = (np.diff(self.recording) != 0) | (np.diff(self.run) != 0)
        return np.concatenate([[0], changes.cumsum()])[: len(self.run)]


@dataclass
class Trials:
    by_method: dict[str, MethodTrial]
    noise: list[Array]
    """For some recordings of a vibrating source: each channel's measured noise per sample."""
    tones: list[float]
    """For the same recordings, the frequency of any tone."""
    without_truth: list[int]
    """The recordings that had no truth columns and no row, and so count as empty water."""
    failures: list[str]
    """The message of each recording that could not be read."""
    own: list[OwnTrial]
    """Of the stretches that have a true own velocity."""


class _Part(NamedTuple):
    """What is kept of a replay until its run ends."""

    fixes: Fixes
    sources: Array
    match: Array


def run_trials(
    locators: Mapping[str, Locator],
    rig: Rig,
    recordings: Sequence[Recording],
    skip: float,
    progress: Callable[[int, float], None],
) -> Trials:
    """Fixes in the first `skip` seconds of each run are not kept."""
    job = partial(_one_recording, locators, rig, recordings, skip)
    done: list[Trials] = []
    failures: list[str] = []
    for number, result in enumerate(_each(job, len(recordings), progress)):
        progress(number, 1.0)
        if isinstance(result, Trials):
            done.append(result)
            continue
        failures.append(result)
        if not done and len(failures) == min(GIVE_UP_AFTER, len(recordings)):
            raise NeuromastError(failures[0])
    return Trials(
        {name: MethodTrial.join([part.by_method[name] for part in done]) for name in locators},
        [noise for part in done for noise in part.noise],
        [tone for part in done for tone in part.tones],
        [number for part in done for number in part.without_truth],
        failures,
        [own for part in done for own in part.own],
    )


_job: Callable[..., Trials | str]


def _start_worker(job: Callable[..., Trials | str]) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _in_worker(number: int) -> Trials | str:
    return _job(number, lambda share: None)


def _each(
    job: Callable[..., Trials | str], count: int, progress: Callable[[int, float], None]
) -> Iterator[Trials | str]:
    # Workers inherit the methods, which cannot be pickled. Only Linux forks safely.
    workers = min(MOST_WORKERS, len(os.sched_getaffinity(0))) if sys.platform == "linux" else 1
    if workers < 2 or count < FEWEST_SHARED:
        yield from (job(number, partial(progress, number)) for number in range(count))
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (job,))
    try:
        yield from pool.map(_in_worker, range(count))
    finally:
        pool.shutdown(cancel_futures=True)


def _one_recording(
    locators: Mapping[str, Locator],
    rig: Rig,
    recordings: Sequence[Recording],
    skip: float,
    number: int,
    progress: Callable[[float], None],
) -> Trials | str:
    replays = {name: Replay(locator) for name, locator in locators.items()}
    runs: dict[str, list[MethodTrial]] = {name: [] for name in locators}
    parts: dict[str, list[_Part]] = {name: [] for name in locators}
    noise: list[Array] = []
    tones: list[float] = []
    wants_noise = rig.source.vibrating and number % (1 + len(recordings) // NOISE_RECORDINGS) == 0
    start, has_source, has_truth = 0.0, False, False
    collector = OwnCollector(rig, number)

    def end_run() -> None:
        for name, own in parts.items():
            if own:
                fixes, *arrays = zip(*own, strict=True)
                run = _Part(Fixes.join(fixes), *map(np.concatenate, arrays))
                runs[name].append(
                    _trial(rig, run, not has_source, start + skip, number, len(runs[name]))
                )
                own.clear()

    try:
        for event in read_recording(recordings[number], rig, progress):
            if not isinstance(event, Piece):
                continue
            if event.fresh:
                end_run()
                start, has_source = event.index / rig.sample_rate, False
            if event.truth is not None:
                has_truth = True
                has_source = has_source or bool(np.isfinite(event.truth[:, ::4]).any())
            if wants_noise and not noise and len(event.samples) >= rig.window_samples:
                noise = _measured_noise(rig, event.samples[: rig.window_samples])
                tones = [tone_frequency(rig, event.samples)]
            for name, replay in replays.items():
                replayed = replay.feed(event)
                parts[name].append(_Part(replayed.result.fixes, replayed.sources, replayed.match))
            collector.feed(event, replayed.result.fixes, start + skip)
    except NeuromastError as error:
        return str(error)
    except OSError as error:
        return f"{recordings[number]}: {error.strerror}"
    end_run()
    trials = {name: MethodTrial.join(own) for name, own in runs.items()}
    return Trials(trials, noise, tones, [number] * (not has_truth), [], collector.parts)


def _trial(
    rig: Rig, part: _Part, empty: bool, first_time: float, recording: int, run: int
) -> MethodTrial:
    fixes, sources, match = part
    rows, present = np.arange(len(fixes)), np.isfinite(sources[:, :, 0]).sum(axis=1)
    paths = [_velocity(rig, path) for path in sources[:: fixes.slots].swapaxes(0, 1)]
    velocity = np.array(paths)[match, rows // fixes.slots]
    truth = np.where(match[:, None] < 0, np.nan, sources[rows, match])
    if not rig.source.vibrating:
        heading = np.where(velocity[:, :2].any(axis=1), np.arctan2(*velocity.T[1::-1]), np.nan)
        truth[:, 3] = np.where(np.isnan(truth[:, 3]), heading, truth[:, 3])
    outcomes = Outcomes.of(fixes, truth, rig.dimensions, np.full(len(fixes), empty))
    outcomes.outside = outside_region(rig, truth)
    outcomes.spare = (present > 0) & (match < 0)
    outcomes.served[:] = fixes.slots / np.maximum(present, fixes.slots)
    kept = (fixes.time >= first_time) & (empty | (present > 0))
    fixes, outcomes, count = fixes[kept], outcomes[kept], int(kept.sum())
    numbers = (np.full(count, value, np.int32) for value in (recording, run))
    estimates = (np.where(fixes.valid, a, np.nan) for a in (fixes.strength, fixes.azimuth))
    return MethodTrial(
        outcomes, *numbers, *(a.astype(np.float32) for a in (*estimates, velocity[kept]))
    )


def _velocity(rig: Rig, truth: Array) -> Array:
    velocity = np.full((len(truth), rig.dimensions), np.nan)
    steps = np.diff(truth[:, : rig.dimensions], axis=0)
    before, after, lengths = steps[:-1], steps[1:], np.linalg.norm(steps, axis=1)
    smooth = (before * after).sum(axis=1) >= SMOOTH_COSINE * lengths[:-1] * lengths[1:]
    smooth &= np.maximum(lengths[:-1], lengths[1:]) < SMOOTH_STEP * np.ptp(rig.bounds, axis=0).max()
    velocity[1:-1][smooth] = (before + after)[smooth] * rig.fix_rate / 2
    return velocity


def _measured_noise(rig: Rig, window: Array) -> list[Array]:
    """In the samples' unit, from the spectrum beside the tone."""
    unstated = rig.with_channels(noise=[None] * len(rig.channels))
    noise = evidence_of(unstated, window).noise
    return [] if noise is None else list(noise * np.abs(rig.gains) / rig.noise_factor)
