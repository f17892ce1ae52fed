"""Run the golden vectors on an emulated Cortex-M4F, and hold what they cost to the rig's budget."""

import math
import tempfile
from pathlib import Path
from typing import Any

from neuromast import Rig
from neuromast_export.firmware.emulator import Emulator
from neuromast_export.firmware.golden import Golden
from neuromast_export.firmware.golden_scenes import DEAD_CHANNEL, PLAIN, RIVALS, SILENT_SENSOR
from neuromast_export.firmware.own_velocity import GOLDEN_MOTIONS
from neuromast_export.firmware.stack import ALLOWANCE, stack_bytes
from neuromast_export.firmware.toolchain import build_image

SOLVERS = ("nm_mle", "nm_qm", "nm_infer")
OWN_GOLDENS = "nm_replay_own_velocity"
WATCHED = ("nm_push", "nm_network_step", "nm_own_velocity", *SOLVERS)
# The vectors whose instructions are counted, and the figure that each gives.
COSTS = {
    PLAIN: "solve",
    DEAD_CHANNEL: "solve, degraded",
    SILENT_SENSOR: "finding a silent sensor",
    RIVALS: "solve, with rivals",
}
BUDGETS = ("flash_bytes", "ram_bytes", "sample_instructions", "solve_instructions")
MISSED = (
    "is missed, so C and the host disagree on this rig. That is a fault in Neuromast: please "
    "report it with the rig. `neuromast run` and `locate` also take the rig itself, with no bundle"
)


def read_budget(rig: Rig) -> dict[str, float]:
    table = rig.table("budget")
    table.allow(*BUDGETS)
    return {key: most for key in BUDGETS if (most := table.number(key, positive=True))}


def measure(rig: Rig, sources: Path, goldens: list[Golden]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        image = build_image(sources, Path(scratch, "firmware.elf"))
        emulator, stack = Emulator(image), stack_bytes(image)
    allowed_stack = 8 * math.ceil(ALLOWANCE * stack / 8)
    instructions: dict[str, int] = {}
    failures = []
    for number, golden in enumerate(goldens):
        # The link's first member is its state.
        call = "nm_replay", emulator.symbols["board_link"], number
        if golden.label in COSTS:
            passed, counts = emulator.profile(WATCHED, *call)
            for name, count in _costs(rig, golden, counts).items():
                instructions[name] = max(count, instructions.get(name, 0))
        else:
            passed = emulator.call(*call)
        if not passed:
            failures.append(f"golden vector {number} ({golden.method}, {golden.label}) {MISSED}")
    if OWN_GOLDENS in emulator.symbols:
        passed, counts = emulator.profile(
            [OWN_GOLDENS], OWN_GOLDENS, emulator.symbols["board_link"]
        )
        instructions["own velocity"] = counts[OWN_GOLDENS][0] // len(GOLDEN_MOTIONS)
        failures += [f"a golden vector of the own velocity {MISSED}"] * (not passed)
    return {
        "flash_bytes": emulator.flash_bytes,
        "ram_bytes": emulator.static_bytes + allowed_stack,
        "stack_bytes": allowed_stack,
        "measured_stack_bytes": stack,
        "instructions": dict(sorted(instructions.items())),
        "golden_vectors": len(goldens),
        "failures": failures,
    }


def _costs(rig: Rig, golden: Golden, counts: dict[str, list[int]]) -> dict[str, int]:
    """A sample's cost includes its share of closing the window, but of no estimate."""
    solves = [count for name in SOLVERS for count in counts[name]]
    costs = {f"{golden.method} {COSTS[golden.label]}": max(solves)} if solves else {}
    if counts["nm_network_step"]:
        costs[f"{golden.method} step"] = max(counts["nm_network_step"])
    if golden.label == PLAIN and solves:
        last = counts["nm_push"][-min(rig.window_samples, math.floor(rig.samples_per_fix)) :]
        costs["sample"] = math.ceil(
            (sum(last) - solves[-1] - sum(counts["nm_own_velocity"][-1:])) / len(last)
        )
    return costs


def over_budget(budget: dict[str, float], figures: dict[str, Any]) -> list[str]:
    spent = {key: (key.partition("_")[0], figures[key], "bytes") for key in BUDGETS[:2]}
    for kind in ("sample", "solve"):
        counts = {name: n for name, n in figures["instructions"].items() if kind in name}
        costliest = max(counts, key=counts.__getitem__, default=kind)
        spent[f"{kind}_instructions"] = f"one {costliest}", counts.get(costliest, 0), "instructions"
    return [
        f"{what} takes {used:,} {unit}, and budget.{key} is {budget[key]:,.0f}"
        for key, (what, used, unit) in spent.items()
        if used > budget.get(key, math.inf)
    ]
