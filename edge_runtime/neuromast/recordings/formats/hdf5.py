"""HDF5, which is also what MATLAB's -v7.3 writes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from neuromast.recordings import timing
from neuromast.recordings.columns import natural_order
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.formats.spool import Spool, Take
from neuromast.recordings.formats.variable_search import read_variables
from neuromast.recordings.formats.variables import Variable, by_field, sliced, squeezed
from neuromast.recordings.grid import Readings
from neuromast.recordings.schema import Schema

MAX_REFERENCES = 10_000


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Readings]:
    with reading_as(file, "HDF5"), h5py.File(file) as root:
        yield from read_variables(file, schema, list_variables(root)[0], progress)


def list_variables(root: h5py.File) -> tuple[list[Variable], dict[str, str]]:
    """The datasets and attributes, and the class of each MATLAB object, which cannot be read."""
    variables: list[Variable] = []
    objects: dict[str, str] = {}
    seen = set()

    def visit(path: tuple[str, ...], item: Any) -> None:
        kind = np.bytes_(item.attrs.get("MATLAB_class", b"")).decode()
        if "MATLAB_object_decode" in item.attrs:
            objects[".".join(path)] = kind
        elif isinstance(item, h5py.Group) and item.id not in seen:
            seen.add(item.id)
            variables.extend(_attributes(path, item))
            for name in sorted(item, key=natural_order):
                # A link may lead nowhere, or into another file.
                link = item.get(name, getlink=True)
                if isinstance(link, h5py.HardLink) and not name.startswith("#"):
                    visit((*path, name), item[name])
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            if kind == "char":
                variables.append(Variable.of(path, _characters(item)))
            elif not h5py.check_ref_dtype(item.dtype):
                variables.extend(_dataset(path, item))
            elif 0 < item.size <= MAX_REFERENCES:
                cells = [root[reference] for reference in item[()].ravel()]
                if all(cell.attrs.get("MATLAB_class") == b"char" for cell in cells):
                    variables.append(Variable.of(path, [_characters(cell)[0] for cell in cells]))
                elif item.id not in seen:
                    seen.add(item.id)
                    for number, cell in enumerate(cells, 1):
                        # A struct array has a cell per field, where MATLAB writes s(2).x.
                        k = len(path) - (kind != "cell")
                        visit((*path[:k], str(number), *path[k:]), cell)

    visit((), root)
    return variables, objects


def _characters(item: h5py.Dataset) -> list[str]:
    if "MATLAB_empty" in item.attrs:
        return [""]
    return ["".join(map(chr, row)) for row in np.atleast_2d(item[()]).T.tolist()]


def _attributes(path: tuple[str, ...], item: Any) -> Iterator[Variable]:
    for name in item.attrs:
        if not name.startswith("MATLAB_"):
            value = np.asarray(item.attrs[name])
            if value.dtype.kind == "O" and all(isinstance(text, str) for text in value.flat):
                value = value.astype(str)
            if value.dtype.kind in "US" and value.size == 1 and timing.is_rate_name(name):
                stated = timing.title_rates([f"{name} = {value.astype(str).item()}"])
                name, value = "fs", np.asarray(next((rates[0] for _, rates in stated), 0.0))
            if value.dtype.kind in "fiuUS" and value.size:
                yield Variable.of((*path, name), value)


def _dataset(path: tuple[str, ...], item: h5py.Dataset) -> Iterator[Variable]:
    def start(field: str | None, axis: int, spool: Spool) -> Take:
        take = sliced(item, axis)
        return (lambda count: take(count)[field]) if field else take

    dtype = np.dtype("S") if h5py.check_string_dtype(item.dtype) else item.dtype
    if dtype.names == ("real", "imag"):
        dtype = np.dtype(complex)
    yield from by_field(path, squeezed(item.shape), dtype, start)
    for attribute in _attributes(path, item):
        # A matrix's own list of names belongs beside it.
        if attribute.shape:
            attribute.path = (*path[:-1], f"{path[-1]}.{attribute.path[-1]}")
        yield attribute
