"""NumPy's .npz and .npy. `numpy.load` would hold each array whole, so we stream them."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import BLOCK_VALUES
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.formats.spool import Spool, Take, by_column
from neuromast.recordings.formats.variable_search import read_variables
from neuromast.recordings.formats.variables import Variable, by_field, squeezed
from neuromast.recordings.grid import Readings
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Readings]:
    with reading_as(file, "a NumPy file"), ExitStack() as stack:
        members: dict[str, Callable[[], IO[bytes]]]
        if file.suffix.lower() == ".npy":
            members = {"array.npy": lambda: stack.enter_context(file.open("rb"))}
        else:
            archive = stack.enter_context(zipfile.ZipFile(file))
            members = {name: partial(archive.open, name) for name in archive.namelist()}
            # Opening a member costs more than reading a short one, so a small file is read once.
            if sum(entry.file_size for entry in archive.infolist()) < 8 * BLOCK_VALUES:
                members = {name: partial(io.BytesIO, archive.read(name)) for name in members}
        variables = [
            variable
            for name, opener in members.items()
            if name.endswith(".npy")
            for variable in _variables(file, name.removesuffix(".npy"), opener)
        ]
        yield from read_variables(file, schema, variables, progress)


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, (length, parts) in zip(names, by_column(tables, file.parent), strict=False):
            header = {"descr": "<f8", "fortran_order": False, "shape": (length,)}
            # A bare ZipInfo has a fixed date, so that the same samples give the same bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                member.writelines(part.tobytes() for part in parts)


def _chunks(take: Take, length: int) -> Iterator[Array]:
    return (take(min(BLOCK_VALUES, length - start)) for start in range(0, length, BLOCK_VALUES))


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = npy.read_magic(member) == (1, 0)
    size = member.read(2 if old else 4)
    return _parsed_header(old, size + member.read(min(int.from_bytes(size, "little"), 2**20)))


@lru_cache(maxsize=16)
def _parsed_header(old: bool, header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parsing takes longer than reading a short column, and most columns have the same header."""
    return (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(io.BytesIO(header))


def _variables(file: Path, name: str, opener: Callable[[], IO[bytes]]) -> list[Variable]:
    """The array, or each of its fields."""
    with opener() as member:
        stored, fortran, dtype = _header(member)
    shape = squeezed(stored)

    def start(field: str | None, axis: int, spool: Spool) -> Take:
        if dtype.hasobject:
            raise NeuromastError(f"{file}: {name!r} holds pickled objects; save it as float")
        member = opener()
        _header(member)

        def take(count: int) -> Array:
            values = np.frombuffer(member.read(count * dtype.itemsize), dtype, count)
            return values[field] if field else values

        if len(shape) < 2:
            return take
        length, width = shape[axis], shape[1 - axis]
        if axis == fortran:
            return lambda count: take(count * width).reshape(count, width)
        columns = [spool.park(_chunks(take, length)) for _ in range(width)]
        return lambda count: np.transpose([column(count) for column in columns])

    return by_field((name,), shape, dtype, start)
