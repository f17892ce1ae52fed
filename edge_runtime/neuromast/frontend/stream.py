"""Cut a stream into the spans behind each fix, whatever chunks it arrives in."""

from collections.abc import Callable, Iterator

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fault, Reason
from neuromast.frontend.phase import PhaseMonitor
from neuromast.rig import Rig

Extractor = Callable[[Array, int, Array, Array], Evidence]
"""Takes raw samples (channels, n), the index of the first, and the fixes' starts and ends."""

# Values per pass: large inputs then need little memory, and stay near the processor's cache.
PIECE_VALUES = 2**19
BATCH_VALUES = 2**18


class FrontEnd:
    """Holds the samples that a coming fix needs, and no others."""

    def __init__(self, rig: Rig, extract: Extractor, first_index: int = 0) -> None:
        self.rig, self._extract, self.index = rig, extract, first_index
        self._phase = None if rig.source.phase is None else PhaseMonitor(rig)
        self._held: list[Array] = []
        self._held_from = first_index
        channels = len(rig.channels)
        self._piece = max(1, PIECE_VALUES // channels)
        self._batch = max(1, BATCH_VALUES // (channels * rig.window_samples))
        near = max(0, int(first_index / rig.samples_per_fix) - 1) + np.arange(4)
        self._await(int(near[rig.fix_spans(near)[0] >= first_index][0]))

    def push(self, samples: Array) -> Iterator[Evidence]:
        """Evidence for every fix that these samples complete. Consume it at once."""
        for first in range(0, len(samples), self._piece):
            piece = samples[first : first + self._piece]
            self._held.append(np.array(piece.T, np.float64, order="C"))
            self.index += len(piece)
            if self.index >= self._due:
                yield self._drain()

    def skip(self, count: int) -> Iterator[Evidence]:
        """As `push` with `count` rows of NaN, in a time that depends on the fixes alone."""
        channels, longest = len(self.rig.channels), self.rig.window_samples + 1
        yield from self.push(np.full((min(count, longest), channels), np.nan))
        if count <= longest:
            return
        self.index += count - longest
        self._held, self._held_from = [np.full((channels, longest), np.nan)], self.index - longest
        numbers = np.arange(self._next, self.rig.fix_count(self.index))
        if len(numbers):
            self._await(int(numbers[-1]) + 1)
            shape = (len(numbers), channels)
            yield Evidence(
                fix_times(self.rig, self.rig.fix_spans(numbers)[1]),
                np.broadcast_to(np.nan, shape),
                np.full(shape, Fault.MISSING, np.uint8) * self.rig.enabled,
                np.full(len(numbers), Reason.GAP, np.uint8),
            )

    def lose_phase(self) -> None:
        if self._phase:
            self._phase.abandon()

    def _drain(self) -> Evidence:
        samples = self._held[0] if len(self._held) == 1 else np.concatenate(self._held, axis=1)
        done = self.rig.fix_count(self.index)
        starts, ends = self.rig.fix_spans(np.arange(self._next, done))
        batches = [slice(k, k + self._batch) for k in range(0, len(starts), self._batch)]
        with np.errstate(all="ignore"):
            parts = [self._extract(samples, self._held_from, starts[b], ends[b]) for b in batches]
            evidence = Evidence.join(parts)
            if self._phase:
                self._phase.apply(evidence)
        keep_from = min(self._await(done), self.index)
        self._held, self._held_from = [samples[:, keep_from - self._held_from :]], keep_from
        return evidence

    def _await(self, number: int) -> int:
        """Wait for this fix next, and return the index of its first sample."""
        start, end = self.rig.fix_spans(np.array(number))
        self._next, self._due = number, int(end)
        return int(start)


def fix_times(rig: Rig, ends: Array) -> Array:
    """The time of a fix is that of the last sample behind it."""
    return (ends - 1) / rig.sample_rate
