"""Keep each tracked source in its slot, through crossings, arrivals and departures."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array

# A slot remembers its source for this many periods.
MEMORY = 40.0
# A source costs (4σ)² in a slot that has none, or that loses its own for it.
NEWCOMER = 16.0
# The deviation of a source from its prediction, in its distances: at once, and per period.
JITTER, WANDER = 0.05, 0.02
# The deviations of its log strength, and of its frequency in bins.
STRENGTH_CHANGE, FREQUENCY_CHANGE = 0.5, 0.25
# Two sources this close, in distances from the array, can pass for one between them.
UNRESOLVED = 0.7


class Sighting(NamedTuple):
    time: float
    """In periods."""
    position: Array
    variance: float
    distance: float
    log_strength: float
    cycles: float
    velocity: Array | float = 0.0
    """Per period."""

    def position_at(self, time: float) -> Array:
        return self.position + self.velocity * (time - self.time)


class Slots:
    def __init__(self, count: int) -> None:
        self.last: list[Sighting | None] = [None] * count

    def assign(self, sightings: list[Sighting]) -> tuple[tuple[int, ...], list[bool]]:
        """The slot of each of one interval's sightings, and whether it is new there."""
        if not sightings:
            return (), []
        time = sightings[0].time
        self.last = [last if last and time - last.time < MEMORY else None for last in self.last]
        costs = np.array([[_cost(last, new) for last in self.last] for new in sightings])
        # A newcomer takes a free slot, or else the one that has waited longest.
        taking = [0 if last is None else 1 / (1 + time - last.time) for last in self.last]
        prices, rows = np.fmin(costs, NEWCOMER + np.array(taking)), np.arange(len(sightings))
        slots = min(
            permutations(range(len(self.last)), len(rows)), key=lambda s: prices[rows, s].sum()
        )
        return slots, (costs[rows, slots] > prices[rows, slots]).tolist()

    def merged(self, slot: int, taken: tuple[int, ...], sighting: Sighting) -> bool:
        """Whether a missing source should now be so near this one that the sighting is of both."""
        own = self.last[slot]
        for number, other in enumerate(self.last):
            if own and other and number not in taken and abs(own.cycles - other.cycles) < 1:
                apart = own.position_at(sighting.time) - other.position_at(sighting.time)
                if np.linalg.norm(apart) < UNRESOLVED * sighting.distance:
                    return True
        return False


def _cost(last: Sighting | None, new: Sighting) -> float:
    if last is None:
        return np.inf
    apart = new.position - last.position_at(new.time)
    spread = (JITTER + WANDER * (new.time - last.time)) * new.distance
    return (
        apart @ apart / (spread**2 + last.variance + new.variance)
        + ((new.log_strength - last.log_strength) / STRENGTH_CHANGE) ** 2
        + ((new.cycles - last.cycles) / FREQUENCY_CHANGE) ** 2
    )
