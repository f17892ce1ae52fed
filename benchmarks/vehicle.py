"""The solvers under way, beside a thruster and among several sources.

The scenes and their physics are in tests/scenes, apart from the product's.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from neuromast import Fixes, Locator
from neuromast.fixes import Reason
from neuromast.recordings import Run
from neuromast.rig import parse_rig
from neuromast_train.calibration.background import learn_background

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
vehicle, solvers = import_module("scenes.vehicle"), import_module("scenes.solvers")
Row = import_module("scenes.rows").Row
BAND = "[15.0, 120.0]"


def under_way(count: int, rng: np.random.Generator) -> Iterator[str]:
    rig = solvers.TANK
    for empty in (False, True):
        takes = list(vehicle.under_way(rig, 6 * count, rng, empty))
        for method in ("mle", "track"):
            fixes = Fixes.join([Locator(rig, method).locate(take.samples) for take in takes])
            at_end = method == "track" and not empty
            truth = np.concatenate([take.latest if at_end else take.truth for take in takes])
            row = str(Row.of("empty water" if empty else "a passing sphere", fixes, truth))
            if not empty:
                error = np.nanmedian(np.linalg.norm(fixes.position - truth, axis=1))
                limit = vehicle.median_limit(rig, takes, rng)
                row += f" {error * 1e3:.1f} mm; one interval's limit is {limit * 1e3:.1f} mm"
            yield row


def beside_a_thruster(count: int, rng: np.random.Generator) -> Iterator[str]:
    plain = solvers.edited("dipole", "radius|amplitude|phase", frequency=BAND, axes='"x"')
    targets, level, recorded = vehicle.thruster_trial(plain, count, rng)
    learnt = parse_rig(learn_background(plain, [Run(recorded, None)]).text)
    speeds = rng.uniform(16, 65, count)
    for scene, truth in (("a thruster", None), ("a thruster and a target", targets)):
        samples = vehicle.thrusting(plain, speeds, level, rng, truth)
        for state, rig in (("not learnt", plain), ("learnt", learnt)):
            fixes = Locator(rig).locate(samples)
            if truth is None:
                yield str(Row.of(f"{scene}, {state}", fixes, np.nan * targets))
                continue
            # A thruster that is not learnt is a source too, and its frequency names it.
            named = (np.abs(fixes.frequency - speeds) < np.abs(fixes.frequency - solvers.HERTZ)) & (
                rig is plain
            )
            row = Row.of(
                f"{scene}, {state}", fixes, np.where(named[:, None], vehicle.THRUSTER, truth)
            )
            yield f"{row} of the thruster: {(named & fixes.valid).sum()}"


def several_sources(count: int, rng: np.random.Generator) -> Iterator[str]:
    two, band = vehicle.dipole_for(2), vehicle.dipole_for(2, frequency=BAND)
    scenes: dict[str, tuple[Any, int, Any]] = {
        "two in step": (two, 2, dict),
        "two out of step": (two, 2, lambda: {"delays": rng.uniform(0, 1 / solvers.HERTZ, 2)}),
        "two within 4 Hz": (
            band,
            2,
            lambda: {"hertz": rng.uniform(16, 115) + rng.uniform(0, 4, 2)},
        ),
        "two at any frequencies": (band, 2, lambda: {"hertz": vehicle.two_frequencies(rng)}),
        "one, with count = 2": (two, 1, dict),
        "three in step": (vehicle.dipole_for(3), 3, dict),
        "two, on 16 pressure sensors": (vehicle.pressure_line(16, count=2), 2, dict),
        "two, on 8 pressure sensors": (vehicle.pressure_line(8, count=2), 2, dict),
    }
    for name, (rig, sources, options) in scenes.items():
        places = np.array([vehicle.apart(sources, rng) for _ in range(count)])
        locator = Locator(rig)
        record = vehicle.on_pressure if rig.pressure.any() else vehicle.several
        fixes = Fixes.join([locator.locate(record(rig, p, rng, **options())) for p in places])
        misses = vehicle.misses(fixes, places)
        exact = fixes.valid.reshape(count, -1).sum(axis=1) == sources
        found = (misses.max(axis=1) < 0.01) & exact
        row = Row.of(name, fixes, vehicle.nearest_source(fixes, places))
        empty = (fixes.code == Reason.NO_TONE).mean()
        yield (
            f"{row} all found: {found.mean():.1%}; median {np.median(misses) * 1e3:.2f} mm; "
            f"no_source: {empty:.1%}"
        )

    locator, seconds = Locator(replace(two, fix_rate=10.0)), 10
    ticks = np.arange(seconds * solvers.RATE) / solvers.RATE
    samples, stream = vehicle.several(two, vehicle.apart(2, rng), rng, time=ticks), locator.stream()
    start = time.process_time()
    for chunk in np.array_split(samples, 10 * seconds):
        stream.push(chunk)
    share = (time.process_time() - start) / seconds
    yield f"two sources at 10 fixes a second: {share:.1%} of a core"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    print("| Scene | Method | Fixes | Valid | Wrong | In ellipse |\n|---|---|---|---|---|---|")
    for group in (under_way, beside_a_thruster, several_sources):
        for line in group(args.scenes, np.random.default_rng(args.seed)):
            print(line, flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
