"""Tell systemd that the loop is alive, by its notification socket."""

import os
import socket
from contextlib import suppress


class Watchdog:
    """Does nothing unless systemd started this process."""

    def __init__(self) -> None:
        name = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + name[1:] if name.startswith("@") else name
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        # A third, so that a late turn of the loop still beats systemd's advice of a half.
        self._period = int(microseconds) / 3e6 if microseconds.isdigit() else None
        self._due = 0.0

    def notify(self, state: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.setblocking(False)
                link.sendto(state.encode(), self._address)

    def pet(self, now: float) -> None:
        if self._period and now >= self._due:
            self.notify("WATCHDOG=1")
            self._due = now + self._period
