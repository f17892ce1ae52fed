"""Read pressure chips on I²C, and send each sample as a frame of its own, in Pa."""

# Viper takes no annotation but its own few types.
# mypy: disable-error-code="arg-type"

import gc
import os
import time
from array import array

import config
import drivers
import micropython
from frames import OutgoingFrame
from machine import I2C, Pin
from micropython import const
from scanner import Scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Words of a frame.
_INDEX_FIELD = const(3)
_PAYLOAD = const(5)
_STATUS_BYTES = const(16)
# Taking this from a float32's bits divides it by 16.
_SIXTEEN = const(4 << 23)
_TIMEOUT_US = const(1000)

_session = int.from_bytes(os.urandom(2), "little")
_frame = OutgoingFrame(config.KIND_SAMPLES, _session, 4 * config.CHANNELS, 1)
_status = OutgoingFrame(config.KIND_STATUS, _session, _STATUS_BYTES, 1)
_row = array("f", [0] * config.CHANNELS)
_taken = _status_due = 0
_scanner: Scanner


def start() -> None:
    global _scanner
    sda, scl, reset = config.I2C_PINS
    line = Pin(reset, Pin.OUT, value=1)

    def reset_multiplexers() -> None:
        line.value(0)
        line.value(1)

    bus = I2C(0, sda=Pin(sda), scl=Pin(scl), freq=config.I2C_HZ, timeout=_TIMEOUT_US)
    driver = getattr(drivers, config.SCAN["DRIVER"])
    gc.collect()
    _scanner = Scanner(bus, driver, config.SCAN, time, reset_multiplexers)


def stop() -> None:
    pass


def send_next(write: "Callable[[memoryview], object]") -> bool:
    global _taken, _status_due
    index = _scanner.sweep(_row)
    if index < 0:
        return True
    _fill(_frame.bytes, index, _row, config.CHANNELS)
    write(_frame.seal(1))
    _taken += 1
    if index >= _status_due:
        _status_due = index + config.STATUS_TICKS
        _fill_status(_status.bytes, index + 1, _taken, _scanner.overruns)
        write(_status.seal(1))
    return True


@micropython.viper
def _fill(frame: object, index: int, row: object, count: int):  # type: ignore[no-untyped-def]
    words, values = ptr32(frame), ptr32(row)
    words[_INDEX_FIELD] = index
    for channel in range(count):
        exponent = values[channel] >> 23 & 0xFF
        # Zero and NaN stay as they are.
        words[_PAYLOAD + channel] = values[channel] - (_SIXTEEN if 4 < exponent < 0xFF else 0)


@micropython.viper
def _fill_status(frame: object, index: int, taken: int, lost: int):  # type: ignore[no-untyped-def]
    words = ptr32(frame)
    words[_INDEX_FIELD] = index
    words[_PAYLOAD] = taken
    words[_PAYLOAD + 1] = lost
