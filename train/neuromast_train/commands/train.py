"""`neuromast train`: train a network on recordings, or on the simulator."""

import argparse
import sys
from pathlib import Path

from neuromast.bundle import Bundle, load_rig_or_bundle
from neuromast.cli.recordings import add_truth_argument
from neuromast.errors import NeuromastError
from neuromast.methods.registry import NETWORKS
from neuromast.recordings import find_recordings

MOST_EFFORT = 20.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rig", type=Path, help="the rig file")
    parser.add_argument(
        "recordings", type=Path, nargs="*", help="recordings with truth; none uses the simulator"
    )
    add_truth_argument(parser)
    parser.add_argument(
        "--model",
        type=str.lower,
        choices=NETWORKS,
        help="default: lstm for a moving source, mlp for a vibrating one",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="the model's folder")
    parser.add_argument("--start", type=Path, metavar="DIR", help="a trained model to go on from")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same model")
    parser.add_argument(
        "--effort",
        type=float,
        default=1.0,
        help="scales the training steps and the simulated data: 0.05 for a trial, up to 20",
    )
    parser.add_argument(
        "--recipe",
        type=str.lower,
        choices=("causal", "paper"),
        default="causal",
        help="paper: the baseline of Wolf 2019, which looks ahead and so cannot be exported",
    )


def run(args: argparse.Namespace) -> int:
    if not 0 < args.effort <= MOST_EFFORT:
        raise NeuromastError(f"--effort must be above 0 and at most {MOST_EFFORT:g}")
    if not 0 <= args.seed < 2**32:
        raise NeuromastError(f"--seed must be from 0 to {2**32 - 1}")
    if args.recipe == "paper" and args.start:
        raise NeuromastError("the paper's recipes train from scratch; drop --start or --recipe")
    opened = load_rig_or_bundle(args.rig)
    rig = opened.rig if isinstance(opened, Bundle) else opened
    recordings = find_recordings(args.recordings, rig, args.truth)

    from neuromast_train.baselines.wolf_training import train_paper_recipe
    from neuromast_train.networks import train_network
    from neuromast_train.networks.report import summary
    from neuromast_train.networks.store import REPORT

    name = args.model or rig.source.networks[0]
    job = rig, name, args.output, recordings, args.seed
    if args.recipe == "paper":
        description = train_paper_recipe(*job, effort=args.effort, progress=True)
    else:
        try:
            trained = train_network(*job, effort=args.effort, start=args.start, progress=True)
        except KeyboardInterrupt:
            print("\nThe same command resumes this training.", file=sys.stderr)
            raise
        description = trained.description
    print(*summary(description), f"Plots: {args.output / REPORT}", sep="\n")
    return 0
