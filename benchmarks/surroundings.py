"""Accuracy and cost among boundaries and beside hulls, and what calibration finds.

The truth comes from tests/scenes/surroundings.py, which shares no method with the product.
Run it with one thread: OPENBLAS_NUM_THREADS=1 python benchmarks/surroundings.py [PART...]
"""

import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np

from neuromast import Locator, Rig
from neuromast.physics.surroundings import Surroundings
from neuromast.rig import load_preset, parse_rig
from neuromast_train.calibration import calibrate
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from scenes import surroundings as water

SMALL, LARGE = 2.83e-7, 3.68e-6
"""The strengths of the dipole and pressure presets' spheres, in m⁴/s."""
FLOOR, SURFACE, WALL = ("wall", "z", -0.1), ("surface", "z", 0.1), ("wall", "y", -0.02)
SIDES = [("wall", "x", -0.6), ("wall", "x", 0.7), ("wall", "y", -0.1), ("wall", "y", 0.6)]
TANK = [*SIDES, ("wall", "z", -0.15), ("surface", "z", 0.2)]
SEALED = [*TANK[:-1], ("wall", "z", 0.2)]
PLATE = ("wall", "y", 0.0)


def accuracy() -> None:
    print("scene | valid | median of all | limit | ratio | in ellipse | wrong")
    rows = {"a wall": [WALL], "a floor": [FLOOR], "a floor and a surface": [FLOOR, SURFACE]}
    rows["a tank"] = TANK
    scenes = {
        n: (water.unstated("dipole", *p), water.among_planes(*p), SMALL) for n, p in rows.items()
    }
    scenes["pressure on a plate"] = water.unstated("pressure"), water.among_planes(PLATE), LARGE
    scenes["16 on a sphere"] = water.on_sphere(), water.beside_sphere(0.1, 40), LARGE
    for name, (rig, green, strength) in scenes.items():
        rng = np.random.default_rng(2027)
        outcomes, limit = water.locate_scene(green, rig, strength, 500, rng, windows=4)
        found = outcomes.figures()
        print(
            f"{name} | {found['valid_share']:.0%} | {found['median_error_all'] * 1e3:.1f} mm | "
            f"{limit * 1e3:.1f} mm | {found['median_error_all'] / limit:.2f} | "
            f"{found['coverage']:.1%} | {found['wrong']} of {found['fixes']}",
            flush=True,
        )


def speed() -> None:
    print("scene | taps | set-up | batch solve | against free water | single | against free water")
    torpedo, deep = load_preset("auv"), water.boundary_tables(("wall", "z", -0.25))
    rows = {"a floor": [FLOOR], "a floor and a surface": [FLOOR, SURFACE], "a tank": TANK}
    rigs = {n: water.unstated("dipole", *p) for n, p in (rows | {"six walls": SEALED}).items()}
    rigs |= {"pressure": load_preset("pressure"), "sphere": water.on_sphere(), "auv": torpedo}
    rigs["auv over a floor"] = parse_rig(torpedo.text + deep)
    for name, rig in rigs.items():
        start = time.process_time()
        Locator(rig)
        set_up = time.process_time() - start
        ours, free = _solve_times(rig), _solve_times(replace(rig, surroundings=Surroundings()))
        print(
            f"{name} | {len(rig.region_response().tables()[0].axes)} | {set_up:.2f} s | "
            f"{ours[0] * 1e6:.1f} µs | {ours[0] / free[0]:.2f} | {ours[1] * 1e6:.0f} µs | "
            f"{ours[1] / free[1]:.2f}",
            flush=True,
        )


def _solve_times(rig: Rig) -> list[float]:
    """CPU seconds for one solve in a batch, and alone."""
    rng, locator = np.random.default_rng(0), Locator(rig)
    rows = vibrating_amplitudes(rig, random_states(rig, 8000, rng), rng)
    best = partial(repeat, timer=time.process_time, repeat=5)
    batch = min(best(lambda: locator.solve(rows), number=1)) / len(rows)
    return [batch, min(best(lambda: locator.solve(rows[:1]), number=40)) / 40]


def calibration() -> None:
    """An omitted floor, gains 15% and lags 20° off, and one misstated place among 16."""
    print("seed | valid | median over limit | in ellipse | planes | left out | CPU")
    rig, green = water.unstated("dipole"), water.among_planes(("wall", "z", -0.07))
    for seed in range(100, 112):
        rng = np.random.default_rng(seed)
        gains, lags = rng.standard_normal((2, 16))
        faults = {"gains": 1 + 0.15 * gains, "lags": np.radians(20) * lags}
        runs, bad = water.recordings(green, rig, SMALL, rng, **faults), rng.integers(16)
        angle = rng.uniform(0, 2 * np.pi)
        runs[1 + bad].truth[:, :2] += 0.03 * np.array([np.cos(angle), np.sin(angle)])
        start = time.process_time()
        result = calibrate(rig, runs)
        seconds = time.process_time() - start
        outcomes, limit = water.locate_scene(green, rig, SMALL, 400, rng, result.rig, **faults)
        found = outcomes.figures()
        print(
            f"{seed} | {found['valid_share']:.0%} | {found['median_error_all'] / limit:.2f} | "
            f"{found['coverage']:.0%} | {', '.join(map(str, result.rig.surroundings.boundaries))} "
            f"| {'the bad one' if result.left_out == [bad] else result.left_out} | {seconds:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "speed": speed, "calibration": calibration}
    for part in sys.argv[1:] or parts:
        parts[part]()
