"""`--port i2c://BUS`: the rig's chips on this computer's own bus, read like a sensor node."""

import json
import logging
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.link import wire
from neuromast.link.port import Port
from neuromast.rig import Rig
from neuromast.rig.node import scan_settings

log = logging.getLogger(__name__)


class BusPort(Port):
    def __init__(self, url: str, rig: Rig) -> None:
        self._rig = rig
        super().__init__(url, 0)

    def _check_url(self) -> None:
        if not (found := re.fullmatch(r"i2c://(\d{1,4})/?", self.url, re.I)):
            raise NeuromastError(f"--port {self.url}: give the bus's number, as in i2c://1")
        if sys.platform != "linux":
            raise NeuromastError(f"--port {self.url}: needs Linux; wire the chips to a Pico")
        if "chip" not in self._rig.table("node"):
            raise NeuromastError(
                f"{self._rig.origin}: --port {self.url} needs to know the sensors' chip; add "
                'a [node] table with, for example, chip = "ms5837-02ba"'
            )
        rig = self._rig
        self._settings = scan_settings(rig.table("node"), rig.channels, rig.sample_rate)
        self._settings["NAMES"] = [channel.name * channel.enabled for channel in rig.channels]
        self._device = Path(f"/dev/i2c-{int(found[1])}")

    def _connect(self) -> Any:
        import fcntl

        try:
            descriptor = os.open(self._device, os.O_RDWR)
        except OSError as error:
            cause = f"{self._device}: {error.strerror}; enable I²C, and join the group i2c"
        else:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                node = NodeProcess(self.url, descriptor, self._rig, self._settings)
                self._descriptor = node.fileno()
                return node
            except BlockingIOError:
                cause = "another program has it open"
            finally:
                os.close(descriptor)
        raise OSError(cause)


class NodeProcess:
    """Runs `chips/linux.py`, and gives its samples as the frames that a Pico would send."""

    def __init__(self, url: str, descriptor: int, rig: Rig, settings: dict[str, Any]) -> None:
        from neuromast.chips import linux

        self._url, self._rig, self._record = url, rig, linux.record(len(rig.channels))
        self._session, self._taken, self._overruns = int.from_bytes(os.urandom(2)), 0, 0
        # In a session of its own it gets no Ctrl-C, and so ends only when we close it.
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", linux.__name__, str(descriptor), json.dumps(settings)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[descriptor],
            start_new_session=True,
        )
        threading.Thread(target=self._relay, daemon=True).start()

    def fileno(self) -> int:
        return self._process.stdout.fileno()

    def read(self, most: int) -> bytes:
        # A pipe takes each record whole, so none is ever cut.
        if not (data := os.read(self.fileno(), most - most % self._record.size)):
            raise OSError("its reader has ended")
        frames = []
        for index, overruns, *row in self._record.iter_unpack(data):
            frames.append(wire.encode_samples(self._rig, np.array([row]), index, self._session))
            self._taken += 1
            if overruns != self._overruns:
                self._overruns, status = overruns, wire.Status(self._taken, overruns)
                frames.append(wire.encode_status(self._rig, status, index + 1, self._session))
        return b"".join(frames)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()

    def _relay(self) -> None:
        with self._process.stderr as lines:
            for line in lines:
                log.warning("%s: %s", self._url, line.decode(errors="replace").rstrip())
