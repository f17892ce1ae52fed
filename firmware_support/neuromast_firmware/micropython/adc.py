"""Drivers that write one sample of every channel as little-endian u16, and allocate nothing.

A channel that the rig disables keeps its place in the wiring, and is not read.
"""

import config
from machine import ADC, SPI, Pin


class Adc:
    def read(self, buffer: bytearray, at: int) -> None:
        raise NotImplementedError


class BuiltInAdc(Adc):
    """The Pico's own inputs, each behind an analogue multiplexer if there are select pins.

    Channel k is at address k // inputs of input k % inputs. Counts run from 0 to 65,535.
    """

    def __init__(self) -> None:
        self._inputs = [ADC(Pin(number)) for number in config.ADC_PINS]
        self._selects = [Pin(number, Pin.OUT) for number in config.SELECT_PINS]

    def read(self, buffer: bytearray, at: int) -> None:
        inputs, selects = self._inputs, self._selects
        for channel in range(config.CHANNELS):
            if channel % len(inputs) == 0:
                for bit in range(len(selects)):
                    selects[bit].value(channel // len(inputs) >> bit & 1)
            count = inputs[channel % len(inputs)].read_u16() if config.ENABLED[channel] else 0
            buffer[at + 2 * channel] = count & 0xFF
            buffer[at + 2 * channel + 1] = count >> 8


class Mcp3208(Adc):
    """Microchip's MCP3208 (data sheet DS21298), several on one bus in SPI mode 0.

    Channel k is single-ended input k % 8 of chip k // 8. Counts run from 0 to 4,095.
    """

    def __init__(self) -> None:
        sck, mosi, miso = (Pin(number) for number in config.SPI_PINS)
        self._spi = SPI(0, config.SPI_HZ, polarity=0, phase=0, sck=sck, mosi=mosi, miso=miso)
        self._chips = [Pin(number, Pin.OUT, value=1) for number in config.CS_PINS]
        # Five zeros, the start bit, the single-ended bit and three of address. A clock for the
        # hold and a null bit follow, which leaves the last 12 of 24 clocks for the result.
        self._commands = [bytes([0b110 | k >> 2, (k & 3) << 6, 0]) for k in range(8)]
        self._answer = bytearray(3)

    def read(self, buffer: bytearray, at: int) -> None:
        exchange, answer = self._spi, self._answer
        for channel in range(config.CHANNELS):
            answer[1] = answer[2] = 0
            if config.ENABLED[channel]:
                chip = self._chips[channel >> 3]
                chip.value(0)
                exchange.write_readinto(self._commands[channel & 7], answer)
                chip.value(1)
            buffer[at + 2 * channel] = answer[2]
            buffer[at + 2 * channel + 1] = answer[1] & 0x0F
