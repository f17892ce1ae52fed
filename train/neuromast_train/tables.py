"""The one writer of result tables."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from neuromast.recordings.formats.cells import as_text
from neuromast.writing import replacing


def write_csv(file: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """The first row's keys are the header. None is an empty cell, and text stays text."""
    with (
        replacing(file) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as stream,
    ):
        table = csv.writer(stream, lineterminator="\n")
        table.writerows(rows[:1])
        table.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    return as_text(value) if isinstance(value, str) else value
