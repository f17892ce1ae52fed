"""LabVIEW's TDMS: a channel per column. Where several groups hold every channel, each is a run."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nptdms import ChannelObject, TdmsChannel, TdmsFile, TdmsWriter

from neuromast.arrays import Array
from neuromast.recordings import timing
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.formats.spool import Spool, Take
from neuromast.recordings.formats.variable_search import read_variables
from neuromast.recordings.formats.variables import Variable, as_numbers, sliced
from neuromast.recordings.grid import Readings
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

GROUP = "neuromast"


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Readings]:
    with reading_as(file, "TDMS"), TdmsFile.open(file) as tdms:
        variables = [_variable(channel) for group in tdms.groups() for channel in group.channels()]
        for path, owner in (((), tdms), *(((group.name,), group) for group in tdms.groups())):
            variables += [Variable.of((*path, n), v) for n, v in _numbers(owner.properties).items()]
        yield from read_variables(file, schema, variables, progress, ragged=True)


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    properties = {"wf_increment": 1 / rig.sample_rate}
    with TdmsWriter(str(file)) as writer:
        for table in tables:
            columns = zip(names, np.ascontiguousarray(table.T), strict=True)
            writer.write_segment([ChannelObject(GROUP, *column, properties) for column in columns])


def _numbers(properties: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in properties.items() if isinstance(value, int | float)}


def _variable(channel: TdmsChannel) -> Variable:
    def start(axis: int, spool: Spool) -> Take:
        if channel.dtype.kind == "O":
            return sliced(channel[:], 0)
        # A file may be one segment, whose channels can only be read whole.
        return spool.park(as_numbers(chunk[:]) for chunk in channel.data_chunks())

    rates = (timing.named_rate(*item) for item in _numbers(channel.properties).items())
    path, shape = (channel.group_name, channel.name), (len(channel),)
    return Variable(path, shape, channel.dtype, start, next(filter(None, rates), None))
