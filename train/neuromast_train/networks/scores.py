"""Score a method on clips, through the same code that the vehicle runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Fixes
from neuromast.methods.base import Method
from neuromast_train.networks.clips import Clip
from neuromast_train.scoring import inside_ellipse, position_error


def fixes_for(method: Method, clips: Sequence[Clip]) -> Fixes:
    """One fix per row, each clip being a stream of its own."""
    return Fixes.join([method.fresh().estimate(clip.evidence(method.rig)) for clip in clips])


def score(fixes: Fixes, clips: Sequence[Clip], dimensions: int) -> dict[str, Any]:
    """Errors in metres over the valid fixes that have truth. None where there are none."""
    data = Clip.join(clips)
    good = fixes.valid & data.labelled
    water = np.concatenate([clip.empty & clip.empty.all() for clip in clips])
    errors = position_error(fixes.position[good], data.truth[good])
    held = inside_ellipse(
        fixes.position[good], fixes.covariance[good], data.truth[good], dimensions
    )
    return {
        "fixes": int(data.labelled.sum()),
        "mean_error": _mean(errors),
        "median_error": float(np.median(errors)) if good.any() else None,
        "valid_share": _mean(fixes.valid[data.labelled]),
        "coverage": _mean(held),
        "empty_fixes": int(water.sum()),
        "false_alarm_share": _mean(fixes.valid[water]),
    }


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None
