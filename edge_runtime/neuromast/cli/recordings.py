"""What the commands share that read recordings: `--truth`, and a progress bar."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from neuromast.cli import Once

PROGRESS_BYTES = 20_000_000
PROGRESS_FILES = 20
"""A job below both of these sizes ends too soon to need a progress bar."""


def add_truth_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--truth",
        action=Once,
        type=Path,
        metavar="SHEET",
        help="a table with the columns file, source_x and source_y, and optionally time",
    )


@contextmanager
def progress_bar(
    files: Sequence[Path], wanted: bool | None = None
) -> Iterator[Callable[[int, float], None]]:
    """A function that is told a file's place in the list, and the share of it that is done.

    Unless `wanted` decides, only a large job shows a bar.
    """
    sizes = [max(file.stat().st_size, 1) for file in files]
    large = sum(sizes) >= PROGRESS_BYTES or len(files) >= PROGRESS_FILES
    if not (large if wanted is None else wanted):
        yield lambda number, share: None
        return
    starts, total = [0, *accumulate(sizes)], sum(sizes)
    title = files[0].name if len(files) == 1 else f"{len(files):,} recordings"
    if not sys.stderr.isatty():
        # A log gets one line, and no bar.
        print(f"reading {title}", file=sys.stderr)
        yield lambda number, share: None
        return
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc=title, total=total, bar_format=layout, mininterval=0.2, miniters=1) as bar:

        def advance(number: int, share: float) -> None:
            bar.update(starts[number] + round(min(share, 1.0) * sizes[number]) - bar.n)

        yield advance
