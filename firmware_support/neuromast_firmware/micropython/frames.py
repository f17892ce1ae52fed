"""Frames of the binary wire, built in place."""

# Viper takes no annotation but its own few types.
# mypy: disable-error-code="arg-type"

import struct
from array import array

import config
import micropython

HEADER_BYTES = 20
CRC_BYTES = 4
# On a Pico an integer past 30 bits lives on the heap, so the CRC is kept as 16-bit halves.
_CRC_HALVES = array("H", config.CRC_HALVES)


class OutgoingFrame:
    """Room for up to `most` items of `item_bytes` each."""

    def __init__(self, kind: int, session: int, item_bytes: int, most: int) -> None:
        self._item_bytes = item_bytes
        self.bytes = bytearray(HEADER_BYTES + most * item_bytes + CRC_BYTES)
        fields = (config.VERSION, kind, 0, 0, config.FINGERPRINT, 0, config.CHANNELS, session)
        struct.pack_into("<2sBBHHIIHH", self.bytes, 0, config.SYNC, *fields)
        # A slice would be allocated each time that it was taken.
        whole = memoryview(self.bytes)
        self._views = [whole[: HEADER_BYTES + n * item_bytes + CRC_BYTES] for n in range(most + 1)]

    def seal(self, items: int) -> memoryview:
        _seal(self.bytes, items * self._item_bytes, _CRC_HALVES)
        return self._views[items]

    def wipe_crc(self, items: int) -> None:
        """A short frame's CRC lies among the samples, where a disabled channel would keep it."""
        for at in range(CRC_BYTES):
            self.bytes[HEADER_BYTES + items * self._item_bytes + at] = 0


@micropython.viper
def _seal(buffer: object, length: int, table: object):  # type: ignore[no-untyped-def]
    data, fields, halves = ptr8(buffer), ptr16(buffer), ptr16(table)
    fields[2] = length
    fields[3] = length ^ 0xFFFF
    count = int(HEADER_BYTES) + length
    low = high = 0xFFFF
    for at in range(count):
        entry = ((low ^ data[at]) & 0xFF) << 1
        low = halves[entry] ^ (low >> 8) ^ ((high & 0xFF) << 8)
        high = halves[entry + 1] ^ (high >> 8)
    fields[count >> 1] = low ^ 0xFFFF
    fields[(count >> 1) + 1] = high ^ 0xFFFF
