"""Fixes as a file: JSON lines, or a table for a spreadsheet."""

import csv
import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TextIO

from neuromast.outputs.result import Replayed
from neuromast.recordings.formats.cells import as_text
from neuromast.recordings.pieces import Piece
from neuromast.recordings.run import TRUTH_COLUMNS
from neuromast.writing import replacing

SEPARATORS = {".csv": ",", ".tsv": "\t"}
_COVARIANCES = {f"cov_{'xyz'[i]}{'xyz'[j]}": (i, j) for i in range(3) for j in range(i, 3)}
_OWN_VELOCITY = ("own_vx", "own_vy", "own_vz")
COLUMNS = (
    *("time", "valid", "reason", "method", "x", "y", "z", "azimuth", *_COVARIANCES),
    *("strength", "frequency", "snr", "left_out", "run", "signed", "position_time"),
    *("source", "other_sources", *_OWN_VELOCITY, *(f"own_{name}" for name in _COVARIANCES)),
)
TRUTH = (*TRUTH_COLUMNS, "error")


class FixWriter:
    """Writes JSON lines or, with a separator, a table."""

    def __init__(self, stream: TextIO, separator: str | None, several: bool, sheet: bool) -> None:
        """Fixes from `several` recordings name theirs. With a `sheet`, JSON has the truth too."""
        self._stream, self._several, self._sheet = stream, several, sheet
        self._table = separator and csv.writer(stream, delimiter=separator, lineterminator="\n")
        self._columns: tuple[str, ...] = ()

    def write(self, replayed: Replayed, recording: Path) -> None:
        result = replayed.result
        if not self._table:
            if not (self._several or self._sheet):
                self._stream.write("".join(result.lines))
                return
            records = self._records(replayed, recording, self._sheet)
            self._stream.write("".join(json.dumps(record) + "\n" for record in records))
            return
        if not self._columns:
            own = isinstance(result.event, Piece) and result.event.truth is not None
            truth = own or self._several or self._sheet
            self._columns = (*COLUMNS, *("file",) * self._several, *TRUTH * truth)
            self._table.writerow(self._columns)
        records = self._records(replayed, recording, "error" in self._columns)
        self._table.writerows(map(self._row, records))

    def _records(self, replayed: Replayed, recording: Path, truth: bool) -> list[dict[str, Any]]:
        records = replayed.result.records
        rows = zip(records, replayed.truth.tolist(), replayed.error.tolist(), strict=True)
        for record, place, error in rows:
            if self._several:
                record["file"] = str(recording)
            if truth:
                values = (*place, error if record["valid"] else math.nan)
                record.update(
                    zip(TRUTH, (v if math.isfinite(v) else None for v in values), strict=True)
                )
        return records

    def _row(self, record: dict[str, Any]) -> list[Any]:
        cells = {"source": 0, "other_sources": 0} | record
        cells |= zip(_OWN_VELOCITY, record["own_velocity"] or [None] * 3, strict=True)
        for prefix in ("", "own_"):
            matrix = record[prefix + "covariance"]
            cells |= {
                prefix + name: matrix and matrix[i][j] for name, (i, j) in _COVARIANCES.items()
            }
        cells |= {name: "true" if record[name] else "false" for name in ("valid", "signed")}
        cells["left_out"] = as_text(" ".join(map(":".join, record["left_out"].items())))
        cells["file"] = as_text(record.get("file", ""))
        return [cells[name] for name in self._columns]


@contextmanager
def fix_writer(file: Path | None, several: bool, sheet: bool) -> Iterator[FixWriter]:
    """Fixes go to `file`, in the form that its suffix names, or to standard output."""
    if file is None:
        yield FixWriter(sys.stdout, None, several, sheet)
        sys.stdout.flush()
        return
    target = nullcontext(file) if file.is_char_device() or file.is_fifo() else replacing(file)
    with target as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        yield FixWriter(stream, SEPARATORS.get(file.suffix.lower()), several, sheet)
