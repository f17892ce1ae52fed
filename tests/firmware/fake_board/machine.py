"""A Pico for MicroPython's unix port: a clock that `idle` advances, and ADCs that replay a file.

The heap is locked while the timer runs, so that any allocation raises MemoryError.
"""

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


def tick():
    """The number of the sample that is due about now."""
    return (time.clock.now * Timer.rate + 500_000) // 1_000_000 - 1


def count(channel):
    return COUNTS[tick() * config.CHANNELS + channel]


def idle():
    while True:
        time.clock.now = Timer.due
        if tick() == STALL[0]:
            time.clock.now += STALL[1] * 1_000_000 // Timer.rate
        if tick() * config.CHANNELS >= len(COUNTS):
            micropython.heap_unlock()
            sys.exit()
        Timer.waiting.callback(Timer.waiting)
        if not BLOCK[0] <= tick() < BLOCK[0] + BLOCK[1]:
            return


class Timer:
    ONE_SHOT = 0
    rate, due, waiting = int(os.getenv("RATE")), 0, None

    def __init__(self, number):
        self.callback = None

    def init(self, *, mode, period, tick_hz, callback):
        if self.callback is None:
            micropython.heap_lock()
        self.callback = callback
        Timer.waiting, Timer.due = self, time.clock.now + period * 1_000_000 // tick_hz

    def deinit(self):
        pass


class Pin:
    OUT = 1

    def __init__(self, number, mode=0, value=0):
        self.number, levels[number] = number, value

    def value(self, level):
        levels[self.number] = level


class ADC:
    def __init__(self, pin):
        self.place = config.ADC_PINS.index(pin.number)

    def read_u16(self):
        address = 0
        for bit in range(len(config.SELECT_PINS)):
            address |= levels[config.SELECT_PINS[bit]] << bit
        return count(address * len(config.ADC_PINS) + self.place)


class SPI:
    """MCP3208s, clock by clock, as section 5 of their data sheet has it."""

    def __init__(self, number, baudrate, *, polarity, phase, sck, mosi, miso):
        assert polarity == phase

    def write_readinto(self, sent, answer):
        chip, since_start, command = -1, -1, 0
        for number in range(len(config.CS_PINS)):
            if not levels[config.CS_PINS[number]]:
                assert chip < 0
                chip = number
        for clock in range(8 * len(sent)):
            bit, out = sent[clock >> 3] >> (7 - clock % 8) & 1, 1
            since_start += since_start >= 0 or bit
            if 1 <= since_start <= 4:
                command = command << 1 | bit
            elif since_start == 6:
                assert command & 8
                out, result = 0, count(8 * chip + (command & 7))
            elif since_start > 6:
                out = result >> (18 - since_start) & 1
            answer[clock >> 3] = (answer[clock >> 3] << 1 | out) & 0xFF


def UART(number, baudrate, **options):
    return sys.stdout.buffer
