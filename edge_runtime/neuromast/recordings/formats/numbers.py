"""Lines that hold nothing but plain numbers, read at once by a library."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from neuromast.arrays import Array

ARROW_CHARACTERS = 2**21 if find_spec("pyarrow") else np.inf
"""From this length Arrow repays its import, and from a 64th its call. Only hosts have it."""


def read_numbers(
    text: str, separator: str, width: int, places: list[int], words: dict[int, Callable]
) -> Array:
    """The columns at `places`. Raises ValueError unless every line has `width` cells.

    `words` has a function for each of those columns that holds text.
    """
    least = ARROW_CHARACTERS / (64 if "pyarrow" in sys.modules else 1)
    if separator == " " or len(text) < least:
        converters: Any = {place: len for place in range(width) if place not in places} | words
        lines, delimiter = text.split("\n"), separator.strip(" ") or None
        table = np.loadtxt(
            lines, float, None, delimiter, converters, ndmin=2, encoding=None, quotechar='"'
        )
        return table.reshape(len(table), width)[:, places]
    from pyarrow import csv, py_buffer

    types = {str(place): "string" if place in words else "float64" for place in places}
    read = csv.read_csv(
        py_buffer(text.encode()),
        csv.ReadOptions(use_threads=False, column_names=list(map(str, range(width)))),
        csv.ParseOptions(delimiter=separator),
        csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[""]),
    )
    columns = [
        list(map(words[place], column.to_pylist())) if place in words else column.to_numpy()
        for place, column in zip(places, read.columns, strict=True)
    ]
    return np.transpose(columns)
