"""Which true source each fix stands for, where there are several of either."""

from itertools import permutations

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Fixes

NO_SOURCE = -1
FAR = 1e4
"""Further than any fix is from any source, in metres."""


def associate(fixes: Fixes, sources: Array, dimensions: int) -> Array:
    """For each fix, the index of its source among `sources`, (n, k, 4), or NO_SOURCE.

    In each interval the valid fixes are paired with the sources by the least total distance. The
    sources that are left go to the invalid fixes in the same way.
    """
    slots, count = fixes.slots, sources.shape[1]
    present = np.isfinite(sources[:, :, 0])
    if slots == count == 1:
        return np.where(present[:, 0], 0, NO_SOURCE)
    apart = fixes.position[:, None, :dimensions] - sources[:, :, :dimensions]
    distance = np.fmin(np.linalg.norm(apart, axis=2), FAR)
    gains = present * np.where(fixes.valid[:, None], 4 * FAR - distance, (2 - distance / FAR) / 1e5)
    size = max(slots, count)
    gains = np.pad(gains, ((0, 0), (0, size - count))).reshape(-1, slots, size)
    pairings = np.array(list(permutations(range(size), slots)))
    best = pairings[gains[:, np.arange(slots), pairings].sum(axis=2).argmax(axis=1)].ravel()
    found = np.pad(present, ((0, 0), (0, size - count)))[np.arange(len(best)), best]
    return np.where(found, best, NO_SOURCE)
