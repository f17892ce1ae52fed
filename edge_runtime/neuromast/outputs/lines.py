"""Lines of text for standard output and standard error, whose readers may stall or vanish."""

import logging
import os
import select
import stat
import sys
import time
from collections import deque

from neuromast.outputs.outlet import MAX_AGE_SECONDS, Outlet
from neuromast.outputs.result import Result

READ_AHEAD_BYTES = 8192
"""A buffered reader takes this much at once, so less than this is no sign of a stall."""
MAX_REMEMBERED_WRITES = 4096
log = logging.getLogger(__name__)


class Lines(Outlet[str]):
    """Writes to a file descriptor, which stays blocking because other processes share it."""

    def __init__(self, descriptor: int, max_age: float | None = MAX_AGE_SECONDS) -> None:
        self._descriptor = descriptor
        self.error: OSError | None = None
        super().__init__(max_age)

    def write(self, text: str) -> int:
        self.put(text, len(text))
        return len(text)

    def flush(self) -> None:
        """With `write`, this lets the outlet stand in for a text stream."""

    def deliver(self, items: list[str]) -> bool:
        data = memoryview("".join(items).encode(errors="backslashreplace"))
        try:
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
        except OSError as error:
            self.error = error
            return False
        return True


class StandardOutput(Lines):
    """JSON lines. What is in a pipe cannot be taken back, so a lagging one is not filled."""

    def __init__(self, descriptor: int = 1) -> None:
        self._is_pipe = sys.platform == "linux" and stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        self._writes: deque[tuple[float, int]] = deque(maxlen=MAX_REMEMBERED_WRITES)
        self._written = 0
        super().__init__(descriptor)

    def send(self, result: Result) -> None:
        for line in result.lines:
            self.write(line)

    def counters(self) -> dict[str, int]:
        return {"dropped_fixes": self.dropped}

    def wait_for_consumer(self) -> None:
        while self._is_pipe and not self.closing.is_set() and self._lags():
            self.closing.wait(0.02)

    def deliver(self, items: list[str]) -> bool:
        failed_before = self.error is not None
        if not super().deliver(items):
            if not failed_before:
                log.warning("standard output: %s; carrying on without it", self.error)
            return False
        self._written += sum(map(len, items))
        self._writes.append((time.monotonic(), self._written))
        return True

    def _lags(self) -> bool:
        import fcntl
        import termios

        answer = fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4))
        unread = int.from_bytes(answer, sys.byteorder)
        while self._writes and self._writes[0][1] <= self._written - unread:
            self._writes.popleft()
        oldest = self._writes[0][0] if self._writes else float("inf")
        return unread > READ_AHEAD_BYTES and time.monotonic() - oldest > MAX_AGE_SECONDS
