"""Frames of the binary wire, built in place.

On a Pico an integer past 30 bits lives on the heap, so 32-bit numbers are kept as 16-bit halves.
"""

import struct
from array import array

import config
import micropython

HEADER_BYTES = 20
CRC_BYTES = 4
_INDEX_AT = 12
_CRC_HALVES = array("H", config.CRC_HALVES)


class Counter:
    """It wraps at 2**32."""

    def __init__(self) -> None:
        self.low = self.high = 0

    def add(self, count: int) -> None:
        self.low += count
        self.high = (self.high + (self.low >> 16)) & 0xFFFF
        self.low &= 0xFFFF

    def write(self, buffer: bytearray, at: int) -> None:
        _put(buffer, at, self.low)
        _put(buffer, at + 2, self.high)


class Frame:
    """Room for up to `most` items of `item_bytes` each."""

    def __init__(self, kind: int, session: int, item_bytes: int, most: int) -> None:
        self.items, self._item_bytes = 0, item_bytes
        self.bytes = bytearray(HEADER_BYTES + most * item_bytes + CRC_BYTES)
        fields = (config.VERSION, kind, 0, 0, config.FINGERPRINT, 0, config.CHANNELS, session)
        struct.pack_into("<2sBBHHIIHH", self.bytes, 0, config.SYNC, *fields)
        # A slice would be allocated each time that it was taken.
        whole = memoryview(self.bytes)
        self._views = [whole[: HEADER_BYTES + n * item_bytes + CRC_BYTES] for n in range(most + 1)]

    def begin(self, index: Counter) -> None:
        index.write(self.bytes, _INDEX_AT)

    def seal(self) -> memoryview:
        length = self.items * self._item_bytes
        _put(self.bytes, 4, length)
        _put(self.bytes, 6, length ^ 0xFFFF)
        _append_crc(self.bytes, HEADER_BYTES + length, _CRC_HALVES)
        return self._views[self.items]


def _put(buffer: bytearray, at: int, half: int) -> None:
    buffer[at] = half & 0xFF
    buffer[at + 1] = half >> 8


# Viper takes no annotation but its own few types, and None is not among them.
@micropython.viper
def _append_crc(buffer: object, count: int, table: object):  # type: ignore[no-untyped-def]
    data, halves = ptr8(buffer), ptr16(table)  # type: ignore[arg-type]  # noqa: F821
    low = high = 0xFFFF
    for at in range(count):
        entry = ((low ^ data[at]) & 0xFF) << 1
        low = halves[entry] ^ (low >> 8) ^ ((high & 0xFF) << 8)
        high = halves[entry + 1] ^ (high >> 8)
    data[count] = low ^ 0xFF
    data[count + 1] = (low >> 8) ^ 0xFF
    data[count + 2] = high ^ 0xFF
    data[count + 3] = (high >> 8) ^ 0xFF
