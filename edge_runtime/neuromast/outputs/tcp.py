"""Serve the JSON lines over TCP. Each client has its own queue, and only listens."""

import select
import socket
import threading
import time
from contextlib import suppress

from neuromast.errors import NeuromastError
from neuromast.outputs.outlet import Outlet
from neuromast.outputs.result import Result

MAX_CLIENTS = 16
MAX_IGNORED_READS = 16
SEND_BUFFER_BYTES = 8192
"""Small, because fixes in the kernel's buffer can no longer be dropped."""
STALL_SECONDS = 30.0
"""A client that takes nothing for this long is let go."""


def listen(address: str) -> socket.socket:
    """A server at PORT, on loopback, or at HOST:PORT."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not port.isdecimal() or int(port) > 65535:
        raise NeuromastError(f"--tcp {address}: give a port number, or HOST:PORT")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, int(port)), family=family)
    except OSError as error:
        cause = "the port is taken" if "in use" in str(error) else error.strerror
        raise NeuromastError(f"--tcp {address}: {cause}; choose another address") from None


class TcpServer:
    def __init__(self, address: str) -> None:
        self._server = listen(address)
        self.address = "{}:{}".format(*self._server.getsockname())
        self._clients: list[_Client] = []
        self._dropped_by_former = 0
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def send(self, result: Result) -> None:
        for client in self._clients:
            for line in () if client.gone else result.lines:
                client.put(line, len(line))

    def counters(self) -> dict[str, int]:
        with self._lock:
            return {"dropped_tcp": self._dropped_by_former + sum(c.dropped for c in self._clients)}

    def close(self) -> None:
        self._server.close()
        deadline = time.monotonic() + 1.0
        for client in self._clients:
            client.close(max(0.05, deadline - time.monotonic()))

    def _accept(self) -> None:
        while self._server.fileno() >= 0:
            try:
                link, _ = self._server.accept()
            except OSError:
                time.sleep(0.1)
                continue
            with self._lock:
                leaving = [client for client in self._clients if client.gone]
                if not leaving and len(self._clients) == MAX_CLIENTS:
                    # A client that only closed its sending side looks the same until the next fix,
                    # so the one that has had the least time to prove itself makes room.
                    leaving = [client for client in self._clients if client.has_hung_up()][-1:]
                for client in leaving:
                    client.close(0.1)
                    self._dropped_by_former += client.dropped
                    self._clients = [other for other in self._clients if other is not client]
                if len(self._clients) < MAX_CLIENTS:
                    self._clients = [*self._clients, _Client(link)]
                else:
                    link.close()


class _Client(Outlet[str]):
    def __init__(self, link: socket.socket) -> None:
        self._link, self.gone = link, False
        with suppress(OSError):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        link.settimeout(STALL_SECONDS)
        super().__init__()

    def deliver(self, items: list[str]) -> bool:
        try:
            self._link.sendall("".join(items).encode())
        except OSError:
            self.gone = True
            self._link.close()
        return not self.gone

    def has_hung_up(self) -> bool:
        try:
            for _ in range(MAX_IGNORED_READS):
                if not select.select([self._link], [], [], 0)[0]:
                    break
                if not self._link.recv(2**16):
                    return True
        except (OSError, ValueError):
            return True
        return False

    def close(self, patience: float = 1.0) -> None:
        super().close(patience)
        self._link.close()
