"""The [node] table: when each channel is converted, which gives its delay."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from typing import Any

from neuromast.chips.catalogue import CHIPS, Chip
from neuromast.chips.schedule import Schedule, fastest_rate, plan
from neuromast.errors import NeuromastError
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
PERIOD_PARTS = 2**28
"""Sums of two such fractions of a microsecond stay within MicroPython's small integers."""

LEAST_I2C_HZ, MOST_I2C_HZ = 10_000, 400_000
MOST_CHIPS = 48
"""Six multiplexers of eight ports. A seventh would have the chips' own address."""
LATE_SHARE = 0.1
"""A conversion that starts this share of a period late is a missing sample."""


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


def period_settings(rate: float) -> dict[str, int]:
    """The period as whole microseconds and a fraction, since rounding would shift a frequency."""
    period = (10**6 / Fraction(rate)).limit_denominator(PERIOD_PARTS)
    whole, rest = divmod(period.numerator, period.denominator)
    return {"PERIOD_US": whole, "PERIOD_REST": rest, "PERIOD_PARTS": period.denominator}


def i2c_hertz(node: Table) -> int:
    hertz = node.number("i2c_hz", positive=True, most=MOST_I2C_HZ) or MOST_I2C_HZ
    if hertz < LEAST_I2C_HZ:
        node.fail("i2c_hz", f"is in Hz, and must be at least {LEAST_I2C_HZ}")
    return round(hertz)


def chip_schedule(node: Table, channels: Sequence[Channel], rate: float) -> tuple[Chip, Schedule]:
    """A disabled channel keeps its slot, so that disabling one needs no new firmware."""
    name = node.choice("chip", CHIPS) or ""
    chip, count, hertz = CHIPS[name], len(channels), i2c_hertz(node)
    other = "or remove it if other electronics take the samples"
    if "adc" in node:
        node.fail("chip", "and adc are both given; keep one")
    for channel in channels:
        if channel.kind != "pressure" or channel.reference:
            node.fail(
                "chip",
                f"reads absolute pressure, which {channel.sensor} does not; change that, {other}",
            )
    if count > MOST_CHIPS:
        node.fail("chip", f"serves {MOST_CHIPS} sensors on one bus; use fewer, {other}")
    if not (schedule := plan(chip, count, rate, hertz)):
        node.fail(
            "chip",
            f"{name!r} gives {count} sensors at most {fastest_rate(chip, count, hertz)} samples a "
            f"second on a bus of {hertz / 1000:g} kHz; lower sample_rate, {other}",
        )
    return chip, schedule


def scan_settings(node: Table, channels: Sequence[Channel], rate: float) -> dict[str, Any]:
    """What `chips.scanner` and its drivers need, as plain values."""
    chip, schedule = chip_schedule(node, channels, rate)
    return {
        "DRIVER": chip.driver,
        "CONSTANTS": chip.constants,
        "CHANNELS": len(channels),
        "RATE": rate,
        **period_settings(rate),
        "TOLERANCE_US": round(LATE_SHARE * 1e6 / rate),
        "LEVEL": schedule.level,
        "PRESSURE_US": chip.microseconds[schedule.level],
        "TEMPERATURE_LEVEL": schedule.temperature_level,
        "TEMPERATURE_US": chip.microseconds[schedule.temperature_level],
        "SLOTS": [(round(1e6 * start), *rest) for start, *rest in schedule.slots],
    }


def with_node_delays(top: Table, channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
    """If the rig has a [node] table, it gives their delay to the sensors that state none."""
    if "node" not in top:
        return channels
    node = Table(top.values["node"], top.origin, "node.")
    if "chip" in node:
        rate = top.number("sample_rate", positive=True) or 1.0
        node.choice("chip", CHIPS)
        try:
            delays = chip_schedule(node, channels, rate)[1].delays
        except NeuromastError:
            # Such samples cannot be our node's. Export and --port i2c:// give the reason.
            return channels
    else:
        turns = accumulate((channel.enabled for channel in channels), initial=0)
        delays = [channel_seconds(node) * turn for turn in turns]
    sensors = (Table(values, top.origin) for values in top.values["sensor"])
    stated = {sensor.text("name") for sensor in sensors if "delay" in sensor}
    return tuple(
        channel if channel.sensor in stated else replace(channel, delay=delay)
        for channel, delay in zip(channels, delays, strict=False)
    )
