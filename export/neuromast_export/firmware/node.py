"""Write a bundle's micropython/ folder: the sensor node, set up for one rig."""

import math
import pprint
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from neuromast import NeuromastError, Rig
from neuromast.chips import drivers, scanner
from neuromast.chips.schedule import visit_seconds
from neuromast.link import wire
from neuromast.rig.node import (
    adc_of,
    channel_seconds,
    chip_schedule,
    i2c_hertz,
    period_settings,
    scan_settings,
    spi_hertz,
)
from neuromast.rig.table import Table
from neuromast_export.firmware.tables import crc_table
from neuromast_firmware import NODE_SOURCES

# The keys that only one way of sampling has.
OWN_KEYS = {
    "mcp3208": ("spi_hz", "cs_pins"),
    "builtin": ("adc_pins", "select_pins"),
    "chip": ("i2c_hz",),
}
# GPIO numbers on a Pico: those on its header, and those with a fixed job here.
HEADER_PINS = (*range(23), 26, 27, 28)
ANALOGUE_PINS = (26, 27, 28)
SPI_PINS = (18, 19, 16)
# SDA, SCL, and the multiplexers' reset.
I2C_PINS = (4, 5, 6)
UART_TX_PIN = 0
SPARE_PINS = (17, 20, 21, 22, *range(2, 16))

# About the most that was measured, with the processor converting as well.
USB_BYTES_PER_SECOND = 200_000
# A UART sends ten bits a byte, and needs some slack to catch up after a pause.
UART_BYTES_PER_BAUD = 0.09
MOST_BAUD = 3_000_000
# Beyond its conversions, a sample takes the timer's interrupt, and each channel's checksum and
# sending. These bound what MicroPython 1.28 took in an RP2040 emulator, at 125 MHz.
TICK_SECONDS, SENDING_SECONDS = 60e-6, 3.1e-6
MOST_LOAD, HIGH_LOAD = 0.97, 0.85
FRAME_SECONDS = 0.02
RING_SECONDS, RING_FRAMES = 0.25, (4, 24)
LONGEST_PERIOD = 60.0
# A good chip's measured noise may be somewhat under its data sheet's.
LEAST_NOISE_SHARE = 0.6


class Unfit(Exception):
    """A Pico cannot serve this rig."""


def write_node(rig: Rig, folder: Path) -> list[str]:
    """Returns notes. A rig with a [node] table is refused if the node cannot serve it."""
    table = rig.table("node")
    digital = "chip" in table
    _check_keys(table, "chip" if digital else adc_of(table))
    kind = wire.Kind.SAMPLES_F32 if digital else wire.Kind.SAMPLES_U16
    try:
        settings = _timing(rig, 1 if digital else wire.samples_per_frame(rig, kind))
        settings |= _link(rig, table, kind, settings["FRAME_SAMPLES"])
        settings |= _bus(rig, table) if digital else _wiring(rig, table, settings["LINK"])
        notes = _check_chips(rig, table) if digital else _check_load(rig, table)
    except Unfit as problem:
        if "node" in rig.host_tables:
            raise NeuromastError(f"{rig.origin}: node: {problem}") from None
        return [f"micropython/ is left out: {problem}"]
    folder.mkdir()
    files = [*NODE_SOURCES.glob("*.py")]
    files += (NODE_SOURCES / ("digital" if digital else "analogue")).glob("*.py")
    files += [Path(module.__file__ or "") for module in (drivers, scanner) if digital]
    for file in files:
        shutil.copyfile(file, folder / file.name)
    lines = ['"""Written by `neuromast export`, from the rig and its [node] table."""\n']
    for name, value in (settings | _protocol(rig, kind)).items():
        annotation = "tuple[int, ...]" if isinstance(value, tuple) else type(value).__name__
        lines.append(f"{name}: {annotation} = {pprint.pformat(value, compact=True)}")
    (folder / "config.py").write_text("\n".join(lines) + "\n", encoding="utf-8")
    _compile(folder)
    if "node" not in rig.host_tables and not rig.delays.any():
        notes.append(
            "if you use micropython/, add a [node] table to the rig, even an empty one, so that "
            "the fixes allow for its converting one channel after another"
        )
    return notes


def _check_keys(table: Table, way: str) -> None:
    table.allow("adc", "chip", "link", "baud", *(key for keys in OWN_KEYS.values() for key in keys))
    for other, keys in OWN_KEYS.items():
        for key in keys:
            if key in table and other != way:
                needed = "node.chip" if other == "chip" else f"adc = {other!r}"
                table.fail(key, f"has no use without {needed}; remove it")


def _protocol(rig: Rig, kind: wire.Kind) -> dict[str, Any]:
    return {
        "CHANNELS": len(rig.channels),
        "ENABLED": tuple(number for number, used in enumerate(rig.enabled) if used),
        "MOST_FRAME_BYTES": wire.OVERHEAD + max(wire.USUAL_PAYLOAD, 2 * len(rig.channels)),
        "FINGERPRINT": rig.fingerprint,
        "VERSION": wire.VERSION,
        "SYNC": wire.SYNC,
        "KIND_SAMPLES": int(kind),
        "KIND_STATUS": int(wire.Kind.STATUS),
        "CRC_HALVES": tuple(half for entry in crc_table() for half in divmod(entry, 2**16)[::-1]),
    }


def _timing(rig: Rig, most_samples: int) -> dict[str, Any]:
    if 1 / rig.sample_rate > LONGEST_PERIOD:
        raise Unfit(f"its timer waits at most {LONGEST_PERIOD:g} s; raise sample_rate")
    samples = min(most_samples, math.ceil(FRAME_SECONDS * rig.sample_rate))
    frames = math.ceil(RING_SECONDS * rig.sample_rate / samples)
    return {
        **period_settings(rig.sample_rate),
        "FRAME_SAMPLES": samples,
        "RING_FRAMES": min(max(frames, RING_FRAMES[0]), RING_FRAMES[1]),
        "STATUS_TICKS": math.ceil(rig.sample_rate),
    }


def _link(rig: Rig, table: Table, kind: wire.Kind, frame_samples: int) -> dict[str, Any]:
    link = table.choice("link", ("usb", "uart")) or ("uart" if "baud" in table else "usb")
    baud = round(table.number("baud", positive=True, most=MOST_BAUD) or rig.baud)
    sample_bytes = wire.SAMPLE_TYPES[kind].itemsize * len(rig.channels)
    needed = rig.sample_rate * (sample_bytes + wire.OVERHEAD / frame_samples)
    needed += wire.OVERHEAD + wire.STATUS.size
    carried, name, advice = float(USB_BYTES_PER_SECOND), "USB", ""
    if link == "uart":
        carried, name = baud * UART_BYTES_PER_BAUD, f"a UART at {baud:,} baud"
        enough = math.ceil(needed / UART_BYTES_PER_BAUD)
        advice = f"raise node.baud to at least {enough}, or " * (enough <= MOST_BAUD)
    if needed > carried:
        raise Unfit(
            f"the data rate is {needed:,.0f} bytes a second, and {name} carries {carried:,.0f}; "
            f"{advice}lower sample_rate"
        )
    return {"LINK": link, "BAUD": baud, "UART_TX_PIN": UART_TX_PIN}


def _bus(rig: Rig, table: Table) -> dict[str, Any]:
    scan = scan_settings(table, rig.channels, rig.sample_rate)
    return {"I2C_PINS": I2C_PINS, "I2C_HZ": i2c_hertz(table), "SCAN": scan}


def _check_chips(rig: Rig, table: Table) -> list[str]:
    """Scores and ellipses rest on the stated noise, so it must be one that the chips can give."""
    chip, schedule = chip_schedule(table, rig.channels, rig.sample_rate)
    least = chip.noise[schedule.level]
    stated = [channel.noise for channel in rig.channels if channel.enabled and channel.noise]
    if min(stated, default=least) < LEAST_NOISE_SHARE * least:
        raise Unfit(
            f"at this rate the chips have a noise of {least:g} Pa, and the rig states "
            f"{min(stated):g}; raise noise, or lower sample_rate"
        )
    load = len(schedule.slots) * visit_seconds(i2c_hertz(table)) * rig.sample_rate
    return [f"the chips take up to {load:.0%} of their bus's time, and give {least:g} Pa of noise"]


def _wiring(rig: Rig, table: Table, link: str) -> dict[str, Any]:
    adc, channels = adc_of(table), len(rig.channels)
    taken = [UART_TX_PIN] * (link == "uart") + list(SPI_PINS) * (adc == "mcp3208")

    def pins(key: str, counts: range, usual: tuple[int, ...], allowed: tuple[int, ...]) -> Any:
        chosen = table.numbers(key, counts) if key in table else usual[: counts[-1]]
        if chosen is None or len(chosen) not in counts:
            raise Unfit(f"a Pico has too few pins for {channels} channels; use fewer")
        for pin in chosen:
            if pin not in allowed or pin in taken:
                free = ", ".join(str(number) for number in allowed if number not in taken)
                table.fail(key, f"holds {pin:g}, which is taken or unfit; choose from {free}")
            taken.append(int(pin))
        return tuple(map(int, chosen))

    wiring = {"ADC": adc, "SPI_PINS": SPI_PINS, "CS_PINS": (), "ADC_PINS": (), "SELECT_PINS": ()}
    if adc == "mcp3208":
        chips = math.ceil(channels / 8)
        wiring["CS_PINS"] = pins("cs_pins", range(chips, chips + 1), SPARE_PINS, HEADER_PINS)
    else:
        inputs = wiring["ADC_PINS"] = pins("adc_pins", range(1, 4), ANALOGUE_PINS, ANALOGUE_PINS)
        bits = (math.ceil(channels / len(inputs)) - 1).bit_length()
        usual = tuple(sorted(SPARE_PINS))
        wiring["SELECT_PINS"] = pins("select_pins", range(bits, bits + 1), usual, HEADER_PINS)
    return wiring | {"SPI_HZ": spi_hertz(table)}


def _check_load(rig: Rig, table: Table) -> list[str]:
    converting = channel_seconds(table) * rig.enabled.sum()
    seconds = converting + TICK_SECONDS + SENDING_SECONDS * len(rig.channels)
    load = seconds * rig.sample_rate
    if load > MOST_LOAD:
        raise Unfit(
            f"a sample takes a Pico {seconds * 1e6:.0f} µs, with {1e6 / rig.sample_rate:.0f} "
            f"between samples; lower sample_rate to {math.floor(MOST_LOAD / seconds)} or less"
        )
    if load > HIGH_LOAD and "node" in rig.host_tables:
        return [f"the sensor node keeps an emulated Pico {load:.0%} busy; watch node_overruns"]
    return []


def _compile(folder: Path) -> None:
    """Prove that MicroPython takes the files. They ship as source, which suits any release."""
    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.glob("*.py"):
            words = ["-march=armv6m", "-o", f"{scratch}/out.mpy", str(file)]
            done = subprocess.run([sys.executable, "-m", "mpy_cross", *words], capture_output=True)
            if done.returncode:
                raise NeuromastError(f"{file}: mpy-cross refuses it: {done.stderr.decode()}")
