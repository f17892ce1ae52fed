"""A batch of windows over one stretch of raw samples, and what their levels say of each channel.

Windows are measured one at a time, because a batch of them would not stay in the processor's cache.
"""

from collections.abc import Callable

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Fault
from neuromast.frontend import health
from neuromast.frontend.sliding import Segments
from neuromast.rig import Rig

# A window may lack this share of a channel's samples.
BRIDGED_SHARE = 0.05
# Extremes are sought in this many interleaved lanes, which NumPy does far quicker than in narrow
# columns. The number is prime, so that a tone's peaks do not keep to one lane.
LANES = 37


class Windows:
    """`samples` is (n, channels), and each window has `rig.window_samples` rows from its start."""

    def __init__(self, rig: Rig, samples: Array, starts: Array, may_share: bool) -> None:
        self.rig, self.samples, self.starts, self.length = rig, samples, starts, rig.window_samples
        self.segments = Segments.of(samples, starts, self.length) if may_share else None
        """None unless the windows overlap enough to share their work."""
        self._extremes: list[Array] = []
        self._sums = np.empty((len(starts), samples.shape[1]))

    def __len__(self) -> int:
        return len(self.starts)

    def each(self, measure: Callable[[Array], Array]) -> Array:
        """`measure` of each window (samples, channels), stacked.

        The extremes and sums are taken on the way, while the window is in the processor's cache.
        """
        whole = self.length // LANES * LANES
        lanes = np.empty((2, len(self), LANES * self.samples.shape[1]))
        results, ones = [], np.ones(self.length)
        for row, start in enumerate(self.starts.tolist()):
            window = self.samples[start : start + self.length]
            # The product comes first, since it reads main memory far quicker than a reduction does.
            self._sums[row] = ones @ window
            if whole:
                folded = window[:whole].reshape(-1, lanes.shape[2])
                np.minimum.reduce(folded, out=lanes[0, row])
                np.maximum.reduce(folded, out=lanes[1, row])
            results.append(measure(window))
        rest = self.samples.take(self.starts[:, None] + np.arange(whole, self.length), axis=0)
        lanes = lanes.reshape(2, len(self), LANES, -1)[:, :, : whole and LANES]
        self._extremes = [
            np.concatenate([side, rest], axis=1).swapaxes(1, 2).copy() for side in lanes
        ]
        return np.array(results)

    def channels(self, chosen: Array) -> Array:
        """Copies of the channels that a mask (windows, channels) picks, with NaN in their holes."""
        rows, columns = chosen.nonzero()
        values = self.samples[self.starts[rows, None] + np.arange(self.length), columns[:, None]]
        values[~(np.abs(values) < health.LARGEST_SAMPLE)] = np.nan
        return values

    def means(self, holed: Array) -> Array:
        """Each channel's mean in m/s or Pa, (windows, channels), for `survey`'s holes."""
        if self.segments:
            parts = self.segments.products(np.ones((self.length, 1)))
            self._sums = self.segments.combine(np.add, parts[..., 0])
        means = self._sums / self.length
        if holed.any():
            means[holed] = np.nanmean(self.channels(holed), axis=1)
        return (means - self.rig.offsets) / self.rig.gains

    def survey(self) -> tuple[Array, Array, Array]:
        """Each channel's fault, whether it has holes to bridge, and its converter's step.

        All are (windows, channels). Unless there are `segments`, call `each` first.
        """
        rig = self.rig
        if self.segments:
            lowest, highest = (self.segments.reduce(side) for side in (np.minimum, np.maximum))
            stretch = self.samples[self.starts[0] : self.starts[-1] + self.length]
            # Float32 sorts twice as fast. A tie that rounding makes only costs a closer look.
            stretch = np.array((stretch - np.nan_to_num(stretch[0])).T, np.float32, order="C")
            stretch.sort()
            tied = np.tile((stretch[:, 2:] == stretch[:, :-2]).any(axis=1), (len(self), 1))
        else:
            low, high = self._extremes
            lowest, highest = low.min(axis=2), high.max(axis=2)
            tied = ((low == lowest[..., None]) | (high == highest[..., None])).sum(axis=2) > 2
        holed = ~(np.maximum(highest, -lowest) < health.LARGEST_SAMPLE)
        if holed.any():
            values = self.channels(holed)
            values[np.isnan(values).mean(axis=1) > BRIDGED_SHARE] = np.nan
            lowest[holed], highest[holed] = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
        faults = health.level_faults(rig, lowest, highest)
        health.flag(faults, lowest == highest, Fault.FLAT)
        suspect = (tied | holed) & (faults == 0)
        if suspect.any():
            levels = lowest[suspect], highest[suspect]
            suspect[suspect] = health.sits_on_a_rail(self.channels(suspect), *levels)
            faults[suspect] = Fault.CLIPPED
        faults *= rig.enabled
        usable = health.usable_channels(rig, faults)
        steps = np.zeros(faults.shape)
        if not self.segments or tied.any():
            picks = self.samples.take(self.starts[:, None] + health.step_picks(self.length), axis=0)
            steps = health.converter_steps(picks.swapaxes(1, 2).copy(), usable)
        return faults, holed & usable, steps
