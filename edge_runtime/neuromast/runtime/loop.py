"""The onboard loop. It never waits for anything but the port."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence

from neuromast.fixes import Reason
from neuromast.link.port import Port
from neuromast.link.receiver import Receiver
from neuromast.link.wire import Frame
from neuromast.outputs.outlet import Output
from neuromast.recordings.pieces import Outage, Piece
from neuromast.runtime.pipeline import NO_RUN, Pipeline
from neuromast.runtime.reply import Replier
from neuromast.runtime.timing import GRACE_SECONDS, Pace, Silence
from neuromast.runtime.watchdog import Watchdog

TICK_SECONDS = 0.05
DRAIN_SECONDS = 1.0
log = logging.getLogger(__name__)


class Runtime:
    def __init__(
        self, port: Port, receiver: Receiver, pipeline: Pipeline, replier: Replier | None = None
    ) -> None:
        self.port, self.receiver, self._pipeline, self._replier = port, receiver, pipeline, replier
        self.outputs: Sequence[Output] = ()
        self.fixes = self.valid_fixes = 0
        self.latencies: deque[float] = deque(maxlen=100)
        """Seconds from reading a fix's last sample to handing the fix to the outputs."""
        self._silence = Silence(receiver.rig, time.monotonic())
        self._losses = 0
        self._last_bytes = self._last_reset_log = -float("inf")
        self._trouble: str | None = None

    def counters(self) -> dict[str, int]:
        return {
            **vars(self.receiver.counters),
            "unplugs": self.port.losses,
            "port_intrusions": self.port.intrusions,
            "fixes": self.fixes,
            "valid_fixes": self.valid_fixes,
            **{name: n for output in self.outputs for name, n in output.counters().items()},
        }

    def run(self, stopping: Callable[[], bool]) -> None:
        watchdog, pace, receiver = Watchdog(), Pace(self.receiver.rig), self.receiver
        watchdog.notify("READY=1")
        nap = 0.0
        while not stopping():
            data = self._gather(nap, pace.patience) if nap > 0 else self.port.read(TICK_SECONDS)
            self._turn(data)
            # A host that waits for our answers must get them at once.
            if data and not self._replier:
                nap = pace.nap(self._last_bytes, len(data), receiver.index, receiver.burst)
            else:
                nap = 0.0
            watchdog.pet(time.monotonic())
        watchdog.notify("STOPPING=1")
        deadline = time.monotonic() + DRAIN_SECONDS
        while time.monotonic() < deadline and (data := self.port.read(0)):
            self._turn(data)

    def _gather(self, nap: float, patience: float) -> bytes:
        """Collect bytes between naps until a fix is nearly due. One decoding then costs less."""
        parts, woken, end = [], self._last_bytes, self._last_bytes + patience
        while woken < end and self.port.losses == self._losses:
            woken = min(woken + nap, end)
            time.sleep(max(0.0, woken - time.monotonic()))
            parts.append(self.port.read(0))
        return b"".join(parts)

    def _turn(self, data: bytes) -> None:
        """Pass on whatever follows from these bytes, or from their absence."""
        now = time.monotonic()
        if data:
            self._last_bytes = now
            self._receive(data, now)
        if self.port.losses != self._losses:
            self._losses = self.port.losses
            self.receiver.interrupt(unplugged=True)
        if self._silence.is_silent(now):
            self.receiver.interrupt(unplugged=False)
        for moment in self._silence.overdue(now):
            run = self.receiver.run if self.receiver.counters.samples else NO_RUN
            self._publish(Outage(run, moment, *self._diagnose(now)))

    def _receive(self, data: bytes, now: float) -> None:
        receiver, replier = self.receiver, self._replier
        events = receiver.feed(data)
        for event in events:
            if isinstance(event, Frame):
                if replier and event.is_hello_request():
                    replier.greet(event)
                continue
            if event.fresh and event.run and now > self._last_reset_log + 1:
                log.warning("the stream began anew at sample %d", event.index)
                self._last_reset_log = now
            fixed = self._publish(event)
            self._silence.hear(now, event.end, receiver.burst, fixed)
            if fixed:
                self.latencies.append(time.monotonic() - now)
        if replier and events and not (isinstance(event, Frame) and event.is_hello_request()):
            replier.send_status()
        if receiver.mismatch or not self._silence.is_silent(now):
            self._complain(receiver.mismatch)

    def _publish(self, event: Piece | Outage) -> bool:
        """Returns whether it led to a fix."""
        receiver = self.receiver
        # One read may bring several pieces, of which only the last has just been sampled.
        is_current = isinstance(event, Piece) and event.run == receiver.run
        newest_time = (receiver.index - 1) / receiver.rig.sample_rate if is_current else None
        result = self._pipeline.feed(event, newest_time)
        if count := len(result.fixes):
            self.fixes += count
            self.valid_fixes += int(result.fixes.valid.sum())
            stamp = round(time.time(), 3)
            for record in result.records:
                moment = record["position_time"]
                unix = None if moment is None else round(result.unix_origin + moment, 4)
                record |= {"unix_time": stamp, "unix_position_time": unix}
        for output in self.outputs:
            output.send(result)
        if self._replier and isinstance(event, Piece):
            self._replier.send_fixes(result.fixes)
        return count > 0

    def _diagnose(self, now: float) -> tuple[Reason, str]:
        if self.port.problem:
            return Reason.NO_DATA, self.port.problem
        if self.receiver.mismatch:
            return Reason.WRONG_RIG, self.receiver.mismatch
        if not self._silence.is_silent(now):
            return Reason.WARMING_UP, "the stream keeps restarting, or is slower than sample_rate"
        if now - self._last_bytes < GRACE_SECONDS:
            self._complain(self.receiver.hint)
            return Reason.NO_DATA, self.receiver.hint
        return Reason.NO_DATA, f"{self.port.url} is open but silent"

    def _complain(self, trouble: str | None) -> None:
        if trouble and trouble != self._trouble:
            log.error("%s: %s", self.port.url, trouble)
        self._trouble = trouble
