"""The method `none`, for a rig that is to give its own velocity alone."""

import numpy as np

from neuromast.evidence import Evidence
from neuromast.fixes import Fixes, Reason
from neuromast.methods.base import Method
from neuromast.rig import Rig


class NoMethod(Method):
    """Locates nothing."""

    name = "none"

    @staticmethod
    def is_default(rig: Rig) -> bool:
        """For a rig that no solver serves, and whose hull gives its own velocity."""
        return not rig.is_linear and rig.surroundings.hull is not None

    def estimate(self, evidence: Evidence) -> Fixes:
        fixes = self.blank_fixes(evidence)
        fixes.code[:] = np.where(fixes.code == Reason.GAP, Reason.GAP, Reason.NO_METHOD)
        return fixes
