"""How exported tank networks fare in service, beside `mle` and `track`. All data are simulated.

python benchmarks/networks_service.py build/tank/models
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from neuromast import Locator
from neuromast.arrays import Array
from neuromast.fixes import Fixes
from neuromast.networks import load_network
from neuromast.recordings import Run
from neuromast.rig import Rig, load_preset
from neuromast_train.networks.data.clips import Clip, clip_of
from neuromast_train.networks.scores import score
from neuromast_train.scoring import Outcomes
from neuromast_train.simulator.tank import TankOptions, moving_runs, moving_stream
from neuromast_train.study.tank.trials import PATH_KINDS

SEED = 4242
AFTERMATH = 16
"""Fixes after an object stops in which a valid fix is judged against its last position."""


def report(rig: Rig, scene: str, name: str, fixes: Fixes, clips: list[Clip]) -> None:
    found, data = score(fixes, clips, rig), Clip.join(clips)
    rows = np.arange(len(data))
    last = np.maximum.accumulate(np.where(np.isnan(data.truth[:, 0]), 0, rows))
    truth = np.where((rows - last <= AFTERMATH)[:, None], data.truth[last], np.nan)
    wrong = Outcomes.of(fixes, truth, rig.dimensions).figures()["wrong_share"] or 0.0
    figures = (found[key] for key in ("valid_share", "mean_error", "coverage"))
    cells = "".join(f"{'-' if x is None else f'{100 * x:.2f}':>10}" for x in figures)
    print(f"{scene:32}{name:7}{cells}{100 * wrong:10.3f}", flush=True)


def faults(rig: Rig, run: Run) -> Iterator[tuple[str, Array]]:
    rng, (count, channels) = np.random.default_rng(SEED), run.samples.shape
    yield "no fault", run.samples
    for size in (0.5, 1, 3, 10):
        yield f"offsets of {size} mm/s", run.samples + rng.normal(0, size * 1e-3, channels)
    yield "louder by 1,000", 1000 * run.samples
    yield "loud noise alone", rng.normal(0, 0.03, run.samples.shape)
    yield "channels shuffled", run.samples[:, rng.permutation(channels)]
    gaps = np.arange(count) % round(7 * rig.sample_rate) < 0.5 * rig.sample_rate
    yield "0.5 s gap every 7 s", np.where(gaps[:, None], np.nan, run.samples)
    sensor = np.isin(np.arange(channels), [8, 9]) & (np.arange(count) > count // 10)[:, None]
    yield "a sensor dies", np.where(sensor, np.nan, run.samples)
    yield (
        "a sensor sticks, unnoticed",
        np.where(sensor, rng.normal(0.01, 1e-3, sensor.shape), run.samples),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the models folder of a tank bundle")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--methods", nargs="+", default=["lstm", "elm", "mle", "track"])
    args, rig = parser.parse_args(), load_preset("tank")
    networks: dict[str, Callable[[Array], Fixes]] = {
        name: Locator(rig, load_network(name, rig, args.models)).locate
        for name in args.methods
        if name in ("lstm", "elm", "mlp")
    }
    methods = {name: networks.get(name) or Locator(rig, name).locate for name in args.methods}
    print(f"{'scene':32}{'method':7}{'valid %':>10}{'error cm':>10}{'in 95 %':>10}{'wrong %':>10}")
    for scene, options in PATH_KINDS.items():
        runs = moving_runs(rig, args.runs, SEED, options)
        clips = [clip_of(rig, run, simulated=True) for run in runs]
        for name, locate in methods.items():
            report(rig, scene, name, Fixes.join([locate(run.samples) for run in runs]), clips)

    short = moving_stream(rig, 5 * args.minutes, SEED + 1)
    clip = clip_of(rig, short, simulated=True)
    for scene, samples in faults(rig, short):
        for name, locate in networks.items():
            report(rig, scene, name, locate(samples), [clip])

    long = moving_stream(rig, 60 * args.minutes, SEED + 2)
    water = moving_stream(rig, 30 * args.minutes, SEED + 3, TankOptions(empty=True))
    clip = clip_of(rig, long, simulated=True)
    for name, locate in networks.items():
        began = time.process_time()
        fixes = locate(long.samples)
        each = (time.process_time() - began) / len(fixes)
        sixth = len(fixes) // 6
        for scene, rows in (
            ("whole", slice(None)),
            ("first sixth", slice(sixth)),
            ("last sixth", slice(-sixth, None)),
        ):
            report(rig, f"{args.minutes} minutes, {scene}", name, fixes[rows], [clip[rows]])
        valid = locate(water.samples).valid
        print(f"{name}: {valid.sum()} valid of {len(valid)} in empty water")
        print(f"{name}: {each * 1e6:.0f} µs of CPU a fix")


if __name__ == "__main__":
    main()
