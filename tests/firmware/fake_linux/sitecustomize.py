"""Puts the chip models behind /dev/i2c-7, in every Python that has this folder on its path.

The process that reads them gets a clock of its own, so a busy machine cannot make it late.
"""

import fcntl
import json
import os
import sys
import time
from types import SimpleNamespace

from chip_models import tone_bus

SCENE = json.loads(os.environ["SCENE"])
real = SimpleNamespace(open=os.open, write=os.write, sleep=time.sleep)
os.open = lambda path, *rest, **more: real.open(
    os.environ["DEVICE"] if str(path) == "/dev/i2c-7" else path, *rest, **more
)

if "neuromast.chips.linux" in sys.orig_argv:
    clock, device = SimpleNamespace(now=0, address=None), int(sys.orig_argv[-2])
    bus = tone_bus(SCENE, clock)
    bus.hertz = SCENE.get("hertz", bus.hertz)

    def ioctl(descriptor, request, address):
        assert (descriptor, request) == (device, 0x0703)
        clock.address = address

    def write(descriptor, data):
        if descriptor != device:
            return real.write(descriptor, data)
        return bus.writeto(clock.address, data)

    def sleep(seconds):
        clock.now += round(seconds * 1e6)
        if clock.now > SCENE["seconds"] * 1e6:
            real.sleep(600)

    fcntl.ioctl, os.write, time.sleep = ioctl, write, sleep
    os.readv = lambda descriptor, buffers: bus.readfrom_into(clock.address, *buffers)
    os.sched_setscheduler = lambda *arguments: None
    time.monotonic_ns = lambda: 1000 * clock.now
