"""When no fix comes of the samples, say so once per fix interval, by the wall clock."""

import math

import numpy as np

from neuromast.rig import Rig

GRACE_SECONDS = 0.5
MOST_AT_ONCE = 1000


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
            number = rig.fix_count(self._index)
            wait = (rig.fix_spans(np.array([number]))[1][0] - self._index) / rig.sample_rate
            self._next = number, self._heard + self._grace + min(wait, self._interval)
        number, due = self._next
        count = max(0, math.floor((now - due) / self._interval) + 1)
        numbers = number + np.arange(max(self._reported, count - MOST_AT_ONCE), count)
        self._reported, self._fixed = count, now
        return ((rig.fix_spans(numbers)[1] - 1) / rig.sample_rate).tolist()
