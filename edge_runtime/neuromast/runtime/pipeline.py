"""From numbered pieces to fixes. A port and a recording both come through here."""

import numpy as np

from neuromast.fixes import Fixes
from neuromast.locator import Locator, Stream
from neuromast.outputs.result import Result
from neuromast.recordings.pieces import Outage, Piece


class Pipeline:
    def __init__(self, locator: Locator) -> None:
        self.locator = locator
        self._stream: Stream | None = None
        self._reported_until = -np.inf

    def feed(self, event: Piece | Outage) -> Result:
        if isinstance(event, Outage):
            self._reported_until = event.time
            names, time = self.locator.rig.channel_names, np.array([event.time])
            return Result(event, Fixes.blank(self.locator.method.name, names, time, event.reason))
        if event.fresh or self._stream is None:
            self._stream, self._reported_until = self.locator.stream(event.index), -np.inf
        if event.index == self._stream.index:
            return Result(event, self._stream.push(event.samples))
        missed = self._stream.skip(event.index - self._stream.index)
        # Intervals that were reported while the link was down are not reported twice.
        missed = missed[missed.time > self._reported_until + 0.5 / self.locator.rig.sample_rate]
        return Result(event, Fixes.join([missed, self._stream.push(event.samples)]))
