"""The C library on this machine: its agreement with NumPy, and `mle` against SciPy's QM.

Usage: python benchmarks/firmware.py [BUNDLE], with a vibrating source; build/dipole by default.
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy_qm import ScipyQm
from threadpoolctl import threadpool_limits

from neuromast import Bundle, Fixes, Locator, load_bundle
from neuromast.arrays import Array
from neuromast_export.firmware.golden import tolerance
from neuromast_export.firmware.native import NativeLibrary
from neuromast_train.scoring import position_error
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes, vibrating_run

STATES = 10_000
WINDOWS_AT_ONCE = 20
BASELINE_SOLVES = 40
ROUNDS = 7


def report(label: str, ours: Fixes, theirs: Fixes) -> None:
    """Every fix that either side calls valid counts, whatever the other side says of it."""
    either = ours.valid | theirs.valid
    close = position_error(theirs.position, ours.position) <= tolerance(ours, network=False)
    print(
        f"{label:22}{either.sum():8}{close[either].mean():12.2%}"
        f"{(ours.valid != theirs.valid).sum():20}"
    )


def agreement(bundle: Bundle, library: NativeLibrary, states: Array, amplitudes: Array) -> None:
    rig, rng = bundle.rig, np.random.default_rng()
    hosts = {
        m: Locator(bundle, m) for m in ("mle", "qm") if m in bundle.manifest["firmware"]["methods"]
    }
    print(f"{'input':22}{'valid':>8}{'agreeing':>12}{'valid on one side':>20}")
    for name, host in hosts.items():
        report(f"{name}, amplitudes", host.solve(amplitudes), library.solve(rig, name, amplitudes))
    pairs: dict[str, list[tuple[Fixes, Fixes]]] = {name: [] for name in hosts}
    for first in range(0, len(states), WINDOWS_AT_ONCE):
        held = states[first : first + WINDOWS_AT_ONCE].repeat(rig.window_samples, axis=0)
        samples = vibrating_run(rig, held, len(held), rng).samples.astype(np.float32)
        for name, host in hosts.items():
            pairs[name].append((host.locate(samples), library.locate(rig, name, samples)))
    for name, found in pairs.items():
        ours, theirs = map(Fixes.join, zip(*found, strict=True))
        report(f"{name}, samples", ours, theirs)


def speed(bundle: Bundle, library: NativeLibrary, amplitudes: Array) -> None:
    """C solves one window a call, with its covariance and validity, from a loop in C."""
    baseline, state, ratios, micros = ScipyQm(bundle.rig), library.new_link(), [], []
    library.functions.host_init(state, b"mle")
    for _ in range(ROUNDS):
        start = time.process_time()
        for row in amplitudes[:BASELINE_SOLVES].astype(float):
            baseline.solve(row)
        middle = time.process_time()
        library.functions.host_run(state, amplitudes.ctypes, len(amplitudes), True, None)
        each = (time.process_time() - middle) / len(amplitudes)
        micros.append(each * 1e6)
        ratios.append((middle - start) / BASELINE_SOLVES / each)
    print(f"mle in C: {np.median(micros):.2f} µs a solve, {np.median(ratios):.0f}× SciPy's QM")


def main(path: Path) -> None:
    bundle, library, rng = load_bundle(path), NativeLibrary(path / "c"), np.random.default_rng()
    states = random_states(bundle.rig, STATES, rng)
    amplitudes = vibrating_amplitudes(bundle.rig, states, rng).astype(np.float32)
    speed(bundle, library, amplitudes)
    agreement(bundle, library, states, amplitudes)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(Path(sys.argv[1] if sys.argv[1:] else "build/dipole"))
