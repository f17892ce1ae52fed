"""A Pico with pressure chips on I²C 0, for MicroPython's unix port. It ends the run with Ctrl-C."""

import json
import os
import time

from chip_models import tone_bus

SCENE = json.loads(os.getenv("SCENE"))


def sleep_us(microseconds):
    time.clock.now += microseconds
    if time.clock.now > SCENE["seconds"] * 1e6:
        raise KeyboardInterrupt


time.sleep_us = sleep_us


class Pin:
    OUT = 1

    def __init__(self, number, mode=0, value=0):
        self.number = number

    def value(self, level):
        pass


def I2C(number, *, sda, scl, freq, timeout):
    assert (number, sda.number % 4, scl.number % 4, freq) == (0, 0, 1, 400_000)
    return tone_bus(SCENE, time.clock)
