"""The sensor node. MicroPython runs this file at boot."""

import gc
import sys

import config
import machine
from adc import Adc, BuiltInAdc, Mcp3208
from sampler import Sampler


def main() -> None:
    adc: Adc = Mcp3208() if config.ADC == "mcp3208" else BuiltInAdc()
    link = sys.stdout.buffer if config.LINK == "usb" else _uart()
    sampler = Sampler(adc)
    gc.collect()
    sampler.start()
    try:
        while True:
            frame = sampler.next_frame()
            if frame is None:
                machine.idle()
            else:
                link.write(frame)
    finally:
        sampler.stop()


def _uart() -> machine.UART:
    pin = machine.Pin(config.UART_TX_PIN)
    # With no timeout, a write would send only what fits the buffer.
    return machine.UART(0, config.BAUD, tx=pin, txbuf=2048, timeout=1000, timeout_char=1000)


if __name__ == "__main__":
    main()
