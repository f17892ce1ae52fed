"""Cut a stream into the spans behind each fix, whatever chunks it arrives in."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.fixes import Fault, Reason
from neuromast.frontend.phase import PhaseMonitor
from neuromast.rig import Rig

# Values and fixes per pass, so that large inputs need little memory.
PIECE_VALUES = 2**22
PIECE_FIXES = 2048


class Extractor(Protocol):
    batch: int
    """How many fixes to give it at once."""

    def __call__(self, samples: Array, first_index: int, starts: Array, ends: Array) -> Evidence:
        """Takes raw samples (n, channels), the index of the first, and the fixes' spans."""


class FrontEnd:
    """Holds the samples that a coming fix needs, and no others."""

    def __init__(self, rig: Rig, extract: Extractor, first_index: int = 0) -> None:
        self.rig, self._extract, self.index = rig, extract, first_index
        self._phase = None if rig.source.phase is None else PhaseMonitor(rig)
        self._held: list[Array] = []
        self._held_from = first_index
        channels = len(rig.channels)
        self._piece = max(1, min(PIECE_VALUES // channels, int(PIECE_FIXES * rig.samples_per_fix)))
        near = max(0, int(first_index / rig.samples_per_fix) - 1) + np.arange(4)
        self._await(int(near[rig.fix_spans(near)[0] >= first_index][0]))

    def push(self, samples: Array) -> Iterator[Evidence]:
        """Evidence for every fix that these samples complete. Consume it at once."""
        for first in range(0, len(samples), self._piece):
            piece = samples[first : first + self._piece]
            self.index += len(piece)
            if self.index < self._due:
                self._held.append(np.array(piece, np.float64, order="C"))
            else:
                yield self._drain(piece)

    def skip(self, count: int) -> Iterator[Evidence]:
        """As `push` with `count` rows of NaN, in a time that depends on the fixes alone."""
        channels, longest = len(self.rig.channels), self.rig.window_samples + 1
        yield from self.push(np.full((min(count, longest), channels), np.nan))
        if count <= longest:
            return
        self.index += count - longest
        self._held, self._held_from = [np.full((longest, channels), np.nan)], self.index - longest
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

    def _drain(self, newest: Array) -> Evidence:
        whole = np.concatenate([*self._held, newest]) if self._held else newest
        samples, batch = np.ascontiguousarray(whole, np.float64), self._extract.batch
        done = self.rig.fix_count(self.index)
        starts, ends = self.rig.fix_spans(np.arange(self._next, done))
        batches = [slice(k, k + batch) for k in range(0, len(starts), batch)]
        with np.errstate(all="ignore"):
            parts = [self._extract(samples, self._held_from, starts[b], ends[b]) for b in batches]
            evidence = Evidence.join(parts)
            if self._phase and isinstance(evidence, ToneEvidence):
                self._phase.apply(evidence)
        keep_from = min(self._await(done), self.index)
        # A copy, since the caller may fill its array anew.
        kept = samples[keep_from - self._held_from :].copy()
        self._held, self._held_from = [kept] if len(kept) else [], keep_from
        return evidence

    def _await(self, number: int) -> int:
        """Wait for this fix next, and return the index of its first sample."""
        start, end = self.rig.fix_spans(np.array(number))
        self._next, self._due = number, int(end)
        return int(start)


def fix_times(rig: Rig, ends: Array) -> Array:
    """The time of a fix is that of the last sample behind it."""
    return (ends - 1) / rig.sample_rate
