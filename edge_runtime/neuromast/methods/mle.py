"""`mle`: a lookup-table search, then a fixed number of Gauss-Newton steps."""

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes
from neuromast.methods.base import Method
from neuromast.methods.fit.fitter import Fit, Fitter, Problem
from neuromast.methods.fit.observability import check_sensors
from neuromast.methods.fit.search import SearchTable
from neuromast.methods.fit.starts import best_fit, tabulate
from neuromast.methods.fit.tuning import tuned_table
from neuromast.methods.integrity.assessment import Assessor
from neuromast.methods.integrity.covariance import Uncertainty
from neuromast.methods.integrity.exclusion import SilenceCheck
from neuromast.rig import Rig

# With channels left out, wrong positions fit more easily, so the solver looks at least this hard.
DEGRADED_STARTS = 4
DEGRADED_STEPS = 6


class ModelMethod(Method):
    """A method that fits the dipole field to each row alone."""

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        check_sensors(rig)
        self.single, self.double = Fitter(rig, np.float32), Fitter(rig, np.float64)
        self.assessors = {fitter: Assessor(fitter) for fitter in (self.single, self.double)}
        self._block = self.single.response.block

    def estimate(self, evidence: Evidence) -> Fixes:
        fixes = self.blank_fixes(evidence)
        # Rounding varies with the batch size. A stream must not show that, so it takes doubles.
        fitter = self.double if evidence.from_samples else self.single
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
        # A stored table may have been made for still water.
        self.table = table if table and table.suits(self.double.background) else tuned_table(rig)
        with np.errstate(all="ignore"):
            self._tabulated = {fitter: tabulate(fitter, self.table) for fitter in self.assessors}
        self._silence = SilenceCheck(rig)

    def fill(self, fitter: Fitter, evidence: Evidence, fixes: Fixes) -> None:
        self.solve_block(fitter, evidence, fixes)

    def solve_block(
        self, fitter: Fitter, evidence: Evidence, fixes: Fixes
    ) -> tuple[Problem, Fit, Uncertainty]:
        """Write the fixes, and return what they rest on."""

        def attempt(trial: Evidence) -> tuple[Array, Array]:
            found = self.blank_fixes(trial)
            problem, fit, _ = self._solve_as_given(fitter, trial, found)
            assert problem.variance is not None
            return found.valid, fit.residual / problem.variance

        solution = self._solve_as_given(fitter, evidence, fixes)
        reduced = self._silence.exclude(evidence, solution[0], solution[1], attempt)
        if reduced is None:
            return solution
        fixes.code[:], fixes.faults[:] = reduced.code, reduced.faults
        return self._solve_as_given(fitter, reduced, fixes)

    def _solve_as_given(
        self, fitter: Fitter, evidence: Evidence, fixes: Fixes
    ) -> tuple[Problem, Fit, Uncertainty]:
        problem = fitter.whiten(evidence)
        fit = self._fit(fitter, evidence, problem)
        return problem, fit, self.assessors[fitter].assess(fixes, evidence, problem, fit)

    def _fit(self, fitter: Fitter, evidence: Evidence, problem: Problem) -> Fit:
        table, tabulated = self.table, self._tabulated[fitter]
        usual = table.starts, table.steps, tabulated
        if problem.weights is None or not evidence.faults.any():
            return best_fit(fitter, table, problem, *usual)
        rows = np.flatnonzero(evidence.faults.any(axis=1))
        effort = max(table.starts, DEGRADED_STARTS), max(table.steps, DEGRADED_STEPS)
        degraded = best_fit(fitter, table, problem.take(rows), *effort, tabulated)
        if len(rows) == len(evidence):
            return degraded
        fit = best_fit(fitter, table, problem, *usual)
        if fit.ambiguous is None:
            fit = fit._replace(ambiguous=np.zeros(len(evidence), bool))
        for whole, part in zip(fit, degraded, strict=True):
            if whole is not None:
                whole[..., rows] = part
        return fit
