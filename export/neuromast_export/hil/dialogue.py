"""The host's side of the wire: greet a target, and feed it no faster than it answers."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from neuromast import Fixes, Rig
from neuromast.link import wire
from neuromast.link.wire import Frame, Kind
from neuromast_export.hil.scenarios import Leg
from neuromast_export.hil.targets import Target

HELLO_SECONDS = 0.5
POLL_SECONDS = 0.1


class Silent(Exception):
    """The target has stopped answering."""


@dataclass
class Replies:
    """What came back for one leg."""

    fixes: Fixes
    status: wire.Status
    """The target's counters, which run on from the last hello."""
    latencies: list[float] = field(default_factory=list)
    """Seconds from sending the frame that completes a fix to receiving that fix."""


class Dialogue:
    def __init__(self, target: Target, rig: Rig, patience: float) -> None:
        self._target, self._rig, self._patience = target, rig, patience
        self._decoder, self._method = wire.Decoder(), ""
        # Not from zero, so that late answers to an earlier run cannot pass for this one's.
        self._session = int(np.random.default_rng().integers(2**16))
        self._frames: list[tuple[Frame, float]] = []
        self._status, self._index = wire.Status(), -1

    def greet(self, method: str = "", as_rig: Rig | None = None) -> Frame:
        """The target's hello. It has then forgotten its stream."""
        self._new_session()
        request = wire.encode_hello(as_rig or self._rig, method, True, self._session)

        def answers() -> list[Frame]:
            hellos = (frame for frame, _ in self._frames if frame.kind == Kind.HELLO)
            return [f for f in hellos if f.version != wire.VERSION or not f.hello().request]

        self._wait(answers, "a hello", request)
        self._method = method
        return answers()[0]

    def play(self, leg: Leg) -> Replies:
        self._new_session()
        rig, step, first = self._rig, wire.samples_per_frame(self._rig), leg.first_index
        unanswered: deque[int] = deque()
        sent: dict[int, float] = {}
        for number, row in enumerate(range(0, len(leg.samples), step)):
            if number in leg.dropped:
                continue
            samples = leg.samples[row : row + step]
            frame = wire.encode_samples(rig, samples, first + row, self._session)
            if number in leg.corrupted:
                at = len(frame) // 2
                self._target.write(frame[:at] + bytes([frame[at] ^ 0x10]) + frame[at + 1 :])
                continue
            # A frame that completes a fix goes alone, so that no queue adds to the latency.
            end = first + row + len(samples)
            completes = rig.fix_count(end) > rig.fix_count(first + row)
            self._catch_up(unanswered, 0 if completes else self._target.frames_ahead - 1)
            sent[number] = time.perf_counter()
            self._target.write(frame)
            unanswered.append(end)
            if completes:
                self._catch_up(unanswered, 0)
        self._catch_up(unanswered, 0)
        fixes = [(frame, at) for frame, at in self._frames if frame.kind == Kind.FIX]
        numbers = [((frame.sample_index - first) // step, at) for frame, at in fixes]
        latencies = [at - sent[number] for number, at in numbers if number in sent]
        return Replies(self._fixes(), self._status, latencies)

    def play_as(self, stranger: Rig, leg: Leg) -> Replies:
        """Send a frame of samples that carries another rig's fingerprint."""
        samples = leg.samples[: wire.samples_per_frame(stranger)]
        self._target.write(wire.encode_samples(stranger, samples, 0, self._session))
        self._wait(lambda: self._index >= 0, "another rig's samples")
        return Replies(self._fixes(), self._status)

    def _fixes(self) -> Fixes:
        return wire.decode_fixes(self._rig, [frame for frame, _ in self._frames], self._method)

    def _new_session(self) -> None:
        self._session = (self._session + 1) % 2**16
        self._frames, self._status, self._index = [], wire.Status(), -1

    def _catch_up(self, unanswered: deque[int], allowed: int) -> None:
        while len(unanswered) > allowed:
            self._wait(lambda: self._index >= unanswered[0], f"sample {unanswered[0] - 1}")
            unanswered.popleft()

    def _wait(self, done: Callable[[], object], what: str, request: bytes = b"") -> None:
        """Read until `done`, repeating the request meanwhile."""
        start, asked = time.monotonic(), -np.inf
        while not done():
            if request and time.monotonic() > asked + HELLO_SECONDS:
                asked = time.monotonic()
                self._target.write(request)
            if data := self._target.read(POLL_SECONDS):
                self._take(data)
            elif trouble := self._target.trouble():
                raise Silent(f"no answer to {what}: {trouble}")
            if time.monotonic() > start + self._patience and not done():
                raise Silent(f"no answer to {what} within {self._patience:g} s")

    def _take(self, data: bytes) -> None:
        now = time.perf_counter()
        for frame in self._decoder.feed(data):
            if frame.session != self._session:
                continue
            if frame.kind != Kind.STATUS:
                self._frames.append((frame, now))
            elif frame.payload and not frame.mismatch(self._rig):
                self._status, self._index = frame.status(), frame.sample_index
