"""Each channel's mean over a window, which the front end of a vibrating source discards."""

from itertools import pairwise

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.frontend.health import LARGEST_SAMPLE
from neuromast.frontend.stream import Extractor, fix_times
from neuromast.rig import Rig


class WithMeans:
    """An extractor that adds `Evidence.means` to what another finds."""

    def __init__(self, rig: Rig, extractor: Extractor) -> None:
        self._rig, self._extractor, self.batch = rig, extractor, extractor.batch
        self._ones = np.ones(rig.window_samples)

    def __call__(self, samples: Array, first_index: int, starts: Array, ends: Array) -> Evidence:
        evidence, rig = self._extractor(samples, first_index, starts, ends), self._rig
        spans = starts - first_index, ends - first_index
        means = self._sums(samples, *spans) / rig.window_samples
        if not np.abs(means).max() < LARGEST_SAMPLE / rig.window_samples:
            stretch = samples[spans[0][0] : spans[1][-1]]
            present, spans = (
                np.abs(stretch) < LARGEST_SAMPLE,
                (starts - starts[0], ends - starts[0]),
            )
            means = self._sums(np.where(present, stretch, 0), *spans) / self._sums(present, *spans)
        if len(evidence) != len(means):
            means = means[np.searchsorted(fix_times(rig, ends), evidence.time)]
        evidence.means = (means - rig.offsets) / rig.gains
        return evidence

    def _sums(self, samples: Array, starts: Array, ends: Array) -> Array:
        if len(starts) == 1 or starts[1] >= ends[0]:
            return np.array([self._ones @ samples[a : a + len(self._ones)] for a in starts])
        # Overlapping windows share pieces. Nothing is subtracted, so a wild sample stays put.
        cuts = np.union1d(starts, ends)
        pieces = [self._ones[: b - a] @ samples[a:b] for a, b in pairwise(cuts.tolist())]
        return ((starts[:, None] < cuts[1:]) & (cuts[1:] <= ends[:, None])) @ np.array(pieces)
