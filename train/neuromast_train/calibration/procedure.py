"""The steps of a calibration."""

from collections.abc import Callable, Sequence

import numpy as np

from neuromast import NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.recordings import Run
from neuromast_train.calibration import rig_file
from neuromast_train.calibration.constraints import DEAF, with_common_terms, without_guesses
from neuromast_train.calibration.fit import CalibrationFit, CalibrationProblem
from neuromast_train.calibration.judging import judge, millimetres, unexplained
from neuromast_train.calibration.model import FlowModel
from neuromast_train.calibration.readings import gather_sightings, measure_quiet_water
from neuromast_train.calibration.result import Calibration
from neuromast_train.calibration.selection import FEWEST_PLACES, ROUGH_ROWS, explain
from neuromast_train.calibration.shelf import Reordered
from neuromast_train.calibration.sources import has_truth
from neuromast_train.calibration.wiring import channel_order
from neuromast_train.mistakes import check_metres, tone_frequency, tone_mistake

# The choice between explanations is made on at most this many sightings.
SEARCH_ROWS = 150
# A fit that leaves more of the signal unexplained describes something other than the sensors.
# A moving source drags a wake, which the model lacks.
MOST_MISFIT = {"vibrating": 0.4, "moving": 0.6}
# A place disagrees if its residual is this many times the usual one, and this share of its signal.
DISAGREES, LEAST_DISAGREEMENT = 3.5, 0.03
# Fewer places than this fit almost any order of the channels.
FEWEST_WIRING_PLACES = 6
TONE_RUNS = 8


def calibrate(
    rig: Rig,
    runs: Sequence[Run],
    names: Sequence[str] | None = None,
    say: Callable[[str], None] = lambda step: None,
) -> Calibration:
    """Runs without truth are quiet water; the others hold a source at known places.

    `say` hears each step as it starts.
    """
    check_metres(rig)
    names = names or [f"run {number}" for number in range(1, len(runs) + 1)]
    some = (runs[k] for k in range(0, len(runs), 1 + len(runs) // TONE_RUNS))
    tone = tone_mistake(rig, (tone_frequency(rig, run.samples) for run in some if has_truth(run)))
    if tone:
        raise NeuromastError(f"{rig.origin}: {tone}")
    say("measuring the quiet water and the places")
    result, problem = _measured(rig, runs, names)
    if problem is None:
        return result
    if len(problem.places) >= FEWEST_WIRING_PLACES:
        say("checking the channels' order and the truth's frame")
        order = channel_order(problem.thinned(ROUGH_ROWS))
        if (order != np.arange(len(order))).any():
            remark = _swapped(rig, order)
            rig, runs = rig_file.rewired(rig, order), Reordered(runs, order)
            result, problem = _measured(rig, runs, names)
            result.remarks.append(remark)
            assert problem is not None
    fit, unknown = without_guesses(_fit_agreeing_places(problem, result, say))
    result.corrections, result.errors = with_common_terms(fit), fit.state.with_vector(fit.errors)
    result.rig = rig_file.corrected(result.rig, result.corrections)
    _describe(fit, unknown, result)
    say("locating each place with corrections that have not seen it")
    judge(rig, runs, fit, result)
    return result


def _swapped(rig: Rig, order: Array) -> str:
    names = rig.channel_names
    moves = [f"{names[k]} is read as {names[own]}" for k, own in enumerate(order) if k != own]
    return (
        f"swapped channels: {', '.join(moves)}. The new rig's `columns` put that right for "
        "recordings and the text wire. For a sensor node or the C library, correct the wiring "
        "instead, and calibrate again"
    )


def _measured(
    rig: Rig, runs: Sequence[Run], names: Sequence[str]
) -> tuple[Calibration, CalibrationProblem | None]:
    """The offsets and the noise, and the places if there are any to fit."""
    water = measure_quiet_water(rig, runs)
    levelled = rig_file.with_quiet_water(rig, water)
    result = Calibration(levelled)
    for number in water.loud:
        result.remarks.append(f"{names[number]} has no truth but is not quiet, and was left out")
    for what, values in (("offset", water.offsets), ("noise", water.noise)):
        if (missing := np.isnan(values) & rig.enabled).any():
            result.undetermined.append(
                f"the {what} of {_listed(rig.channel_names, missing, rig.enabled)}; that takes a "
                "few seconds of quiet water from a working channel"
            )
    if not rig.is_linear:
        result.undetermined.append(
            "the gains, as a moving source's pressure is not linear in its motion; fit them with "
            "a vibrating source, or train the network on your recordings, which needs no gains"
        )
        return result, None
    result.places, sightings, useless = gather_sightings(levelled, runs, names)
    result.remarks += [
        f"{name} shows no source at a known place, and was left out" for name in useless
    ]
    if sightings is None:
        result.undetermined.append(
            "all gains and rotations; they take recordings of a source with the columns "
            + ", ".join(f"source_{axis}" for axis in "xyz"[: rig.dimensions])
        )
        if useless:
            result.failure = (
                "no recording with truth shows a source; check that it was running, and check "
                "sample_rate and source.frequency"
            )
        return result, None
    noise = np.zeros(len(rig.channels)) if levelled.fix_noise is None else levelled.fix_noise
    return result, CalibrationProblem(FlowModel(levelled), sightings, noise)


def _fit_agreeing_places(
    problem: CalibrationProblem, result: Calibration, say: Callable[[str], None]
) -> CalibrationFit:
    """Leave out the places that disagree with the rest, and then choose the terms again."""
    most_left_out = len(problem.places) // 3
    while True:
        chosen, result.trials = explain(problem.thinned(SEARCH_ROWS), say)
        fit = CalibrationFit(problem, chosen.state, chosen.free).improved()
        if problem.model.rig.surroundings.hull and fit.state.planes:
            fit = _without_echoes(fit)
        whole, beyond_noise = unexplained(fit)
        result.residuals |= dict(zip(problem.places.tolist(), whole.tolist(), strict=True))
        enough = len(problem.places) >= FEWEST_PLACES
        if (
            enough
            and (usual := np.median(beyond_noise)) > MOST_MISFIT[problem.model.rig.source.kind]
        ):
            raise NeuromastError(
                f"{problem.model.rig.origin}: no gains, lags or boundaries fit the recordings, "
                f"which leave {usual:.0%} of the signal unexplained; check that the truth is in "
                "metres and in the array's frame, and that no channels are swapped"
            )
        threshold = max(DISAGREES * np.median(whole), LEAST_DISAGREEMENT)
        room = min(most_left_out - len(result.left_out), len(problem.places) - FEWEST_PLACES)
        worst = np.argsort(-beyond_noise)[: max(0, room)]
        worst = problem.places[worst[beyond_noise[worst] > threshold]]
        if not len(worst):
            return fit
        result.left_out += worst.tolist()
        problem = problem.take(~np.isin(problem.sightings.place, worst))


def _without_echoes(fit: CalibrationFit) -> CalibrationFit:
    """Fit again, less the reflections between the hull and the planes, which the model omits."""
    problem, state = fit.problem, fit.state
    model, sightings = problem.model, problem.sightings
    echoes = model.exact_basis(state, sightings.truth[:, :3]) @ problem.directions - fit.basis
    values = sightings.values - problem.factors(state) * (echoes @ fit.moments[..., None])[..., 0]
    return CalibrationFit(problem.with_sightings(values=values), state, fit.free).improved()


def _describe(fit: CalibrationFit, unknown: Array, result: Calibration) -> None:
    rig, terms = fit.problem.model.rig, fit.state.terms
    assert result.corrections is not None
    names, sensors = rig.channel_names, [sensor.name for sensor in rig.sensors]
    if len(fit.problem.places) < FEWEST_PLACES:
        result.undetermined.append(
            f"the gain of every sensor; record the source at {FEWEST_PLACES} places at the least, "
            "and better at a dozen"
        )
    for term, what in (("gains", "gain"), ("lags", "lag")):
        if (chosen := unknown[terms == term]).any():
            result.undetermined.append(
                f"the {what} of {_listed(names, chosen, rig.enabled)}; record the source at more "
                "places, nearer those sensors and in more directions"
            )
    if rig.source.amplitude is None and (result.corrections.gains != 1).any():
        result.undetermined.append(
            "the common scale of the gains, as the source's strength is not stated; positions "
            "do not depend on it"
        )
    turning = np.array([sensor.enabled and sensor.kind == "velocity" for sensor in rig.sensors])
    for letter, chosen in zip("xyz", unknown[terms == "rotations"].reshape(-1, 3).T, strict=True):
        if chosen.any():
            result.undetermined.append(
                f"the rotation about {letter} of {_listed(sensors, chosen, turning)}"
            )
    deaf = rig.enabled & (np.abs(fit.state.gains) < DEAF)
    backwards = rig.enabled & (result.corrections.gains < 0) & ~deaf
    for chosen, remark in ((backwards, "wired backwards"), (deaf, "deaf")):
        if chosen.any():
            result.remarks.append(f"{remark}: {', '.join(np.array(names)[chosen])}")
    for plane in result.rig.surroundings.boundaries[len(rig.surroundings.boundaries) :]:
        result.remarks.append(f"found {plane}, which the rig omitted")
    if rig.stated_background.patterns and not result.rig.stated_background.patterns:
        result.remarks.append("removed the old background patterns, which only --background renews")
    if (shift := fit.state.shift).any():
        result.remarks.append(
            f"moved the array by {millimetres(shift)} into the frame of the truth; a sensor node "
            "needs a new export after that"
        )


def _listed(names: Sequence[str], chosen: Array, among: Array) -> str:
    return "every sensor" if (chosen == among).all() else ", ".join(np.array(names)[chosen])
