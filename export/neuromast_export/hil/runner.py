"""Play every scenario with every method that a target has."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from tqdm import tqdm

from neuromast import Bundle, Locator
from neuromast.methods.registry import NETWORKS
from neuromast_export.hil.dialogue import Dialogue, Silent
from neuromast_export.hil.judge import ScenarioResult, check_original, judge
from neuromast_export.hil.scenarios import Leg, Scenario, make_scenarios, other_rig
from neuromast_export.hil.targets import Target

LINK = "link"
"""Stands for the method in results that concern none."""
# Sources in a sweep, or passages of a moving one: on a quick link, and on a UART.
SWEEPS = {"vibrating": (24, 3), "moving": (3, 2)}


@dataclass
class Options:
    methods: Sequence[str] = ()
    """None named means all that both the bundle and the target have."""
    sweep: int | None = None
    seed: int = 0
    patience: float = 30.0


def run_scenarios(bundle: Bundle, target: Target, options: Options) -> list[ScenarioResult]:
    results: list[ScenarioResult] = []
    try:
        _run(bundle, target, options, results)
    except Silent as silence:
        results.append(ScenarioResult(LINK, "answers", [str(silence)]))
    return results


def _run(bundle: Bundle, target: Target, options: Options, results: list[ScenarioResult]) -> None:
    rig, dialogue = bundle.rig, Dialogue(target, bundle.rig, options.patience)
    if mismatch := dialogue.greet().mismatch(rig):
        results.append(ScenarioResult(LINK, "handshake", [f"refused: {mismatch}"]))
        return
    required = options.methods or target.methods
    wanted = required or bundle.methods
    methods = [name for name in wanted if dialogue.greet(name).hello().method == name]
    if lacking := [name for name in wanted if name not in methods and (required or not methods)]:
        results.append(ScenarioResult(LINK, "handshake", [f"it cannot run {', '.join(lacking)}"]))

    size = options.sweep or SWEEPS[rig.source.kind][target.slow]

    @cache
    def scenarios(method: str) -> list[Scenario]:
        return make_scenarios(bundle.with_one_source(), method, size, options.seed)

    # The solvers share their scenarios.
    plan = [(name, s) for name in methods for s in scenarios(name if name in NETWORKS else "mle")]

    @cache
    def host(method: str, slots: int) -> Locator:
        """Firmware locates one source, whatever the rig's count."""
        return Locator(bundle if slots > 1 else bundle.with_one_source(), method)

    for name, scenario in (progress := tqdm(plan, unit="scenario", leave=False, disable=None)):
        progress.set_description(f"{name}, {scenario.name}")
        start = time.monotonic()
        dialogue.greet(name)
        replies = [dialogue.play(leg) for leg in scenario.legs]
        slots = max(reply.fixes.slots for reply in replies)
        results.append(judge(host(name, slots), scenario, replies))
        if name in NETWORKS and scenario.name == "sweep":
            check_original(host(name, slots), scenario, results[-1])
        results[-1].seconds = time.monotonic() - start
    if plan:
        results.append(_another_rig(bundle, dialogue, plan[0][1].legs[0]))


def _another_rig(bundle: Bundle, dialogue: Dialogue, leg: Leg) -> ScenarioResult:
    """To a host with another rig, this firmware is the wrong one. Both ends must see that."""
    result, stranger = ScenarioResult(LINK, "another rig"), other_rig(bundle.rig)
    if not dialogue.greet(as_rig=stranger).mismatch(stranger):
        result.failures.append("its hello passes for another rig's")
    status = dialogue.play_as(stranger, leg).status
    if status.taken or status.refused_frames != 1:
        result.failures.append("it did not refuse samples with another rig's fingerprint")
    return result


def check_output(target: Target, results: Sequence[ScenarioResult]) -> list[ScenarioResult]:
    """A runtime's users read its standard output, so that must hold the fixes that it sent back."""
    if target.printed is None or any(result.failures for result in results):
        return []
    sent = [r for result in results if result.fixes for r in result.fixes.records() if r["valid"]]
    printed = [record for record in target.printed if record["valid"]]
    same = len(sent) == len(printed) and all(
        a["method"] == b["method"] and all(abs(a[k] - b[k]) < 1e-4 for k in "xyz")
        for a, b in zip(sent, printed, strict=True)
    )
    failure = f"its {len(printed)} valid lines are not the {len(sent)} valid fixes that it sent"
    return [ScenarioResult(LINK, "standard output", [] if same else [failure])]
