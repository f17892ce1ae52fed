"""Mistakes that no gain can mend: channels in the wrong order, and truth in a mirrored frame.

Each is a rival explanation of the same sightings, and is judged by its fit with free gains.
"""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from neuromast import NeuromastError, Rig
from neuromast.arrays import Array
from neuromast_train.calibration.fit import CalibrationProblem
from neuromast_train.calibration.model import Corrections
from neuromast_train.calibration.selection import ROUGH_ROUNDS, best_shift, fit_terms
from neuromast_train.mistakes import outside_region

DECISIVE = np.log(2)
"""In the mean logarithm of the residual power. Rivals that differ by less than half fit alike."""
BENEFIT_OF_DOUBT = 0.3
"""Among those, the rig as it is stated wins unless it is so much odder."""
ASSIGNMENTS = 4


class Rival(NamedTuple):
    order: Array
    """For each channel of the rig, the one that holds its samples."""
    mirrored: str
    cost: float
    oddity: float
    """The share of negative gains, plus that of places outside the region."""


def channel_order(problem: CalibrationProblem) -> Array:
    """For each channel, the one that holds its samples. A mirrored truth is refused."""
    rig, same = problem.model.rig, np.arange(len(problem.noise))
    # Whoever reverses an axis may or may not measure the azimuth from it.
    problem = problem.with_sightings(truth=problem.sightings.truth * [1, 1, 1, np.nan])
    stated = _rival([problem], same)
    rivals = [stated._replace(oddity=stated.oddity - BENEFIT_OF_DOUBT)]
    for axis, letter in enumerate("xyz"[: rig.dimensions]):
        mirrors = []
        # The mirror is sought around the origin, the region's middle and the places' own.
        for middle in (0, rig.bounds[:, axis].mean(), problem.sightings.truth[:, axis].mean()):
            truth = problem.sightings.truth.copy()
            truth[:, axis] = 2 * middle - truth[:, axis]
            mirrors.append(problem.with_sightings(truth=truth))
        rivals.append(_rival(mirrors, same, letter))
    order = min((_assigned(problem, start) for start in _usual_slips(rig)), key=itemgetter(0))[1]
    if (order != same).any():
        rivals.append(_rival([_reordered(problem, order)], order))
    fitting = [rival for rival in rivals if rival.cost < min(r.cost for r in rivals) + DECISIVE]
    best = min(fitting, key=lambda rival: (round(rival.oddity, 2), not rival.mirrored))
    if best.mirrored:
        alike = any(r.oddity < best.oddity + 0.1 and (r.order != same).any() for r in fitting)
        raise NeuromastError(
            f"{rig.origin}: the truth is mirrored in {best.mirrored}; reverse that axis in the "
            "truth, so that it is in metres and in the array's frame"
            + ". Sensors swapped end for end would look the same"
            * alike
        )
    return best.order


def _rival(problems: list[CalibrationProblem], order: Array, mirrored: str = "") -> Rival:
    """The best fit to any of these. Its origin is free, since a shift can pass for a swap."""
    rig = problems[0].model.rig
    rivals = []
    for problem in problems:
        start = best_shift(problem, Corrections.none(rig))
        fit = fit_terms(problem, start, {"shift", *problem.own_terms})
        backwards = (fit.state.gains[rig.enabled] < 0).mean()
        stray = outside_region(rig, fit.problem.sightings.truth[:, :3] - fit.state.shift).mean()
        oddity = float(min(backwards, 1 - backwards) + stray)
        rivals.append(Rival(order, mirrored, float(np.log1p(fit.levels).mean()), oddity))
    return min(rivals, key=lambda rival: rival.cost + DECISIVE * rival.oddity)


def _usual_slips(rig: Rig) -> Iterator[Array]:
    """Orders from which single exchanges would not find the way."""
    on = np.flatnonzero(rig.enabled)
    size = len(on) // sum(sensor.enabled for sensor in rig.sensors)
    orders = [np.roll(on, step) for step in {0, 1, -1, size, -size}] + [on[::-1]]
    if size > 1 and not len(on) % size:
        table = on.reshape(-1, size)
        orders += [table[::-1], table[:, ::-1], table.T, on.reshape(size, -1).T]
    for order in orders:
        whole = np.arange(len(rig.channels))
        whole[on] = order.ravel()
        yield whole


def _assigned(problem: CalibrationProblem, order: Array) -> tuple[float, Array]:
    """Alternately fit the sources, and give each channel the samples that follow its flow best."""
    rig, values = problem.model.rig, np.nan_to_num(problem.sightings.values)
    on, stated = np.flatnonzero(rig.enabled), Corrections.none(rig)
    best, basis = (np.inf, order), problem.basis(stated)
    for _ in range(ASSIGNMENTS):
        own = _reordered(problem, order)
        with np.errstate(all="ignore"):
            state, cost = own.rough_gains(stated, 2 * ROUGH_ROUNDS)
        if cost >= best[0]:
            break
        best, order = (cost, order), order.copy()
        # Each sighting counts alike, and each channel whatever its gain.
        pair = [a[:, on] for a in (own.robust_flow(basis, state), values)]
        pair = [a / (np.abs(a).mean(axis=0) + 1e-300) for a in pair]
        pair = [a / (np.linalg.norm(pair[1], axis=1, keepdims=True) + 1e-300) for a in pair]
        model, data = (a / (np.linalg.norm(a, axis=0) + 1e-300) for a in pair)
        order[on] = on[linear_sum_assignment(np.abs(model.conj().T @ data) ** 2, True)[1]]
    return best


def _reordered(problem: CalibrationProblem, order: Array) -> CalibrationProblem:
    sightings = replace(problem.sightings, values=problem.sightings.values[:, order])
    return CalibrationProblem(problem.model, sightings, problem.noise[order])
