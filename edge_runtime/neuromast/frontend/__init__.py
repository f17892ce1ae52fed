"""The front end: from raw samples to one row of evidence per fix."""

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.frontend.band import BandExtractor
from neuromast.frontend.moving import IntervalExtractor, amplitude_evidence
from neuromast.frontend.stream import Extractor, FrontEnd
from neuromast.frontend.vibrating import ToneExtractor
from neuromast.rig import Rig

__all__ = ["Extractor", "FrontEnd", "amplitude_evidence", "evidence_of", "make_extractor"]


def make_extractor(rig: Rig) -> Extractor:
    if not rig.source.vibrating:
        return IntervalExtractor(rig)
    return BandExtractor(rig) if rig.source.band else ToneExtractor(rig)


def evidence_of(rig: Rig, samples: Array) -> Evidence:
    """The evidence in a whole run of raw samples, (samples, channels)."""
    batches = list(FrontEnd(rig, make_extractor(rig)).push(samples))
    return Evidence.join(batches or [amplitude_evidence(rig, np.empty((0, len(rig.channels))))])
