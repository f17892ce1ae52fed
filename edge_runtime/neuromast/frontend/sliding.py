"""Share the work of overlapping windows.

Windows that all hold one sample are cut at their starts and ends. Each window is then the segments
from its start to the common middle, that middle, and the segments from there to its end. Running
sums outwards from the middle give every window. Nothing is subtracted, so a wild sample spoils
only the windows that hold it.
"""

from itertools import pairwise

import numpy as np

from neuromast.arrays import Array

# Fewer windows than this are quicker one by one.
FEWEST_WINDOWS = 4
# NumPy accumulates one column at a time. From this many, a loop over the rows is quicker.
WIDE = 200


class Segments:
    def __init__(self, samples: Array, starts: Array, length: int) -> None:
        firsts = np.r_[starts[:-1], starts[:-1] + length]
        self.lengths = np.tile(np.diff(starts), 2)
        self.offsets = np.r_[firsts, starts[-1]] - starts[0]
        """Of each segment and lastly of the middle, in samples from the first window's start."""
        ticks = np.minimum(np.arange(self.lengths.max())[:, None], self.lengths - 1)
        self._padded = samples.take(firsts + ticks, axis=0)
        self.middle = samples[starts[-1] : starts[0] + length]

    @classmethod
    def of(cls, samples: Array, starts: Array, length: int) -> "Segments | None":
        if len(starts) < FEWEST_WINDOWS or starts[-1] >= starts[0] + length:
            return None
        return cls(samples, starts, length)

    def reduce(self, operation: np.ufunc) -> Array:
        """The minimum or maximum of each window, (windows, channels)."""
        parts = [operation.reduce(self._padded), operation.reduce(self.middle, keepdims=True)]
        return self.combine(operation, np.concatenate(parts))

    def products(self, table: Array) -> Array:
        """Each segment, and lastly the middle, times the first rows of `table`.

        It is (segments + 1, channels, columns).
        """
        longest, count, channels = self._padded.shape
        values = np.where((np.arange(longest)[:, None] < self.lengths)[..., None], self._padded, 0)
        products = np.empty(((count + 1) * channels, table.shape[1]))
        np.matmul(values.reshape(longest, -1).T, table[:longest], out=products[:-channels])
        np.matmul(self.middle.T, table[: len(self.middle)], out=products[-channels:])
        return products.reshape(count + 1, channels, -1)

    @staticmethod
    def combine(operation: np.ufunc, parts: Array) -> Array:
        """From a value for each segment and the middle to one for each window. Overwrites them."""
        count = len(parts) // 2
        windows = np.concatenate([parts[:count], parts[-1:]])
        for run in (windows[::-1], parts[count:-1]):
            if run[0].size < WIDE:
                operation.accumulate(run, out=run)
            else:
                for earlier, row in pairwise(run):
                    operation(earlier, row, row)
        operation(windows[1:], parts[count:-1], out=windows[1:])
        return windows
