"""Excel and OpenDocument workbooks. A sheet is read as the text table that it would be saved as.

Where several sheets each hold a table, each is a run.
"""

import logging
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineSheet, CalamineWorkbook

from neuromast.errors import NeuromastError
from neuromast.recordings.columns import BLOCK_VALUES
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.formats.text_table import read_table
from neuromast.recordings.grid import Readings
from neuromast.recordings.matching import ColumnsNotFound
from neuromast.recordings.schema import Schema

_ONE_CELL = str.maketrans('\t\r\n"', "   '")
log = logging.getLogger(__name__)


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Readings]:
    refusals: list[tuple[int, ColumnsNotFound]] = []
    runs = 0
    with reading_as(file, "a workbook"), CalamineWorkbook.from_path(file) as book:
        names = book.sheet_names
        for number, name in enumerate(names):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            if not sheet.height:
                continue
            place = Path(f"{file}, sheet {name!r}") if len(names) > 1 else file
            blocks = _blocks(
                sheet, lambda share, done=number: progress((done + share) / len(names))
            )
            tables = read_table(place, schema, blocks)
            try:
                first = next(tables)
            except ColumnsNotFound as refusal:
                refusals.append((sheet.height, refusal))
                continue
            for rows in chain([first], tables):
                if rows.run is None and schema.sampled:
                    rows.run = np.full(len(rows.samples), float(runs))
                yield rows
            runs += 1
    if not runs and not refusals:
        raise NeuromastError(f"{file}: is empty; give a table with rows")
    if not runs:
        raise max(refusals, key=lambda pair: pair[0])[1]
    for height, reason in refusals:
        if schema.sampled and height > max(schema.rig.window_samples, 100):
            log.warning("skipped %s", reason)


def _blocks(sheet: CalamineSheet, progress: Callable[..., None]) -> Iterator[str]:
    rows, step, done = sheet.iter_rows(), max(1024, BLOCK_VALUES // 4 // sheet.width), 0
    while block := list(islice(rows, step)):
        yield "\n".join("\t".join(map(_text, row)) for row in block)
        done += len(block)
        progress(done / sheet.height)


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        return repr(cell.total_seconds())
    if type(cell) is date:
        return f"{cell} 00:00:00"
    return str(cell).translate(_ONE_CELL)
