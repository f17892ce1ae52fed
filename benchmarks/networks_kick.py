"""A quantised network's accuracy on a measured lateral line: three pressure sensors, kicking legs.

    make export RIG=../shared/data/kick/kick.toml RECORDINGS=../shared/data/kick/train.csv
    python benchmarks/networks_kick.py build/kick ../shared/data/kick/test.csv

The data are from PKUROBOT/Swimmer-Leg-Kick-Sensing (Wang, Shen, Zhao and Zhang, arXiv 2503.07312).
docs/training.md gives their limits. Any other bundle and recording with truth will do as well.
"""

import argparse
from pathlib import Path

import numpy as np

from neuromast import Fixes, Locator
from neuromast.recordings import load_runs
from neuromast_train.scoring import inside_ellipse, position_error

SETTLING_SECONDS = 4.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("recording", type=Path)
    args = parser.parse_args()
    locator, parts, truths = Locator(args.bundle), [], []
    for run in load_runs(args.recording, locator.rig):
        assert run.truth is not None
        fixes = locator.locate(run.samples)
        truth = run.truth[np.rint(fixes.time * locator.rig.sample_rate).astype(int)]
        truth[:, locator.rig.dimensions : 3] = 0
        scored = np.isfinite(truth[:, 0]) & (fixes.time >= SETTLING_SECONDS)
        parts.append(fixes[scored])
        truths.append(truth[scored])
    fixes, truth = Fixes.join(parts), np.concatenate(truths)
    errors, valid = 100 * position_error(fixes.position, truth), fixes.valid
    estimated = np.isfinite(errors)
    held = inside_ellipse(fixes.position[valid], fixes.covariance[valid], truth[valid])
    print(
        f"{fixes.method}: {len(fixes):,} fixes in {len(parts)} runs, {estimated.sum():,} estimates"
    )
    for name, some in (("every estimate", errors[estimated]), ("valid fixes", errors[valid])):
        print(f"{name}: mean error {some.mean():.2f} cm, median {np.median(some):.2f} cm")
    print(f"valid: {valid.mean():.1%}; their 95% ellipse holds the truth in {held.mean():.1%}")


if __name__ == "__main__":
    main()
