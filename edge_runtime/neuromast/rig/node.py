"""How long the Pico sensor node takes over a channel, which gives each channel's delay."""

import math
from dataclasses import replace
from itertools import accumulate

from neuromast.rig.parts import Channel
from neuromast.rig.table import Table

# The MCP3208's fastest clock at 2.7 V and at 5 V.
USUAL_SPI_HZ, MOST_SPI_HZ = 1_000_000, 2_000_000
FASTEST_SPI_DIVISION_HZ = 24_000_000
"""MicroPython divides this by a whole number to make the SPI clock."""
SPI_CLOCKS = 21
"""Twenty carry a conversion, and one is allowed for starting and ending the transfer."""
# Measured on MicroPython 1.28 in an RP2040 emulator, at 125 MHz.
MCP3208_CODE_SECONDS = 1.52e-6
BUILT_IN_SECONDS = 6.4e-6


def adc_of(node: Table) -> str:
    return node.choice("adc", ("mcp3208", "builtin")) or "mcp3208"


def spi_hertz(node: Table) -> int:
    return math.ceil(node.number("spi_hz", positive=True, most=MOST_SPI_HZ) or USUAL_SPI_HZ)


def channel_seconds(node: Table) -> float:
    """From the conversion of one enabled channel to that of the next."""
    if adc_of(node) == "builtin":
        return BUILT_IN_SECONDS
    clock = FASTEST_SPI_DIVISION_HZ / math.ceil(FASTEST_SPI_DIVISION_HZ / spi_hertz(node))
    return SPI_CLOCKS / clock + MCP3208_CODE_SECONDS


def with_node_delays(top: Table, channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
    """If the rig has a [node] table, it gives their delay to the sensors that state none."""
    if "node" not in top:
        return channels
    step = channel_seconds(Table(top.values["node"], top.origin, "node."))
    sensors = (Table(values, top.origin) for values in top.values["sensor"])
    stated = {sensor.text("name") for sensor in sensors if "delay" in sensor}
    turns = accumulate((channel.enabled for channel in channels), initial=0)
    return tuple(
        channel if channel.sensor in stated else replace(channel, delay=step * turn)
        for channel, turn in zip(channels, turns, strict=False)
    )
