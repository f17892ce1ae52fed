"""`Locator.solve` against the paper's recipe on SciPy, in one run and on one thread."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy_qm import ScipyQm
from threadpoolctl import threadpool_limits

from neuromast import Locator
from neuromast.arrays import Array
from neuromast.rig import load_preset
from neuromast_train.scoring import position_error
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes

BATCH = 20_000
SINGLES = 100
ROUNDS = 7


def one_by_one(solve: Callable[[Array], object], rows: Array) -> None:
    for row in rows:
        solve(row)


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

    # Paths take turns, so that a change in the machine's load reaches them all.
    seconds: dict[str, list[float]] = {name: [] for name in paths}
    for _ in range(ROUNDS):
        for name, (job, count) in paths.items():
            start = time.process_time()
            job()
            seconds[name].append((time.process_time() - start) / count)
    reference = np.array(seconds["SciPy QM, one window"])
    print(f"{'path':24}{'µs a solve':>12}{'ratio':>9}{'median error':>15}")
    for name, times in seconds.items():
        error = np.median(errors[name.split(",")[0]])
        ratio = np.median(reference / times)
        print(f"{name:24}{np.median(times) * 1e6:12.2f}{ratio:8.1f}×{error * 1e3:12.1f} mm")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
