"""Score a bundle's methods, from its own files, on data that no step has seen."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neuromast import Bundle, Fixes, Locator, Rig
from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast_train.coverage.bound import bound_errors
from neuromast_train.networks import Trained
from neuromast_train.networks.data.clips import Clip, beyond_region, truth_of
from neuromast_train.networks.scores import fixes_for, outcomes_of
from neuromast_train.scoring import Outcomes
from neuromast_train.simulator.sensors import simulated_noise
from neuromast_train.simulator.tank import TankOptions, moving_runs
from neuromast_train.simulator.tank.scene import states_under_way
from neuromast_train.simulator.vibrating import (
    Sphere,
    random_states,
    vibrating_amplitudes,
    vibrating_run,
)

SEED = 20_210_702
MOST_SOURCES = 300
FEWEST_SOURCES = 20
MOST_VALUES = 2e7
MOST_PASSAGES = 20
MOST_FIXES = 2000
TRACK_WINDOWS = 4
# Where the rig states no strength, the typical source stands this far above the noise.
ASSUMED_SNR = 100.0
# Tolerances, checked once there are this many fixes: the least share of valid ones whose 95%
# ellipse holds the truth, and the most that `mle` may exceed the Cramér-Rao limit by.
ENOUGH_FIXES = 20
LEAST_COVERAGE = 0.7
MOST_OVER_LIMIT = 2.0
MODEL_FLOOR = 0.5e-3
# The limit is compared where it is under this share of the distance to the array.
CLEAR_SHARE = 0.05


@dataclass
class Scored:
    """A method's fixes beside their truth, and the figures for the manifest."""

    outcomes: Outcomes
    figures: dict[str, Any]


def score_solver(bundle: Bundle, method: str) -> Scored:
    """Figures on potential flow with white noise, the model that the solvers assume."""
    locator = Locator(bundle, method)
    return (_score_places if bundle.rig.source.vibrating else _score_passages)(locator)


def _score_places(locator: Locator) -> Scored:
    rig, rng, method = locator.rig, np.random.default_rng(SEED), locator.method.name
    windows = TRACK_WINDOWS if method == "track" else 1
    values = windows * rig.window_samples * len(rig.channels)
    count = int(np.clip(MOST_VALUES / values, FEWEST_SOURCES, MOST_SOURCES))
    truth = random_states(rig, count, rng)
    sphere, length = scoring_sphere(rig, truth), windows * rig.window_samples
    runs = (vibrating_run(rig, state, length, rng, sphere) for state in truth)
    fixes = Fixes.join([locator.locate(run.samples)[-1] for run in runs])
    limit = bound_errors(rig, truth, rng, sphere.strength) if method == "mle" else None
    outcomes = Outcomes.of(fixes, truth, rig.dimensions)
    figures = outcomes.figures() | {"failures": _failures(rig, outcomes, limit)}
    if limit is not None:
        figures["limit_median_error"] = float(np.median(limit))
    return Scored(outcomes, figures)


def _score_passages(locator: Locator) -> Scored:
    rig = locator.rig
    outcomes = _follow(locator, TankOptions(ideal=True, under_way=states_under_way(rig)))
    figures = outcomes.figures() | {"failures": _failures(rig, outcomes, None)}
    return Scored(outcomes, figures | {"in_tank": _follow(locator, TankOptions()).figures()})


def network_outcomes(bundle: Bundle, model: Trained) -> Outcomes:
    """The quantised network's fixes on the data that its training held out."""
    fixes = fixes_for(Locator(bundle, model.name).method, model.held_out)
    return outcomes_of(fixes, model.held_out, bundle.rig)


def score_on_recordings(bundle: Bundle, method: str, model: Trained) -> Scored:
    """Figures on the recordings that were held out when this model was trained."""
    rig, locator = bundle.rig, Locator(bundle, method)
    parts, truths = [], []
    for samples, truth, first in model.held_samples:
        parts.append(locator.stream(first).push(samples))
        ends = np.rint(parts[-1].time * rig.sample_rate).astype(int) + 1 - first
        starts = np.maximum(ends - rig.window_samples, 0)
        whole = np.isfinite(truth_of(rig, truth, starts, ends)[:, :1])
        at = _position_samples(rig, parts[-1]) + 1 - first
        truths.append(np.where(whole, truth_of(rig, truth, starts, at), np.nan))
    if not parts:
        # A model in format 1 kept the front end's evidence, and not the samples.
        parts, truths = (
            [fixes_for(locator.method, model.held_out)],
            [Clip.join(model.held_out).truth],
        )
    fixes, truth = Fixes.join(parts), np.concatenate(truths)
    known = np.isfinite(truth[:, 0]) & (fixes.code != Reason.GAP)
    outcomes = Outcomes.of(fixes[known], truth[known], rig.dimensions)
    return Scored(outcomes, outcomes.figures())


def scoring_sphere(rig: Rig, states: Array) -> Sphere:
    """The rig's source or, where its strength is open, one that these states let the array hear."""
    sphere = Sphere.of(rig)
    if rig.source.amplitude is not None:
        return sphere
    clearance = np.linalg.norm(states[:, None, :3] - rig.positions, axis=2).min()
    sphere = replace(sphere, amplitude=min(sphere.amplitude, clearance / 20))
    noise = simulated_noise(rig) * np.abs(rig.gains) * np.sqrt(2 / rig.window_samples)
    snr = np.linalg.norm(vibrating_amplitudes(rig, states, None, sphere) / noise, axis=1)
    return replace(sphere, radius=sphere.radius * np.cbrt(ASSUMED_SNR / np.median(snr)))


def _follow(locator: Locator, options: TankOptions) -> Outcomes:
    """The fixes of some passages, while the sphere is in the region."""
    fixes: list[Fixes] = []
    truths: list[Array] = []
    for number in range(MOST_PASSAGES):
        run = moving_runs(locator.rig, 1, SEED + number, options)[0]
        fixes.append(locator.locate(run.samples))
        assert run.truth is not None
        truths.append(run.truth[_position_samples(locator.rig, fixes[-1])])
        if sum(map(len, fixes)) > MOST_FIXES:
            break
    truth = np.concatenate(truths)
    present = beyond_region(locator.rig, truth) == 0
    return Outcomes.of(Fixes.join(fixes)[present], truth[present], locator.rig.dimensions)


def _position_samples(rig: Rig, fixes: Fixes) -> Array:
    """The sample at which each fix says where the source was."""
    return np.rint(fixes.position_time * rig.sample_rate).astype(int)


def _failures(rig: Rig, outcomes: Outcomes, limit: Array | None) -> list[str]:
    errors, held = np.nan_to_num(outcomes.error, nan=np.inf), outcomes.inside[outcomes.scored]
    failures = []
    if np.isinf(errors).all():
        failures.append("it gave no estimate at all")
    if len(held) >= ENOUGH_FIXES and held.mean() < LEAST_COVERAGE:
        failures.append(f"its 95% ellipse held the truth in only {held.mean():.0%}")
    if limit is not None:
        distance = np.linalg.norm(outcomes.truth[:, None, :3] - rig.positions, axis=2).min(axis=1)
        clear = limit < CLEAR_SHARE * distance
        if clear.sum() >= ENOUGH_FIXES:
            ours, best = np.median(errors[clear]), np.median(limit[clear])
            if ours > MOST_OVER_LIMIT * best + MODEL_FLOOR:
                failures.append(
                    f"its median error is {ours * 1e3:.1f} mm where {best * 1e3:.1f} mm is possible"
                )
    return failures
