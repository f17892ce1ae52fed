"""Run a TFLite file in the TFLite Micro interpreter, where the host has one."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.networks.interpreter import LiteNetwork

AMPLE_ARENA = 2**22
ARENA_STEP = 256


class MicroNetwork(LiteNetwork):
    """Runs in an arena of `arena_bytes`, which proves that size. A 32-bit target needs less."""

    arena_bytes: int
    _micro: Any

    @classmethod
    def load(cls, file: Path, config: ModelConfig) -> "MicroNetwork | None":
        if find_spec("tflite_micro") is None:
            return None
        from tflite_micro.python.tflite_micro.runtime import Interpreter

        network, content = cls.open(file, config), file.read_bytes()
        with _caught_stderr() as log:
            Interpreter.from_bytes(content, arena_size=AMPLE_ARENA).print_allocations()
            log.seek(0)
            size = int(re.findall(rb"allocation total (\d+) bytes", log.read())[0])
            # That figure omits the scratch room that setting up needs, so grow until it fits.
            while (size := (size * 33 // 32 // ARENA_STEP + 1) * ARENA_STEP) < AMPLE_ARENA:
                with suppress(RuntimeError):
                    network._micro = Interpreter.from_bytes(content, arena_size=size)
                    break
        network.arena_bytes = size
        return network

    def _step(self, values: list[Array]) -> list[Array]:
        for number, value in enumerate(values):
            self._micro.set_input(value, number)
        self._micro.invoke()
        return [self._micro.get_output(number) for number in range(len(self.outputs))]


@contextmanager
def _caught_stderr() -> Iterator[IO[bytes]]:
    """The interpreter reports only by printing, from C++."""
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(saved, 2)
            os.close(saved)
