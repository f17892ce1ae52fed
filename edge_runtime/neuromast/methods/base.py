"""The interface of every method."""

from abc import ABC, abstractmethod

import numpy as np

from neuromast.evidence import Evidence
from neuromast.fixes import Fixes
from neuromast.rig import Rig


class Method(ABC):
    """Turns evidence into fixes, one per row."""

    name: str
    separates = False
    """Whether it gives a fix for each of `source.count` sources."""
    follows_motion = False
    """Whether it places a moving source at the end of an interval, and not at its middle."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._channel_names = rig.channel_names
        self._signed = rig.source.signed

    @abstractmethod
    def estimate(self, evidence: Evidence) -> Fixes:
        """Fixes for consecutive rows. A method with memory carries it on from the last call."""

    def fresh(self) -> "Method":
        """This method with an empty memory, for a new stream."""
        return self

    def blank_fixes(self, evidence: Evidence) -> Fixes:
        """Fixes that hold what the front end found, ready to be filled in."""
        fixes = Fixes.blank(self.name, self._channel_names, evidence.time)
        fixes.signed[:], fixes.frequency[:] = self._signed, self.rig.source.frequency or np.nan
        evidence.annotate(fixes)
        return fixes
