"""LabVIEW's TDMS: a channel per column. Where several groups hold every channel, each is a run."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from nptdms import ChannelObject, TdmsChannel, TdmsFile, TdmsWriter

from neuromast.arrays import Array
from neuromast.recordings.clock import check_rate
from neuromast.recordings.columns import Layout, Names, Rows
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.formats.vectors import Spool, as_numbers, read_rows
from neuromast.rig import Rig

GROUP = "neuromast"


def read(file: Path, rig: Rig, progress: Progress) -> Iterator[Rows]:
    with reading_as(file, "TDMS"), TdmsFile.open(file) as tdms:
        groups = [group.channels() for group in tdms.groups()]
        whole = [g for g in groups if Names(_names(g)).count_channels(rig) == rig.enabled.sum()]
        runs = whole if len(whole) > 1 else [[channel for group in groups for channel in group]]
        for number, channels in enumerate(runs):

            def report(share: float, number: int = number) -> None:
                progress((number + share) / len(runs))

            for rows in _read_run(file, rig, channels, report):
                if rows.run is None:
                    rows.run = np.full(len(rows.samples), float(number))
                yield rows


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    properties = {"wf_increment": 1 / rig.sample_rate}
    with TdmsWriter(str(file)) as writer:
        for table in tables:
            columns = zip(names, np.ascontiguousarray(table.T), strict=True)
            writer.write_segment([ChannelObject(GROUP, *column, properties) for column in columns])


def _names(channels: Sequence[TdmsChannel]) -> list[str]:
    return [channel.name for channel in channels]


def _read_run(
    file: Path, rig: Rig, channels: Sequence[TdmsChannel], progress: Progress
) -> Iterator[Rows]:
    layout = Layout(_names(channels), rig, file)
    for place in layout.places[: layout.channels]:
        # LabVIEW writes an increment of 1 where it was given no timing.
        if (step := channels[place].properties.get("wf_increment", 1)) not in (0, 1):
            check_rate(file, rig, 1 / step)
    # A file may be one segment, whose channels can only be read whole.
    with Spool() as spool:
        for done, place in enumerate(layout.places):
            for chunk in channels[place].data_chunks():
                spool.add(place, as_numbers(file, channels[place].name, chunk[:]))
            progress(done / len(layout.places) / 2)
        vectors = [spool.vector(place) for place in layout.places]
        yield from read_rows(file, layout, vectors, lambda s: progress(0.5 + s / 2), ragged=True)
