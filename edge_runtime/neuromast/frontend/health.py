"""Which channels can be trusted for one fix."""

from functools import cache

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Fault, Reason
from neuromast.rig import Rig

# No flow comes near this. A larger value is damage, and would overflow float32.
LARGEST_SAMPLE = 1e15
# Noise power under this share of the signal's is rounding, and no ground to weigh channels by.
ROUNDING = 1e-12
# A channel is clipped if more samples than this, and than its waveform explains, share an extreme.
CLIP_COUNT = 3
CLIP_SHARE = 0.002
# This many samples of a window show its converter's step.
STEP_SAMPLES = 64


def level_faults(rig: Rig, lowest: Array, highest: Array) -> Array:
    """Faults (n, channels) that show in the lowest and highest raw sample behind each fix."""
    faults = np.zeros(lowest.shape, np.uint8)
    faults[(lowest <= rig.ranges[0]) | (highest >= rig.ranges[1])] = Fault.CLIPPED
    faults[~(np.maximum(highest, -lowest) < LARGEST_SAMPLE)] = Fault.MISSING
    return faults


def sits_on_a_rail(windows: Array, lowest: Array, highest: Array) -> Array:
    """Clipping at a level that the rig does not state, for windows (..., samples).

    A coarsely quantised sine also repeats its peak, for a share (2/π)√(step/span) of the time.
    The step is the lesser gap beside the two extremes. A tone in step with the sampling takes few
    values, so the gap beside a rail says nothing of the converter.
    """
    low, high = ((windows == e[..., None]).sum(axis=-1, dtype=np.int32) for e in (lowest, highest))
    repeats = np.maximum(low, high)
    clipped = (repeats > CLIP_COUNT) & (highest > lowest)
    if clipped.any():
        extremes = np.stack([lowest[clipped], highest[clipped]])
        gaps = np.abs(windows[clipped] - extremes[..., None])
        step = np.where(gaps > 0, gaps, np.inf).min(axis=(0, -1))
        natural = np.sqrt(step / (extremes[1] - extremes[0])) + CLIP_SHARE
        clipped[clipped] = repeats[clipped] > CLIP_COUNT + natural * windows.shape[-1]
    return clipped


@cache
def step_picks(length: int) -> Array:
    """Samples of a window that show its converter's step. The golden ratio suits every tone."""
    return np.unique((np.arange(STEP_SAMPLES) * 0.618034 % 1 * length).astype(int))


def converter_steps(picks: Array, usable: Array) -> Array:
    """The step between a coarse converter's codes, from picks (n, channels, k), which it sorts.

    It is 0 where no value comes three times. A channel that shows a single code takes the largest
    step of the others.
    """
    picks.sort()
    coarse = (picks[..., 2:] == picks[..., :-2]).any(axis=-1) & usable
    steps = np.zeros(coarse.shape)
    if coarse.any():
        gaps = np.diff(picks[coarse])
        steps[coarse] = np.where(gaps > 0, gaps, np.inf).min(axis=-1)
        single = np.isinf(steps)
        steps = np.where(single, np.where(single, 0, steps).max(axis=1, keepdims=True), steps)
    return steps


def flag(faults: Array, where: Array, fault: Fault) -> None:
    """Mark a fault on channels that have none yet."""
    faults[where & (faults == 0)] = fault


def usable_channels(rig: Rig, faults: Array) -> Array:
    return (faults == 0) & rig.enabled


def gap_code(rig: Rig, faults: Array) -> Array:
    """GAP for each row of faults in which every channel is missing, and otherwise OK."""
    if not np.count_nonzero(faults):
        return np.zeros(len(faults), np.uint8)
    return (faults[:, rig.enabled] == Fault.MISSING).all(axis=1) * np.uint8(Reason.GAP)


def masked_median(values: Array, keep: Array) -> Array:
    """Median over the last axis of the kept values, that axis staying as length one."""
    ordered = np.sort(np.where(keep, values, np.inf), axis=-1)
    count: Array = np.empty(ordered.shape[:-1], np.intp)
    count[...] = keep.sum(axis=-1)
    rows, count = ordered.reshape(-1, ordered.shape[-1]), count.ravel()
    index = np.arange(len(rows))
    middle = (rows[index, (count - 1) // 2] + rows[index, count // 2]) / 2
    return middle.reshape(*ordered.shape[:-1], 1)
