"""`neuromast evaluate`: score methods on recordings with truth, and write a report."""

import argparse
import logging
import math
import sys
from pathlib import Path

from neuromast.cli.recordings import add_truth_argument, progress_bar
from neuromast.errors import NeuromastError
from neuromast.runtime import use_one_thread
from neuromast.writing import check_folder, replacing_folder
from neuromast_train.evaluation import outputs

SPACINGS = (0.09, 0.05, 0.03, 0.01)
SUMMARY = (
    *("valid_share", "median_error", "limit_median_error", "p95_error"),
    *("coverage", "wrong", "median_error_all", "mean_error_all"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG|BUNDLE", type=Path, help="a rig file or a bundle folder")
    add("recordings", metavar="RECORDING", type=Path, nargs="+", help="files, or folders of them")
    add_truth_argument(parser)
    add(
        "--method",
        action="append",
        default=[],
        help="one of ours, of the study's or FILE.py:CLASS, or `published` for the study's ten; "
        "may be repeated (default: `all`, the solvers and networks that apply)",
    )
    add("-o", "--output", type=Path, metavar="DIR", required=True, help="the report's folder")
    add("--skip", type=float, default=0.0, metavar="SECONDS", help="of each run, left unscored")
    add(
        "--spacing",
        type=float,
        choices=SPACINGS,
        default=0.03,
        help="the study's training set for the published methods that learn (default: 0.03)",
    )


def run(args: argparse.Namespace) -> int:
    use_one_thread()
    from neuromast.bundle import Bundle, load_rig_or_bundle
    from neuromast.recordings import find_recordings
    from neuromast_train.evaluation import own_velocity, results, tables
    from neuromast_train.evaluation.methods import choose_methods
    from neuromast_train.evaluation.run import evaluate
    from neuromast_train.mistakes import check_metres

    logging.basicConfig(format="neuromast: %(message)s")
    folder = args.output
    if not 0 <= args.skip < math.inf:
        raise NeuromastError(f"--skip must be 0 or more seconds, not {args.skip:g}")
    check_folder(folder, outputs.FILES)
    opened = load_rig_or_bundle(args.rig)
    rig = opened.rig if isinstance(opened, Bundle) else opened
    check_metres(rig)
    # The report's folder may be the recordings' own.
    ours = {(folder / name).resolve() for name in outputs.FILES}
    recordings = find_recordings(args.recordings, rig, args.truth, ignore=ours)
    names = [name.strip() for text in args.method for name in text.split(",")]
    lineup = choose_methods(opened, names, recordings, args.spacing, _say)
    with progress_bar([recording.file for recording in recordings]) as progress:
        evaluation = evaluate(rig, lineup, recordings, args.skip, progress)

    # Matplotlib and SciPy are loaded only now, so that the workers never held them.
    from neuromast_train.evaluation.findings import findings_of
    from neuromast_train.evaluation.report import write_report

    findings = findings_of(evaluation)
    with replacing_folder(folder, outputs.FILES) as draft:
        if evaluation.methods:
            results.write_results(evaluation, draft / outputs.RESULTS)
            results.write_recording_results(evaluation, draft / outputs.BY_RECORDING)
        if evaluation.own:
            results.write_own_results(evaluation, evaluation.own, draft / outputs.OWN_RESULTS)
        write_report(evaluation, findings, draft)
    if evaluation.methods:
        shown = SUMMARY + ("found_share", "ghosts") * evaluation.methods[0].several
        print(*tables.as_lines(tables.figure_table(evaluation, *shown, intervals=False)), sep="\n")
    for mistake in evaluation.mistakes:
        print(mistake)
    for finding in findings:
        print(f"{finding.method}: {finding.verdict}", *finding.advice, sep="\n  ")
    if own := evaluation.own:
        table = own_velocity.HEADER, [own.cells("all recordings")]
        print(*tables.as_lines(table), *own.advice(), sep="\n")
    _say(f"wrote {folder / outputs.REPORT}")
    for failure in evaluation.failures:
        _say(f"neuromast: left out {failure}")
    return 1 if evaluation.failures else 0


def _say(text: str) -> None:
    print(text, file=sys.stderr)
