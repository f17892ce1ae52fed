"""The text wire: one sample a line, as an Arduino sketch prints it.

Lines carry no index, so they are counted. A broken line stands for the samples that its length
could hold, which keeps the tone whole. A line may also vanish, so a stated phase is not relied on.
After a pause or a boot message the count starts again.
"""

from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.link.receiver import Receiver
from neuromast.link.wire import Frame
from neuromast.recordings.columns import Names
from neuromast.recordings.formats import sketch
from neuromast.recordings.pieces import Piece
from neuromast.rig import Rig

MAX_LINE = 2**15
MAX_BANNERS = 64
MANY_LINES = 32
MISFITS_TO_REFUSE = 8
"""So many lines in a row with one wrong count of numbers are another rig, not damage."""


def encode_lines(samples: Array) -> bytes:
    """A line per sample, with the digits that a float32 holds."""
    line = ",".join(["%.9g"] * samples.shape[1]) + "\n"
    return (line * len(samples) % tuple(samples.ravel().tolist())).encode("ascii")


class TextReceiver(Receiver):
    hint = "bytes arrive, but no line of numbers; check --baud, and whether --wire binary is meant"
    keeps_phase = False

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self._rest = b""
        self._lost = 0
        self._usual_length = 1
        self._misfit, self._misfits = 0, 0
        self._banners: set[bytes] = set()
        self._labels: tuple[bytes, ...] = ()
        self._order: list[int] | None = None

    def feed(self, data: bytes) -> list[Piece | Frame]:
        *lines, self._rest = (self._rest + data).replace(b"\r", b"\n").split(b"\n")
        if len(self._rest) > MAX_LINE:
            lines, self._rest = [*lines, self._rest], b""
        pieces: list[Piece | Frame] = []
        rows: list[Any] = []
        channels = len(self.rig.channels)
        if len(lines) > MANY_LINES and (table := sketch.parse_lines(lines, channels)):
            self._usual_length, self._misfits = len(lines[-1] or lines[-2]) or 1, 0
            self._follow(table.labels)
            return [self._take(table.values)]
        for line in filter(bytes.strip, lines):
            sample = sketch.parse_line(line, channels)
            sound = sample is not None and len(sample.values) == channels
            if rows and not (sample and sound and sample.labels == self._labels):
                pieces.append(self._take(rows))
                rows = []
            if sample and sound:
                self._follow(sample.labels)
                rows.append(sample.values)
                self._usual_length, self._misfits = len(line), 0
            else:
                self._skip(line, len(sample.values) if sample else 0)
        return [*pieces, self._take(rows)] if rows else pieces

    def interrupt(self, unplugged: bool) -> None:
        self._broken = True
        if unplugged:
            self._rest, self.mismatch = b"", None

    def _follow(self, labels: tuple[bytes, ...]) -> None:
        """Labels that name every channel give the order, as they do in a saved log."""
        if labels != self._labels:
            names = Names([label.decode() for label in labels])
            found = [names.find(channel.column, channel.name) for channel in self.rig.channels]
            self._labels = labels
            if all(found):
                self._order = [places[0] for places in found]

    def _take(self, rows: list[Any] | Array) -> Piece:
        index, self._lost = 0 if self._broken else self.index + self._lost, 0
        table = np.asarray(rows)
        return self._piece(index, table if self._order is None else table[:, self._order])

    def _skip(self, line: bytes, count: int) -> None:
        """Pass over a line that is no sample, and that holds `count` numbers."""
        if count:
            self._misfits = self._misfits + 1 if count == self._misfit else 1
            self._misfit = count
        if count and self._misfits >= MISFITS_TO_REFUSE:
            self.counters.refused_frames += 1
            self._broken = True
            self.mismatch = (
                f"the stream has {count} channels a line, and {self.rig.origin} has "
                f"{len(self.rig.channels)}; print every channel of the rig and nothing else"
            )
            return
        if not sketch.is_damaged(line, self._labels):
            self.counters.messages += 1
            if self._broken and len(self._banners) < MAX_BANNERS:
                self._banners.add(line)
            self._broken |= line in self._banners or bool(sketch.BOOT.search(line))
            return
        self.counters.bad_frames += 1
        self.counters.skipped_bytes += len(line)
        self._lost += sketch.samples_in(line, self._usual_length)
