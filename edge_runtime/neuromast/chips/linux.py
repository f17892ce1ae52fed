"""The sensor node on a Linux computer's own bus, as a process that `link/bus.py` starts.

A thread would have to wait for the interpreter after each transfer, and miss its slots.
It takes the bus's open descriptor and the settings as JSON, writes a record for each sample to
standard output, and ends when nobody reads that any more.
"""

import fcntl
import gc
import json
import operator
import os
import struct
import sys
import time
from contextlib import suppress
from typing import Any

from neuromast.chips import drivers
from neuromast.chips.scanner import Scanner

I2C_SLAVE = 0x0703
"""From linux/i2c-dev.h."""
PRIORITY = 10
REPORT_SAMPLES, MOST_LATE_SHARE = 200, 0.2
LATE = (
    "the chips are read too late; on a Raspberry Pi, put dtparam=i2c_arm_baudrate=400000 in "
    "config.txt, and run as the service, which may take a real-time priority"
)


def record(channels: int) -> struct.Struct:
    """A sample's index, the overruns so far, and the pressures in Pa."""
    return struct.Struct(f"<qq{channels}f")


class Bus:
    """As much of MicroPython's `machine.I2C` as the drivers use. Each transfer ends with a stop,
    which a multiplexer needs before it switches."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._address = descriptor, -1

    def writeto(self, address: int, data: bytes) -> None:
        os.write(self._to(address), data)

    def readfrom_into(self, address: int, reply: bytearray) -> None:
        os.readv(self._to(address), [reply])

    def _to(self, address: int) -> int:
        if address != self._address:
            fcntl.ioctl(self._descriptor, I2C_SLAVE, address)
            self._address = address
        return self._descriptor


class TickClock:
    """As much of MicroPython's `time`. These ticks never wrap."""

    ticks_add, ticks_diff = operator.add, operator.sub

    def ticks_us(self) -> int:
        return time.monotonic_ns() // 1000

    def sleep_us(self, microseconds: int) -> None:
        time.sleep(microseconds / 1e6)


def sample(descriptor: int, settings: dict[str, Any]) -> None:
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY))
    gc.freeze()
    scanner = Scanner(Bus(descriptor), getattr(drivers, settings["DRIVER"]), settings, TickClock())
    row, layout = [0.0] * settings["CHANNELS"], record(settings["CHANNELS"])
    reported: set[str] = set()
    while True:
        before = scanner.overruns
        for _ in range(REPORT_SAMPLES):
            if (index := scanner.sweep(row)) >= 0:
                pascals = (value / drivers.PARTS_OF_A_PASCAL for value in row)
                os.write(1, layout.pack(index, scanner.overruns, *pascals))
        problems = {
            f"{name} is tried again each second: {station.problem.strerror or station.problem}"
            for name, station in zip(settings["NAMES"], scanner.stations, strict=True)
            if station.problem and name
        }
        if scanner.overruns - before > MOST_LATE_SHARE * REPORT_SAMPLES:
            problems.add(LATE)
        for problem in sorted(problems - reported):
            print(problem, file=sys.stderr, flush=True)
        reported = problems


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        sample(int(sys.argv[1]), json.loads(sys.argv[2]))
