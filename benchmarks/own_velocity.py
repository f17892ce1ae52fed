"""The own velocity of a cruising hull, against the flow of tests/scenes/cruise.py."""

import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from neuromast import Fixes, Locator, Rig
from neuromast.rig import load_preset

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
cruise = import_module("scenes.cruise")
SEED = 2024


def row(name: str, rig: Rig, count: int, seconds: float, **options: Any) -> str:
    """With a sphere, only the fixes in which it is within its gap are scored."""
    locator, rng, parts, truths = Locator(rig, "none"), np.random.default_rng(SEED), [], []
    for _ in range(count):
        run = cruise.cruise(rig, rng, seconds, **options)
        fixes, truth = locator.locate(run.samples), cruise.per_fix(rig, run.own_velocity)
        near = np.ones(len(fixes), bool)
        if run.sphere:
            near = cruise.per_fix(rig, run.sphere.gaps) < options["gaps"][1]
        parts.append(fixes[near])
        truths.append(truth[near])
    fixes = Fixes.join(parts)
    found, sigma = cruise.own_scores(fixes, np.vstack(truths)), fixes.own_covariance[:, 0, 0] ** 0.5
    return (
        f"| {name} | {len(fixes):,} | {found.speed:.2%} | {found.degrees:.2f}° | "
        f"{1e3 * np.median(sigma):.0f} mm/s | {found.inside:.1%} |"
    )


def cost(rig: Rig) -> str:
    samples = cruise.cruise(rig, np.random.default_rng(0), 40).samples
    locator, count, times = Locator(rig, "none"), rig.fix_count(len(samples)), []
    for chunks in (1, count):
        stream, start = locator.stream(), time.process_time()
        for chunk in np.array_split(samples, chunks):
            stream.push(chunk)
        times.append(1e6 * (time.process_time() - start) / count)
    return "A fix from samples takes {:.0f} µs in a batch, and {:.0f} µs alone.".format(*times)


def main() -> None:
    rig = cruise.reference_rig()
    print(
        "| Scene | Fixes | Speed | Flow angle | σ ahead | In ellipsoid |\n|---|---|---|---|---|---|"
    )
    print(row("Gains 0.2% off", rig, 200, 10))
    print(row("The same on `cruise`", load_preset("cruise"), 200, 10))
    print(row("Gains 1% off, offsets that drift by 5 Pa", rig, 200, 10, gain_error=0.01, drift=5))
    print(row("A sphere within a gap of 7 cm", rig, 60, 1, gaps=(0.01, 0.07)))
    print(row("0.2 m/s, with that drift", rig, 200, 1, speeds=(0.2, 0.2), drift=5))
    print(row("At rest, with that drift", rig, 200, 1, speeds=(0, 0), drift=5))
    print(cost(rig))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
