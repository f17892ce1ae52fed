"""A bundle on the measured kick recording, beside extra trees on the statistics of a window.

It also draws the README's figure. The data are not part of this project: see docs/training.md.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.ensemble import ExtraTreesRegressor

from neuromast import Fixes, Locator
from neuromast.arrays import Array
from neuromast.recordings import Run, load_runs
from neuromast_train.scoring import Outcomes

SKIP = 4.0
"""Seconds at the start of each run that are not scored. The trees see a window as long."""
PARTS = 4
SHOWN_RUNS, SHOWN_SECONDS = (1, 4, 7), 85


def statistics(samples: Array, length: int) -> Array:
    """Of the window that ends at each sample: each part's mean, deviation and range."""
    padded = np.pad(samples, ((length - 1, 0), (0, 0)), "edge")
    windows = sliding_window_view(padded, length, axis=0)
    parts = (windows - windows.mean(axis=2, keepdims=True)).reshape(*samples.shape, PARTS, -1)
    return np.hstack(
        [each(parts, axis=3).reshape(len(samples), -1) for each in (np.mean, np.std, np.ptp)]
    )


def truth_of(run: Run) -> Array:
    assert run.truth is not None
    return run.truth[:, :2]


def draw(runs: list[tuple[Fixes, Array]], file: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    rows = figure.subplots(2, sharex=True)
    for k, (fixes, truth) in enumerate(runs):
        shown = fixes.time < SKIP + SHOWN_SECONDS
        time, valid = fixes.time - SKIP + k * SHOWN_SECONDS, shown & fixes.valid
        for axis, plot in enumerate(rows):
            found = 100 * fixes.position[valid, axis]
            margin = 196 * fixes.covariance[valid, axis, axis] ** 0.5
            plot.plot(time[shown], 100 * truth[shown, axis], "k", lw=1, label="truth")
            plot.plot(time[valid], found, ".", c="C0", ms=3, label="valid fix")
            plot.vlines(time[valid], found - margin, found + margin, "C0", alpha=0.15, label="95%")
    rows[0].set(ylabel="along (cm)", title="Kicking legs, from three pressure sensors")
    rows[1].set(ylabel="distance (cm)", xlabel="time in three measured runs (s)")
    rows[1].legend(*(each[:3] for each in rows[1].get_legend_handles_labels()), ncols=3, loc=4)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path, help="the folder with train.csv and test.csv")
    parser.add_argument("--figure", type=Path)
    args = parser.parse_args()
    locator = Locator(args.bundle)
    rig = locator.rig
    train, test = (load_runs(args.data / name, rig) for name in ("train.csv", "test.csv"))
    length = round(SKIP * rig.sample_rate)
    features = np.vstack([statistics(run.samples, length) for run in train])
    places = np.vstack([truth_of(run) for run in train])
    known = np.isfinite(places).all(axis=1)
    trees = ExtraTreesRegressor(100, min_samples_leaf=3, random_state=0)
    trees.fit(features[known], places[known])
    runs, misses = [], []
    for run in test:
        fixes = locator.locate(run.samples)
        fixes = fixes[fixes.time >= SKIP]
        rows = np.rint(fixes.position_time * rig.sample_rate).astype(int)
        runs.append((fixes, truth_of(run)[rows]))
        misses.append(trees.predict(statistics(run.samples, length)[rows]) - truth_of(run)[rows])
    truth = np.pad(np.vstack([truth for _, truth in runs]), ((0, 0), (0, 1)))
    found = Outcomes.of(Fixes.join([fixes for fixes, _ in runs]), truth, 2)
    found = found[found.labelled]
    print(f"extra trees: mean error {100 * np.nanmean(np.hypot(*np.vstack(misses).T)):.2f} cm")
    print(
        f"bundle: mean error {100 * np.nanmean(found.error):.2f} cm on {len(found):,} fixes;"
        f" {found.valid.mean():.0%} valid, with a median of"
        f" {100 * np.median(found.error[found.valid]):.2f} cm,"
        f" {found.inside.sum() / found.valid.sum():.0%} in ellipse and {found.wrong.sum()} wrong"
    )
    if args.figure:
        draw([runs[number] for number in SHOWN_RUNS], args.figure)


if __name__ == "__main__":
    main()
