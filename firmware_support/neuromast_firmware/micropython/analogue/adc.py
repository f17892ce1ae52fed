"""Drivers that write one sample of every enabled channel as little-endian u16.

A call into `machine` takes longer than a conversion, so `machine` only sets the hardware up. The
reading is native code that uses the registers directly, and follows a plan: three register
addresses, its length, and then a step for each channel. Every step takes the same time.
"""

# Viper takes no annotation but its own few types.
# mypy: disable-error-code="arg-type"

from array import array

import config
import micropython
import registers
from machine import ADC, SPI, Pin
from micropython import const

# A step holds the channel's place in the sample, the pins to lower and to raise, and a command.
_STEP_WORDS = const(4)
_FIRST_STEP = const(4)
_PLAN_WORDS = _FIRST_STEP + _STEP_WORDS * len(config.ENABLED)
_SPI_DATA = const(2)
_SPI_STATUS = const(3)
_SPI_BUSY = const(1 << 4)
_ADC_CONTROL = const(0)
_ADC_RESULT = const(1)
_ADC_ENABLE_AND_START = const(0b101)
_ADC_READY = const(1 << 8)
_FIRST_ANALOGUE_PIN = const(26)


def plan_built_in() -> "array[int]":
    """The Pico's own inputs, each behind an analogue multiplexer if there are select pins.

    Channel k is at address k // inputs of input k % inputs. Counts run from 0 to 65,535.
    """
    for number in config.ADC_PINS:
        ADC(Pin(number))
    for number in config.SELECT_PINS:
        Pin(number, Pin.OUT)
    plan = array("I", (registers.ADC, registers.GPIO_CLEAR, registers.GPIO_SET, _PLAN_WORDS))
    selects = config.SELECT_PINS
    for channel in config.ENABLED:
        address, place = divmod(channel, len(config.ADC_PINS))
        high = sum((address >> bit & 1) << pin for bit, pin in enumerate(selects))
        low = sum(1 << pin for pin in selects) - high
        command = (config.ADC_PINS[place] - _FIRST_ANALOGUE_PIN) << 12 | _ADC_ENABLE_AND_START
        plan.extend(array("I", (2 * channel, low, high, command)))
    return plan


@micropython.viper
def read_built_in(plan: object, buffer: object, start: int):  # type: ignore[no-untyped-def]
    steps, sample = ptr32(plan), ptr8(buffer)
    adc, lower, lift = ptr32(steps[0]), ptr32(steps[1]), ptr32(steps[2])
    step, end = _FIRST_STEP, steps[3]
    while step < end:
        lower[0] = steps[step + 1]
        lift[0] = steps[step + 2]
        # The first conversion is thrown away. It lets the multiplexer and the input settle.
        for _ in range(2):
            adc[_ADC_CONTROL] = steps[step + 3]
            while not adc[_ADC_CONTROL] & _ADC_READY:
                pass
        count = adc[_ADC_RESULT]
        at = start + steps[step]
        sample[at] = (count << 4 | count >> 8) & 0xFF
        sample[at + 1] = count >> 4
        step += _STEP_WORDS


def plan_mcp3208() -> "array[int]":
    """Microchip's MCP3208 (data sheet DS21298), several on one bus.

    Channel k is single-ended input k % 8 of chip k // 8. Counts run from 0 to 4,095.
    """
    sck, mosi, miso = (Pin(number) for number in config.SPI_PINS)
    for number in config.CS_PINS:
        Pin(number, Pin.OUT, value=1)
    # The chip takes modes 0 and 3. In mode 0 the Pico would pause between words.
    SPI(0, config.SPI_HZ, polarity=1, phase=1, bits=10, sck=sck, mosi=mosi, miso=miso)
    plan = array("I", (registers.SPI0, registers.GPIO_CLEAR, registers.GPIO_SET, _PLAN_WORDS))
    for channel in config.ENABLED:
        select = 1 << config.CS_PINS[channel >> 3]
        # A zero, the start bit, the single-ended bit and three of address. A clock for the hold and
        # a null bit follow, which leaves the last 12 of 20 clocks for the result.
        plan.extend(array("I", (2 * channel, select, select, (0b11000 | channel & 7) << 4)))
    return plan


@micropython.viper
def read_mcp3208(plan: object, buffer: object, start: int):  # type: ignore[no-untyped-def]
    steps, sample = ptr32(plan), ptr8(buffer)
    spi, lower, lift = ptr32(steps[0]), ptr32(steps[1]), ptr32(steps[2])
    step, end = _FIRST_STEP, steps[3]
    while step < end:
        lower[0] = steps[step + 1]
        spi[_SPI_DATA] = steps[step + 3]
        spi[_SPI_DATA] = 0
        while spi[_SPI_STATUS] & _SPI_BUSY:
            pass
        lift[0] = steps[step + 2]
        # What follows also fills the 0.5 µs for which the chip select must stay high.
        top = spi[_SPI_DATA]
        rest = spi[_SPI_DATA]
        at = start + steps[step]
        sample[at] = rest & 0xFF
        sample[at + 1] = (top & 3) << 2 | rest >> 8
        step += _STEP_WORDS
