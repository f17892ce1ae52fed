"""From time stamps to sample indices: check the rate, and find rows that the logger lost.

Stamps may be rounded, or late by a varying delay, or shared by a batch of rows. Either way their
lateness keeps coming back to a floor, and only lost rows raise that floor.
"""

from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.rig import Rig

SPAN = 512
"""The fewest rows on either side from which the floor is taken."""
SPAN_BATCHES = 16
"""The same, in batches of rows that share a stamp."""
RATE_TOLERANCE = 0.005
FEWEST_KEPT = 0.3
"""If a smaller share of the steps is one sample long, the rate is wrong."""
MOST_ROUNDED = 0.02
"""Evenly spaced skips in a smaller share of the steps are lost rows, whatever the rounding."""
EXACT = 0.25
"""Stamps that wander less than this many samples are taken at their word."""


def rate_agrees(rig: Rig, rate: float) -> bool:
    return rig.time_column is False or abs(rate / rig.sample_rate - 1) <= RATE_TOLERANCE


def check_rate(file: Path, rig: Rig, rate: float, source: str = "its header") -> None:
    """Refuse a rate that a file states, if it contradicts the rig."""
    if not rate_agrees(rig, rate):
        raise _contradiction(file, rig, rate, f"{source} gives")


class Clock:
    """Follows the time column of one run, block by block."""

    def __init__(self, file: Path | str, rig: Rig, source: str, live: bool = False) -> None:
        self._file, self._rig, self._source, self._live = file, rig, source, live
        self.origin: float | None = None
        """The time of the run's first row, once a stamp has been seen."""
        self.index = self.lost = 0
        """The next row's index, and how many samples are missing before it."""
        self._behind = np.empty(0)

    @property
    def zero(self) -> float:
        """The time of sample 0 by the latest stamps that came without delay. NaN before any."""
        known = self.origin is not None
        return (self.origin or 0) + self._behind.min() / self._rig.sample_rate if known else np.nan

    def indices(self, time: Array, ahead: Array) -> Array:
        """The sample index of each row. `ahead` holds the stamps that follow."""
        lost = self._lost_before(time, ahead)
        indices = self.index + np.arange(len(time)) + lost.cumsum()
        self.index, self.lost = int(indices[-1]) + 1, self.lost + int(lost.sum())
        return indices

    def _lost_before(self, time: Array, ahead: Array) -> Array:
        lost, rate = np.zeros(len(time), np.int64), self._rig.sample_rate
        known = np.flatnonzero(np.isfinite(time))
        if not len(known):
            return lost
        if self.origin is None:
            self.origin = float(time[known[0]] - (self.index + known[0]) / rate)
        batch = len(known) / (1 + np.count_nonzero(np.diff(time[known])))
        span = max(SPAN, round(SPAN_BATCHES * batch))
        stamps = np.concatenate([time, ahead[:span]])
        late = (stamps - self.origin) * rate - (self.index + np.arange(len(stamps)))
        if np.abs(late[np.isfinite(late)]).max() > 2**52:
            raise NeuromastError(f"{self._file}: the time column leaps by centuries; correct it")
        late = np.concatenate([self._behind, late])
        start, stop = len(self._behind), len(self._behind) + len(time)
        if len(late) >= span // 4 or not self._live:
            self._check_steps(late, span)
        late = carry_forward(late, late[np.isfinite(late)][0])
        wander = (_recent_peak(late, span) - late).max()
        if self._live:
            # No later stamp can show that the newest was only late, but its missing the grid can.
            wander = max(wander, np.abs((np.diff(late) + 0.5) % 1 - 0.5).max(initial=0))
        if wander < EXACT:
            lost[:] = np.rint(np.diff(late, prepend=late[0])[start:stop])
            late[start:stop] -= lost.cumsum()
        else:
            _lower_to_floor(late, start, lost, wander, span, batch)
        self._behind = late[:stop][-span:]
        return lost

    def _check_steps(self, late: Array, span: int) -> None:
        """Compare the rate between the last rows of batches, as only their stamps are timely."""
        rows = np.flatnonzero(np.isfinite(late[: 16 * span]))
        rows = rows[:-1][np.diff(late[rows]) / np.diff(rows) > -0.9999]
        if len(rows) < 2:
            return
        batch = (rows[-1] - rows[0]) / (len(rows) - 1)
        stride = max(1, min(round(span / batch), len(rows) // 4))
        steps = np.diff(late[rows])
        late = late[rows] - np.append(0, self._plainly_lost(steps).cumsum())
        slopes = (late[stride:] - late[:-stride]) / (rows[stride:] - rows[:-stride])
        low, high = _deciles(np.diff(late), 1, 9)
        least, median, most = _deciles(slopes, 1, 5, 8)
        # A stamp that serves a batch may change a little before or after the batch does.
        jitter = min(2 * (high - low), max(8.0, batch)) + (batch > 1) * max(1.0, batch / 20)
        # A live clock may have taken a delay for a loss, and cannot take that back.
        tolerance = RATE_TOLERANCE + (jitter + self._live) / (stride * batch)
        if not least - tolerance <= 0 <= most + tolerance:
            rate = self._rig.sample_rate / (1 + median) if median > -1 else np.inf
            raise _contradiction(self._file, self._rig, rate, f"{self._source} give")

    def _plainly_lost(self, steps: Array) -> Array:
        """The rows lost at each step in lateness, if the stamps lie on the rig's grid."""
        lost = np.rint(steps).clip(0)
        on_grid = np.mean(abs(steps - lost) < EXACT) > 0.9 and np.mean(lost == 0) > FEWEST_KEPT
        # Stamps in whole milliseconds put 800 Hz on the grid of 1,000 Hz, with evenly spaced skips.
        decimal = np.log10(self._rig.sample_rate) % 1 == 0
        even = lost.mean() >= MOST_ROUNDED and np.ptp((lost - lost.mean()).cumsum()) < 2
        return lost * (on_grid and not (decimal and even))


def _deciles(values: Array, *tenths: int) -> Array:
    return np.sort(values)[[len(values) * tenth // 10 for tenth in tenths]]


def carry_forward(values: Array, before: float) -> Array:
    """Each unknown value takes the last known one, which at the start is `before`."""
    known = np.isfinite(values)
    if known.all():
        return values
    return np.concatenate([[before], values[known]])[known.cumsum()]


def _recent_peak(values: Array, span: int) -> Array:
    peak, reach = values.copy(), 1
    while reach < min(span, len(values)):
        peak[reach:] = np.maximum(peak[reach:], peak[:-reach])
        reach *= 2
    return peak


def _floor_noise(late: Array, wander: float, span: int, batch: float) -> float:
    """How far the floor moves by chance, in samples. Lost rows never lower it, so falls tell."""
    stretch = max(round(2 * batch), min(span // 4, len(late) // 16), 1)
    if len(late) < 6 * stretch:
        return wander / 2
    changes = np.diff(late[: len(late) // stretch * stretch].reshape(-1, stretch).min(axis=1))
    fall = float(np.median(changes) - changes.min())
    # The stamps' clock may drift against the sampler's, which raises the floor steadily.
    drift = changes[changes <= np.median(changes) + fall].mean() / stretch
    most = RATE_TOLERANCE * span
    allowance = 1 + most if batch > 4 and fall > 0.01 else np.clip(3 * drift * span, 0, 2 * most)
    return 2 * fall + float(allowance)


def _lower_to_floor(
    late: Array, start: int, lost: Array, wander: float, span: int, batch: float
) -> None:
    """Move each lasting rise of `late` into `lost`, whose first row is `start`."""
    row, stop = max(start, 1), start + len(lost)
    noise = _floor_noise(late, wander, span, batch)
    while row < stop:
        floor = late[max(0, row - span) : row].min()
        risen = late[row : min(row + span, stop)] > floor + wander + 0.5
        if not risen.any():
            row += span
            continue
        row += int(risen.argmax())
        rise = late[row : row + span].min() - floor
        # At either end, too few batches are left to show where the floor is.
        unsure = min(row, len(late) - row) < 4 * batch
        if round(rise) > 0 and rise > noise + unsure * 2 * wander:
            lost[row - start] = round(rise)
            late[row:] -= round(rise)
        row += 1


def _contradiction(file: Path | str, rig: Rig, rate: float, source: str) -> NeuromastError:
    return NeuromastError(
        f"{file}: {source} a sample rate of {rate:.5g} Hz, but {rig.origin} has sample_rate = "
        f"{rig.sample_rate:g}; correct the rig. If the file is mistaken, time_column = false in "
        "the rig sets its timing aside"
    )
