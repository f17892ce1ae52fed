"""Fixes as a file: JSON lines, or a table for a spreadsheet."""

import csv
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from neuromast.outputs.result import Result
from neuromast.recordings.formats.cells import as_text
from neuromast.writing import replacing

SEPARATORS = {".csv": ",", ".tsv": "\t"}
_COVARIANCES = {f"cov_{'xyz'[i]}{'xyz'[j]}": (i, j) for i in range(3) for j in range(i, 3)}
COLUMNS = (
    *("time", "valid", "reason", "method", "x", "y", "z", "azimuth", *_COVARIANCES),
    *("strength", "frequency", "snr", "left_out", "run"),
)


@contextmanager
def fix_writer(file: Path | None) -> Iterator[Callable[[Result], object]]:
    """A function that writes fixes to `file`, in the form that its suffix names, or to stdout."""
    if file is None:
        yield lambda result: sys.stdout.write("".join(result.lines))
        sys.stdout.flush()
        return
    target = nullcontext(file) if file.is_char_device() or file.is_fifo() else replacing(file)
    with target as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        if separator := SEPARATORS.get(file.suffix.lower()):
            table = csv.writer(stream, delimiter=separator, lineterminator="\n")
            table.writerow(COLUMNS)
            yield lambda result: table.writerows(map(_row, result.records))
        else:
            yield lambda result: stream.write("".join(result.lines))


def _row(record: dict[str, Any]) -> list[Any]:
    covariance = record["covariance"]
    cells = record | {
        name: covariance and covariance[i][j] for name, (i, j) in _COVARIANCES.items()
    }
    cells["valid"] = "true" if record["valid"] else "false"
    cells["left_out"] = as_text(" ".join(map(":".join, record["left_out"].items())))
    return [cells[name] for name in COLUMNS]
