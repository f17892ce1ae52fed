"""Fit each sensor's share of the vehicle's own flow to runs at known velocities.

A real hull has a boundary layer and a wake, so a channel reads `own_gain` times the potential flow,
plus `own_bias` times the forward speed, or times its dynamic pressure. The sensor's `gain` is left
alone: it also scales the static pressure and a source's signal, which that flow does not change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuromast import NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.own_velocity import OwnVelocity
from neuromast.own_velocity.fit import after_nuisances
from neuromast.own_velocity.models import Model, forward_readings, models_of, vehicle_axes
from neuromast.recordings import Run
from neuromast_train.calibration.rig_file import with_own_flow

# The priors' deviations: of a gain, of a bias, and of an offset in those of a reading.
GAIN_SPREAD, BIAS_SPREAD, OFFSET_SPREAD = 0.3, 0.05, 1e4
# A run counts as this many readings, however long it is, since its errors drift slowly.
READINGS_PER_RUN = 10
SECONDS_PER_READING = 0.25
# Offsets are told from gains only if the fastest reading is this many times the slowest.
SPEED_RATIO = 1.3
# Sensors that read more or less than this many times the expected flow are in another unit.
MOST_GAIN = 5.0
LEAST_SPEED = 0.02
FOLDS = 4


class SpeedRun(NamedTuple):
    """Means over short stretches of one run."""

    samples: Array
    """(n, channels), in the samples' unit."""
    velocities: Array
    """(n, 3), in the array's frame."""


def is_under_way(run: Run) -> bool:
    return run.own_velocity is not None and bool(np.nan_to_num(run.own_velocity).any())


def speed_run(rig: Rig, run: Run) -> SpeedRun:
    """Stretches that lack a sample, or clip, are left out. An unknown part of a velocity is 0."""
    assert run.own_velocity is not None
    step = max(1, min(round(SECONDS_PER_READING * rig.sample_rate), len(run.samples)))
    known = np.isfinite(run.own_velocity).any(axis=1, keepdims=True)
    sound = (rig.ranges[0] < run.samples) & (run.samples < rig.ranges[1])
    readings = np.where(sound, run.samples, np.nan)
    table = np.c_[
        np.where(rig.enabled, readings, 0), np.where(known, np.nan_to_num(run.own_velocity), np.nan)
    ]
    means = table[: len(table) // step * step].reshape(-1, step, table.shape[1]).mean(axis=1)
    means = means[np.isfinite(means).all(axis=1)]
    return SpeedRun(means[:, :-3], means[:, -3:])


def calibrate_own_flow(rig: Rig, runs: Sequence[SpeedRun]) -> tuple[Rig, list[str]]:
    """The rig with `own_gain`, `own_bias` and offsets fitted, and remarks on the result."""
    if not models_of(rig):
        raise NeuromastError(
            f"{rig.origin}: gives no own velocity, so runs at known speeds cannot calibrate it; "
            "that takes velocity sensors, or pressure sensors on a [hull]"
        )
    runs = [run for run in runs if len(run.samples)]
    if not runs:
        raise NeuromastError(
            "no stretch of the runs at known speeds has every channel whole and within its range; "
            "disable the faulty sensors"
        )
    fitted = _fitted(rig, runs)
    before, after = _speed_errors(rig, runs), []
    folds = min(FOLDS, len(runs))
    for fold in range(folds):
        others = [run for k, run in enumerate(runs) if k % folds != fold]
        after.append(_speed_errors(_fitted(rig, others) if others else fitted, runs[fold::folds]))
    errors = [
        float(np.median(part)) if len(part) else 0.0 for part in (before, np.concatenate(after))
    ]
    scored = "on runs that the fit did not see" if folds > 1 else "on the fit's own run"
    remarks = [
        f"own velocity: from {len(runs)} run(s) at known speeds, the median error goes from "
        f"{errors[0]:.2%} of the speed to {errors[1]:.2%}, {scored}."
    ]
    if not _spans_speeds(runs):
        remarks.append("own velocity: one speed cannot tell the offsets, so they stay as stated")
    if errors[1] >= errors[0]:
        return rig, [*remarks, "own velocity: that is no gain, so the sensors stay as stated"]
    return with_own_flow(fitted), remarks


def _joined(rig: Rig, runs: Sequence[SpeedRun]) -> SpeedRun:
    """As one run, in m/s and Pa."""
    samples, velocities = (np.concatenate(column) for column in zip(*runs, strict=True))
    return SpeedRun((samples - rig.offsets) / rig.gains, velocities)


def _fitted(rig: Rig, runs: Sequence[SpeedRun]) -> Rig:
    count = len(rig.channels)
    plain = rig.with_channels(own_gain=np.ones(count), own_bias=np.zeros(count))
    changes = np.zeros((3, count))
    for model in models_of(plain):
        changes[:, model.channels] = _least_squares(plain, model, runs)
    offsets = rig.offsets + changes[2] * rig.gains
    return rig.with_channels(own_gain=1 + changes[0], own_bias=changes[1], offset=offsets)


def _least_squares(rig: Rig, model: Model, runs: Sequence[SpeedRun]) -> Array:
    """The change of each channel's gain, bias and offset, beside the depth and tilt of each row."""
    readings, velocities = _joined(rig, runs)
    shares = np.concatenate([np.full(len(r), READINGS_PER_RUN / len(r)) for r, _ in runs])[:, None]
    motions = np.pad(velocities @ vehicle_axes(rig), ((0, 0), (0, 3)))
    chosen, weights = model.channels, 1 / model.deviations[model.channels]
    leaves = after_nuisances(model, chosen)
    data, expected = (part[:, chosen] * weights for part in (readings, model.readings(motions)))
    _check_scale(rig, data @ leaves, expected @ leaves, _spans_speeds(runs))
    forward = forward_readings(rig)[chosen] * motions[:, :1] ** (2 if model.is_quadratic else 1)
    spreads = np.outer([GAIN_SPREAD, BIAS_SPREAD, 0], np.ones(len(weights)))
    spreads[2] = OFFSET_SPREAD * _spans_speeds(runs) / weights
    terms = np.hstack([expected, forward * weights, weights + 0 * data]) * spreads.ravel()
    normal = (shares * terms).T @ terms * np.tile(leaves, (3, 3)) + np.eye(terms.shape[1])
    downhill = (shares * terms * np.tile((data - expected) @ leaves, 3)).sum(axis=0)
    return np.linalg.solve(normal, downhill).reshape(3, -1) * spreads


def _check_scale(rig: Rig, data: Array, expected: Array, spans_speeds: bool) -> None:
    if spans_speeds:
        data, expected = data - data.mean(axis=0), expected - expected.mean(axis=0)
    ratio = np.linalg.norm(data) / (np.linalg.norm(expected) or np.inf)
    if np.linalg.norm(expected) > len(data) ** 0.5 and not 1 / MOST_GAIN < ratio < MOST_GAIN:
        raise NeuromastError(
            f"{rig.origin}: the sensors read {ratio:.3g} times the flow that these speeds give; "
            "check that the speeds are in m/s, and that each gain turns a sample into m/s or Pa"
        )


def _spans_speeds(runs: Sequence[SpeedRun]) -> bool:
    speeds = np.linalg.norm(np.concatenate([run.velocities for run in runs]), axis=1)
    return bool(speeds.max() > SPEED_RATIO * speeds.min())


def _speed_errors(rig: Rig, runs: Sequence[SpeedRun]) -> Array:
    """The own velocity's miss over the true speed, for each reading under way."""
    readings, truth = _joined(rig, runs)
    found = OwnVelocity(rig).estimate(readings, np.zeros(readings.shape, np.uint8)).velocity
    speeds = np.linalg.norm(truth, axis=1)
    return (
        np.linalg.norm(found - truth, axis=1)[speeds > LEAST_SPEED] / speeds[speeds > LEAST_SPEED]
    )
