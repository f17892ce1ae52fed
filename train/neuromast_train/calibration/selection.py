"""Choose what to correct. A term stays only if it helps to predict places that were left out.

The best fit would be a poor judge: enough gains and rotations imitate a wall at the places that
were recorded, and fail everywhere else.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.boundaries import Boundary
from neuromast.physics.surroundings import Surroundings
from neuromast_train.calibration.fit import CalibrationFit, CalibrationProblem
from neuromast_train.calibration.model import Corrections, FlowModel, plane_term

FEWEST_PLACES = 4
# A term must lower the mean score by this much, and by this many of its standard errors.
LEAST_GAIN, LEAST_SIGMAS = 0.03, 2.0
# A new plane or origin must do more, because either can mimic a little of a wake or another fault.
DECISIVE_GAIN = 0.2
# In the end they may leave only these shares of the residual power beyond the noise. In simulated
# tanks a floor that slopes by 10° leaves up to 13%, and a plane that stands in for a box over 20%.
PLANE_LEAVES, SHIFT_LEAVES = 1 / 6, 1 / 4
# Corrections that were fitted to noise add about this share of its power at a place left out.
OVERFIT = 0.25
MOST_TERMS_ADDED = 6
# Where a missing plane is first tried, as shares of the scene's size beyond the array and region.
GAPS = (0.005, 0.02, 0.045, 0.08, 0.14, 0.25, 0.5)
SHIFTS = (0.015, 0.04, 0.08, 0.13, 0.2, 0.3, 0.45)
PLANES_FITTED = 3
ROUGH_ROUNDS, ROUGH_ROWS = 6, 30
BOTH = " and "
# Walls come first below the array and surfaces above it, because a plane array cannot tell.
SIDES = [("wall", 2, 1), ("surface", 2, -1)]
SIDES += [(kind, axis, side) for kind in ("wall", "surface") for axis in (1, 0) for side in (1, -1)]
SIDES += [("wall", 2, -1), ("surface", 2, 1)]


class TermTrial(NamedTuple):
    term: str
    change: float
    """The factor by which it changed the held-out residual and noise, in rms."""
    kept: bool


def explain(
    problem: CalibrationProblem, say: Callable[[str], None]
) -> tuple[CalibrationFit, list[TermTrial]]:
    """The simplest corrections that the places bear out, and how each term fared."""
    stated = Corrections.none(problem.model.rig)
    if len(problem.places) < FEWEST_PLACES:
        return fit_terms(problem, stated, set()), []
    terms = problem.own_terms
    best = fit_terms(problem, problem.rough_gains(stated, 4 * ROUGH_ROUNDS)[0], terms)
    trials: dict[str, TermTrial] = {}
    for _ in range(MOST_TERMS_ADDED):
        say(f"trying further terms beside {', '.join(sorted(terms))}")
        options = {
            t: fit_terms(problem, s, terms | set(t.split(BOTH))) for t, s in _options(best, terms)
        }
        trials = {t: TermTrial(t, _change(fit, best), False) for t, fit in options.items()}
        helpful = [term for term, fit in options.items() if _is_better(fit, best, term)]
        if not helpful:
            break
        term = min(
            helpful,
            key=lambda term: round(options[term].scores.mean() + LEAST_GAIN * (BOTH in term), 2),
        )
        best, terms = options[term], terms | set(term.split(BOTH))
    # A term that a later one made needless goes again, the least useful first.
    while terms:
        simpler = {
            t: fit_terms(problem, _without(best.state, t, stated), terms - {t})
            for t in sorted(terms)
        }
        trials |= {t: TermTrial(t, _change(best, fit), True) for t, fit in simpler.items()}
        needless = [term for term, fit in simpler.items() if not _is_better(best, fit, term, True)]
        if not needless:
            break
        term = min(needless, key=lambda term: simpler[term].scores.mean())
        best, terms = simpler[term], terms - {term}
        trials[term] = trials[term]._replace(kept=False)
    return best, sorted(trials.values(), key=lambda trial: (not trial.kept, trial.change))


def fit_terms(problem: CalibrationProblem, state: Corrections, terms: set[str]) -> CalibrationFit:
    rig, names = problem.model.rig, state.terms
    free = np.isin(names, list(terms))
    free[np.isin(names, ("gains", "lags"))] &= np.tile(rig.enabled, 2)
    turning = [sensor.enabled and sensor.kind == "velocity" for sensor in rig.sensors]
    free[names == "rotations"] &= np.repeat(turning, 3)
    # An array in the region's plane reads alike for a source above it and below.
    free[np.flatnonzero(names == "shift")[2]] &= rig.dimensions == 3 or state.shift[2] != 0
    return CalibrationFit(problem, state, free).improved()


def _options(best: CalibrationFit, terms: set[str]) -> Iterator[tuple[str, Corrections]]:
    """Each term that could be added, with a place to start its fit from."""
    problem, state = best.problem.thinned(ROUGH_ROWS), best.state
    model, rig = problem.model, problem.model.rig
    for plane in state.planes:
        if plane_term(plane) not in terms:
            yield plane_term(plane), state
    if "shift" not in terms:
        yield "shift", best_shift(problem, state)
    taken, starts = {(plane.axis, plane.side) for plane in state.planes}, []
    kind: Any
    for kind, axis, side in SIDES:
        plane = Boundary(kind, axis, 0.0, side)
        if (axis, side) in taken or Surroundings((*state.planes, plane)).sealed:
            continue
        tried = [
            replace(state, planes=(*state.planes, p)) for p in _placed(model, state, plane, GAPS)
        ]
        starts.append(_best_start(problem, tried))
    for start, _ in sorted(starts, key=lambda start: round(start[1], 4))[:PLANES_FITTED]:
        yield plane_term(start.planes[-1]), start
    # A floor and a surface together resemble neither one alone, so they are also tried as a pair.
    pair = [Boundary("wall", 2, 0.0, 1), Boundary("surface", 2, 0.0, -1)]
    if not any(axis == 2 for axis, _ in taken):
        floors, surfaces = (_placed(model, state, plane, GAPS[2:]) for plane in pair)
        tried = [replace(state, planes=(*state.planes, *two)) for two in product(floors, surfaces)]
        yield BOTH.join(map(plane_term, pair)), _best_start(problem, tried)[0]
    if "rotations" not in terms and not rig.pressure.all():
        yield "rotations", state


def best_shift(problem: CalibrationProblem, state: Corrections) -> Corrections:
    """A rough search along each axis in turn."""
    model = problem.model
    for unit in np.eye(3):
        steps = [sign * share * model.size * unit for share in SHIFTS for sign in (1, -1)]
        shifted = (replace(state, shift=state.shift + step) for step in (0 * unit, *steps))
        state = _best_start(problem, [model.confined(each) for each in shifted])[0]
    return state


def _placed(
    model: FlowModel, state: Corrections, plane: Boundary, gaps: Sequence[float]
) -> list[Boundary]:
    nearest = model.nearest_level(plane, state.shift)
    return [plane._replace(level=nearest - plane.side * model.size * gap) for gap in gaps]


def _best_start(
    problem: CalibrationProblem, states: list[Corrections]
) -> tuple[Corrections, float]:
    with np.errstate(all="ignore"):
        rough = [problem.rough_gains(state, ROUGH_ROUNDS) for state in states]
    return min(rough, key=lambda pair: round(pair[1], 6))


def _without(state: Corrections, term: str, stated: Corrections) -> Corrections:
    fields = {"gains": "gains", "lags": "lags", "rotations": "turns", "shift": "shift"}
    if term in fields:
        return replace(state, **{fields[term]: getattr(stated, fields[term])})
    index = [plane_term(plane) for plane in state.planes].index(term)
    planes = state.planes[:index] + stated.planes[index : index + 1] + state.planes[index + 1 :]
    return replace(state, planes=planes)


def _gains(richer: CalibrationFit, simpler: CalibrationFit) -> Array:
    return simpler.scores - richer.scores


def _change(richer: CalibrationFit, simpler: CalibrationFit) -> float:
    return float(np.exp(-_gains(richer, simpler).mean() / 2))


def _is_better(
    richer: CalibrationFit, simpler: CalibrationFit, term: str, final: bool = False
) -> bool:
    gains = _gains(richer, simpler)
    is_new = term == "shift" or len(richer.state.planes) > len(simpler.state.planes)
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    # Noise alone gives a score of log 2, which no term can lower.
    decisive = DECISIVE_GAIN * min(1, simpler.scores.mean() - np.log(2)) * is_new
    if final and is_new:
        noise = richer.problem.noise_levels
        left, whole = (np.expm1(np.mean(f.scores - np.log1p(noise))) for f in (richer, simpler))
        allowed = whole * (SHIFT_LEAVES if term == "shift" else PLANE_LEAVES)
        if left > allowed + OVERFIT * np.mean(noise / (1 + noise)):
            return False
    return bool(gains.mean() > max(LEAST_GAIN, decisive, LEAST_SIGMAS * error))
