"""How often a valid fix is wrong, in scenes that break the methods' assumptions.

The scenes and their physics are in tests/scenes, apart from the product's. The networks' scenes
need the `tank` bundle that `make export` writes, and `wakes` needs the Navier-Stokes flows.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from neuromast import Fixes, Locator, Rig
from neuromast.arrays import Array
from neuromast_export.firmware.native import NativeLibrary

# In place of this folder, whose firmware.py would hide the tests' package of that name.
sys.path[0] = str(Path(__file__).parent.parent / "tests")


def solver_rows(fixes: int, seed: int, scratch: Path, limits: bool = False) -> Iterator[Any]:
    solvers, sources = import_module("scenes.solvers"), import_module("scenes.sources")
    kit = import_module("firmware.kit")

    @cache
    def library(rig: Rig) -> NativeLibrary:
        return NativeLibrary(kit.write_c(rig, Path(tempfile.mkdtemp(dir=scratch))))

    def in_c(rig: Rig, method: str, samples: Array) -> Fixes:
        return library(rig).locate(rig, method, samples)

    for name, trial in (sources.LIMITS if limits else solvers.SCENES | sources.SCENES).items():
        # The fixes of one long run are alike, so those scenes need more of them.
        count = fixes * (3 if "towed" in name or "30 s" in name else 1)
        yield from solvers.play(name, trial, count, seed, in_c)


def wake_rows(seed: int) -> Iterator[Any]:
    """The solvers on the Navier-Stokes flows, where 1 valid fix in 100 may be wrong."""
    flows, solvers = import_module("scenes.navier_stokes"), import_module("scenes.solvers")
    for label, without in (("radius stated", "none"), ("no radius", "radius|speed")):
        for method in solvers.BOTH:
            locator = Locator(solvers.edited("tank", without), method)
            for name, found in flows.outcomes(locator, seed).items():
                counts = found.labelled, found.scored, found.wrong, found.inside
                numbers = (int(count.sum()) for count in counts)
                yield solvers.Row(f"{name}, {label}", method, *numbers, most_wrong=0.01)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixes", type=int, default=3000, help="for each of the solvers' scenes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--bundle", type=Path, default=Path("build/tank"))
    parser.add_argument("--only", choices=("solvers", "limits", "wakes", "networks"))
    args = parser.parse_args()
    print("| Scene | Method | Fixes | Valid | Wrong | In ellipse |\n|---|---|---|---|---|---|")
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        groups = {
            "solvers": lambda: solver_rows(args.fixes, args.seed, Path(scratch)),
            "limits": lambda: solver_rows(args.fixes, args.seed, Path(scratch), limits=True),
            "wakes": lambda: wake_rows(args.seed),
            "networks": lambda: import_module("scenes.networks").rows(args.bundle),
        }
        for name, rows in groups.items():
            for row in rows() if args.only in (None, name) else ():
                print(row, flush=True)
                passed &= row.passes or name == "limits"
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
