"""MATLAB's .mat: vectors or a matrix, as variables or inside structs and cells."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy.io.matlab import MatlabOpaque, matfile_version, varmats_from_mat

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import listed
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.formats.spool import Spool, Take, by_column
from neuromast.recordings.formats.variable_search import read_variables
from neuromast.recordings.formats.variables import Variable, sliced, squeezed
from neuromast.recordings.grid import Readings
from neuromast.recordings.matching import ColumnsNotFound
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

HDF5_MAJOR = 2
MAX_ELEMENTS = 10_000
"""A longer cell or struct array is not searched."""
_NUMERIC = re.compile(r"double|single|u?int\d+")


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Readings]:
    objects: dict[str, str] = {}
    with reading_as(file, "a MATLAB file"):
        try:
            if matfile_version(file, appendmat=False)[0] == HDF5_MAJOR:
                import h5py

                from neuromast.recordings.formats.hdf5 import list_variables

                with h5py.File(file) as root:
                    variables, objects = list_variables(root)
                    yield from read_variables(file, schema, variables, progress)
            else:
                yield from read_variables(file, schema, _classic(file, objects), progress)
        except ColumnsNotFound:
            if tables := [name for name, kind in objects.items() if kind.endswith("table")]:
                name = tables[0] if tables[0].isidentifier() else "T"
                table = name if objects[tables[0]] == "table" else f"timetable2table({name})"
                raise NeuromastError(
                    f"{file}: keeps its data in the {objects[tables[0]]} {listed(tables)}, which "
                    f"only MATLAB can read; there, run writetable({table}, 'data.csv') and give "
                    "that file"
                ) from None
            raise


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    for name in names:
        if not re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII):
            raise NeuromastError(
                f"{rig.origin}: MATLAB allows no variable {name!r}; write another format"
            )
    with file.open("wb") as stream:
        for name, (_, parts) in zip(names, by_column(tables, file.parent), strict=False):
            scipy.io.savemat(stream, {name: np.concatenate(list(parts))}, oned_as="column")


def _classic(file: Path, objects: dict[str, str]) -> list[Variable]:
    """The variables of a file of version 7 or older. Its objects are entered in `objects`."""
    try:
        listing = scipy.io.whosmat(file)
    except TypeError:
        # SciPy cannot list a file with an object in it, but it can take one apart.
        with file.open("rb") as stream:
            parts = [part for name, part in varmats_from_mat(stream) if name]
        loaded = (item for part in parts for item in _load(part).items())
        return [v for name, value in loaded for v in _flattened((name,), value, objects)]

    @lru_cache(maxsize=1)
    def load(name: str) -> Any:
        return _load(file, [name])[name]

    def start(name: str, axis: int, spool: Spool) -> Take:
        # SciPy reads a variable whole, so each vector goes to disk before the next is read.
        values = load(name)
        if np.iscomplexobj(values):
            raise NeuromastError(f"{file}: {name!r} holds {values.dtype}; save real numbers")
        return spool.park([values.ravel()]) if min(values.shape) == 1 else sliced(values, axis)

    variables = []
    for name, shape, kind in listing:
        if _NUMERIC.fullmatch(kind) and not name.startswith("__"):
            variables += [Variable((name,), squeezed(shape), np.dtype(float), partial(start, name))]
        elif kind in ("struct", "cell", "char", "logical"):
            variables += _flattened((name,), load(name), objects)
    return variables


def _load(source: Any, names: list[str] | None = None) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        found = scipy.io.loadmat(source, variable_names=names, appendmat=False)
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _flattened(path: tuple[str, ...], value: Any, objects: dict[str, str]) -> Iterator[Variable]:
    """The arrays inside a value, named as `ps0.a`, or as `sensor.2.x` for `sensor(2).x`."""
    if isinstance(value, MatlabOpaque):
        texts = [item for item in value.flat[0].tolist() if isinstance(item, bytes | str)]
        *names, _, kind = (text.decode() if isinstance(text, bytes) else text for text in texts)
        objects["".join(names) or ".".join(path)] = kind
    elif type(value) is not np.ndarray or not value.size:
        return
    elif not value.dtype.hasobject:
        yield Variable.of(path, value)
    elif all(isinstance(cell, np.ndarray) and cell.dtype.kind == "U" for cell in value.flat):
        yield Variable.of(path, ["".join(cell.flat) for cell in value.flat])
    elif value.size <= MAX_ELEMENTS:
        for number, element in enumerate(value.ravel("F"), 1):
            inner = (*path, str(number)) if value.size > 1 else path
            if not value.dtype.names:
                yield from _flattened(inner, element, objects)
            for field in value.dtype.names or ():
                yield from _flattened((*inner, field), element[field], objects)
