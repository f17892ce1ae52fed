"""One class for each family of chips. This file also runs in MicroPython, so it imports nothing.

`bus` is MicroPython's `machine.I2C`, or acts like it. A chip that does not answer, or answers
nonsense, raises OSError. Pressures are integers in sixteenths of a Pa, because a float would be
allocated, and collecting garbage stops a Pico for longer than a sample lasts.

`set_up` is a generator. Each of its steps takes no longer than a reading, and yields the
microseconds for which the chip must then be left alone.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

PARTS_OF_A_PASCAL = 16
SMOOTHING_SECONDS = 1.0
"""The time constant with which the pressure follows the measured temperature."""
UPDATES = 4
"""How often within that time the data sheet's formula is worked out."""
# The gain and the correction carry this many bits more than a pressure does.
_FINE_BITS = 14


class micropython:
    """MicroPython's compiler knows this decorator by its name. Elsewhere it does nothing."""

    native = staticmethod(lambda function: function)


class Ms5837:
    """TE's MS5837, which leaves the compensation for temperature to us.

    One temperature reading is as noisy as several Pa, so applying each would put steps into the
    pressure, and their rhythm would be a tone. Instead the pressure is linear in the raw count, and
    a ramp draws it towards the data sheet's value. Gain and ramp change without a jump.
    """

    ADDRESS, WORDS = 0x76, 7

    def __init__(self, bus: "Any", settings: "dict[str, Any]") -> None:
        self._bus, self._constants = bus, settings["CONSTANTS"]
        self._convert_pressure = bytes([0x40 + 2 * settings["LEVEL"]])
        self._convert_temperature = bytes([0x50 + 2 * settings["TEMPERATURE_LEVEL"]])
        self._temperature_us = settings["TEMPERATURE_US"]
        self._smoothing = max(UPDATES, round(SMOOTHING_SECONDS * settings["RATE"]))
        self._reply, self._words = bytearray(3), [0] * 8
        self._count = self._origin = self._base = self._gain = self._excess = self._ramp = 0
        self._age = self._temperature = self._temperatures = self._temperature_sum = 0

    def set_up(self) -> "Iterator[int]":
        bus, words, word = self._bus, self._words, bytearray(2)
        bus.writeto(self.ADDRESS, b"\x1e")
        yield 10_000
        for number in range(self.WORDS):
            bus.writeto(self.ADDRESS, bytes([0xA0 + 2 * number]))
            bus.readfrom_into(self.ADDRESS, word)
            words[number] = word[0] << 8 | word[1]
            yield 0
        # The CRC-4 of TE's application note AN520, whose polynomial is x⁴ + x + 1.
        stated, remainder = self._take_crc(words), 0
        for value in words:
            for bit in range(16):
                remainder ^= value if bit == 8 else 0
                remainder = remainder << 1 ^ (0x13000 if remainder & 0x8000 else 0)
            yield 0
        if remainder >> 12 != stated or not words[1]:
            raise OSError("its calibration words fail their CRC")
        self._cold, self._warm = self._polynomials()
        self.start_temperature()
        yield self._temperature_us
        self._temperature = self._read()
        self._gain = self._temperatures = self._temperature_sum = 0

    def _take_crc(self, words: "list[int]") -> int:
        """The stated CRC, whose place is cleared."""
        stated, words[0] = words[0] >> 12, words[0] & 0x0FFF
        return stated

    @micropython.native
    def start_pressure(self) -> None:
        self._bus.writeto(self.ADDRESS, self._convert_pressure)

    @micropython.native
    def start_temperature(self) -> None:
        self._bus.writeto(self.ADDRESS, self._convert_temperature)

    @micropython.native
    def read_pressure(self) -> int:
        self._count = count = self._read()
        if not self._gain:
            self._compensate()
        if self._age < self._smoothing:
            self._age += 1
            self._excess += self._ramp
        return self._base + ((count - self._origin) * self._gain + self._excess >> _FINE_BITS)

    @micropython.native
    def read_temperature(self) -> None:
        self._temperature_sum += self._read() - self._temperature
        self._temperatures += 1
        if self._age * UPDATES >= self._smoothing and self._gain:
            self._temperature += self._temperature_sum // self._temperatures
            self._temperatures = self._temperature_sum = 0
            self._compensate()

    @micropython.native
    def _read(self) -> int:
        bus, reply = self._bus, self._reply
        bus.writeto(self.ADDRESS, b"\x00")
        bus.readfrom_into(self.ADDRESS, reply)
        count = reply[0] << 16 | reply[1] << 8 | reply[2]
        if count == 0 or count == 0xFFFFFF:
            raise OSError("it gives no conversion")
        return count

    @micropython.native
    def _compensate(self) -> None:
        """Draw the line anew through the latest pressure, and aim the ramp at the true one."""
        dt = self._temperature - (self._words[5] << 8)
        g0, g1, g2, o0, o1, o2 = self._cold if dt < 0 else self._warm
        gain = g0 + dt * (g1 + dt * g2)
        true = int(self._count * gain - o0 - dt * (o1 + dt * o2))
        if self._gain:
            fine = (self._count - self._origin) * self._gain + self._excess
            self._base += fine >> _FINE_BITS
            self._excess = fine & (1 << _FINE_BITS) - 1
        else:
            self._base, self._excess = true, 0
        self._ramp = (true - self._base << _FINE_BITS) // self._smoothing
        self._origin, self._gain, self._age = self._count, int(gain * (1 << _FINE_BITS)), 0

    def _polynomials(self) -> "list[tuple[float, ...]]":
        """The gain and the offset as quadratics in dT, below 20 °C and above.

        The data sheet has P = (D1·SENS/2²¹ − OFF)·unit, which is taken to second order from −15 to
        45 °C. The constants are the powers of two on C1, C3, C2 and C4, the unit in Pa, and the
        factors of (TEMP − 2000)² in SENS2 and OFF2 below 20 °C and in OFF2 above.
        """
        bits1, bits3, bits2, bits4, unit, cold_sens, cold_off, warm_off = self._constants
        _, c1, c2, c3, c4, _, c6, _ = self._words
        unit *= PARTS_OF_A_PASCAL
        per_count, square = unit / 2097152, (c6 / 8388608) ** 2
        g0, g1 = per_count * c1 * (1 << bits1), per_count * c3 / (1 << bits3)
        o0, o1 = unit * c2 * (1 << bits2), unit * c4 / (1 << bits4)
        return [
            (g0, g1, -per_count * cold_sens * square, o0, o1, -unit * cold_off * square),
            (g0, g1, 0.0, o0, o1, -unit * warm_off * square),
        ]


class Ms5803(Ms5837):
    """TE's MS5803, with PS and CSB high. It has an eighth word, which ends in the CRC."""

    WORDS = 8

    def _take_crc(self, words: "list[int]") -> int:
        stated, words[7] = words[7] & 0x000F, words[7] & 0xFF00
        return stated


class Lps28:
    """ST's LPS28DFW, with SA0 low, in one-shot mode. It compensates for temperature itself."""

    ADDRESS = 0x5C

    def __init__(self, bus: "Any", settings: "dict[str, Any]") -> None:
        self._bus, self._level, self._reply = bus, settings["LEVEL"], bytearray(4)

    def set_up(self) -> "Iterator[int]":
        bus, identity = self._bus, bytearray(1)
        bus.writeto(self.ADDRESS, b"\x0f")
        bus.readfrom_into(self.ADDRESS, identity)
        if identity[0] != 0xB4:
            raise OSError("its WHO_AM_I is not an LPS28DFW's")
        # CTRL_REG2: SWRESET.
        bus.writeto(self.ADDRESS, b"\x11\x04")
        yield 10_000
        # CTRL_REG1: the averaging, with no output rate. CTRL_REG2: the 4,060 hPa range, and BDU.
        bus.writeto(self.ADDRESS, bytes([0x10, self._level, 0x48]))

    @micropython.native
    def start_pressure(self) -> None:
        self._bus.writeto(self.ADDRESS, b"\x11\x49")

    @micropython.native
    def read_pressure(self) -> int:
        # STATUS, whose lowest bit says that the pressure after it is new.
        bus, reply = self._bus, self._reply
        bus.writeto(self.ADDRESS, b"\x27")
        bus.readfrom_into(self.ADDRESS, reply)
        if not reply[0] & 1 or reply[3] & 0x80:
            raise OSError("it gives no conversion")
        # A count is 100/2048 Pa, which is 25/32 of a sixteenth.
        return (reply[3] << 16 | reply[2] << 8 | reply[1]) * 25 >> 5
