"""Share one I²C bus among the chips, so that each converts while the others are read.

A sample's period is cut into equal slots. Each chip has one, in which its last pressure is read
and its next begun. A few more slots serve the chips in turn: there a finished pressure is read
early, and a temperature is converted before the chip's own slot comes again. So no sample is given
up for the temperature. The last slot is left for sending the sample.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from neuromast.chips.catalogue import Chip

VISIT_CLOCKS = 127
"""Two multiplexers, a read command, up to four bytes read, and a start: nine clocks a byte with the
addresses, and two a transfer."""
VISIT_CODE_SECONDS = 300e-6
"""What a visit takes beyond the bus. An emulated Pico at 125 MHz takes about a tenth less."""


class Slot(NamedTuple):
    start: float
    """Of its conversion, in seconds after the tick."""
    channels: tuple[int, ...]
    """One for a pressure. For a temperature, those that take turns."""
    temperature: bool


class Schedule(NamedTuple):
    level: int
    """Of oversampling, as an index into the chip's tables."""
    temperature_level: int
    slots: list[Slot]

    @property
    def delays(self) -> list[float]:
        return [slot.start for slot in self.slots if not slot.temperature]


def visit_seconds(bus_hertz: float) -> float:
    return VISIT_CLOCKS / bus_hertz + VISIT_CODE_SECONDS


def plan(chip: Chip, count: int, rate: float, bus_hertz: float) -> Schedule | None:
    """The schedule with the least noise, or None if the bus cannot give this rate."""
    visit = visit_seconds(bus_hertz)
    most_shared = math.floor(1 / rate / visit) - count - 1
    # A chip is free again once it has converted, and has been read.
    busy = [microseconds / 1e6 + visit for microseconds in chip.microseconds]
    for level, temperature_level, shared in _choices(chip, min(most_shared, count)):
        after = busy[temperature_level] if shared else 0.0
        if busy[level] + after <= 1 / rate and (
            slots := _slots(count, shared, 1 / rate, busy[level], after)
        ):
            return Schedule(level, temperature_level, slots)
    return None


def fastest_rate(chip: Chip, count: int, bus_hertz: float) -> int:
    """In whole hertz."""
    bound = math.floor(1 / visit_seconds(bus_hertz) / count)
    return next((rate for rate in range(bound, 0, -1) if plan(chip, count, rate, bus_hertz)), 0)


def _choices(chip: Chip, most_shared: int) -> Iterator[tuple[int, int, int]]:
    """The two levels and the number of shared slots, the best first."""
    levels = range(len(chip.microseconds))[::-1]
    for level in levels:
        if chip.converts_temperature_apart:
            yield from ((level, t, n) for t in levels for n in range(1, most_shared + 1))
        elif most_shared >= 0:
            yield level, 0, 0


def _slots(count: int, shared: int, period: float, before: float, after: float) -> list[Slot]:
    """Empty unless each chip finds a shared slot, with this much time before and after it."""
    total = count + shared + 1
    starts = [period * place / total for place in range(total - 1)]
    turns: dict[float, list[int]] = {
        starts[(2 * k + 1) * total // (2 * shared)]: [] for k in range(shared)
    }
    own = [start for start in starts if start not in turns]
    for channel, start in enumerate(own if shared else ()):
        fitting = [at for at in turns if before <= (at - start) % period <= period - after]
        if not fitting:
            return []
        turns[min(fitting, key=lambda at: len(turns[at]))].append(channel)
    slots = [Slot(start, (channel,), False) for channel, start in enumerate(own)]
    return sorted(slots + [Slot(at, tuple(group), True) for at, group in turns.items() if group])
