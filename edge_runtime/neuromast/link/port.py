"""A serial port that may be absent, be unplugged and come back."""

import errno
import logging
import os
import select
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import serial

from neuromast.errors import NeuromastError
from neuromast.link.usb import UsbDevice

if TYPE_CHECKING:
    from neuromast.link.terminal import TerminalGuard

RETRY_SECONDS = 0.1
CHECK_SECONDS, WARNING_SECONDS = 0.05, 10.0
MAX_READ = 2**18
POLL_SECONDS = 0.01
"""How long a read may wait on a kind of port that `select` cannot watch."""
KEEPALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 3}
log = logging.getLogger(__name__)


class Port:
    """Opens in the background, since that can take seconds and the fixes must not wait."""

    def __init__(self, url: str, baud: int) -> None:
        self.url, self._baud = url, baud
        self.problem: str | None = f"opening {url}"
        """Why the port is closed, or None while it is open."""
        self.losses = self.intrusions = 0
        self._usb: UsbDevice | None = None
        self._guard: TerminalGuard | None = None
        self._check_due = self._warning_due = 0.0
        self._serial: serial.SerialBase | None = None
        self._descriptor: int | None = None
        self._opened, self._tried, self._closing = (threading.Event() for _ in range(3))
        self._check_url()

    def open(self) -> None:
        """Start trying, and wait briefly for the outcome of the first try."""
        threading.Thread(target=self._reopen, args=(None,), daemon=True).start()
        self._tried.wait(1.0)

    def read(self, timeout: float) -> bytes:
        """All that has arrived, waiting this long for the first byte."""
        port = self._serial
        if port is None:
            self._opened.wait(timeout)
            return b""
        data = bytearray()
        try:
            if self._descriptor is None:
                return port.read(max(1, port.in_waiting))  # type: ignore[attr-defined]
            self._check_settings()
            while len(data) < MAX_READ and select.select([self._descriptor], [], [], timeout)[0]:
                data += port.read(MAX_READ)
                timeout = 0
        except Exception as error:  # An unplug raises many kinds, not all of them OSErrors.
            # Bytes from before the loss go out first. The next read meets the same error.
            if not data:
                self._lose(port, error)
        return bytes(data)

    def write(self, data: bytes) -> bool:
        """Whether it was sent. This may block for a second, so call it from another thread."""
        with suppress(Exception):
            return self._serial is not None and self._serial.write(data) == len(data)
        return False

    def close(self) -> None:
        self._closing.set()
        if self._serial is not None:
            self._release(self._serial)

    def _release(self, port: serial.SerialBase) -> None:
        if self._guard is not None:
            self._guard.release()
        with suppress(Exception):
            port.close()

    def _check_settings(self) -> None:
        if self._guard is None or (now := time.monotonic()) < self._check_due:
            return
        self._check_due = now + CHECK_SECONDS
        if self._guard.repair():
            self.intrusions += 1
            if now >= self._warning_due:
                self._warning_due = now + WARNING_SECONDS
                log.warning(
                    "%s: another program changed the port's settings, which are now restored; it "
                    "may be taking bytes too, so tell it to leave this device alone",
                    self.url,
                )

    def _check_url(self) -> None:
        remedy = "give a device such as /dev/ttyACM0, or a URL such as socket://127.0.0.1:7000"
        if "://" not in self.url and (Path(self.url).is_file() or Path(self.url).is_dir()):
            raise NeuromastError(
                f"{self.url}: is not a port; {remedy}. `neuromast locate` reads recordings"
            )
        try:
            parts = urlsplit(self.url)
            if parts.scheme in ("socket", "rfc2217") and not (parts.hostname and parts.port):
                raise ValueError("it lacks a host or a port number")
            # hwgrep:// looks for its device at once, and raises this if it is not plugged in yet.
            with suppress(serial.SerialException):
                self._unopened(self.url)
        except ValueError as error:
            raise NeuromastError(f"--port {self.url}: {error}; {remedy}") from None

    def _unopened(self, url: str) -> serial.SerialBase:
        return serial.serial_for_url(url, self._baud, timeout=0, exclusive=True, do_not_open=True)

    def _lose(self, port: serial.SerialBase, error: Exception) -> None:
        self._opened.clear()
        self._serial, self.problem = None, f"lost {self.url}"
        self.losses += 1
        log.warning("lost %s: %s", self.url, error)
        threading.Thread(target=self._reopen, args=(port,), daemon=True).start()

    def _reopen(self, old: serial.SerialBase | None) -> None:
        if old is not None:
            self._release(old)
            # A port that opens and fails at once must not be tried in a tight loop.
            time.sleep(RETRY_SECONDS / 10)
        while not self._closing.is_set():
            try:
                self._serial = self._connect()
            except Exception as error:
                cause = getattr(error.__context__, "strerror", None) or str(error)
                if getattr(error.__context__, "errno", None) in (errno.EAGAIN, errno.EBUSY):
                    cause = "another program has it open"
                if (problem := f"waiting for {self.url}: {cause}") != self.problem:
                    log.warning("%s", problem)
                self.problem = problem
                self._tried.set()
                self._closing.wait(RETRY_SECONDS)
            else:
                self.problem = None
                log.info("opened %s", self.url)
                self._opened.set()
                self._tried.set()
                return

    def _connect(self) -> serial.SerialBase:
        name = self._usb.find(self.url) if self._usb else self.url
        if name is None:
            raise OSError("another device has taken its name")
        port, self._guard = self._unopened(name), None
        is_socket = self.url.lower().startswith("socket://")
        if is_socket:
            # pyserial would throw away what the far end sends in the first moments.
            port.reset_input_buffer = lambda: None  # type: ignore[attr-defined]
        if not self.url.lower().startswith("rfc2217://"):
            port.write_timeout = 1.0
        port.open()  # type: ignore[attr-defined]
        try:
            self._descriptor = port.fileno()
        except OSError:
            self._descriptor, port.timeout = None, POLL_SECONDS
        if is_socket:
            _watch_peer(port.fileno())
        elif "://" not in name:
            self._usb = UsbDevice.at(name)
            if os.path.realpath(name) != os.path.realpath(self.url):
                log.warning("%s has come back as %s", self.url, name)
        if self._descriptor is not None and not is_socket and os.isatty(self._descriptor):
            from neuromast.link.terminal import TerminalGuard

            self._guard = TerminalGuard(port)
        return port


def _watch_peer(descriptor: int) -> None:
    """A bridge that loses power closes nothing, so only TCP's own probes can tell."""
    # Windows cannot duplicate a socket's descriptor, so this borrows it.
    link = socket.socket(fileno=descriptor)
    try:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for name, value in KEEPALIVE.items():
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    finally:
        link.detach()
