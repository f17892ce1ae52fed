"""The text wire: one sample a line, as an Arduino sketch prints it.

Lines carry no index, so they are counted. A broken line stands for the samples that its length
could hold, which keeps the phase. After a pause or a boot message the count starts again.
"""

import re

import numpy as np

from neuromast.arrays import Array
from neuromast.link.receiver import Receiver
from neuromast.link.wire import Frame
from neuromast.recordings.pieces import Piece
from neuromast.rig import Rig

MAX_LINE = 2**15
MAX_BANNERS = 64
MANY_LINES = 32
MISFITS_TO_REFUSE = 8
"""So many lines in a row with one wrong count of numbers are another rig, not damage."""
_TO_SPACES = bytes.maketrans(b",;", b"  ")
_LABEL = re.compile(rb"[A-Za-z_]\w*: *")
_NUMERIC = b"0123456789+-.,;eE \t"
_WORDS = re.compile(r"[^\W\d_]{2}|^\W+$")
_BOOT = re.compile(rb"(?<![a-z])((re)?(boot|start|init)|(reset|rst|ready|setup)\b)", re.IGNORECASE)


def encode_lines(samples: Array) -> bytes:
    """A line per sample, with the digits that a float32 holds."""
    line = ",".join(["%.9g"] * samples.shape[1]) + "\n"
    return (line * len(samples) % tuple(samples.ravel().tolist())).encode("ascii")


class TextReceiver(Receiver):
    hint = "bytes arrive, but no line of numbers; check --baud, and whether --wire binary is meant"

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self._rest = b""
        self._lost = 0
        self._usual_length = 1
        self._misfit, self._misfits = 0, 0
        self._banners: set[bytes] = set()

    def feed(self, data: bytes) -> list[Piece | Frame]:
        *lines, self._rest = (self._rest + data).replace(b"\r", b"\n").split(b"\n")
        if len(self._rest) > MAX_LINE:
            lines, self._rest = [*lines, self._rest], b""
        pieces: list[Piece | Frame] = []
        rows: list[list[float]] = []
        channels = len(self.rig.channels)
        if len(lines) > MANY_LINES and (table := _table(lines, channels)) is not None:
            self._usual_length, self._misfits = len(lines[-1] or lines[-2]) or 1, 0
            return [self._take(table)]
        for line in filter(bytes.strip, lines):
            values = _numbers(line, channels)
            if values and len(values) == channels:
                rows.append(values)
                self._usual_length, self._misfits = len(line), 0
                continue
            if rows:
                pieces.append(self._take(rows))
                rows = []
            self._skip(line, values)
        return [*pieces, self._take(rows)] if rows else pieces

    def interrupt(self, unplugged: bool) -> None:
        self._broken = True
        if unplugged:
            self._rest, self.mismatch = b"", None

    def _take(self, rows: list[list[float]] | Array) -> Piece:
        index, self._lost = 0 if self._broken else self.index + self._lost, 0
        return self._piece(index, np.asarray(rows))

    def _skip(self, line: bytes, values: list[float] | None) -> None:
        numeric = 3 * len(line.translate(None, _NUMERIC)) < len(line)
        text = line.decode(errors="surrogateescape").expandtabs()
        whole_words = text.isprintable() and _WORDS.search(text)
        if _BOOT.search(line) or (whole_words and (not numeric or text[0].isalpha())):
            self.counters.messages += 1
            if self._broken and len(self._banners) < MAX_BANNERS:
                self._banners.add(line)
            self._broken |= line in self._banners or bool(_BOOT.search(line))
            return
        if values:
            self._misfits = self._misfits + 1 if len(values) == self._misfit else 1
            self._misfit = len(values)
        if values and self._misfits >= MISFITS_TO_REFUSE:
            self.counters.refused_frames += 1
            self._broken = True
            self.mismatch = (
                f"the stream has {len(values)} channels a line, and {self.rig.origin} has "
                f"{len(self.rig.channels)}; print every channel of the rig and nothing else"
            )
            return
        self.counters.bad_frames += 1
        self.counters.skipped_bytes += len(line)
        self._lost += max(int(numeric), round(len(line) / self._usual_length))


def _table(lines: list[bytes], channels: int) -> Array | None:
    """All lines at once, if all are sound."""
    text = b"\n".join(lines).translate(_TO_SPACES)
    try:
        table = np.loadtxt(text.split(b"\n"), comments=None, ndmin=2) if text.strip() else None
    except ValueError:
        return None
    return table if table is not None and table.shape[1] == channels else None


def _numbers(line: bytes, channels: int) -> list[float] | None:
    try:
        values = list(map(float, line.translate(_TO_SPACES).split()))
        if len(values) == channels:
            return values
    except ValueError:
        pass
    # Rarer spellings: the Serial Plotter's labels, Arduino's overflow, and empty fields.
    labelled = line.count(b":") == channels
    line = (_LABEL.sub(b"", line) if labelled else line).replace(b"ovf", b"nan")
    fields = line.split(b",")
    if len(fields) != channels or not fields[-1].strip():
        fields = line.translate(_TO_SPACES).split()
    try:
        return [float(field.strip() or "nan") for field in fields]
    except ValueError:
        return None
