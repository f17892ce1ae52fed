"""Score a method on clips, through the same code that the vehicle runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neuromast.fixes import Fixes
from neuromast.methods.base import Method
from neuromast.rig import Rig
from neuromast_train.networks.data.clips import Clip, beyond_region
from neuromast_train.scoring import Outcomes


def fixes_for(method: Method, clips: Sequence[Clip]) -> Fixes:
    """One fix per row, each clip being a stream of its own."""
    return Fixes.join([method.fresh().estimate(clip.evidence(method.rig)) for clip in clips])


def outcomes_of(fixes: Fixes, clips: Sequence[Clip], rig: Rig) -> Outcomes:
    """Rows outside the region, or that the front end refused, are not scored.

    Only whole clips count as empty water."""
    data = Clip.join(clips)
    water = np.concatenate([clip.empty & clip.empty.all() for clip in clips])
    truth = np.where(
        (data.labelled & (beyond_region(rig, data.truth) == 0))[:, None], data.truth, np.nan
    )
    return Outcomes.of(fixes, truth, rig.dimensions, water)


def score(fixes: Fixes, clips: Sequence[Clip], rig: Rig) -> dict[str, Any]:
    return outcomes_of(fixes, clips, rig).figures()
