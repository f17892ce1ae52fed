"""Hold a target's fixes against the truth, and against the host's fixes for the same samples."""

from dataclasses import dataclass, field

import numpy as np

from neuromast import Fixes, Locator
from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast.link import wire
from neuromast.methods.registry import NETWORKS
from neuromast.networks.config import read_config
from neuromast.networks.method import NetworkMethod
from neuromast_export.firmware.golden import tolerance
from neuromast_export.hil.dialogue import Replies
from neuromast_export.hil.scenarios import Leg, Scenario
from neuromast_export.models.onnx_model import OnnxNetwork
from neuromast_train.scoring import Outcomes, position_error, too_many_wrong

# Rounding may tip a close case, so this share of the fixes may differ from the host's.
MOST_DIFFERING = 0.05
# An own velocity may differ by this many deviations, and its variances by this ratio. Each side
# measures the noise, and bridges lost samples, in its own way.
OWN_SIGMAS, OWN_VARIANCE_RATIO = 0.5, 2.0
# The loosest promise that a method makes: 1 wrong fix in 100 valid ones, of a body with a wake.
# Successive fixes share their errors, so only a count that chance all but rules out fails a target.
MOST_WRONG, CHANCE = 0.01, 1e-4
# Export lets a network give a rare valid fix in empty water, so a short run may meet one.
MOST_FALSE_ALARMS = 0.025
# A sweep must reach this share of the valid fixes that export measured.
LEAST_VALID = 0.2


@dataclass
class ScenarioResult:
    """One scenario with one method. Arrays have a row per fix."""

    method: str
    scenario: str
    failures: list[str] = field(default_factory=list)
    seconds: float = 0.0
    fixes: Fixes | None = None
    truth: Array = field(default_factory=lambda: np.empty((0, 4)))
    apart: Array = field(default_factory=lambda: np.empty(0))
    """Metres from the host's fix, where both are valid."""
    latencies: list[float] = field(default_factory=list)
    recorded: bool = False
    lost_frames: int = 0
    """Sound frames that were sent, and that the target did not take."""

    @property
    def errors(self) -> Array:
        """Of the valid fixes that have a truth."""
        if self.fixes is None:
            return np.empty(0)
        known = self.fixes.valid & np.isfinite(self.truth[:, 0])
        return position_error(self.fixes.position, self.truth)[known]


def judge(host: Locator, scenario: Scenario, replies: list[Replies]) -> ScenarioResult:
    result = ScenarioResult(host.method.name, scenario.name, recorded=scenario.recorded)
    result.latencies = [seconds for reply in replies for seconds in reply.latencies]
    _check_counters(host, scenario, replies[-1].status, result)
    parts = [_pair(host, *both, result) for both in zip(scenario.legs, replies, strict=True)]
    theirs, ours, truths, plains = zip(*parts, strict=True)
    result.fixes, result.truth = Fixes.join(theirs), np.concatenate(truths)
    plain = np.concatenate(plains)
    _check_agreement(result.fixes[plain], Fixes.join(ours)[plain], result)
    # Firmware from a bundle that predates the own velocity sends none.
    if not host.bundle or host.bundle.manifest["firmware"].get("own_velocity"):
        _check_own_velocity(result.fixes[plain], Fixes.join(ours)[plain], result)

    fixes, fail = result.fixes, result.failures.append
    false_alarms = MOST_FALSE_ALARMS * len(fixes) if result.method in NETWORKS else 0
    if scenario.empty and fixes.valid.sum() > false_alarms:
        fail(f"{fixes.valid.sum()} valid fixes in empty water")
    if not fixes.faults[:, scenario.dead].all():
        fail("a dead sensor's channels were not left out")
    figures = host.bundle.manifest["methods"][result.method] if host.bundle else {}
    # A bundle in format 1 holds no recordings, and a network from them need not know the simulator.
    if scenario.recorded or figures.get("trained_on") != "recordings":
        _check_truth(host, result, figures.get("valid_share") or 0.0)
    return result


def check_original(host: Locator, scenario: Scenario, result: ScenarioResult) -> None:
    """The host would repeat any damage to a TFLite file, so its float original is asked too."""
    assert host.bundle is not None
    assert result.fixes is not None
    file = host.bundle.path / "models" / f"{result.method}.onnx"
    network = NetworkMethod(host.rig, read_config(file.with_suffix(".json")), OnnxNetwork(file))
    original = Locator(host.rig, network)
    exact = Fixes.join(
        [original.stream(leg.first_index).push(leg.samples) for leg in scenario.legs]
    )
    if len(exact) != len(result.fixes):
        return
    judged = exact.valid if exact.valid.any() else np.isfinite(exact.position[:, 0])
    apart = position_error(result.fixes.position, exact.position)[judged]
    if judged.any() and np.median(apart / tolerance(exact[judged], network=True)) > 1:
        result.failures.append(
            f"its fixes lie {np.median(apart) * 1e3:.1f} mm from those of {file.name}, the float "
            "original; a model is damaged"
        )


def _check_counters(
    host: Locator, scenario: Scenario, status: wire.Status, result: ScenarioResult
) -> None:
    lost = sum(int(leg.lost(host.rig).sum()) for leg in scenario.legs)
    taken = sum(len(leg.samples) for leg in scenario.legs) - lost
    expected = wire.Status(taken, lost, sum(len(leg.corrupted) for leg in scenario.legs), 0)
    result.lost_frames = max(0, -((status.taken - taken) // wire.samples_per_frame(host.rig)))
    names = ("samples taken", "samples lost", "bad frames", "refused frames")
    for name, counted, right in zip(names, status, expected, strict=True):
        if counted != right:
            result.failures.append(f"it counts {counted} {name}, where {right} is right")


def _pair(
    host: Locator, leg: Leg, reply: Replies, result: ScenarioResult
) -> tuple[Fixes, Fixes, Array, Array]:
    """The target's fixes, the host's, the truth, and which of them must agree."""
    rig, lost, theirs = host.rig, leg.lost(host.rig), reply.fixes
    ours = host.stream(leg.first_index).push(np.where(lost[:, None], np.nan, leg.samples))
    ends, found = (
        np.rint(fixes.time * rig.sample_rate).astype(int) - leg.first_index
        for fixes in (ours, theirs)
    )
    # Where a hop ends on half a sample, firmware may round it the other way.
    slack = rig.samples_per_fix % 1 > 0 and rig.samples_per_fix > 3
    padded = np.r_[found, 2**40]
    rows = np.minimum(np.searchsorted(padded, ends - slack) + ours.source, len(found))
    matched = np.abs(padded[rows] - ends) <= slack
    # The runtime does not repeat an interval that it has reported as an outage.
    if missing := (~matched & ~lost[ends]).sum():
        result.failures.append(f"{missing} of {len(ours)} fixes never came")
    if extra := len(theirs) - matched.sum():
        result.failures.append(f"{extra} fixes came that were not due")
    theirs, ours, ends = theirs[rows[matched]], ours[matched], ends[matched]

    starts = np.maximum(ends - rig.window_samples + 1, 0)
    truth = leg.truth[(starts + ends) // 2 if result.method == "mle" else ends]
    jumped = np.zeros(len(ends), bool)
    if rig.source.may_rest:
        jumped = np.abs(leg.truth[starts] - leg.truth[ends]).sum(axis=1) > 0
    return theirs, ours, np.where(jumped[:, None], np.nan, truth), ~jumped


def _check_agreement(theirs: Fixes, ours: Fixes, result: ScenarioResult) -> None:
    both = theirs.valid & ours.valid
    result.apart = position_error(theirs.position, ours.position)[both]
    other = theirs.valid != ours.valid
    far = result.apart > tolerance(ours[both], result.method in NETWORKS)
    if other.sum() + far.sum() <= MOST_DIFFERING * len(ours):
        return
    if other.any():
        code = np.maximum(theirs.code, ours.code)[other][0]
        who = "the host" if theirs.valid[other][0] else "the target"
        reason = next((r.name.lower() for r in Reason if r == code), f"reason {code}")
        result.failures.append(
            f"{other.sum()} of {len(ours)} fixes are valid on one side only; for the first, "
            f"{who} says {reason}"
        )
    if far.any():
        result.failures.append(
            f"{far.sum()} of {len(ours)} fixes differ from the host's, by up to "
            f"{result.apart.max() * 1e3:.2f} mm"
        )


def _check_own_velocity(theirs: Fixes, ours: Fixes, result: ScenarioResult) -> None:
    known = np.isfinite(ours.own_velocity[:, 0])
    miss = (theirs.own_velocity - ours.own_velocity)[known, :, None]
    sigmas = np.sqrt(miss.swapaxes(1, 2) @ np.linalg.solve(ours.own_covariance[known], miss))
    variances = [fixes.own_covariance[known].diagonal(0, 1, 2) for fixes in (theirs, ours)]
    ratios = np.abs(np.log(variances[0] / variances[1])).max(axis=1, initial=0)
    alike = (sigmas.ravel() < OWN_SIGMAS) & (ratios < np.log(OWN_VARIANCE_RATIO))
    differing = (~alike).sum() + np.isfinite(theirs.own_velocity[~known, 0]).sum()
    if differing > MOST_DIFFERING * len(ours):
        result.failures.append(
            f"the own velocity of {differing} of {len(ours)} fixes differs from the host's"
        )


def _check_truth(host: Locator, result: ScenarioResult, valid_share: float) -> None:
    assert result.fixes is not None
    present, errors = np.isfinite(result.truth[:, 0]), result.errors
    wrong = Outcomes.of(result.fixes, result.truth, host.rig.dimensions).wrong
    if too_many_wrong(wrong.sum(), len(errors), MOST_WRONG, CHANCE):
        result.failures.append(
            f"{wrong.sum()} of {len(errors)} valid fixes miss the truth, by up to "
            f"{errors.max() * 1e3:.0f} mm"
        )
    least = max(1, int(LEAST_VALID * valid_share * present.sum()))
    if result.scenario == "sweep" and result.method != "none" and len(errors) < least:
        result.failures.append(
            f"only {len(errors)} of {present.sum()} fixes are valid, and at least {least} should be"
        )
