"""Find the tables among a file's variables.

A table is some vectors, or one matrix. Where several groups each hold a table, each is a run.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.recordings.clock import rate_agrees
from neuromast.recordings.columns import listed
from neuromast.recordings.formats import Progress
from neuromast.recordings.formats.spool import Spool
from neuromast.recordings.formats.variable_table import VariableTable
from neuromast.recordings.formats.variables import NUMBERS, Reader, Variable
from neuromast.recordings.grid import Readings
from neuromast.recordings.matching import ColumnsNotFound
from neuromast.recordings.schema import Schema

MAX_WIDTH = 4096
MAX_VARIABLES = 100_000
log = logging.getLogger(__name__)


def read_variables(
    file: Path,
    schema: Schema,
    variables: Sequence[Variable],
    progress: Progress,
    ragged: bool = False,
) -> Iterator[Readings]:
    """With `ragged`, as after a logger was cut off, short vectors end in missing samples."""
    if len(variables) > MAX_VARIABLES:
        raise NeuromastError(f"{file}: holds over {MAX_VARIABLES:,} variables; split it")
    with closing(Spool()) as spool:
        tables = _Finder(file, schema, variables, spool).tables()
        for number, table in enumerate(tables):
            for share, rows in table.rows(ragged):
                if rows.run is None and len(tables) > 1:
                    rows.run = np.full(len(rows.samples), float(number))
                progress((number + share) / len(tables))
                yield rows


class _Finder:
    def __init__(
        self, file: Path, schema: Schema, variables: Sequence[Variable], spool: Spool
    ) -> None:
        self._file, self._schema, self._variables = file, schema, variables
        self._groups: dict[tuple[str, ...], list[Reader]] = {}
        for variable in variables:
            reader = Reader(variable, schema, spool)
            # LabVIEW keeps thinned copies of a log for its viewer.
            preview = "decimated data" in variable.name.casefold()
            if len(variable.shape) <= 2 and 0 < reader.width <= MAX_WIDTH and not preview:
                # Each matrix of a cell array is a table of its own.
                alone = reader.is_matrix and variable.path[-1].isdigit()
                key = variable.path if alone else variable.path[:-1]
                self._groups.setdefault(key, []).append(reader)
        self._all = [reader for group in self._groups.values() for reader in group]

    def tables(self) -> list[VariableTable]:
        wanted = len(self._schema.required)
        whole: dict[tuple[str, ...], Reader | None]
        whole = {key: None for key, group in self._groups.items() if self._named(group) == wanted}
        named = wanted if whole else self._named(self._all)
        if not named:
            for key, group in self._groups.items():
                whole.update((key, matrix) for matrix in self._unnamed_table(group))
        if not whole:
            # One table across the groups. If it lacks a column, reading it says what is offered.
            largest = max(self._all, key=lambda r: r.length * r.width, default=None)
            matrix = largest if largest and largest.is_matrix and not named else None
            return [self._table(self._all, matrix)]
        tables = [self._table(self._around(key, whole), matrix) for key, matrix in whole.items()]
        return self._at_the_rate(tables, list(whole)) if len(tables) > 1 else tables

    def _named(self, readers: list[Reader]) -> int:
        """How many of the required columns these variables name."""
        return self._schema.count(self._table(readers).names)

    def _table(self, readers: list[Reader], matrix: Reader | None = None) -> VariableTable:
        return VariableTable(self._file, self._schema, readers, matrix)

    def _around(self, key: tuple[str, ...], whole: dict[tuple[str, ...], Any]) -> list[Reader]:
        """A table's group, and whatever else may hold its time, its truth or its rate."""
        if len(whole) == 1:
            others = [other for other in self._groups if other != key]
        else:
            others = [key[:depth] for depth in range(len(key)) if key[:depth] not in whole]
            others += [(*key, reader.variable.path[-1]) for reader in self._groups[key]]
        own = {reader.variable.path[-1] for reader in self._groups[key]}
        return self._groups[key] + [
            reader
            for other in others
            for reader in self._groups.get(other, [])
            if reader.variable.path[-1] not in own
        ]

    def _unnamed_table(self, group: list[Reader]) -> list[Reader | None]:
        """The matrix that fits, or None if the vectors do. Empty if nothing does."""
        matrices = [r for r in group if r.is_matrix and r.variable.dtype.kind in NUMBERS]
        longest = max((reader.length for reader in group), default=0)
        fitting: list[Reader | None] = []
        long: list[Reader | None] = [m for m in matrices if 2 * m.length > longest]
        for matrix in long or [None]:
            try:
                # The layout is found, or refused, when it is first asked for.
                _ = self._table(group, matrix).layout
            except ColumnsNotFound:
                continue
            fitting.append(matrix)
        if len(fitting) > 1:
            names = [matrix.variable.name for matrix in fitting if matrix]
            raise NeuromastError(
                f"{self._file}: the matrices {listed(names)} could each be the samples; save only "
                f'one, or name its columns in the rig, as in columns = ["{names[0]}.1"]'
            )
        return fitting

    def _at_the_rate(
        self, tables: list[VariableTable], keys: list[tuple[str, ...]]
    ) -> list[VariableTable]:
        """Groups at another rate are previews, as long as some group has the rig's."""
        rig = self._schema.rig
        fits = [all(rate_agrees(rig, rate) for _, rate in table.rates) for table in tables]
        if not any(fits):
            return tables
        if skipped := [".".join(key) for key, fit in zip(keys, fits, strict=True) if not fit]:
            log.warning("%s: skipped %s, at another sample rate", self._file, listed(skipped))
        return [table for table, fit in zip(tables, fits, strict=True) if fit]
