"""The sensor node. MicroPython runs this file at boot."""

# Viper takes no annotation but its own few types.
# mypy: disable-error-code="arg-type"

import sys

import config
import machine
import micropython
import registers
import rp2
import sampler


class Uart:
    """Sends by DMA. The UART's own interrupt could not refill it while a sample is converted."""

    def __init__(self) -> None:
        self._uart = machine.UART(0, config.BAUD, tx=machine.Pin(config.UART_TX_PIN))
        self._dma = rp2.DMA()
        control = self._dma.pack_ctrl(size=0, inc_write=False, treq_sel=registers.UART0_TX_REQUEST)
        self._dma.config(write=registers.UART0_DATA, ctrl=control)
        self._outgoing = bytearray(config.MOST_FRAME_BYTES)

    def write(self, frame: memoryview) -> None:
        """Returns once the frame is on its way, so that the next can be sealed meanwhile."""
        while self._dma.active():
            pass
        _copy(self._outgoing, frame, len(frame))
        self._dma.config(read=self._outgoing, count=len(frame), trigger=True)


@micropython.viper
def _copy(target: object, source: object, length: int):  # type: ignore[no-untyped-def]
    """Assigning to a slice would allocate. A frame's length is even."""
    to, halves = ptr16(target), ptr16(source)
    for at in range(length >> 1):
        to[at] = halves[at]


def main() -> None:
    write = sys.stdout.buffer.write if config.LINK == "usb" else Uart().write
    try:
        sampler.start()
        while True:
            if not sampler.send_next(write):
                machine.idle()
    finally:
        sampler.stop()


if __name__ == "__main__":
    main()
