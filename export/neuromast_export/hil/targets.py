"""What can be at the far end of the wire. Each is reached as a stream of bytes."""

import json
import os
import select
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neuromast import Bundle, NeuromastError
from neuromast.link.port import Port
from neuromast_export.firmware.native import NativeLibrary
from neuromast_export.firmware.toolchain import build_image

QEMU = "qemu-system-arm"
STOP_SECONDS = 10.0
POSIX = os.name == "posix"
Cable = tuple[str, Callable[[bytes], None], Callable[[float], bytes]]
"""The port that the runtime opens, and the functions that write and read at our end."""


@dataclass
class Target:
    name: str
    write: Callable[[bytes], object]
    read: Callable[[float], bytes]
    """Returns what has arrived, after waiting at most this many seconds for it."""
    methods: Sequence[str] | None
    """Those that it must have. None if only asking can tell."""
    trouble: Callable[[], str | None] = lambda: None
    """Why it will never answer, if that is known."""
    frames_ahead: int = 1
    slow: bool = False
    printed: list[dict[str, Any]] | None = None
    """The lines on its standard output, once it has stopped."""


@contextmanager
def runtime_target(bundle: Bundle, folder: Path) -> Iterator[Target]:
    """The real `neuromast run`, behind a pseudo-terminal, or a socket where there is none."""
    lines = folder / "fixes.jsonl"
    with ExitStack() as stack:
        url, write, read = stack.enter_context(_terminal() if POSIX else _local_socket())
        words = ["run", str(bundle.path), "--port", url, "--reply", "--no-view"]
        command, output = [sys.executable, "-m", "neuromast", *words], lines.open("wb")
        stack.enter_context(output)
        trouble = stack.enter_context(_running(command, folder / "target.log", stdout=output))
        target = Target("runtime", write, read, bundle.methods, trouble, frames_ahead=32)
        yield target
        if not POSIX:
            # Windows ends a process at once, so its last lines need a moment first.
            time.sleep(0.5)
    # A runtime that was killed may have left its last line unfinished.
    target.printed = [json.loads(line) for line in lines.read_bytes().split(b"\n")[:-1]]


@contextmanager
def _terminal() -> Iterator[Cable]:
    import tty

    near, far = os.openpty()
    tty.setraw(far)
    os.set_blocking(near, False)

    def write(data: bytes) -> None:
        while data and select.select([], [near], [], STOP_SECONDS)[1]:
            data = data[os.write(near, data) :]

    def read(timeout: float) -> bytes:
        return os.read(near, 2**16) if select.select([near], [], [], timeout)[0] else b""

    try:
        yield os.ttyname(far), write, read
    finally:
        os.close(near)
        os.close(far)


@contextmanager
def _local_socket() -> Iterator[Cable]:
    """What is written before the runtime connects is lost, as on a cable."""
    links: list[socket.socket] = []

    def write(data: bytes) -> None:
        for link in links:
            with suppress(OSError):
                link.sendall(data)

    def read(timeout: float) -> bytes:
        ready = select.select(links or [server], [], [], timeout)[0]
        if ready and not links:
            links.append(stack.enter_context(server.accept()[0]))
            links[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            links[0].settimeout(STOP_SECONDS)
        elif ready:
            with suppress(OSError):
                return links[0].recv(2**16)
        return b""

    with socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as stack:
        yield f"socket://127.0.0.1:{server.getsockname()[1]}", write, read


@contextmanager
def c_target(bundle: Bundle, folder: Path) -> Iterator[Target]:
    """The bundle's C, built for this machine."""
    methods = _methods_in_c(bundle)
    link = NativeLibrary(bundle.path / "c", folder).link()
    yield Target("c", link.write, lambda timeout: link.read(), methods, lambda: link.trouble)


@contextmanager
def cortex_target(bundle: Bundle, folder: Path) -> Iterator[Target]:
    """The reference board's firmware in QEMU, through its UART."""
    methods = _methods_in_c(bundle)
    with (
        emulated_board(bundle.path / "c", folder) as (url, trouble),
        port_target(url, bundle.rig.baud) as target,
    ):
        target.name, target.methods, target.trouble = "cortex-m4", methods, trouble
        yield target


@contextmanager
def port_target(url: str, baud: int) -> Iterator[Target]:
    with closing(Port(url, baud)) as port:
        port.open()
        yield Target(url, port.write, port.read, None, lambda: port.problem, slow=True)


@contextmanager
def emulated_board(sources: Path, folder: Path) -> Iterator[tuple[str, Callable[[], str | None]]]:
    """Boots the firmware. Gives the URL of its UART, and a way to ask whether QEMU has ended."""
    if not shutil.which(QEMU):
        raise NeuromastError(
            f"--target cortex-m4 needs {QEMU}; install it, as with `apt install {QEMU}`, or use "
            "--target c"
        )
    image = build_image(sources, folder / "firmware.elf")
    # QEMU inherits a socket that listens already, so no other program can take its number.
    with socket.create_server(("127.0.0.1", 0)) as server:
        number, inherited = server.getsockname()[1], [server.fileno()] * POSIX
        place = f"fd={server.fileno()}" if POSIX else f"host=127.0.0.1,port={number}"
        if not POSIX:
            # Windows cannot hand a socket on, so there QEMU opens the same number itself.
            server.close()
        uart = f"socket,id=uart,{place},server=on,wait=off,nodelay=on,mux=on"
        command = [QEMU, "-M", "mps2-an386", "-display", "none", "-monitor", "none", "-nic", "none"]
        # The multiplexer's small buffer nearly doubles the rate. No byte matches its escape, 256.
        command += ["-echr", "256"]
        command += ["-chardev", uart, "-serial", "chardev:uart", "-kernel", str(image)]
        with _running(command, folder / "target.log", pass_fds=inherited) as trouble:
            yield f"socket://127.0.0.1:{number}", trouble


@contextmanager
def _running(command: list[str], log: Path, **options: Any) -> Iterator[Callable[[], str | None]]:
    with log.open("wb") as errors:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=errors, **options)

    def trouble() -> str | None:
        if process.poll() is None:
            return None
        said = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"it ended with status {process.returncode}: {said}"

    try:
        yield trouble
    finally:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _methods_in_c(bundle: Bundle) -> list[str]:
    firmware = bundle.manifest["firmware"]
    if not firmware["methods"]:
        raise NeuromastError(f"{bundle.path}: {firmware['notes'][0]}. Or use --target runtime")
    return firmware["methods"]


TARGETS = {"runtime": runtime_target, "c": c_target, "cortex-m4": cortex_target}
