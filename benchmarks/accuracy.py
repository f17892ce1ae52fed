"""The solvers' accuracy on the simulated `dipole` scene: at the limit, and in field conditions."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from threadpoolctl import threadpool_limits

from neuromast import Fixes, Locator, Rig
from neuromast.arrays import Array
from neuromast.rig import load_preset
from neuromast_train.coverage.bound import bound_errors
from neuromast_train.scoring import Outcomes, area_under, position_error
from neuromast_train.simulator.disturbances import Disturbances
from neuromast_train.simulator.vibrating import (
    Sphere,
    random_states,
    vibrating_amplitudes,
    vibrating_flow,
)

PRESET = load_preset("dipole")
UNSTATED = replace(PRESET, source=replace(PRESET.source, radius=None, amplitude=None, phase=None))
BAND = replace(UNSTATED, source=replace(UNSTATED.source, frequency=None, band=(15.0, 120.0)))
RNG = np.random.default_rng(2021)
ROUND = 100
CONDITIONS: dict[str, Callable[[Disturbances], Array | float]] = {
    "white noise": lambda water: 0.0,
    "current and drift": Disturbances.current,
    "hum, 100 × the noise": lambda water: water.hum(100) + water.hum(10, 150.21),
    "faint, even hum": lambda water: water.hum(0.2, spread=0),
    "coloured noise": Disturbances.coloured,
    "turbulence": lambda water: water.turbulence(0.02, RNG.choice([0.05, 0.15, 0.3])),
    "violent turbulence": lambda water: water.turbulence(10, RNG.choice([0.05, 0.15, 0.3])),
}


def with_channels(keep: Callable[[int], bool], noise: float = 1e-5) -> Rig:
    channels = [replace(c, noise=noise) for k, c in enumerate(PRESET.channels) if keep(k)]
    return replace(PRESET, channels=tuple(channels))


def summary(fixes: Fixes, states: Array) -> str:
    outcomes = Outcomes.of(fixes, states, 2)
    errors, valid = position_error(fixes.position, states) * 1e3, outcomes.valid
    held = outcomes.inside[valid]
    near = np.linalg.norm(states[valid, None, :3] - PRESET.positions, axis=2).min(axis=1) < 0.1
    return (
        f"median {np.median(errors):5.1f} mm, 95th percentile {np.percentile(errors, 95):3.0f} mm, "
        f"valid {valid.mean():.1%}, in ellipse {held.mean():.1%} ({held[near].mean():.1%} near)"
    )


def at_the_limit(states: Array) -> None:
    rigs = {
        "x+y": PRESET,
        "strength, phase unknown": UNSTATED,
        "x": with_channels(lambda k: k % 2 == 0),
        "y": with_channels(lambda k: k % 2 == 1),
        "alternating": with_channels(lambda k: k % 4 in (0, 3)),
        **{f"noise {n:g}": with_channels(lambda k: True, n) for n in (1e-4, 1e-3, 1.8e-2)},
    }
    cases = [("qm", "x+y"), ("qm", "strength, phase unknown"), *(("mle", name) for name in rigs)]
    for method, name in cases:
        rig = rigs[name]
        fixes = Locator(rig, method).solve(vibrating_amplitudes(rig, states, RNG))
        area = area_under(states, position_error(fixes.position, states))
        limit = area_under(states, bound_errors(rig, states, RNG))
        print(f"{method:4}{name:24}{area:.3f} m² of {limit:.3f}, {summary(fixes, states)}")


def with_faults(states: Array) -> None:
    locator, amplitudes = Locator(PRESET), vibrating_amplitudes(PRESET, states, RNG)
    whole = area_under(states, position_error(locator.solve(amplitudes).position, states))
    whole_limit = area_under(states, bound_errors(PRESET, states, np.random.default_rng(0)))
    for sensor in range(4):
        working = np.arange(16) // 2 != sensor
        area = area_under(
            states, position_error(locator.solve(amplitudes * working).position, states)
        )
        best = bound_errors(with_channels(working.item), states, np.random.default_rng(0))
        limit = 1 - area_under(states, best) / whole_limit
        print(f"s{sensor + 1} dead: {1 - area / whole:.1%} less area; the limit loses {limit:.1%}")
    fixes = locator.solve(amplitudes * RNG.normal(1, 0.03, amplitudes.shape))
    print(f"gain errors of 3% rms: {summary(fixes, states)}")


def in_the_field(states: Array) -> None:
    states, sphere = states[RNG.choice(len(states), 10 * ROUND)], Sphere.of(PRESET)
    flow = np.stack([vibrating_flow(PRESET, np.tile(s, (2048, 1)), sphere) for s in states])
    for name, disturb in list(CONDITIONS.items())[:-1]:
        fixes = _locate_rounds(np.split(flow, 10), disturb)
        print(f"{name:22}stated: {summary(fixes[0], states)}")
        print(f"{'':22}band:   {summary(fixes[1], states)}")


def in_empty_water(states: Array) -> None:
    for name, disturb in CONDITIONS.items():
        stated, band = _locate_rounds([0.0] * 30, disturb)
        print(f"{name:22}{stated.valid.sum()} stated, {band.valid.sum()} band, of {len(band)}")


def _locate_rounds(flows: list, disturb: Callable[[Disturbances], Array | float]) -> list[Fixes]:
    locators, water, rounds = (Locator(PRESET), Locator(BAND)), Disturbances(PRESET, ROUND, RNG), []
    for flow in flows:
        samples = (flow + water.white() + disturb(water)).reshape(-1, 16)
        rounds.append([locator.locate(samples) for locator in locators])
    return [Fixes.join(parts) for parts in zip(*rounds, strict=True)]


def tracked(states: Array) -> None:
    states, locator = states[RNG.permutation(len(states))[:20_000]], Locator(PRESET, "track")
    rounds = np.stack([vibrating_amplitudes(PRESET, states, RNG) for _ in range(10)], axis=1)
    fixes = Fixes.join([locator.solve(rows)[-1] for rows in rounds])
    area = area_under(states, position_error(fixes.position, states))
    print(f"track after 10 s: {area:.3f} m², {summary(fixes, states)}")


PARTS = {
    "limit": at_the_limit,
    "faults": with_faults,
    "field": in_the_field,
    "empty": in_empty_water,
    "track": tracked,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=Path, help="the authors' test_sources.mat")
    parser.add_argument("--part", choices=PARTS, action="append", help="(default: all)")
    args = parser.parse_args()
    states = random_states(PRESET, 90_000, RNG)
    if args.states:
        states = np.insert(loadmat(args.states)["test_sources"], 2, 0, axis=1)
    for name in args.part or PARTS:
        print(f"# {name}", flush=True)
        PARTS[name](states)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
