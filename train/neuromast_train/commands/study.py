"""`neuromast study`: the papers' experiments."""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

from neuromast.bundle import Bundle, load_rig_or_bundle
from neuromast.errors import NeuromastError
from neuromast.rig import Rig, load_preset
from neuromast_train.study import RECORD

AXES = ("x+y", "x|y", "x", "y", "rig")
TRIALS, QUICK_TRIALS, MOST_TRIALS = 30, 6, 1000
COMPARISON_ONLY = ("methods", "axes", "states", "tune", "trials", "set", "per_cell", "front_end")
TANK_ONLY = ("experiments", "folds")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        type=str.lower,
        choices=("data", "axes", "noise", "tank"),
        help="the methods of Bot 2021 against training data, sensor axes or noise; "
        "or the networks of Wolf 2019",
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a study there resumes")
    add("--rig", metavar="RIG", help="your own array (default: the paper's)")
    add("--quick", action="store_true", help="few states and small networks: minutes, not hours")
    add("--seed", type=int, default=0, help="of the states, the noise and the networks")
    add("--workers", type=int, metavar="N", help="local processes (default: one per core)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")
    lists: dict[str, Any] = {"type": _listed, "action": "extend", "default": []}
    add = parser.add_argument_group("tank only").add_argument
    add("--experiments", metavar="A,B", help="some of comparison, paths, noise, sweep", **lists)
    add("--folds", type=int, metavar="N", help="only the first N of the five")
    add = parser.add_argument_group("data, axes and noise only").add_argument
    add("--methods", metavar="qm,gn", help="default: all. Your own is FILE.py:CLASS", **lists)
    add("--axes", metavar="x+y,x", help=f"some of {', '.join(AXES)} (as built)", **lists)
    add("--states", type=Path, metavar="DIR", help="the authors' .mat files of source states")
    add("--tune", action="store_true", help="search the hyperparameters (default: appendix A)")
    add("--trials", type=int, metavar="N", help=f"of --tune ({TRIALS}; {QUICK_TRIALS} if quick)")
    add("--set", metavar="METHOD.NAME=VALUE", help="fix a hyperparameter", **lists)
    add("--per-cell", metavar="[METHOD=]N", help="test states per cell, or all", **lists)
    add(
        "--front-end",
        choices=("paper", "neuromast"),
        help="for every method (default: the paper's for its methods, ours for the rest)",
    )


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.seed < 2**32:
        raise NeuromastError(f"--seed must be from 0 to {2**32 - 1}, not {args.seed}")
    opened = load_rig_or_bundle(args.rig) if args.rig else None
    rig = opened.rig if isinstance(opened, Bundle) else opened
    for name in filter(vars(args).get, COMPARISON_ONLY if args.name == "tank" else TANK_ONLY):
        raise NeuromastError(
            f"--{name.replace('_', '-')} is no option of `study {args.name}`; leave it out"
        )
    if args.name != "tank":
        _compare(args, rig or load_preset("dipole"))
        return 0
    if (args.output / RECORD).exists():
        raise NeuromastError(f"{args.output}: holds another study; choose another folder")
    from neuromast_train.study.tank import run_tank_study

    run_tank_study(
        *(rig, args.output, args.quick, args.scheduler, args.workers, args.seed),
        *([name.lower() for name in args.experiments], args.folds),
    )
    return 0


def _compare(args: argparse.Namespace, rig: Rig) -> None:
    axes = [setting.lower() for setting in args.axes]
    for setting in set(axes) - set(AXES):
        raise NeuromastError(f"--axes: there is no setting {setting!r}; choose {', '.join(AXES)}")
    if args.trials is not None and not (args.tune and 1 <= args.trials <= MOST_TRIALS):
        raise NeuromastError(f"--trials goes with --tune, and must be from 1 to {MOST_TRIALS}")
    trials = (args.trials or (QUICK_TRIALS if args.quick else TRIALS)) * args.tune
    settings, per_cell = _settings(args.set), dict(map(_per_cell, args.per_cell))

    from neuromast_train.study.plan import Study, StudyPlan
    from neuromast_train.study.run import run_study

    study = Study(
        *(args.name, rig, args.methods, axes, args.states, args.quick, trials, args.seed),
        *(args.front_end, settings, per_cell),
    )
    plan = StudyPlan(study)
    for reason, entries in plan.left_out.items():
        print(f"left out {', '.join(entries)}: {reason}", file=sys.stderr)
    scores = run_study(plan, args.output, args.scheduler, args.workers)
    print(f"{'method':<12} {'condition':<12} {'states':>7}   m² within 1, 3, 5 and 9 cm")
    for each in scores:
        areas = "  ".join(f"{area:.3f}" for area in each.position.areas())
        print(
            f"{each.method:<12} {each.condition.label:<12} {len(each.position.states):>7}   {areas}"
        )
    print(f"wrote {args.output / 'results.csv'} and {args.output / 'report.html'}", file=sys.stderr)


def _listed(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()] or [text]


def _settings(texts: list[str]) -> dict[str, dict[str, float]]:
    settings: dict[str, dict[str, float]] = {}
    for text in texts:
        try:
            key, value = text.split("=")
            method, name = key.split(".")
            settings.setdefault(method or key, {})[name] = float(value)
        except ValueError:
            raise NeuromastError(f"--set {text}: write it as in knn.neighbours=3") from None
    return settings


def _per_cell(text: str) -> tuple[str, float]:
    method, _, count = text.rpartition("=")
    if count != "all" and not (count.isdecimal() and int(count)):
        raise NeuromastError(f"--per-cell {text}: write it as in 10, lsq=5 or cwt=all")
    return method, math.inf if count == "all" else float(count)
