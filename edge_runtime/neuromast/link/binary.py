"""Receive the binary wire: follow the sample index through losses, resets and wrap-around."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from neuromast.link import wire
from neuromast.link.receiver import LinkCounters, Receiver
from neuromast.link.wire import Frame, Kind
from neuromast.recordings.pieces import Piece
from neuromast.rig import Rig


class BinaryReceiver(Receiver):
    hint = "bytes arrive, but no samples; check --baud, and whether --wire text is meant"

    def __init__(self, rig: Rig, answering: bool = False) -> None:
        """With `answering`, a hello request restarts the stream, and requests are passed on."""
        super().__init__(rig)
        self.session = 0
        self.at_hello = LinkCounters()
        self._answering = answering
        self._decoder = wire.Decoder()
        self._identity = (wire.VERSION, rig.fingerprint, len(rig.channels))
        self._overruns = (0, 0)

    def feed(self, data: bytes) -> list[Piece | Frame]:
        events: list[Piece | Frame] = []
        for are_samples, frames in groupby(self._decoder.feed(data), self._holds_our_samples):
            if are_samples:
                events += self._pieces(list(frames))
            else:
                events += [frame for frame in frames if self._take_other(frame)]
        self.counters.bad_frames = self._decoder.bad_frames
        self.counters.skipped_bytes = self._decoder.skipped_bytes
        return events

    def interrupt(self, unplugged: bool) -> None:
        if unplugged:
            self._decoder.clear()
            self.mismatch = None

    def _holds_our_samples(self, frame: Frame) -> bool:
        identity = (frame.version, frame.fingerprint, frame.channels)
        return frame.kind in wire.SAMPLE_TYPES and identity == self._identity

    def _pieces(self, frames: list[Frame]) -> Iterator[Piece]:
        """A piece for each row of frames that follow one another without a break."""
        row: list[Frame] = []
        expected = None
        for frame in frames:
            if row and (frame.kind, frame.session, frame.sample_index) != expected:
                yield self._joined(row)
                row = []
            row.append(frame)
            width = frame.channels * wire.SAMPLE_TYPES[frame.kind].itemsize
            self.burst = len(frame.payload) // width
            expected = frame.kind, frame.session, frame.sample_index + self.burst
        yield self._joined(row)

    def _joined(self, frames: list[Frame]) -> Piece:
        first = frames[0]
        step = wire.index_step(first.sample_index, self.index)
        self._broken |= first.session != self.session or step < 0
        self.session = first.session
        payload = b"".join([frame.payload for frame in frames])
        samples = np.frombuffer(payload, wire.SAMPLE_TYPES[first.kind]).reshape(-1, first.channels)
        return self._piece(first.sample_index if self._broken else self.index + step, samples)

    def _take_other(self, frame: Frame) -> bool:
        """Whether this frame wants an answer."""
        if self._answering and frame.is_hello_request():
            self.session, self.index, self._broken = frame.session, 0, True
            self.counters.bad_frames = self._decoder.bad_frames
            self.at_hello = LinkCounters(**vars(self.counters))
            return True
        if mismatch := frame.mismatch(self.rig):
            self.mismatch = mismatch
            self.counters.refused_frames += 1
            return self._answering
        if frame.kind == Kind.STATUS and frame.payload:
            session, before = self._overruns
            lost = frame.status().lost
            self.counters.node_overruns += max(0, lost - before * (session == frame.session))
            self._overruns = frame.session, lost
        return self._answering and frame.kind == Kind.STATUS and not frame.payload
