"""Our MCAP log: a ROS 2 bag whose samples are a table with `time` and `run` columns."""

import json
import logging
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import CRCValidationError, StreamReader, breakup_chunk
from mcap.writer import Writer
from zstandard import ZstdError

from neuromast.arrays import Array
from neuromast.errors import refuse_newer
from neuromast.fixes import Reason
from neuromast.recordings.clock import check_rate
from neuromast.recordings.columns import BLOCK_VALUES, Columns
from neuromast.recordings.formats import Progress, bag, reading_as, ros
from neuromast.recordings.grid import Readings
from neuromast.recordings.layout import Layout
from neuromast.recordings.pieces import Outage, Piece, longest_gap
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

FORMAT_VERSION = 1
METADATA = "neuromast"
SAMPLES, OUTAGES, FIXES, POSES, TWISTS = (
    f"/neuromast/{n}" for n in ("samples", "outages", "fixes", "pose", "twist")
)
log = logging.getLogger(__name__)


def pose_topic(slot: int) -> str:
    return f"{POSES}_{slot}" if slot else POSES


def topic_types(rig: Rig) -> dict[str, str]:
    poses = dict.fromkeys(map(pose_topic, range(rig.source.count)), ros.POSE)
    return {SAMPLES: ros.TABLE, OUTAGES: ros.TEXT, FIXES: ros.TEXT, TWISTS: ros.TWIST, **poses}


class LogWriter:
    """Writes a log whose sample table has these columns, of which the first are time and run."""

    def __init__(
        self, stream: IO[bytes], rig: Rig, names: Sequence[str], keeps_phase: bool = True
    ) -> None:
        self._writer = Writer(stream)
        self._writer.start("ros2", "neuromast")
        self._writer.add_metadata(
            METADATA,
            {
                "format_version": str(FORMAT_VERSION),
                "sample_rate": repr(rig.sample_rate),
                "columns": json.dumps(list(names)),
                "rig": rig.text,
                "keeps_phase": json.dumps(keeps_phase),
            },
        )
        schemas = {
            name: self._writer.register_schema(name, "ros2msg", definition)
            for name, definition in ros.DEFINITIONS.items()
        }
        self._channels = {
            topic: self._writer.register_channel(
                topic, "cdr", schemas[kind], {"offered_qos_profiles": ""}
            )
            for topic, kind in topic_types(rig).items()
        }
        self.flush, self.finish = self._writer.flush, self._writer.finish

    def add(self, topic: str, nanoseconds: int, message: bytes) -> None:
        self._writer.add_message(self._channels[topic], nanoseconds, message, nanoseconds)


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    with file.open("wb") as stream:
        writer, done = LogWriter(stream, rig, names), 0
        for table in tables:
            writer.add(SAMPLES, round(done / rig.sample_rate * 1e9), ros.table_message(table))
            done += len(table)
        writer.finish()


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Piece | Outage | Readings]:
    size = file.stat().st_size
    with reading_as(file, "MCAP"), file.open("rb") as stream:
        samples: _Samples | None = None
        topics: dict[int, str] = {}
        for record in _records(file, stream):
            if isinstance(record, records.Metadata) and record.name == METADATA:
                samples = _Samples(file, schema, record.metadata)
            elif isinstance(record, records.Channel):
                topics[record.id] = record.topic
            elif isinstance(record, records.Message):
                if samples is None:
                    break
                if topics.get(record.channel_id) == SAMPLES:
                    if samples.add(record.data) >= BLOCK_VALUES:
                        yield from samples.pieces()
                        progress(stream.tell() / size)
                elif topics.get(record.channel_id) == OUTAGES:
                    yield from samples.pieces()
                    fields = json.loads(ros.text_of(record.data))
                    yield Outage(**fields | {"reason": Reason(fields["reason"])})
    yield from samples.pieces() if samples else bag.read(file, schema, progress)


def _records(file: Path, stream: IO[bytes]) -> Iterator[records.McapRecord]:
    """Every intact record. A log that was cut off simply ends, and a damaged chunk is a gap."""
    started = False
    try:
        for record in StreamReader(stream, emit_chunks=True, record_size_limit=2**28).records:
            started = True
            if isinstance(record, records.DataEnd):
                return
            if not isinstance(record, records.Chunk):
                yield record
                continue
            try:
                yield from breakup_chunk(record, validate_crc=True)
            except (CRCValidationError, ZstdError, McapError, struct.error):
                log.warning("%s: skipped a damaged part before byte %d", file, stream.tell())
    except (McapError, struct.error, ValueError):
        if not started:
            raise
        log.warning("%s: ends unfinished at byte %d; read up to there", file, stream.tell())


class _Samples:
    """Gathers small messages into large pieces."""

    def __init__(self, file: Path, schema: Schema, metadata: dict[str, str]) -> None:
        rig = schema.rig
        refuse_newer(file, int(metadata["format_version"]), FORMAT_VERSION)
        self._rate, self._longest_gap = float(metadata["sample_rate"]), longest_gap(rig)
        check_rate(file, rig, self._rate)
        self._layout = Layout(Columns(json.loads(metadata["columns"])), schema, file)
        self._keeps_phase = metadata.get("keeps_phase") != "false"
        self._tables: list[Array] = []
        self._values, self._run, self._end = 0, np.nan, 0

    def add(self, message: bytes) -> int:
        """Returns how many values are waiting."""
        self._tables.append(ros.table_of(message, len(self._layout.names)))
        self._values += self._tables[-1].size
        return self._values

    def pieces(self) -> Iterator[Piece]:
        if not self._values:
            return
        table = np.concatenate(self._tables)
        self._tables, self._values = [], 0
        rows, runs = self._layout.split(table[:, self._layout.places]), table[:, 1]
        index = np.rint(table[:, 0] * self._rate).astype(np.int64)
        breaks = np.flatnonzero((np.diff(index) != 1) | (np.diff(runs) != 0)) + 1
        for start, stop in pairwise([0, *breaks.tolist(), len(table)]):
            run, first, part = int(runs[start]), int(index[start]), rows[start:stop]
            fresh = run != self._run or not 0 <= first - self._end <= self._longest_gap
            yield Piece(
                run,
                first,
                part.samples,
                fresh,
                part.truth,
                0.0,
                self._keeps_phase,
                part.own_velocity,
            )
            self._run, self._end = run, first + stop - start
