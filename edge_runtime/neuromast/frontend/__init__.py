"""The front end: from raw samples to one row of evidence per fix."""

from collections.abc import Callable

from neuromast.frontend.band import BandExtractor, Solver
from neuromast.frontend.moving import IntervalExtractor, amplitude_evidence
from neuromast.frontend.stream import Extractor, FrontEnd
from neuromast.frontend.vibrating import ToneExtractor
from neuromast.rig import Rig

__all__ = ["Extractor", "FrontEnd", "Solver", "amplitude_evidence", "make_extractor"]


def make_extractor(rig: Rig, make_solver: Callable[[Rig], Solver | None]) -> Extractor:
    """Only a search over a band needs a solver, to choose among its peaks."""
    if not rig.source.vibrating:
        return IntervalExtractor(rig)
    return BandExtractor(rig, make_solver(rig)) if rig.source.band else ToneExtractor(rig)
