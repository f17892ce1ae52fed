"""`neuromast locate`: fixes from a recording."""

import argparse
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from neuromast.cli import Once
from neuromast.errors import NeuromastError
from neuromast.runtime import use_one_thread
from neuromast.writing import check_replaceable, replacing

PROGRESS_BYTES = 20_000_000
"""A smaller file is done before a bar could be read."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG|BUNDLE", type=Path, help="a rig file or a bundle folder")
    add("recording", type=Path, help="a .csv, .tsv, .npz, .mat, .tdms or .mcap file")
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
    from neuromast.runtime.replay import Score, replay

    logging.basicConfig(format="neuromast: %(message)s")
    locator = Locator(args.rig, args.method)
    plot = _load_plot(args) if args.plot else None
    score = Score(locator.rig, keep=bool(plot))
    with fix_writer(args.output) as write, _progress(args) as progress:
        for result in replay(locator, args.recording, progress):
            write(result)
            score.add(result)
    print(score.summary(), file=sys.stderr)
    if plot and score.total:
        with replacing(args.plot) as draft:
            plot(locator.rig, *score.kept(), draft)
    return 0


def _load_plot(args: argparse.Namespace) -> Callable[..., None]:
    from importlib import metadata

    if args.plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise NeuromastError(f"--plot {args.plot}: give a name that ends in .png, .svg or .pdf")
    check_replaceable(args.plot)
    return metadata.entry_points(group="neuromast.plots")["fixes"].load()


@contextmanager
def _progress(args: argparse.Namespace) -> Iterator[Callable[[float], None]]:
    large = args.recording.is_file() and args.recording.stat().st_size >= PROGRESS_BYTES
    # Fixes that scroll by on the terminal are progress enough.
    if not large or (args.output is None and sys.stdout.isatty()):
        yield lambda share: None
        return
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    pause = 0.2 if sys.stderr.isatty() else 2.0
    with tqdm(desc=args.recording.name, total=1.0, bar_format=layout, mininterval=pause) as bar:
        yield lambda share: bar.update(min(share, 1.0) - bar.n)
