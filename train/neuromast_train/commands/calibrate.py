"""`neuromast calibrate`: write a rig file that describes the array as it really is."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from neuromast import NeuromastError, load_rig
from neuromast.cli.recordings import add_truth_argument, progress_bar
from neuromast.recordings import find_recordings, load_runs
from neuromast.rig import parse_rig
from neuromast.runtime import use_one_thread
from neuromast.writing import check_replaceable, replacing, write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG", type=Path, help="a rig file")
    add(
        "recordings",
        metavar="RECORDING",
        type=Path,
        nargs="*",
        help="quiet water (no truth columns), a source at known places, and runs at known "
        "speeds (own_speed, or own_vx and so on)",
    )
    add_truth_argument(parser)
    add(
        "--background",
        metavar="FILE",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        help="the vehicle manoeuvring in open water with its thrusters on, and no source",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="the new rig (default: RIG-calibrated.toml). Its report goes beside it.",
    )


def run(args: argparse.Namespace) -> int:
    use_one_thread()
    from neuromast_train.calibration import Calibration, calibrate
    from neuromast_train.calibration.background import learn_background
    from neuromast_train.calibration.own_flow import calibrate_own_flow, is_under_way, speed_run
    from neuromast_train.calibration.report import listings, write_report
    from neuromast_train.calibration.rig_file import text_for
    from neuromast_train.calibration.shelf import Shelf
    from neuromast_train.calibration.sources import has_truth

    if not args.recordings and not args.background:
        raise NeuromastError("give recordings to calibrate on, or --background, or both")
    rig = load_rig(args.rig)
    output = args.output or args.rig.with_name(f"{args.rig.stem}-calibrated.toml")
    report = output.with_name(f"{output.stem}-report.html")
    check_replaceable(output, report)
    result, speed_runs = Calibration(rig), []
    if args.recordings:
        with tempfile.TemporaryDirectory() as folder:
            runs, names = Shelf(Path(folder)), []
            recordings = find_recordings(args.recordings, rig, args.truth)
            with progress_bar([recording.file for recording in recordings]) as progress:
                for number, file in enumerate(recordings):
                    found = load_runs(file, rig, one_source=True)
                    for k, run in enumerate(found, 1):
                        if run.own_velocity is not None and not has_truth(run):
                            speed_runs.append(speed_run(rig, run))
                            if is_under_way(run):
                                continue
                        runs.append(run)
                        names.append(f"{file}" + f", run {k}" * (len(found) > 1))
                    progress(number, 1.0)
            if names:
                result = calibrate(rig, runs, names, partial(print, file=sys.stderr))
    if any(run.velocities.any() for run in speed_runs) and not result.failure:
        result.rig, remarks = calibrate_own_flow(result.rig, speed_runs)
        result.remarks += remarks
    if args.background and not result.failure:
        files = find_recordings(args.background, rig, None)
        learnt = learn_background(
            result.rig, [run for f in files for run in load_runs(f, result.rig)]
        )
        result.rig = parse_rig(learnt.text, rig.origin)
        result.remarks += learnt.remarks
    for title, header, rows in listings(rig, result):
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))
        print(title, *lines, sep="\n  ", end="\n\n")
    for remark in result.remarks:
        print(remark)
    for sentence in result.undetermined:
        print(f"not determined: {sentence}")
    if result.failure:
        if output.exists():
            # The earlier rig stays, and so does the report that describes it.
            report = output.with_name(f"{output.stem}-refused.html")
        write_report(rig, result, report)
        raise NeuromastError(f"{output}: not written, because {result.failure}. See {report}")
    if result.text == rig.text:
        print("the recordings give no reason to change the rig")
    with replacing(output) as draft:
        write_text(draft, text_for(result.rig, output))
        write_report(rig, result, report)
    print(f"wrote {output} and {report}", file=sys.stderr)
    return 0
