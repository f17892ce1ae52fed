"""The least mean error that a causal method can have on the simulated tank's straight paths.

    python benchmarks/tank_limit.py

A path has four unknowns: when it starts, how far from the array it starts and ends, and its speed.
The estimator that this assumes knows all else: the sensors' errors, the sphere's size, and the mean
and covariance of wake and noise. The figure is the posterior's mean error at the time steps of the
paper's recipe. It is an estimate, not a strict bound: the flow is linearised about each path, and
the wake and the priors are taken as Gaussian.
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.linalg import solve_triangular, toeplitz

from neuromast.arrays import Array
from neuromast.recordings import Run
from neuromast.rig import load_preset
from neuromast_train.baselines import wolf
from neuromast_train.simulator.tank import Tank
from neuromast_train.simulator.tank_paths import PATH_POINTS

RIG = load_preset("tank")
FIXES, REST = 84, 140
"""Fixes in a run, and the samples before the sphere sets off, as in a typical simulated one."""
NUDGES = np.array([2, 1e-3, 1e-3, 1e-3])
"""Of the start in samples, the two distances in metres, and the speed in m/s."""
WAKES, MEAN_WAKES = 400, 40
SPEED_SPREADS = {"speed known": 1e-6, "speed known to 20%": 0.026}


def means(run: Run) -> Array:
    return run.samples[:, RIG.enabled].reshape(-1, RIG.window_samples, RIG.enabled.sum()).mean(1)


def water_covariance(tank: Tank) -> Array:
    """Of empty water's means, by fix and then by channel. Its spectrum is alike in all channels."""
    rng = np.random.default_rng(0)
    water = np.concatenate([means(tank.record([], 2**19, rng)) for _ in range(12)])
    water -= water.mean(axis=0)
    white = np.mean(tank.noise**2) / RIG.window_samples
    across = np.cov(water.T) - white * np.eye(water.shape[1])
    lags = [np.mean(water[lag:] * water[: len(water) - lag]) for lag in range(FIXES)]
    along = (toeplitz(lags) - white * np.eye(FIXES)) / across.diagonal().mean()
    return np.kron(along, across) + white * np.eye(FIXES * len(across))


def runs_of(quiet: Tank, unknowns: Array, count: int) -> list[Run]:
    """The same wakes for any path, so that differences between paths are smooth."""
    start, first, last, speed = unknowns
    tank = quiet.with_noise(0)
    tank.scene = replace(quiet.scene, speed=speed)
    path = np.linspace([RIG.bounds[0, 0], first, 0], [RIG.bounds[1, 0], last, 0], PATH_POINTS).T
    passages = [(round(start), tank.passage(np.random.default_rng(0), path))]
    length = FIXES * RIG.window_samples
    return [tank.record(passages, length, np.random.default_rng(k)) for k in range(count)]


def limits(tank: Tank, water: Array, unknowns: Array) -> list[float]:
    """The mean error along one path, for each spread of the speed."""
    runs = runs_of(tank, unknowns, WAKES)
    covariance = water + np.cov(np.transpose([means(run).ravel() for run in runs]))
    ends = wolf.cut_windows(RIG, runs[:1], wolf.PAPER_LSTM).end

    def flow_and_place(changed: Array) -> Array:
        found = runs_of(tank, changed, MEAN_WAKES)
        assert found[0].truth is not None
        flow = np.mean([means(run).ravel() for run in found], axis=0)
        return np.r_[flow, found[0].truth[ends, :2].ravel()]

    changes = [flow_and_place(unknowns + d) - flow_and_place(unknowns - d) for d in np.diag(NUDGES)]
    by_flow, by_place = np.split(np.transpose(changes) / (2 * NUDGES), [len(water)])
    whitened = solve_triangular(np.linalg.cholesky(covariance), by_flow, lower=True)
    seen = np.einsum("ni,nj->nij", whitened, whitened).cumsum(axis=0)
    seen = seen[(ends + 1) // RIG.window_samples * RIG.enabled.sum() - 1]
    distance = np.ptp(RIG.bounds[:, 1]) / np.sqrt(12)
    draws, by_place = np.random.default_rng(0).normal(size=(2, 4000)), by_place.reshape(-1, 2, 4)
    errors = []
    for spread in SPEED_SPREADS.values():
        prior = np.diag(np.array([REST / 2.4, distance, distance, spread]) ** -2.0)
        posterior = by_place @ np.linalg.solve(seen + prior, by_place.swapaxes(1, 2))
        errors.append(float(np.linalg.norm(np.linalg.cholesky(posterior) @ draws, axis=1).mean()))
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grid", type=int, default=6, help="distances tried at each end")
    count, tank = parser.parse_args().grid, Tank(RIG)
    water = water_covariance(tank)
    distances = np.linspace(RIG.bounds[0, 1], RIG.bounds[1, 1], 2 * count + 1)[1::2]
    paths = product([REST], distances, distances, [tank.scene.speed])
    errors = np.mean([limits(tank, water, np.array(path)) for path in paths], axis=0)
    for name, error in zip(SPEED_SPREADS, errors, strict=True):
        print(f"{name:24}{100 * error:.3f} cm")


if __name__ == "__main__":
    main()
