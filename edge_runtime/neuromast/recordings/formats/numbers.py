"""A block of lines that holds nothing but plain numbers, read at once."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from neuromast.arrays import Array

ARROW_LINES = 2000 if find_spec("pyarrow") else np.inf
"""From this many lines Arrow repays its import. It is thrice as quick, but only hosts have it."""


def read_numbers(
    lines: list[str], separator: str, width: int, places: list[int], words: dict[int, Any]
) -> Array:
    """The columns at `places`. Raises ValueError unless every line has `width` cells.

    `words` has a function for each of those columns that holds text.
    """
    if words or separator == " " or len(lines) < ARROW_LINES:
        converters: Any = {place: len for place in range(width) if place not in places} | words
        delimiter = None if separator == " " else separator
        table = np.loadtxt(
            lines, float, None, delimiter, converters, ndmin=2, encoding=None, quotechar='"'
        )
        return table.reshape(len(table), width)[:, places]
    from pyarrow import csv, py_buffer

    types = {str(place): "float64" for place in places}
    read = csv.read_csv(
        py_buffer("\n".join(lines).encode()),
        csv.ReadOptions(use_threads=False, column_names=list(map(str, range(width)))),
        csv.ParseOptions(delimiter=separator),
        csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[""]),
    )
    return np.transpose([column.to_numpy() for column in read.columns])
