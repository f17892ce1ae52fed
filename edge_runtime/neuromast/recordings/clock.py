"""From time stamps to sample indices: check the rate, and find rows that the logger lost.

Stamps may be rounded, or late by a varying delay. Either way their lateness keeps coming back
to a floor, and only lost rows raise that floor.
"""

from pathlib import Path

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.rig import Rig

SPAN = 512
"""Rows on either side from which the floor is taken."""
RATE_TOLERANCE = 0.005
MOST_LOST = 0.1
"""If a larger share of the rows is missing throughout, the rate is wrong instead."""
EXACT = 0.25
"""Stamps that wander less than this many samples are taken at their word."""


def check_rate(file: Path, rig: Rig, rate: float) -> None:
    """Refuse a rate that a file states, if it contradicts the rig."""
    if not abs(rate / rig.sample_rate - 1) <= RATE_TOLERANCE:
        raise _contradiction(file, rig, rate)


class Clock:
    """Follows the time column of one run, block by block."""

    def __init__(self, file: Path, rig: Rig) -> None:
        self._file, self._rig = file, rig
        self._origin: float | None = None
        self._index = 0
        self._behind = np.empty(0)

    def lost_before(self, time: Array, ahead: Array) -> Array:
        """How many samples are missing before each row. `ahead` holds the stamps that follow."""
        stamps = np.concatenate([time, ahead[:SPAN]])
        known = np.isfinite(stamps)
        lost = np.zeros(len(time), np.int64)
        if not known[: len(time)].any():
            self._index += len(time)
            return lost
        rate = self._rig.sample_rate
        if self._origin is None:
            self._origin = stamps[known][0]
        late = (stamps - self._origin) * rate - (self._index + np.arange(len(stamps)))
        late = np.concatenate([self._behind, late])
        start, stop = len(self._behind), len(self._behind) + len(time)
        self._check_steps(late)
        late = carry_forward(late, late[np.isfinite(late)][0])
        if np.abs(late).max() > 2**52:
            raise NeuromastError(f"{self._file}: the time column leaps by centuries; correct it")
        wander = (_recent_peak(late) - late).max()
        if wander < EXACT:
            lost[:] = np.rint(np.diff(late, prepend=late[0])[start:stop])
            late[start:stop] -= lost.cumsum()
        else:
            _lower_to_floor(late, start, lost, wander)
        self._behind = late[:stop][-SPAN:]
        self._index += len(time) + int(lost.sum())
        return lost

    def _check_steps(self, late: Array) -> None:
        late = late[: 16 * SPAN]
        stride = max(1, min(SPAN, len(late) // 4))
        steps, strides = (
            d[np.isfinite(d)] for d in (np.diff(late), late[stride:] - late[:-stride])
        )
        if not len(steps) or not len(strides):
            return
        low, usual, high = _deciles(steps, 1, 5, 9)
        least, median, most = _deciles(strides / stride, 1, 5, 8)
        tolerance = RATE_TOLERANCE + min(2 * (high - low), 8.0) / stride
        if low < -0.999 < steps.max():
            # Stamps repeat, so they are good to one tick and no better.
            tolerance += (1 + _deciles(steps[steps > -0.999], 5)[0]) / stride
        just_lossy = abs(usual) <= RATE_TOLERANCE and 0 <= median < MOST_LOST
        if median < -0.999 and stride > 1:
            raise NeuromastError(
                f"{self._file}: its times stand still for {stride} rows, and so give no sample "
                "rate; save them with more digits, or remove the time column"
            )
        if not just_lossy and not least - tolerance <= 0 <= most + tolerance:
            rate = self._rig.sample_rate / (1 + median) if median > -1 else np.inf
            raise _contradiction(self._file, self._rig, rate)


def _deciles(values: Array, *tenths: int) -> Array:
    return np.sort(values)[[len(values) * tenth // 10 for tenth in tenths]]


def carry_forward(values: Array, before: float) -> Array:
    """Each unknown value takes the last known one, which at the start is `before`."""
    known = np.isfinite(values)
    if known.all():
        return values
    return np.concatenate([[before], values[known]])[known.cumsum()]


def _recent_peak(values: Array) -> Array:
    peak, reach = values.copy(), 1
    while reach < min(SPAN, len(values)):
        peak[reach:] = np.maximum(peak[reach:], peak[:-reach])
        reach *= 2
    return peak


def _lower_to_floor(late: Array, start: int, lost: Array, wander: float) -> None:
    """Move each lasting rise of `late` into `lost`, whose first row is `start`."""
    row, stop = max(start, 1), start + len(lost)
    while row < stop:
        floor = late[max(0, row - SPAN) : row].min()
        risen = late[row : min(row + SPAN, stop)] > floor + wander + 0.5
        if not risen.any():
            row += SPAN
            continue
        row += int(risen.argmax())
        if (count := round(late[row : row + SPAN].min() - floor)) > 0:
            lost[row - start] = count
            late[row:] -= count
        row += 1


def _contradiction(file: Path, rig: Rig, rate: float) -> NeuromastError:
    return NeuromastError(
        f"{file}: its times give a sample rate of {rate:.5g} Hz, but {rig.origin} has "
        f"sample_rate = {rig.sample_rate:g}; correct the rig, or if the times are not in seconds, "
        "name their unit, as in 'time (ms)'"
    )
