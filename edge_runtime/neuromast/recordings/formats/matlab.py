"""MATLAB's .mat: a variable per column, or a struct with a field per column."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.clock import check_rate
from neuromast.recordings.columns import Layout, Names, Rows
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.formats.vectors import (
    RATE_NAMES,
    Spool,
    Vector,
    as_numbers,
    length_of,
    read_rows,
)
from neuromast.rig import Rig

HDF5_MAJOR = 2


def read(file: Path, rig: Rig, progress: Progress) -> Iterator[Rows]:
    with reading_as(file, "a MATLAB file"):
        hdf5 = scipy.io.matlab.matfile_version(file, appendmat=False)[0] == HDF5_MAJOR
        yield from (_read_hdf5 if hdf5 else _read_classic)(file, rig, progress)


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    for name in names:
        if not re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII):
            raise NeuromastError(
                f"{rig.origin}: MATLAB allows no variable {name!r}; write another format"
            )
    with Spool(file.parent) as spool, file.open("wb") as stream:
        spool.add_tables(tables)
        for column, name in enumerate(names):
            vector = spool.vector(column)
            scipy.io.savemat(stream, {name: vector.take(vector.length)}, oned_as="column")


def _rows(
    file: Path, rig: Rig, names: list[str], vector: Callable[[int], Vector], progress: Progress
) -> Iterator[Rows]:
    layout = Layout(names, rig, file)
    for place in Names(names).find(*RATE_NAMES):
        check_rate(file, rig, float(vector(place).take(1)[0]))
    return read_rows(file, layout, [vector(place) for place in layout.places], progress)


def _read_classic(file: Path, rig: Rig, progress: Progress) -> Iterator[Rows]:
    """SciPy reads a variable whole, so each goes to disk before the next is read."""

    @lru_cache(maxsize=1)
    def variable(name: str) -> Any:
        return scipy.io.loadmat(file, variable_names=[name], simplify_cells=True)[name]

    listing = scipy.io.whosmat(file)
    paths: list[tuple[str, str | None]] = [(name, None) for name, _, _ in listing]
    for name, shape, kind in listing:
        if kind == "struct" and shape == (1, 1):
            paths += [(name, field) for field in variable(name)]
    names = [field or name for name, field in paths]

    with Spool() as spool:

        def vector(place: int) -> Vector:
            name, field = paths[place]
            values = np.asarray(variable(name)[field] if field else variable(name))
            length_of(file, names[place], values.shape)
            spool.add(place, as_numbers(file, names[place], values.ravel()))
            return spool.vector(place)

        rows = _rows(file, rig, names, vector, progress)
        variable.cache_clear()
        yield from rows


def _read_hdf5(file: Path, rig: Rig, progress: Progress) -> Iterator[Rows]:
    import h5py

    with h5py.File(file) as root:
        structs = [v for k, v in root.items() if isinstance(v, h5py.Group) and k[0] != "#"]
        found = [item for group in (root, *structs) for item in group.items()]
        found = [(name, data) for name, data in found if isinstance(data, h5py.Dataset)]

        def vector(place: int) -> Vector:
            (name, data), start = found[place], 0

            def take(count: int) -> Array:
                nonlocal start
                start += count
                rows = slice(start - count, start)
                return np.ravel(data[tuple(rows if size > 1 else 0 for size in data.shape)])

            return Vector(length_of(file, name, data.shape), take)

        yield from _rows(file, rig, [name for name, _ in found], vector, progress)
