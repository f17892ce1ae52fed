"""The shipped networks' errors, in flows that were computed apart from their simulator.

It needs the bundles that `make export` writes, and the flows of tests/scenes/navier_stokes.py.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from neuromast import Locator
from neuromast_train.scoring import Outcomes

sys.path[0] = str(Path(__file__).parent.parent / "tests")

CROSSINGS, PASSES, VOYAGES = 150, 300, 50


def show(scene: str, method: str, found: Outcomes) -> None:
    figures = found.figures()
    print(
        f"| {scene} | `{method}` | {figures['fixes']:,} | {figures['valid_share']:.0%}"
        f" | {100 * figures['mean_error']:.2f} cm | {100 * figures['median_error']:.2f} cm"
        f" | {figures['wrong']} | {figures['coverage']:.1%} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--seed", type=int, default=0, help="of the noise, and of the passes")
    args = parser.parse_args()
    scenes, flows = import_module("scenes.networks"), import_module("scenes.navier_stokes")
    print("| Scene | Method | Fixes | Valid | Mean | Median | Wrong | In ellipse |")
    print("|---" * 8 + "|")
    for method in ("lstm", "elm"):
        locator = Locator(args.build / "tank", method)
        for name, found in flows.outcomes(locator, args.seed).items():
            show(name, method, found)
        fixes, truth = scenes.played(locator, scenes.crosses, CROSSINGS)
        show("potential flow", method, Outcomes.of(fixes, truth, 2))
    locator = Locator(args.build / "cruise", "lstm")
    show("past a cruising hull", "lstm", scenes.swimming_past(locator, PASSES, seed=args.seed))
    water = scenes.manoeuvring(locator, VOYAGES)
    print(f"\nIn its empty water, {water.valid} of {water.fixes:,} fixes are valid.")


if __name__ == "__main__":
    main()
