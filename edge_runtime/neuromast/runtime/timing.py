"""The wall clock's part: which fixes are overdue, and how long the loop may sleep."""

import math

import numpy as np

from neuromast.rig import Rig

GRACE_SECONDS = 0.5
MOST_AT_ONCE = 1000
MAX_NAP_SECONDS = 0.025
MAX_UNDECODED_SECONDS = 0.1
MAX_NAP_BYTES = 3500
"""A terminal driver starts to hold a USB sender back at 4 kB."""


def next_fix(rig: Rig, index: int) -> tuple[int, int]:
    """The number of the first fix that is not complete at `index`, and the index at its end."""
    number = rig.fix_count(index)
    return number, int(rig.fix_spans(np.array(number))[1])


class Pace:
    """Waking for every frame costs more than the fixes do, so we sleep until one is nearly due."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._last_read, self._index, self._due = 0.0, 0, 0
        self.patience = 0.0
        """For how long after the last `nap` call new bytes need not be decoded."""

    def nap(self, now: float, size: int, index: int, burst: int) -> float:
        """Seconds to sleep after `size` bytes brought the stream up to `index`."""
        rate = self._rig.sample_rate
        brought, elapsed = (index - self._index) / rate, now - self._last_read
        if not self._index <= index < self._due:
            self._due = next_fix(self._rig, index)[1]
        self._last_read, self._index = now, index
        # A sender that runs ahead of real time must not be slowed down.
        if not 0 < brought <= 2 * elapsed + burst / rate:
            return 0.0
        until_due = (self._due - index - burst) / rate
        self.patience = min(until_due, MAX_UNDECODED_SECONDS)
        return min(until_due, MAX_NAP_SECONDS, MAX_NAP_BYTES * brought / size)


class Silence:
    """Knows which fixes are overdue. `now` is always a monotonic clock's seconds."""

    def __init__(self, rig: Rig, now: float) -> None:
        self._rig, self._interval = rig, 1 / rig.fix_rate
        self._heard = self._fixed = now
        self._index, self._grace = 0, GRACE_SECONDS
        self._reported = 0
        self._next: tuple[int, float] | None = None

    def hear(self, now: float, index: int, burst: int, fixed: bool) -> None:
        """Samples came, up to before `index`, from a sender that sends `burst` at a time."""
        self._heard, self._index, self._reported, self._next = now, index, 0, None
        self._grace = GRACE_SECONDS + 1.5 * burst / self._rig.sample_rate
        if fixed:
            self._fixed = now

    def is_silent(self, now: float) -> bool:
        return now - self._heard > self._grace

    def overdue(self, now: float) -> list[float]:
        """The times of the fixes that should have come by now, each given once."""
        rig = self._rig
        if not self.is_silent(now):
            # Samples come but never fill a window, as from a sensor that keeps resetting.
            patience = 2 * rig.window_samples / rig.sample_rate + self._grace
            if now - self._fixed < patience + self._interval:
                return []
            self._fixed = now - patience
            return [max(0, self._index - 1) / rig.sample_rate]
        if self._next is None:
            number, end = next_fix(rig, self._index)
            wait = (end - self._index) / rig.sample_rate
            self._next = number, self._heard + self._grace + min(wait, self._interval)
        number, due = self._next
        count = max(0, math.floor((now - due) / self._interval) + 1)
        numbers = number + np.arange(max(self._reported, count - MOST_AT_ONCE), count)
        self._reported, self._fixed = count, now
        return ((rig.fix_spans(numbers)[1] - 1) / rig.sample_rate).tolist()
