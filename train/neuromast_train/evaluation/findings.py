"""What an evaluation shows, in plain words: whether the ellipses hold, and what to try if not."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.registry import NETWORKS
from neuromast_train.evaluation.results import Evaluation, MethodResult
from neuromast_train.scoring import (
    CHI_SQUARED_95,
    MOST_WRONG,
    WRONG_METRES,
    WRONG_SIGMAS,
    too_many_wrong,
)

LEAST_COVERAGE = 0.9
DOUBTFUL_COVERAGE = 0.8
MOST_FALSE = 1 / 1000
LEAST_VALID = 0.5
EXPLAINED = 0.5
"""A cause is named if it accounts for this share of the failure."""
PLAINLY_EXPLAINED = 0.95
"""The same for the errors, where the ellipses are wide enough to hold them."""
MIRRORED = 0.5
"""The spread of fix plus truth, over the truth's. It is 2 for good fixes, and 0 for a mirror."""
FEW_RECORDINGS = 0.2
LOUDER = 1.5
FEWEST_JUDGED = 5
CALIBRATE = (
    "Run `neuromast calibrate` on other recordings from this set-up, and evaluate with the rig "
    "that it writes. Wrong gains, sensor places and a wall, floor or surface that the rig omits "
    "all give errors that the noise does not explain."
)
RECALIBRATE = (
    "The rig's model_error is too small for these recordings. Raise it, or calibrate on places "
    "that lie where these do."
)
TRAIN = "Train on recordings like these, with `neuromast train`, and evaluate on others."
REMEDIES = {
    "misfit": [CALIBRATE, f"A wake needs a network. {TRAIN}"],
    "strength": [CALIBRATE],
    "unfamiliar": [TRAIN],
    "imprecise": ["`neuromast coverage` shows where this array can reach."],
    "no_source": ["Check the rig's source, and that the files' columns are its channels."],
}
"""What to try where most fixes are invalid, by the reason's keyword."""


class Finding(NamedTuple):
    method: str
    failed: bool
    verdict: str
    advice: list[str]


def findings_of(evaluation: Evaluation) -> list[Finding]:
    return [finding for method in evaluation.methods for finding in _judge(evaluation, method)]


def _judge(evaluation: Evaluation, method: MethodResult) -> Iterator[Finding]:
    figures, name = method.figures, method.name
    if figures["coverage"] is not None:
        yield _ellipses(evaluation, method)
    if figures["valid_share"] is not None and figures["valid_share"] < LEAST_VALID:
        reason, count = method.reasons.most_common(1)[0]
        verdict = (
            f"only {figures['valid_share']:.0%} of its fixes are valid. The usual reason, "
            f"{count:,} times, is {reason}."
        )
        yield Finding(name, True, verdict, REMEDIES.get(reason.partition(":")[0], []))
    if figures["ghosts"] and figures["ghost_share"] > MOST_WRONG:
        files = [number for number, own in method.by_recording.items() if own["ghosts"]]
        verdict = f"{figures['ghosts']:,} valid fixes are ghosts, in {_named(evaluation, files)}."
        advice = "Check that the truth has every source. A reflection in a wall can pass for one."
        yield Finding(name, True, verdict, [advice])
    if figures["false_fixes"] > MOST_FALSE * figures["empty_fixes"]:
        files = [n for n, own in method.by_recording.items() if own["false_fixes"]]
        verdict = (
            f"{figures['false_fixes']:,} of {figures['empty_fixes']:,} fixes in empty water are "
            f"valid, in {_named(evaluation, files)}."
        )
        advice = "If there was a source, give its truth. If not, look for a pump or a wave maker."
        yield Finding(name, True, verdict, [advice])


def _ellipses(evaluation: Evaluation, method: MethodResult) -> Finding:
    figures, outcomes = method.figures, method.trial.outcomes
    low, high = method.intervals["coverage"]
    held = f"the truth in {figures['coverage']:.0%} of the valid fixes ({low:.0%} to {high:.0%})"
    wrong = (
        f" Wrong fixes, off by both {WRONG_SIGMAS:g}σ and {WRONG_METRES * 100:g} cm: "
        f"{figures['wrong']:,}."
    ) * bool(figures["wrong"])
    if (count := int(outcomes.scored.sum())) < FEWEST_JUDGED:
        verdict = f"too few fixes are valid, {count}, to judge the ellipses by.{wrong}"
        return Finding(method.name, False, verdict, [])
    # A few wrong fixes are a failure only where chance cannot explain them.
    too_wrong = too_many_wrong(figures["wrong"], count)
    if figures["coverage"] >= LEAST_COVERAGE and not too_wrong:
        verdict = f"the 95% ellipses hold {held}, as they should.{wrong}"
        return Finding(method.name, False, verdict, list(_misalignment(method, PLAINLY_EXPLAINED)))
    if high >= 0.95 and figures["coverage"] >= DOUBTFUL_COVERAGE and not too_wrong:
        verdict = f"the 95% ellipses hold {held}. That is low, but may be chance.{wrong}"
        return Finding(method.name, False, verdict, [])
    distances = outcomes.mahalanobis[outcomes.scored]
    factor = np.sqrt(np.quantile(distances, 0.95) / CHI_SQUARED_95[outcomes.dimensions])
    verdict = f"the 95% ellipses fail. They hold {held}"
    if factor > 1.05:
        verdict += f", and would have to be {factor:.1f} times as wide"
    elif too_wrong:
        verdict += f", but over 1 valid fix in {1 / MOST_WRONG:.0f} misses by far"
    verdict += f".{wrong}"
    return Finding(method.name, True, verdict, list(_advice(evaluation, method)))


def _advice(evaluation: Evaluation, method: MethodResult) -> Iterator[str]:
    trial = method.trial
    scored = trial.outcomes.scored
    outcomes, recordings = trial.outcomes[scored], trial.recording[scored]
    missed = ~outcomes.inside

    # A recording with a mistaken row of the sheet misses throughout, while the rest are fine.
    misses, totals = np.bincount(recordings, missed), np.bincount(recordings)
    bad = np.flatnonzero(misses > 0.75 * totals)
    others = ~np.isin(recordings, bad)
    few = 0 < len(bad) <= FEW_RECORDINGS * np.count_nonzero(totals)
    if few and outcomes.inside[others].mean() >= LEAST_COVERAGE:
        yield (
            f"Without {_named(evaluation, bad.tolist())}, they hold "
            f"{outcomes.inside[others].mean():.0%}. Check the truth there for a swapped sign, unit "
            "or row."
        )
        return
    offset = outcomes.offset
    for axis, truth in enumerate(outcomes.truth.T[: outcomes.dimensions]):
        # A reversed axis leaves each fix as far from some centre as its truth, on the other side.
        found = truth + offset[:, axis]
        if np.std(found + truth) < MIRRORED * np.std(truth):
            yield f"The truth is mirrored in {'xyz'[axis]}. Reverse that axis in it or in the rig."
            return
    yield from _misalignment(method, EXPLAINED)
    if evaluation.noise_ratio and evaluation.noise_ratio > LOUDER:
        yield f"The recordings have {evaluation.noise_ratio:.1f} times the rig's stated noise."
    if method.name in NETWORKS:
        yield TRAIN
        return
    yield RECALIBRATE if evaluation.rig.calibrated else CALIBRATE
    yield "If the truth itself is no better than the ellipses, they cannot hold it."


def _misalignment(method: MethodResult, share: float) -> Iterator[str]:
    """An offset in space or in time that accounts for this share of the squared error."""
    scored = method.trial.outcomes.scored
    outcomes = method.trial.outcomes[scored]
    offset = outcomes.offset
    shift = np.median(offset, axis=0)
    # At one place, any error looks like a shift.
    places = len(np.unique(outcomes.truth[:, :2].round(2), axis=0))
    if places >= 3 and _explains(offset, shift, share):
        millimetres = ", ".join(f"{value * 1e3:+.1f}" for value in shift)
        yield (
            f"The fixes lie ({millimetres}) mm from the truth throughout. Check that the truth "
            "and the rig share their origin."
        )
    velocity = method.trial.velocity[scored].astype(float)
    moving = np.linalg.norm(velocity, axis=1) > 0
    if 2 * moving.sum() > len(moving):
        velocity, own = velocity[moving], offset[moving]
        lead = float(np.median((own * velocity).sum(axis=1) / (velocity**2).sum(axis=1)))
        if _explains(own, lead * velocity, share):
            yield (
                f"The fixes run {abs(lead):.2g} s {'ahead of' if lead > 0 else 'behind'} the "
                "truth. Check that the truth's clock and the recording's start together."
            )


def _explains(offset: Array, cause: Array, share: float) -> bool:
    before, after = (np.median((a**2).sum(axis=1)) for a in (offset, offset - cause))
    return bool(after < (1 - share) * before)


def _named(evaluation: Evaluation, numbers: list[int], most: int = 5) -> str:
    names = ", ".join(evaluation.files[number].name for number in numbers[:most])
    return names + f" and {len(numbers) - most:,} more" * (len(numbers) > most)
