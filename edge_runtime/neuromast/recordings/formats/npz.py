"""NumPy's .npz: an array per column. `numpy.load` would hold each one whole, so we stream them."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.clock import check_rate
from neuromast.recordings.columns import BLOCK_VALUES, Layout, Names, Rows
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.formats.vectors import RATE_NAMES, Spool, Vector, length_of, read_rows
from neuromast.rig import Rig


def read(file: Path, rig: Rig, progress: Progress) -> Iterator[Rows]:
    with reading_as(file, "NPZ"), zipfile.ZipFile(file) as archive:
        members = archive.namelist()
        names = [member.removesuffix(".npy") for member in members]
        layout = Layout(names, rig, file)

        def vector(place: int) -> Vector:
            return _vector(file, names[place], archive.open(members[place]))

        for place in Names(names).find(*RATE_NAMES):
            check_rate(file, rig, float(vector(place).take(1)[0]))
        yield from read_rows(file, layout, [vector(place) for place in layout.places], progress)


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    with Spool(file.parent) as spool, zipfile.ZipFile(file, "w") as archive:
        spool.add_tables(tables)
        for column, name in enumerate(names):
            vector = spool.vector(column)
            header = {"descr": "<f8", "fortran_order": False, "shape": (vector.length,)}
            # A bare ZipInfo has a fixed date, so that the same samples give the same bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                for start in range(0, vector.length, BLOCK_VALUES):
                    member.write(vector.take(min(BLOCK_VALUES, vector.length - start)).tobytes())


def _vector(file: Path, name: str, member: IO[bytes]) -> Vector:
    old = npy.read_magic(member) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(member)
    if dtype.hasobject:
        raise NeuromastError(f"{file}: {name!r} holds pickled objects; save it as float")
    return Vector(
        length_of(file, name, shape),
        lambda count: np.frombuffer(member.read(count * dtype.itemsize), dtype, count),
    )
