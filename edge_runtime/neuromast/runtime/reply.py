"""Answer on the port as firmware does, so that `neuromast hil` can test this runtime."""

import logging

from neuromast.errors import NeuromastError
from neuromast.fixes import Fixes
from neuromast.link import wire
from neuromast.link.binary import BinaryReceiver
from neuromast.link.port import Port
from neuromast.locator import Locator
from neuromast.outputs.outlet import Outlet
from neuromast.runtime.pipeline import Pipeline

log = logging.getLogger(__name__)


class Replier(Outlet[bytes]):
    def __init__(self, port: Port, receiver: BinaryReceiver, pipeline: Pipeline) -> None:
        self._port, self._receiver, self._pipeline = port, receiver, pipeline
        self._usual, self._rig = pipeline.locator, pipeline.locator.rig
        super().__init__(max_age=None)

    def greet(self, frame: wire.Frame) -> None:
        """Take up the method that a hello asks for, if possible, and say which is in use."""
        wanted = frame.hello().method if frame.version == wire.VERSION else ""
        if wanted != self._pipeline.locator.method.name:
            self._pipeline.locator = self._usual
            try:
                if wanted:
                    self._pipeline.locator = Locator(self._usual.bundle or self._rig, wanted)
            except NeuromastError as error:
                log.warning("%s", error)
        name = self._pipeline.locator.method.name
        self._send(wire.encode_hello(self._rig, name, session=frame.session))

    def send_fixes(self, fixes: Fixes) -> None:
        if len(fixes):
            self._send(wire.encode_fixes(self._rig, fixes, self._receiver.session))

    def send_status(self) -> None:
        receiver = self._receiver
        now, then = vars(receiver.counters), vars(receiver.at_hello)
        names = ("samples", "lost_samples", "bad_frames", "refused_frames")
        status = wire.Status(*(now[name] - then[name] for name in names))
        self._send(wire.encode_status(self._rig, status, receiver.index, receiver.session))

    def _send(self, data: bytes) -> None:
        self.put(data, len(data))

    def deliver(self, items: list[bytes]) -> bool:
        return self._port.write(b"".join(items))
