"""Where the processor keeps the registers that the node writes itself."""

import sys

# A Pico 2 has the same peripherals at other addresses.
_PICO_2 = "RP2350" in sys.implementation._machine

GPIO_SET, GPIO_CLEAR = (0xD0000018, 0xD0000020) if _PICO_2 else (0xD0000014, 0xD0000018)
SPI0 = 0x40080000 if _PICO_2 else 0x4003C000
ADC = 0x400A0000 if _PICO_2 else 0x4004C000
UART0_DATA = 0x40070000 if _PICO_2 else 0x40034000
UART0_TX_REQUEST = 28 if _PICO_2 else 20
