"""The method `none`, for a rig that is to give its own velocity alone."""

import numpy as np

from neuromast.evidence import Evidence
from neuromast.fixes import Fixes, Reason
from neuromast.methods.base import Method


class NoMethod(Method):
    """Locates nothing."""

    name = "none"

    def estimate(self, evidence: Evidence) -> Fixes:
        fixes = self.blank_fixes(evidence)
        fixes.code[:] = np.where(fixes.code == Reason.GAP, Reason.GAP, Reason.NO_METHOD)
        return fixes
