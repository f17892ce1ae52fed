"""The steps of a calibration, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from neuromast import NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast.limits import MAX_MODEL_ERROR
from neuromast.methods.fit.tuning import tuned_table
from neuromast.recordings import Run
from neuromast_train.calibration import held_out, rig_file
from neuromast_train.calibration.fit import Fit, Problem
from neuromast_train.calibration.held_out import Located
from neuromast_train.calibration.model import Corrections, FlowModel
from neuromast_train.calibration.readings import Place, gather_sightings, measure_quiet_water
from neuromast_train.calibration.selection import FEWEST_PLACES, Trial, explain
from neuromast_train.calibration.settling import DEAF, settled, without_guesses

# The choice between explanations is made on at most this many sightings.
SEARCH_ROWS = 150
# A fit that leaves more of the signal unexplained describes something other than the sensors.
# A moving source drags a wake, which the model lacks.
MOST_MISFIT = {"vibrating": 0.4, "moving": 0.6}
# A place disagrees if its residual is this many times the usual one, and this share of its signal.
DISAGREES, LEAST_DISAGREEMENT = 3.5, 0.03
# The solvers allow for a model error below this as they are.
LEAST_MODEL_ERROR = 0.01
# The model error is raised until held-out ellipses hold this share, and this few fixes misfit.
WANTED_COVERAGE, MOST_MISFITS, RAISES = 0.88, 0.1, (1.0, 1.4, 2.0, 2.8)
# Held-out fixes are unusable below these shares of valid ones and of ellipses that hold.
LEAST_VALID, LEAST_COVERAGE = 0.25, 0.5


@dataclass
class Calibration:
    rig: Rig
    """The calibrated rig."""
    undetermined: list[str] = field(default_factory=list)
    """What the data could not tell, a sentence each. Those values are unchanged."""
    remarks: list[str] = field(default_factory=list)
    failure: str | None = None
    """Why the calibrated rig gives no usable fixes, if it does not."""
    places: list[Place] = field(default_factory=list)
    residuals: dict[int, float] = field(default_factory=dict)
    """By place: the share of its signal that the other places' corrections leave unexplained."""
    left_out: list[int] = field(default_factory=list)
    corrections: Corrections | None = None
    errors: Corrections | None = None
    """The standard errors of `corrections`; zero for what was not fitted."""
    trials: list[Trial] = field(default_factory=list)
    before: Located | None = None
    after: Located | None = None
    """The places that were kept, each located with corrections fitted without it."""

    @property
    def text(self) -> str:
        """The new rig file."""
        return self.rig.text


def calibrate(rig: Rig, runs: Sequence[Run], names: Sequence[str] | None = None) -> Calibration:
    """Runs without truth are quiet water; the others hold a source at known places."""
    names = names or [f"run {number}" for number in range(1, len(runs) + 1)]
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
        return result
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
        return result
    noise = np.zeros(len(rig.channels)) if levelled.fix_noise is None else levelled.fix_noise
    fit = _fit_agreeing_places(Problem(FlowModel(levelled), sightings, noise), result)
    fit, unknown = without_guesses(fit)
    result.corrections, result.errors = settled(fit), fit.state.with_vector(fit.errors)
    result.rig = rig_file.corrected(levelled, result.corrections)
    _describe(fit, unknown, result)
    _judge(rig, fit, result)
    return result


def _fit_agreeing_places(problem: Problem, result: Calibration) -> Fit:
    """Leave out the places that disagree with the rest, and then choose the terms again."""
    most_left_out = len(problem.places) // 3
    while True:
        search = Problem(problem.model, problem.sightings.thinned(SEARCH_ROWS), problem.noise)
        chosen, result.trials = explain(search)
        fit = Fit(problem, chosen.state, chosen.free).improved()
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
                "metres and in the array's frame, and that no two channels are swapped"
            )
        bar = max(DISAGREES * np.median(whole), LEAST_DISAGREEMENT)
        room = min(most_left_out - len(result.left_out), len(problem.places) - FEWEST_PLACES)
        worst = np.argsort(-beyond_noise)[: max(0, room)]
        worst = problem.places[worst[beyond_noise[worst] > bar]]
        if not len(worst):
            return fit
        result.left_out += worst.tolist()
        problem = problem.take(~np.isin(problem.sightings.place, worst))


def _without_echoes(fit: Fit) -> Fit:
    """Fit again, less the reflections between the hull and the planes, which the model omits."""
    problem, state = fit.problem, fit.state
    model, sightings = problem.model, problem.sightings
    echoes = model.exact_basis(state, sightings.truth[:, :3]) @ problem.directions - fit.basis
    values = sightings.values - problem.factors(state) * (echoes @ fit.moments[..., None])[..., 0]
    cleared = Problem(model, replace(sightings, values=values), problem.noise)
    return Fit(cleared, state, fit.free).improved()


def unexplained(fit: Fit) -> tuple[Array, Array]:
    """Each place's held-out residual as a share of its signal: all of it, and beyond the noise."""
    problem = fit.problem
    used = problem.weights > 0
    weights = used * problem.model.rig.channel_weights
    unweigh = weights / np.where(used, problem.weights, 1)
    signal = problem.by_place((np.abs(problem.data * unweigh) ** 2).sum(axis=1))
    # The moments absorb their share of any error.
    missed = (np.abs(fit.held_out * unweigh) ** 2).sum(axis=1) * used.sum(axis=1) / problem.spare
    missed = problem.by_place(missed)
    noise = problem.parts * problem.by_place(((problem.deviations * weights) ** 2).sum(axis=1))
    noise *= 1 + 2 * np.sqrt(2 / problem.degrees_of_freedom)
    return np.sqrt(missed / signal), np.sqrt(np.maximum(missed - noise, 0) / signal)


def _describe(fit: Fit, unknown: Array, result: Calibration) -> None:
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
            f"moved the array by {_millimetres(shift)} into the frame of the truth; a sensor node "
            "needs a new export after that"
        )


def _judge(stated: Rig, fit: Fit, result: Calibration) -> None:
    """Set the model error, and locate every place with corrections that have not seen it."""
    problem, places, levelled = fit.problem, result.places, fit.problem.model.rig
    kept = problem.places
    measured = float(np.sqrt(np.mean(unexplained(fit)[1] ** 2)))
    if len(kept) < FEWEST_PLACES or abs(measured - stated.model_error) < 0.3 * stated.model_error:
        measured = stated.model_error
    shares: Sequence[float | None]
    shares = [min(float(f"{measured * factor:.2g}"), MAX_MODEL_ERROR) for factor in RAISES]
    if measured < LEAST_MODEL_ERROR or len(kept) < FEWEST_PLACES:
        shares = [None if len(kept) < FEWEST_PLACES else 0.0]
    if (table := held_out.table_for(stated)) is not None:
        result.before = held_out.locate_places(places, [(stated, kept)], table)
    result.rig = rig_file.with_model_error(result.rig, shares[0])
    try:
        table = tuned_table(result.rig)
    except NeuromastError as refusal:
        result.undetermined.append(f"the held-out error, as mle refuses the rig: {refusal}")
        return

    folds = [(result.rig, kept)]
    if result.rig != rig_file.with_model_error(levelled, shares[0]) and len(kept) >= FEWEST_PLACES:
        folds = []
        for chosen in (kept[k :: held_out.FOLDS] for k in range(min(held_out.FOLDS, len(kept)))):
            others = problem.take(~np.isin(problem.sightings.place, chosen))
            state = settled(Fit(others, fit.state, fit.free).improved())
            folds.append((rig_file.corrected(levelled, state), chosen))
    for share in shares:
        rigs = [(rig_file.with_model_error(rig, share), chosen) for rig, chosen in folds]
        result.after = held_out.locate_places(places, rigs, table)
        outcomes = result.after.outcomes
        coverage = outcomes.figures()["coverage"] or 0.0
        if coverage >= WANTED_COVERAGE and (outcomes.code == Reason.MISFIT).mean() <= MOST_MISFITS:
            break
    result.rig = rig_file.with_model_error(result.rig, share)

    for index in result.left_out:
        found = held_out.locate_places(places, [(result.rig, np.array([index]))], table).outcomes
        hint = "no single source fits it"
        if found.valid.any():
            offset = np.median(found.offset[found.valid], axis=0)
            hint = f"its source seems to be {_millimetres(offset)} from its stated place"
        result.remarks.append(
            f"{places[index].name} disagrees with the rest, and was left out: {hint}"
        )
    if outcomes.valid.mean() < LEAST_VALID or coverage < LEAST_COVERAGE:
        result.failure = _why_unusable(result, measured, len(kept))


def _why_unusable(result: Calibration, unexplained_share: float, places: int) -> str:
    assert result.after is not None
    outcomes = result.after.outcomes
    if outcomes.valid.mean() >= LEAST_VALID:
        what = f"the ellipses hold only {outcomes.figures()['coverage']:.0%} of the held-out fixes"
        reason = Reason.MISFIT
    else:
        reason = Reason(int(np.bincount(outcomes.code[~outcomes.valid]).argmax()))
        what = f"only {outcomes.valid.mean():.0%} of the held-out fixes are valid"
        what += f", and the commonest reason is {reason.name.lower()}"
    if places < FEWEST_PLACES:
        return f"{what}; {places} place(s) are too few to calibrate on, so record about a dozen"
    if reason == Reason.OUTSIDE_REGION:
        return f"{what}; widen the region to hold the places, or check the truth's frame"
    if result.rig.source.has_wake:
        return (
            f"{what}; the solvers cannot model a wake or restless water, so train a network on "
            "the recordings instead, which needs no gains"
        )
    if unexplained_share < LEAST_MODEL_ERROR and reason != Reason.MISFIT:
        return f"{what}; the model fits, so check [source], or bring a stronger source nearer"
    return (
        f"{what}; {unexplained_share:.0%} of the signal is unexplained, so check the sensors' "
        "positions and the truth, and look for a hull or an obstacle that the rig omits"
    )


def _millimetres(vector: Array) -> str:
    return f"({', '.join(f'{round(metres * 1e3, 1) + 0.0:g}' for metres in vector)}) mm"


def _listed(names: Sequence[str], chosen: Array, among: Array) -> str:
    return "every sensor" if (chosen == among).all() else ", ".join(np.array(names)[chosen])
