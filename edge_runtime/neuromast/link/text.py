"""The text wire: lines as an Arduino sketch prints them.

A line may vanish without a trace, so a stated phase is not relied on. After a pause or a boot
message the count starts again.
"""

from collections import Counter
from pathlib import Path

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.link.receiver import Receiver
from neuromast.link.wire import Frame
from neuromast.recordings.clock import SPAN
from neuromast.recordings.formats.serial_log import Line, SerialLog
from neuromast.recordings.grid import Grid
from neuromast.recordings.pieces import Piece
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

MAX_LINE = 2**15
ROUNDS_TO_LEARN = 10
"""So many lines of one shape show what a sample looks like, and whether a column is a clock."""
MAX_HEAD = 2**13
ORIGIN = Path("the text wire")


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
        self._head: list[Line] = []
        self._log: SerialLog | None = None
        self._doubted = False
        self._grid = Grid(rig, ORIGIN, live=True)

    def feed(self, data: bytes) -> list[Piece | Frame]:
        *ended, self._rest = (self._rest + data).replace(b"\r", b"\n").split(b"\n")
        if len(self._rest) > MAX_LINE:
            ended, self._rest = [*ended, self._rest], b""
        lines = [line.decode(errors="replace") for line in ended if line.strip()]
        try:
            pieces = self._read(lines) if lines else []
        except NeuromastError as error:
            self.counters.refused_frames += len(lines)
            self.mismatch, self._head, self._broken = str(error), [], True
            self._grid, self._doubted = Grid(self.rig, ORIGIN, live=True), bool(self._log)
            return []
        # Stamps that contradicted the rate must first agree with it for a while.
        self._doubted &= not any(piece.end > SPAN for piece in pieces)
        return [] if self._doubted else self._numbered(pieces)

    def interrupt(self, unplugged: bool) -> None:
        if not self._doubted:
            self._grid = Grid(self.rig, ORIGIN, live=True)
        if unplugged:
            self._rest, self.mismatch = b"", None

    def _read(self, lines: list[str]) -> list[Piece]:
        if not self._log:
            head = self._head = [*self._head, *map(Line.of, lines)][-max(MAX_HEAD, len(lines)) :]
            shapes = Counter(line.shape for line in head if line.shape)
            if max(shapes.values(), default=0) < ROUNDS_TO_LEARN:
                return []
            self._log, self._head = SerialLog(ORIGIN, Schema.recording(self.rig), head), []
            lines = [line.whole for line in head]
            self._grid = Grid(self.rig, ORIGIN, live=True)
        readings = self._log.read("\n".join(lines))
        tally, self._log.tally = self._log.tally, Counter()
        for name, count in tally.items():
            setattr(self.counters, name, getattr(self.counters, name) + count)
        # The sketch has changed, or the first lines were not yet its samples.
        if self._log.misfits >= ROUNDS_TO_LEARN:
            self._log = None
        return self._grid.feed(readings)
