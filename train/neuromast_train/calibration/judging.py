"""Set the model error by what the fit leaves, and check the ellipses on places left out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import bdtr

from neuromast import NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast.limits import MAX_MODEL_ERROR
from neuromast.methods.fit.tuning import tuned_table
from neuromast.recordings import Run
from neuromast_train.calibration import held_out, rig_file
from neuromast_train.calibration.constraints import with_common_terms
from neuromast_train.calibration.fit import ERROR_FLOOR, CalibrationFit
from neuromast_train.calibration.result import Calibration
from neuromast_train.calibration.selection import FEWEST_PLACES
from neuromast_train.mistakes import outside_region, region_remedy
from neuromast_train.scoring import Outcomes

# The model error is raised until held-out ellipses hold this share, and this few fixes misfit.
WANTED_COVERAGE, MOST_MISFITS, RAISES = 0.9, 0.1, (1.0, 1.4, 2.0, 2.8, 4.0, 5.6, 8.0)
# A coverage that low is put down to chance at these odds, counting each place once.
CHANCE = 0.1
# So many places tell a coverage to 2%.
MOST_LOCATED = 120
# Held-out fixes are unusable below this share of valid ones.
LEAST_VALID = 0.25
# An echo that the places hardly feel grows against the direct field further out, so a misfit counts
# twice up to this share. Without that, ellipses over a simulated sloping floor held 89 to 95%.
MARGIN = 0.015
# A larger misfit differs by about this share from place to place.
SPREAD = 0.25


def unexplained(fit: CalibrationFit) -> tuple[Array, Array]:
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


def judge(stated: Rig, runs: Sequence[Run], fit: CalibrationFit, result: Calibration) -> None:
    """Set the model error, and locate every place with corrections that have not seen it."""
    problem, places, levelled = fit.problem, result.places, fit.problem.model.rig
    kept = problem.places
    measured = float(np.sqrt(np.mean(unexplained(fit)[1] ** 2)))
    truth = problem.sightings.truth
    outside = problem.by_place(outside_region(result.rig, truth)) > 0
    if outside.any():
        omitted = f"{outside.sum()} of {len(kept)} places lie outside the region"
        omitted += f"; {region_remedy(result.rig, truth)}"
        if outside.mean() > 0.5:
            result.failure = omitted
            return
        result.remarks.append(omitted)
        kept = kept[~outside]
    kept = kept[:: 1 + (len(kept) - 1) // MOST_LOCATED]
    shares = _model_errors(stated, measured) if len(kept) >= FEWEST_PLACES else [None]
    if (table := held_out.table_for(stated)) is not None:
        result.before = held_out.locate_places(runs, places, [(stated, kept)], table)
    result.rig = rig_file.with_model_error(result.rig, shares[0])
    try:
        table = tuned_table(result.rig)
    except NeuromastError as refusal:
        result.undetermined.append(f"the held-out error, as mle refuses the rig: {refusal}")
        return

    folds = [(result.rig, kept)]
    if result.rig != _with_error(levelled, shares[0]) and len(kept) >= FEWEST_PLACES:
        folds = []
        for chosen in (kept[k :: held_out.FOLDS] for k in range(min(held_out.FOLDS, len(kept)))):
            others = problem.take(~np.isin(problem.sightings.place, chosen))
            state = with_common_terms(CalibrationFit(others, fit.state, fit.free).improved())
            folds.append((rig_file.corrected(levelled, state), chosen))
    for share in shares:
        rigs = [(_with_error(rig, share), chosen) for rig, chosen in folds]
        result.after = held_out.locate_places(runs, places, rigs, table)
        outcomes = result.after.outcomes
        honest = _is_honest(outcomes, result.after.place, CHANCE if not share else 1.0)
        if honest and (outcomes.code == Reason.MISFIT).mean() <= MOST_MISFITS:
            break
    result.rig = rig_file.with_model_error(result.rig, share)
    if share and share != stated.model_error and measured >= ERROR_FLOOR:
        result.remarks.append(
            f"{measured:.1%} of the signal fits no term, so model_error = {share:g} widens the "
            "ellipses. Look for an obstacle, a sloping floor, cross-talk or misplaced sensors"
        )

    for index in result.left_out:
        found = held_out.locate_places(
            runs, places, [(result.rig, np.array([index]))], table
        ).outcomes
        hint = "no single source fits it"
        if found.valid.any():
            offset = np.median(found.offset[found.valid], axis=0)
            hint = f"its source seems to be {millimetres(offset)} from its stated place"
        result.remarks.append(
            f"{places[index].name} disagrees with the rest, and was left out: {hint}"
        )
    assert result.after is not None
    if outcomes.valid.mean() < LEAST_VALID or not _is_honest(
        outcomes, result.after.place, CHANCE / 2
    ):
        result.failure = _why_unusable(result, measured, len(kept))


def _with_error(rig: Rig, share: float | None) -> Rig:
    """For a trial, which needs no text."""
    return rig if share is None else replace(rig, model_error=share, calibrated=True)


def _model_errors(rig: Rig, measured: float) -> Sequence[float | None]:
    """The values to try, the least first."""
    if measured < ERROR_FLOOR:
        return [0.0, *(float(f"{ERROR_FLOOR * factor:.2g}") for factor in RAISES)]
    least = measured + max(SPREAD * measured, min(measured, MARGIN))
    if abs(least - rig.model_error) < 0.3 * rig.model_error:
        least = rig.model_error
    return sorted({min(float(f"{least * factor:.2g}"), MAX_MODEL_ERROR) for factor in RAISES})


def _is_honest(outcomes: Outcomes, place: Array, chance: float) -> bool:
    """Whether the ellipses hold as wanted, or fall short only as they would by that chance."""
    coverage, count = outcomes.figures()["coverage"] or 0.0, len(np.unique(place[outcomes.valid]))
    return coverage >= WANTED_COVERAGE or bdtr(round(coverage * count), count, 0.95) > chance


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
    if result.rig.source.has_wake:
        return (
            f"{what}; the solvers cannot model a wake or unsteady water, so train a network on "
            "the recordings instead, which needs no gains"
        )
    if unexplained_share < 0.01 and reason != Reason.MISFIT:
        return f"{what}; the model fits, so check [source], or bring a stronger source nearer"
    return (
        f"{what}; {unexplained_share:.0%} of the signal is unexplained, so check the sensors' "
        "order and positions and the truth, and look for a hull or an obstacle that the rig omits"
    )


def millimetres(vector: Array) -> str:
    return f"({', '.join(f'{round(metres * 1e3, 1) + 0.0:g}' for metres in vector)}) mm"
