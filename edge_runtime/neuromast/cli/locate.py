"""`neuromast locate`: fixes from recordings."""

import argparse
import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from neuromast.cli import Once
from neuromast.cli.recordings import add_truth_argument, progress_bar
from neuromast.errors import NeuromastError
from neuromast.runtime import use_one_thread
from neuromast.writing import check_replaceable, replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG|BUNDLE", type=Path, help="a rig file or a bundle folder")
    add("recordings", metavar="RECORDING", type=Path, nargs="+", help="files, or folders of them")
    add_truth_argument(parser)
    add(
        "--method",
        action=Once,
        help="mle, qm, track, or a network in the bundle (default: the bundle's best)",
    )
    add("-o", "--output", type=Path, metavar="FILE", help="write .csv, .tsv or JSON lines there")
    add("--plot", type=Path, metavar="FILE", help="draw the array, the fixes and the truth")


def run(args: argparse.Namespace) -> int:
    use_one_thread()
    from neuromast.locator import Locator
    from neuromast.outputs.files import fix_writer
    from neuromast.recordings import find_recordings
    from neuromast.runtime.replay import Tally, replay

    logging.basicConfig(format="neuromast: %(message)s")
    locator = Locator(args.rig, args.method)
    plot = _load_plot(args) if args.plot else None
    ours = [args.output.resolve()] if args.output else []
    recordings = find_recordings(
        args.recordings, locator.rig, args.truth, need_truth=False, ignore=ours
    )
    files = [recording.file for recording in recordings]
    several = len(args.recordings) > 1 or args.recordings[0].is_dir()
    tally = Tally(locator.rig, keep=bool(plot))
    # A progress bar would be mixed up with fixes that are printed on the same terminal.
    scrolling = args.output is None and sys.stdout.isatty()
    with (
        fix_writer(args.output, several, sheet=bool(args.truth)) as writer,
        progress_bar(files, False if scrolling else None) as progress,
    ):
        for number, recording in enumerate(recordings):
            for replayed in replay(locator, recording, partial(progress, number)):
                writer.write(replayed, recording.file)
                tally.add(replayed)
        if plot and tally.total:
            with replacing(args.plot) as draft:
                plot(locator.rig, *tally.kept(), draft)
    print(tally.summary(), file=sys.stderr)
    return 0


def _load_plot(args: argparse.Namespace) -> Callable[..., None]:
    from importlib import metadata

    if args.plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise NeuromastError(f"--plot {args.plot}: give a name that ends in .png, .svg or .pdf")
    # The fixes may go to a pipe or a device, which is no file to replace.
    alike = args.output and args.output.resolve() == args.plot.resolve()
    check_replaceable(args.plot, *[args.output] if alike else ())
    return metadata.entry_points(group="neuromast.plots")["fixes"].load()
