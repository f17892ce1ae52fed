"""`mle`: a lookup-table search, then a fixed number of Gauss-Newton steps."""

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes
from neuromast.methods.base import Method
from neuromast.methods.fit import Fit, Fitter, Problem
from neuromast.methods.search import SearchTable
from neuromast.methods.silence import SilenceCheck
from neuromast.methods.starts import best_fit
from neuromast.methods.tuning import tuned_table
from neuromast.methods.verdict import Verdict
from neuromast.rig import Rig

# Channels times rows per pass, chosen to stay in the processor's cache.
BLOCK_VALUES = 2**15
# With channels left out, wrong positions fit more easily, so the solver looks at least this hard.
DEGRADED_STARTS = 4
DEGRADED_STEPS = 6


class ModelMethod(Method):
    """A method that fits the dipole field to each row alone."""

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self.single, self.double = Fitter(rig, np.float32), Fitter(rig, np.float64)
        self.verdicts = {fitter: Verdict(fitter) for fitter in (self.single, self.double)}
        self._block = max(16, BLOCK_VALUES // len(rig.channels))

    def estimate(self, evidence: Evidence) -> Fixes:
        fixes = self.blank_fixes(evidence)
        # Rounding varies with the batch size. A stream must not show that, so it takes doubles.
        fitter = self.single if evidence.bare else self.double
        with np.errstate(all="ignore"):
            if 0 < len(evidence) <= self._block:
                self.fill(fitter, evidence, fixes)
                return fixes
            for first in range(0, len(evidence), self._block):
                rows = slice(first, first + self._block)
                self.fill(fitter, evidence[rows], fixes[rows])
        return fixes

    def fill(self, fitter: Fitter, evidence: Evidence, fixes: Fixes) -> None:
        """Write the fixes for one block in place."""
        raise NotImplementedError


class Mle(ModelMethod):
    """The maximum-likelihood position, for any array and either kind of source."""

    name = "mle"

    def __init__(self, rig: Rig, table: SearchTable | None = None) -> None:
        super().__init__(rig)
        self.table = table or tuned_table(rig)
        self._silence = SilenceCheck(rig)

    def fill(self, fitter: Fitter, evidence: Evidence, fixes: Fixes) -> None:
        self.judge(fitter, evidence, fixes)

    def judge(self, fitter: Fitter, evidence: Evidence, fixes: Fixes) -> tuple[Problem, Fit, Array]:
        """Write the fixes, and return the problem, the fit and the variance behind them."""

        def attempt(trial: Evidence) -> tuple[Array, Array]:
            found = self.blank_fixes(trial)
            problem, fit, _ = self._judge_as_given(fitter, trial, found)
            assert problem.variance is not None
            return found.valid, fit.residual / problem.variance

        judged = self._judge_as_given(fitter, evidence, fixes)
        mended = self._silence.mend(evidence, judged[0], judged[1], attempt)
        if mended is None:
            return judged
        fixes.code[:], fixes.faults[:] = mended.code, mended.faults
        return self._judge_as_given(fitter, mended, fixes)

    def _judge_as_given(
        self, fitter: Fitter, evidence: Evidence, fixes: Fixes
    ) -> tuple[Problem, Fit, Array]:
        problem = fitter.pose(evidence)
        fit, ambiguous = self._fit(fitter, evidence, problem)
        return problem, fit, self.verdicts[fitter].fill(fixes, evidence, problem, fit, ambiguous)

    def _fit(
        self, fitter: Fitter, evidence: Evidence, problem: Problem
    ) -> tuple[Fit, Array | bool]:
        """The best fit of each row, and whether another position rivals it."""
        table = self.table
        usual = table.starts, table.steps
        if problem.weights is None or not evidence.faults.any():
            return best_fit(fitter, table, problem, *usual)
        rows = np.flatnonzero(evidence.faults.any(axis=1))
        effort = max(table.starts, DEGRADED_STARTS), max(table.steps, DEGRADED_STEPS)
        again, rivalled = best_fit(fitter, table, problem.take(rows), *effort)
        if len(rows) == len(evidence):
            return again, rivalled
        fit, ambiguous = best_fit(fitter, table, problem, *usual)
        for whole, part in zip(fit, again, strict=True):
            if whole is not None:
                whole[..., rows] = part
        ambiguous = np.zeros(len(evidence), bool) | ambiguous
        ambiguous[rows] = rivalled
        return fit, ambiguous
