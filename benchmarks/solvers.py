"""`Locator` against the paper's recipe on SciPy, in one run and on one thread."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy_qm import ScipyQm
from threadpoolctl import threadpool_limits

from neuromast import Locator, Rig
from neuromast.arrays import Array
from neuromast.rig import load_preset
from neuromast.rig.sources import VibratingSource
from neuromast_train.scoring import position_error
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes, vibrating_run

BATCH = 20_000
SINGLES = 100
ROUNDS = 7
WINDOWS, STEADY_SECONDS = 60, 6


def one_by_one(solve: Callable[[Array], object], rows: Array) -> None:
    for row in rows:
        solve(row)


def from_samples(rig: Rig, rng: np.random.Generator) -> Iterator[tuple[str, Locator, Array, Array]]:
    """Each case's name, locator, raw samples and true states."""
    states, length = random_states(rig, WINDOWS, rng), rig.window_samples
    hopping = vibrating_run(rig, states.repeat(length, 0), WINDOWS * length, rng).samples
    # A track costs most while it holds a source, so that one must be near enough to detect.
    near = states[[np.linalg.norm(states[:, :2], axis=1).argmin()]]
    steady = vibrating_run(rig, near[0], STEADY_SECONDS * length, rng).samples
    band = VibratingSource(rig.source.window, band=(15.0, 120.0))
    quick = replace(rig, fix_rate=100.0)
    yield "mle, from samples", Locator(rig), hopping, states
    yield "mle, 100 a second", Locator(quick), steady, near
    yield "mle, band search", Locator(replace(rig, source=band)), hopping, states
    yield "track, 100 a second", Locator(quick, "track"), steady, near


def main() -> None:
    rig, rng = load_preset("dipole"), np.random.default_rng()
    states = random_states(rig, BATCH, rng)
    batch = vibrating_amplitudes(rig, states, rng)
    singles, baseline = batch[:SINGLES], ScipyQm(rig)
    paths: dict[str, tuple[Callable[[], object], int]] = {
        "SciPy QM, one window": (partial(one_by_one, baseline.solve, singles), SINGLES)
    }
    found = np.array([baseline.solve(row) for row in batch[:500]]) * [1, 1, 0]
    errors = {"SciPy QM": position_error(found, states[:500])}
    for method in ("mle", "qm"):
        solve = Locator(rig, method).solve
        errors[method] = position_error(solve(batch[:500]).position, states[:500])
        paths[f"{method}, batch"] = (partial(solve, batch), BATCH)
        paths[f"{method}, one window"] = (partial(one_by_one, solve, singles[:, None]), SINGLES)
    for name, locator, samples, truth in from_samples(rig, rng):
        fixes = locator.locate(samples)
        errors[name] = position_error(fixes.position, truth)
        paths[name] = (partial(locator.locate, samples), len(fixes))

    # Paths take turns, so that a change in the machine's load reaches them all.
    seconds: dict[str, list[float]] = {name: [] for name in paths}
    for _ in range(ROUNDS):
        for name, (job, count) in paths.items():
            start = time.process_time()
            job()
            seconds[name].append((time.process_time() - start) / count)
    reference = np.array(seconds["SciPy QM, one window"])
    print(f"{'path':24}{'µs a fix':>12}{'ratio':>9}{'median error':>15}")
    for name, times in seconds.items():
        error = np.median(errors.get(name, errors.get(name.split(",")[0], np.nan)))
        ratio = np.median(reference / times)
        print(f"{name:24}{np.median(times) * 1e6:12.2f}{ratio:8.1f}×{error * 1e3:12.1f} mm")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
