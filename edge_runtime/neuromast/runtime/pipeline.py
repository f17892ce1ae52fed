"""From numbered pieces to fixes. A port and a recording both come through here."""

import time

import numpy as np

from neuromast.fixes import Fixes
from neuromast.locator import Locator, Stream
from neuromast.outputs.result import Result
from neuromast.recordings.pieces import Outage, Piece

NO_RUN = -1
"""The run of the outages before the first sample."""


class Pipeline:
    def __init__(self, locator: Locator) -> None:
        self.locator = locator
        self._stream: Stream | None = None
        self._reported_until = -np.inf
        self._latest: tuple[int | float, float] = (np.nan, -np.inf)
        self._had_outage, self._extra_runs = False, 0

    def feed(self, event: Piece | Outage, newest_time: float | None = None) -> Result:
        """`newest_time` is the stream's time now, if it has gone on beyond this event."""
        if newest_time is None:
            rate = self.locator.rig.sample_rate
            newest_time = event.time if isinstance(event, Outage) else (event.end - 1) / rate
        unix_origin = time.time() - newest_time
        fixes = self._fixes(event)
        return Result(event, fixes, self._run(event, fixes), unix_origin)

    def _fixes(self, event: Piece | Outage) -> Fixes:
        if isinstance(event, Outage):
            self._reported_until = event.time
            rig = self.locator.rig
            times = np.full(rig.source.count, event.time)
            fixes = Fixes.blank(self.locator.method.name, rig.channel_names, times, event.reason)
            fixes.slots, fixes.source[:] = len(times), range(len(times))
            return fixes
        if event.fresh or self._stream is None:
            self._stream, self._reported_until = self.locator.stream(event.index), -np.inf
        if not event.keeps_phase:
            self._stream.lose_phase()
        if event.index == self._stream.index:
            return self._stream.push(event.samples)
        missed = self._stream.skip(event.index - self._stream.index)
        # Intervals that were reported while the link was down are not reported twice.
        missed = missed[missed.time > self._reported_until + 0.5 / self.locator.rig.sample_rate]
        return Fixes.join([missed, self._stream.push(event.samples)])

    def _run(self, event: Piece | Outage, fixes: Fixes) -> int | float:
        """Time never goes back within a run.

        Outages are timed by the wall clock, so samples that come late bring the same times again.
        Their fixes are good, and begin the next run.
        """
        self._had_outage |= isinstance(event, Outage)
        if len(fixes) and self._had_outage and event.run != NO_RUN:
            run, latest = self._latest
            self._extra_runs += bool(event.run == run and fixes.time[0] <= latest)
        if len(fixes):
            self._latest = event.run, fixes.time[-1]
        return event.run + self._extra_runs
