"""From recordings and methods to an evaluation."""

from collections.abc import Callable, Sequence

import numpy as np

from neuromast import NeuromastError, Rig
from neuromast.recordings import Recording
from neuromast.recordings.columns import listed
from neuromast_train.evaluation.limit import limits_of, measured_noise
from neuromast_train.evaluation.methods import Lineup
from neuromast_train.evaluation.own_velocity import OwnTrial
from neuromast_train.evaluation.results import Evaluation, MethodResult
from neuromast_train.evaluation.trials import run_trials
from neuromast_train.mistakes import region_remedy, tone_mistake


def evaluate(
    rig: Rig,
    lineup: Lineup,
    recordings: Sequence[Recording],
    skip: float = 0.0,
    progress: Callable[[int, float], None] = lambda number, share: None,
) -> Evaluation:
    """Score every method on every recording, but for the first `skip` seconds of each run."""
    trials = run_trials(lineup.locators, rig, recordings, skip, progress)
    files = [recording.file for recording in recordings]
    bare = listed([str(files[number]) for number in trials.without_truth], most=5)
    own = OwnTrial.join(trials.own) if trials.own else None
    sourceless = len(trials.without_truth) + len(trials.failures) == len(files)
    located = any(t.outcomes.labelled.any() for n, t in trials.by_method.items() if n != "none")
    if own and not located:
        return Evaluation(rig, files, [], [], trials.failures, None, [], own)
    if sourceless:
        raise NeuromastError(
            f"there is no truth for {bare}; give the columns source_x and source_y, or "
            "own_speed, or a sheet with --truth"
        )
    if list(trials.by_method) == ["none"]:
        raise NeuromastError(
            f"{rig.origin}: no method locates its source, and no recording has own_speed; give "
            "a bundle with a network, from `neuromast train` and `neuromast export`"
        )
    if not len(next(iter(trials.by_method.values())).outcomes):
        cause = f"--skip {skip:g} leaves none" if skip else "check source_x, source_y and source_z"
        raise NeuromastError(f"no fix has a whole true position; {cause}")

    limits, limit_note = limits_of(rig, trials)
    notes = [limit_note, *lineup.notes]
    if bare:
        notes.append(f"With no truth columns and no row of a sheet, {bare} counted as empty water.")
    if skip:
        notes.append(f"The first {skip:g} s of each run were not scored.")
    ratio, noise = None, measured_noise(trials)
    if noise is not None and rig.sample_noise is not None:
        ratio = float(np.median((noise / np.abs(rig.gains) / rig.sample_noise)[rig.enabled]))
    methods = [
        MethodResult(name, trial, limits.get(name), rig.source.count)
        for name, trial in trials.by_method.items()
    ]
    mistakes = [*filter(None, [tone_mistake(rig, trials.tones)])]
    outcomes = methods[0].trial.outcomes
    if outcomes.outside.any():
        mistakes.append(
            f"{outcomes.outside.sum():,} of {outcomes.labelled.sum():,} fixes have their truth "
            "outside the region, and do not count towards the valid share; "
            + region_remedy(rig, outcomes.truth)
        )
    return Evaluation(rig, files, methods, notes, trials.failures, ratio, mistakes, own)
