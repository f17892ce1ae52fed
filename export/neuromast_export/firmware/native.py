"""A c/ folder, built for this machine and called through ctypes."""

import ctypes
import tempfile
from pathlib import Path

import numpy as np

from neuromast import Fixes, Rig
from neuromast.arrays import Array
from neuromast.link import wire
from neuromast_export.firmware.toolchain import build_shared
from neuromast_firmware import C_SOURCES

HOST_GLUE = C_SOURCES / "host" / "glue.c"
SEND = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class NativeLibrary:
    def __init__(self, sources: Path, scratch: Path | None = None) -> None:
        # A fresh name each time, because a process loads each path only once.
        # Windows cannot delete a library while it is loaded.
        with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
            built = build_shared(sources, Path(folder, "neuromast.so").absolute(), [HOST_GLUE])
            self.functions = ctypes.CDLL(str(built))

    def new_link(self) -> ctypes.Array[ctypes.c_uint64]:
        """Room for an nm_link, or for the nm_state with which it begins."""
        return (ctypes.c_uint64 * (self.functions.host_link_bytes() // 8 + 1))()

    def link(self) -> "NativeLink":
        return NativeLink(self)

    def solve(self, rig: Rig, method: str, amplitudes: Array) -> Fixes:
        """As `Locator.solve`."""
        return self._fixes(rig, method, amplitudes, from_amplitudes=True)

    def locate(self, rig: Rig, method: str, samples: Array) -> Fixes:
        """As `Locator.locate`."""
        return self._fixes(rig, method, samples, from_amplitudes=False)

    def _fixes(self, rig: Rig, method: str, values: Array, from_amplitudes: bool) -> Fixes:
        rows, state = np.ascontiguousarray(values, np.float32), self.new_link()
        if rows.shape[1:] != (len(rig.channels),):
            raise ValueError(f"expected the shape (n, {len(rig.channels)}), not {rows.shape}")
        if self.functions.host_init(state, method.encode()):
            raise ValueError(f"this library has no method {method}")
        most = len(rows) if from_amplitudes else rig.fix_count(len(rows)) + 1
        frames = ctypes.create_string_buffer(
            most * 2 * (wire.OVERHEAD + wire.FIX.size + rows.shape[1])
        )
        length = self.functions.host_run(state, rows.ctypes, len(rows), from_amplitudes, frames)
        return wire.decode_fixes(rig, wire.Decoder().feed(frames.raw[:length]), method)


class NativeLink:
    """The library's end of the wire. It has answered by the time that `write` returns."""

    def __init__(self, library: NativeLibrary) -> None:
        self._functions, self._link = library.functions, library.new_link()
        self._answers: list[bytes] = []
        self._send = SEND(lambda _, data, size: self._answers.append(ctypes.string_at(data, size)))
        failed = self._functions.nm_self_test(self._link)
        self.trouble = "it fails its self-test" if failed else None
        self._functions.nm_link_init(self._link, self._send, None)

    def write(self, data: bytes) -> None:
        if not self.trouble:
            self._functions.nm_link_feed(self._link, data, ctypes.c_size_t(len(data)))

    def read(self) -> bytes:
        answers, self._answers = self._answers, []
        return b"".join(answers)
