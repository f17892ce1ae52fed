"""`neuromast calibrate`: write a rig file that describes the sensors as they really are."""

import argparse
import sys
from pathlib import Path

from neuromast import load_rig
from neuromast.cli.recordings import add_truth_argument
from neuromast.recordings import Run, find_recordings, load_runs
from neuromast.writing import check_replaceable, write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG", type=Path, help="a rig file")
    add(
        "recordings",
        metavar="RECORDING",
        type=Path,
        nargs="+",
        help="quiet water (no truth columns), and a source at known places",
    )
    add_truth_argument(parser)
    add("-o", "--output", type=Path, metavar="FILE", help="(default: RIG-calibrated.toml)")


def run(args: argparse.Namespace) -> int:
    from neuromast_train.calibration import calibrate
    from neuromast_train.calibration.readings import is_quiet

    rig = load_rig(args.rig)
    output = args.output or args.rig.with_name(f"{args.rig.stem}-calibrated.toml")
    check_replaceable(output)
    runs: list[Run] = []
    for file in find_recordings(args.recordings, rig, args.truth):
        found = load_runs(file, rig)
        quiet = sum(map(is_quiet, found))
        print(f"{file}: {quiet} quiet run(s), {len(found) - quiet} with truth", file=sys.stderr)
        runs += found
    result = calibrate(rig, runs)
    write_text(output, result.text)
    for remark in result.remarks:
        print(remark)
    for sentence in result.undetermined:
        print(f"not determined: {sentence}")
    print(f"wrote {output}", file=sys.stderr)
    return 0
