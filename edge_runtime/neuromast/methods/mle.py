"""`mle`: a lookup-table search, then a fixed number of Gauss-Newton steps."""

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes
from neuromast.methods.base import Method
from neuromast.methods.fit.fitter import DipoleFit, Fitter
from neuromast.methods.fit.observability import check_sensors
from neuromast.methods.fit.projection import FitProblem
from neuromast.methods.fit.search import SearchTable
from neuromast.methods.fit.starts import best_fit, tabulate
from neuromast.methods.fit.tuning import tuned_table
from neuromast.methods.integrity.assessment import PENDING, Assessment, Assessor
from neuromast.methods.integrity.exclusion import without_silent_sensor
from neuromast.rig import Rig

# With channels left out, wrong positions fit more easily, so the solver looks at least this hard.
DEGRADED_STARTS = 4
DEGRADED_STEPS = 6


class ModelMethod(Method):
    """A method that fits the dipole field to each row alone."""

    is_quick = False
    """Whether a row costs so little, and leaves so little behind, that it may be solved twice."""

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        check_sensors(rig)
        self.single, self.double = Fitter(rig, np.float32), Fitter(rig, np.float64)
        self.assessors = {fitter: Assessor(fitter) for fitter in (self.single, self.double)}
        self._screening = Assessor(self.single, screens=True)
        self._block = self.single.response.block

    def estimate(self, evidence: Evidence) -> Fixes:
        fixes = self.blank_fixes(evidence)
        # Rounding varies with the batch size. A stream must not show that, so it takes doubles.
        assessor = self.assessors[self.double if evidence.from_samples else self.single]
        with np.errstate(all="ignore"):
            if 0 < len(evidence) <= self._block:
                self.fill(assessor, evidence, fixes)
            elif self.is_quick and not evidence.from_samples:
                # Every block has a few suspects, and testing them together saves most of the calls.
                self._fill_blocks(self._screening, evidence, fixes)
                rows = np.flatnonzero(fixes.code == PENDING)
                suspects = evidence[rows]
                fixes.put(rows, self._fill_blocks(assessor, suspects, self.blank_fixes(suspects)))
            else:
                self._fill_blocks(assessor, evidence, fixes)
        return fixes

    def _fill_blocks(self, assessor: Assessor, evidence: Evidence, fixes: Fixes) -> Fixes:
        for first in range(0, len(evidence), self._block):
            rows = slice(first, first + self._block)
            self.fill(assessor, evidence[rows], fixes[rows])
        return fixes

    def fill(self, assessor: Assessor, evidence: Evidence, fixes: Fixes) -> None:
        """Write the fixes for one block in place."""
        raise NotImplementedError


class Mle(ModelMethod):
    """The maximum-likelihood position, for any array and either kind of source."""

    name, is_quick = "mle", True

    def __init__(self, rig: Rig, table: SearchTable | None = None) -> None:
        super().__init__(rig)
        # A stored table may have been made for still water.
        self.table = table if table and table.suits(self.double.background) else tuned_table(rig)
        with np.errstate(all="ignore"):
            self._tabulated = {fitter: tabulate(fitter, self.table) for fitter in self.assessors}

    def fill(self, assessor: Assessor, evidence: Evidence, fixes: Fixes) -> None:
        self.solve_block(assessor, evidence, fixes)

    def solve_block(
        self, assessor: Assessor, evidence: Evidence, fixes: Fixes
    ) -> tuple[FitProblem, DipoleFit, Assessment]:
        """Write the fixes, and return what they rest on."""

        def attempt(trial: Evidence) -> tuple[Array, FitProblem, DipoleFit]:
            found = self.blank_fixes(trial)
            problem, fit, _ = self._solve_as_given(assessor, trial, found)
            return found.valid, problem, fit

        problem, fit, found = self._solve_as_given(assessor, evidence, fixes)
        reduced = without_silent_sensor(self.rig, evidence, problem, fit, found.suspects, attempt)
        if reduced is None:
            return problem, fit, found
        fixes.code[:], fixes.faults[:] = reduced.code, reduced.faults
        return self._solve_as_given(assessor, reduced, fixes)

    def _solve_as_given(
        self, assessor: Assessor, evidence: Evidence, fixes: Fixes
    ) -> tuple[FitProblem, DipoleFit, Assessment]:
        problem = assessor.fitter.whiten(evidence)
        fit = self._fit(assessor.fitter, evidence, problem)
        return problem, fit, assessor.assess(fixes, evidence, problem, fit)

    def _fit(self, fitter: Fitter, evidence: Evidence, problem: FitProblem) -> DipoleFit:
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
        if fit.elsewhere is None:
            fit = fit._replace(elsewhere=np.full_like(fit.misfit, np.inf))
        for whole, part in zip(fit, degraded, strict=True):
            if whole is not None:
                whole[..., rows] = part
        return fit
