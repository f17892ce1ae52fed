"""What the two wires share: numbering the samples, and counting what went wrong."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from neuromast.arrays import Array
from neuromast.link.wire import Frame
from neuromast.recordings.pieces import Piece, longest_gap
from neuromast.rig import Rig


@dataclass
class LinkCounters:
    samples: int = 0
    lost_samples: int = 0
    bad_frames: int = 0
    """Damaged frames, or broken lines."""
    refused_frames: int = 0
    """Sound frames or lines that are meant for another rig."""
    skipped_bytes: int = 0
    messages: int = 0
    """Lines of words on the text wire."""
    node_overruns: int = 0
    resets: int = 0


class Receiver(ABC):
    """Turns a port's bytes into numbered pieces."""

    hint: str
    """What to check when bytes arrive and no sample does."""
    keeps_phase = True
    """Whether the wire shows every lost sample."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.counters = LinkCounters()
        self.mismatch: str | None = None
        """Why the latest input was not for this rig."""
        self.run = 0
        self.index = 0
        """Of the next sample."""
        self.burst = 1
        """How many samples the sender gathers before it sends."""
        self._started = False
        self._broken = True
        self._longest_gap = longest_gap(rig)

    @abstractmethod
    def feed(self, data: bytes) -> list[Piece | Frame]:
        """The samples in these bytes, and any frames that ask for an answer, in order."""

    @abstractmethod
    def interrupt(self, unplugged: bool) -> None:
        """Take note that the port was lost, or has fallen silent."""

    def _numbered(self, pieces: list[Piece]) -> list[Piece | Frame]:
        """A grid's pieces, with this link's runs, and counted."""
        taken: list[Piece | Frame] = []
        for piece in pieces:
            self._broken |= piece.fresh
            taken.append(self._piece(piece.index, piece.samples))
        return taken

    def _piece(self, index: int, samples: Array) -> Piece:
        gap = index - self.index
        fresh = self._broken or not 0 <= gap <= self._longest_gap
        if not self._broken and gap > 0:
            self.counters.lost_samples += gap
        if fresh and self._started:
            self.run += 1
            self.counters.resets += 1
        self.counters.samples += len(samples)
        self._started, self._broken, self.mismatch = True, False, None
        self.index = index + len(samples)
        return Piece(self.run, index, samples, fresh, keeps_phase=self.keeps_phase)
