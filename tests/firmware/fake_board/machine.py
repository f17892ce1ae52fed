"""A Pico for MicroPython's unix port: a clock that `idle` advances, and ADCs that replay a file.

The drivers write registers, so their viper pointers are replaced by the models here.
The heap is locked while the timer runs, so that any allocation raises MemoryError.
"""

import builtins
import os
import sys
import time
from array import array

import config
import micropython

with open(os.getenv("COUNTS"), "rb") as file:  # noqa: PTH123
    COUNTS = array("H", file.read())
# From this tick, and for this many, the processor is held up or the link is blocked.
STALL, BLOCK = (tuple(map(int, os.getenv(name).split())) for name in ("STALL", "BLOCK"))
levels = [0] * 30
FIRST_TICK_US = 2000


def tick():
    """The number of the sample that is due about now."""
    return ((time.clock.now - FIRST_TICK_US) * Timer.rate + 500_000) // 1_000_000


def count(channel):
    return COUNTS[tick() * config.CHANNELS + channel]


def idle():
    while True:
        time.clock.now = max(Timer.due, FIRST_TICK_US - 20)
        if tick() == STALL[0]:
            time.clock.now += STALL[1] * 1_000_000 // Timer.rate
        if tick() * config.CHANNELS >= len(COUNTS):
            micropython.heap_unlock()
            raise KeyboardInterrupt
        Timer.waiting.callback(Timer.waiting)
        if not BLOCK[0] <= tick() < BLOCK[0] + BLOCK[1]:
            return


class Timer:
    ONE_SHOT = 0
    rate, due, waiting = int(os.getenv("RATE")), 0, None

    def __init__(self, number):
        self.callback = None

    def init(self, *, mode, period, callback, hard, tick_hz=1000):
        # Only a hard interrupt is safe from the USB stack's pauses.
        assert hard
        if self.callback is None:
            micropython.heap_lock()
        self.callback = callback
        Timer.waiting, Timer.due = self, time.clock.now + period * 1_000_000 // tick_hz

    def deinit(self):
        sys.stderr.write("timer stopped\n")


class Pin:
    OUT = 1

    def __init__(self, number, mode=0, value=0):
        self.number, levels[number] = number, value


def ADC(pin):
    assert pin.number in config.ADC_PINS


def SPI(number, baudrate, *, polarity, phase, bits, sck, mosi, miso):
    assert polarity == phase
    Bus.bits = bits


def UART(number, baudrate, tx):
    pass


class Levels:
    """GPIO_OUT_SET or GPIO_OUT_CLR."""

    def __init__(self, level):
        self.level = level

    def __setitem__(self, word, mask):
        for pin in range(30):
            if mask >> pin & 1:
                levels[pin] = self.level
                if pin in config.CS_PINS:
                    assert not Bus.busy
                    Bus.since_start, Bus.command = -1, 0


class Converter:
    """The built-in ADC: CS is word 0, and RESULT word 1."""

    result = busy = 0

    def __setitem__(self, word, control):
        assert word == 0 and control & 0b101 == 0b101
        address = 0
        for bit in range(len(config.SELECT_PINS)):
            address |= levels[config.SELECT_PINS[bit]] << bit
        place = config.ADC_PINS.index(26 + (control >> 12))
        Converter.result, Converter.busy = count(address * len(config.ADC_PINS) + place), 2

    def __getitem__(self, word):
        if word:
            assert not Converter.busy
            return Converter.result
        Converter.busy -= 1
        return 0 if Converter.busy else 1 << 8


class Bus:
    """SPI0, whose data is word 2 and status word 3, with MCP3208s as their data sheet has them."""

    bits = busy = command = result = received = waiting = 0
    since_start = -1

    def __setitem__(self, word, sent):
        chip = -1
        for number in range(len(config.CS_PINS)):
            if not levels[config.CS_PINS[number]]:
                assert chip < 0
                chip = number
        assert word == 2 and chip >= 0
        for clock in range(Bus.bits):
            bit, out = sent >> (Bus.bits - 1 - clock) & 1, 1
            Bus.since_start += Bus.since_start >= 0 or bit
            if 1 <= Bus.since_start <= 4:
                Bus.command = Bus.command << 1 | bit
            elif Bus.since_start == 6:
                assert Bus.command & 8
                out, Bus.result = 0, count(8 * chip + (Bus.command & 7))
            elif Bus.since_start > 6:
                out = Bus.result >> (18 - Bus.since_start) & 1
            Bus.received = Bus.received << 1 | out
        Bus.waiting, Bus.busy = Bus.waiting + Bus.bits, 2

    def __getitem__(self, word):
        if word == 3:
            Bus.busy -= 1
            return 1 << 4 if Bus.busy else 0
        assert not Bus.busy
        Bus.waiting -= Bus.bits
        oldest = Bus.received >> Bus.waiting
        Bus.received -= oldest << Bus.waiting
        return oldest


REGISTERS = {
    0xD0000014: Levels(1),
    0xD0000018: Levels(0),
    0x4004C000: Converter(),
    0x4003C000: Bus(),
}
builtins.ptr32 = lambda place: REGISTERS[place] if isinstance(place, int) else place
builtins.ptr8 = lambda buffer: buffer
