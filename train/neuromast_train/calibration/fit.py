"""Fit corrections to sources at known places, and find how well they predict a place left out.

Each sighting's moment is solved exactly for every trial, so neither its strength, its phase nor
its direction has to be known. A place counts less the worse it fits, so that a misstated one
cannot spoil the rest. Weak priors hold what the data leave open at the rig's own values.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from neuromast.arrays import Array
from neuromast_train.calibration.model import Corrections, FlowModel
from neuromast_train.calibration.readings import Sightings

PRIORS = {"gains": 2.0, "lags": 1.5, "rotations": 0.5}
# Errors in the stated places, and the sphere's swing, as a share of a sighting's largest value.
ERROR_FLOOR = 0.003
# Signal over noise power, summed over sightings, that fixes a gain to 1%.
WELL_MEASURED = 1e4
MOST_STEPS = 25
CONVERGED = 1e-3
# Beyond this many places, they are left out in so many groups, and not one by one.
MOST_FOLDS = 16


class CalibrationProblem:
    """Sightings, weighted by their noise."""

    def __init__(self, model: FlowModel, sightings: Sightings, noise: Array) -> None:
        """`noise` is that of one fix, per channel."""
        self.model, self.sightings, self.noise = model, sightings, noise
        rig, values = model.rig, np.nan_to_num(sightings.values)
        sizes = np.abs(values)
        largest = sum(kind * sizes[:, kind].max(axis=1, keepdims=True) for kind in rig.kinds)
        self.deviations = noise / np.sqrt(sightings.windows)[:, None]
        spread = np.hypot(self.deviations, ERROR_FLOOR * largest) + 1e-300
        self.weights = np.isfinite(sightings.values) / spread
        self.data = values * self.weights
        self.parts = 2 if np.iscomplexobj(values) else 1
        power = np.maximum((np.abs(self.data) ** 2 - 2 * self.parts).sum(axis=0), 1e-9)
        influence = power / (power + WELL_MEASURED)
        self.influence = influence / influence.sum()
        """Each channel's share in the mean gain and lag: none if it felt no source."""

        azimuth = sightings.truth[:, 3]
        self.aimed = np.isfinite(azimuth)
        # Columns: the directions that each moment may have. A known azimuth rules one out.
        self.directions = np.tile(np.eye(3, rig.dimensions), (len(azimuth), 1, 1))
        self.directions[self.aimed, 0, 0] = np.cos(azimuth[self.aimed])
        self.directions[self.aimed, 1, 0] = np.sin(azimuth[self.aimed])
        self.directions[self.aimed, :, 1] = 0
        self.places, self.group = np.unique(sightings.place, return_inverse=True)
        self.spare = np.maximum((self.weights > 0).sum(axis=1) - rig.dimensions + self.aimed, 1)
        self.degrees_of_freedom = self.parts * self.by_place(self.spare)

    @property
    def noise_levels(self) -> Array:
        """The `levels` that noise alone would leave: under 1, as the weights allow for more."""
        shares = ((self.deviations * self.weights) ** 2).sum(axis=1)
        return self.by_place(shares) / self.by_place((self.weights > 0).sum(axis=1))

    @property
    def own_terms(self) -> set[str]:
        """Those that each channel has for itself."""
        return {"gains", "lags"} if self.parts == 2 else {"gains"}

    def take(self, rows: Array) -> "CalibrationProblem":
        return CalibrationProblem(self.model, self.sightings[rows], self.noise)

    def with_sightings(self, **columns: Array) -> "CalibrationProblem":
        return CalibrationProblem(self.model, replace(self.sightings, **columns), self.noise)

    def thinned(self, most: int) -> "CalibrationProblem":
        return CalibrationProblem(self.model, self.sightings.thinned(most), self.noise)

    def by_place(self, values: Array) -> Array:
        return np.bincount(self.group, values)

    def basis(self, state: Corrections) -> Array:
        return self.model.basis(state, self.sightings.truth[:, :3]) @ self.directions

    def factors(self, state: Corrections) -> Array:
        return state.factors if self.parts == 2 else state.gains

    def project(self, basis: Array, factors: Array, targets: Array) -> tuple[Array, Array]:
        """The best moments for weighted targets (n, channels, k), and what they leave."""
        design = basis * (factors * self.weights)[..., None]
        adjoint = design.conj().swapaxes(1, 2)
        normal = adjoint @ design
        ridge = 1e-12 * np.abs(normal).max(axis=(1, 2), keepdims=True) + 1e-300
        moments = np.linalg.solve(normal + np.eye(normal.shape[1]) * ridge, adjoint @ targets)
        return moments, targets - design @ moments

    def robust_flow(self, basis: Array, state: Corrections) -> Array:
        """Each channel's flow, (n, channels), from moments that the worst channels cannot pull."""
        factors, trust = self.factors(state), np.ones(len(state.gains))
        for _ in range(4):
            moments, _ = self.project(basis, factors * trust, (self.data * trust)[..., None])
            flow = (basis @ moments)[..., 0]
            missed = np.abs(self.data - flow * factors * self.weights).mean(axis=0)
            trust = 1 / (1 + (missed / (np.median(missed[missed > 0]) + 1e-300)) ** 2)
        return flow

    def levels(self, residuals: Array) -> Array:
        """Each place's residual power, in units of what the noise would leave."""
        return self.by_place((np.abs(residuals) ** 2).sum(axis=1)) / self.degrees_of_freedom

    def rough_gains(self, state: Corrections, rounds: int) -> tuple[Corrections, float]:
        """Gains and lags by alternating linear fits, which can change a sign, and their cost."""
        basis, factors = self.basis(state), np.ones(len(state.gains), self.data.dtype)
        trust = 1 / (1 + (np.abs(self.data) ** 2).mean(axis=1, keepdims=True) / WELL_MEASURED)
        for _ in range(rounds):
            moments, left = self.project(basis, factors, self.data[..., None])
            flow = (basis @ moments)[..., 0] * self.weights
            products = (trust * flow.conj() * self.data).sum(axis=0) + 1e-3
            factors = products / ((trust * np.abs(flow) ** 2).sum(axis=0) + 1e-3)
            factors /= np.abs(factors) @ self.influence
            levels = self.levels(left[..., 0])
            trust = 1 / (1 + np.maximum(levels, np.median(levels)))[self.group, None]
        factors = factors * np.exp(-0.5j * np.angle(np.sign(factors) ** 2 @ self.influence))
        signs = np.where(factors.real < 0, -1, 1)
        state = replace(state, gains=signs * np.abs(factors), lags=-np.angle(signs * factors))
        return state, float(np.nan_to_num(np.log1p(levels).mean(), nan=np.inf))


@dataclass
class CalibrationFit:
    """The problem, linearised about one set of corrections."""

    problem: CalibrationProblem
    state: Corrections
    free: Array
    """Which entries of the state's vector are fitted."""

    def __post_init__(self) -> None:
        problem = self.problem
        self.basis = problem.basis(self.state)
        factors = problem.factors(self.state)
        moments, left = problem.project(self.basis, factors, problem.data[..., None])
        self.moments, self.residuals = moments[..., 0], left[..., 0]
        self.levels = problem.levels(self.residuals)
        self.prior_rows, self.prior_misses = self._priors()
        self.cost = (
            2 * problem.degrees_of_freedom @ np.log1p(self.levels)
            + self.prior_misses @ self.prior_misses
        )

    def improved(self, steps: int = MOST_STEPS) -> "CalibrationFit":
        """After Gauss-Newton steps, each shortened until it helps."""
        fit = self
        for _ in range(steps if self.free.any() else 0):
            step = _solve(*fit.normal_equations)
            for share in (1, 0.4, 0.1, 0.02):
                trial = fit.moved(share * step)
                if trial.cost < fit.cost:
                    break
            else:
                break
            gain, fit = fit.cost - trial.cost, trial
            if gain < CONVERGED * self.problem.degrees_of_freedom.sum():
                break
        return fit

    def moved(self, step: Array) -> "CalibrationFit":
        vector = self.state.vector
        vector[self.free] += step
        state = self.problem.model.confined(self.state.with_vector(vector))
        return CalibrationFit(self.problem, state, self.free)

    @cached_property
    def trust(self) -> Array:
        """Each row's weight, (n,): 1 where noise explains its place's residual."""
        return (2 / (1 + self.levels))[self.problem.group]

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        normal, side = self._sums(np.ones(len(self.trust), bool))
        rows = self.prior_rows
        return normal + (rows.T @ rows).toarray(), side + rows.T @ self.prior_misses

    @cached_property
    def errors(self) -> Array:
        """The standard error of each entry of the state's vector; zero where it is not fitted."""
        errors = np.zeros(len(self.free))
        if self.free.any():
            count = self.problem.degrees_of_freedom
            shown = (
                count
                @ (2 * self.levels / (1 + self.levels))
                / max(count.sum() - self.free.sum(), 1)
            )
            errors[self.free] = np.sqrt(
                np.linalg.inv(self.normal_equations[0]).diagonal() * max(shown, 1)
            )
        return errors

    @cached_property
    def held_out(self) -> Array:
        """Each place's residuals under the other places' corrections, to first order."""
        problem, change = self.problem, np.zeros_like(self.residuals)
        if not self.free.any():
            return self.residuals
        for fold in range(min(len(self.levels), MOST_FOLDS)):
            rows = problem.group % MOST_FOLDS == fold
            (normal, side), (own_normal, own_side) = self.normal_equations, self._sums(rows)
            step = _solve(normal - own_normal, side - own_side)
            change[rows] = (self.jacobian @ step).reshape(change.shape)[rows]
        left = problem.project(self.basis, problem.factors(self.state), change[..., None])[1]
        return self.residuals - left[..., 0]

    @cached_property
    def scores(self) -> Array:
        """How badly each place is predicted when it is left out, on a logarithmic scale."""
        return np.log1p(self.problem.levels(self.held_out))

    @cached_property
    def jacobian(self) -> sparse.csr_array:
        """Of the weighted readings by the free entries, at fixed moments, (n × channels, free).

        A channel depends on its own gain, lag and rotation, and on the few shared entries.
        """
        problem, state, model = self.problem, self.state, self.problem.model
        count, places = len(state.gains), problem.sightings.truth[:, :3]
        factors, moments = problem.factors(state), self.moments[..., None]
        flow, channels = (self.basis @ moments)[..., 0], np.arange(count)
        phases = problem.factors(replace(state, gains=np.ones(count)))
        slopes = [(channels, phases * flow)]
        if problem.parts == 2:
            slopes.append((count + channels, -1j * factors * flow))
        if (state.terms[self.free] == "rotations").any():
            along = (model.components(state, places) @ problem.directions @ moments)[..., 0]
            turned = np.cross(model.axes(state), np.moveaxis(along, 0, -1)) * factors[:, None]
            slopes += [(2 * count + 3 * model.owners + k, turned[..., k]) for k in range(3)]
        shared, step = 2 * count + state.turns.size, 1e-6 * model.size
        for entry in shared + np.flatnonzero(self.free[shared:]):
            moved = state.with_vector(state.vector + step * (np.arange(len(self.free)) == entry))
            slope = (problem.basis(moved) - self.basis) / step
            slopes.append((np.full(count, entry), factors * (slope @ moments)[..., 0]))
        entries, values = (np.stack(part, axis=-1) for part in zip(*slopes, strict=True))
        values = values * problem.weights[..., None]
        return _rows(values, entries, len(self.free))[:, self.free]

    @cached_property
    def _absorbed(self) -> Array:
        """The part of the Jacobian that each row's moments can take up, (n, moments, free)."""
        problem = self.problem
        design = self.basis * (problem.factors(self.state) * problem.weights)[..., None]
        spans, sizes, _ = np.linalg.svd(design, full_matrices=False)
        spans = spans * (sizes > 1e-6 * sizes[:, :1])[:, None]
        own = np.arange(problem.data.size).reshape(len(design), 1, -1)
        adjoint = _rows(spans.conj().swapaxes(1, 2), own, problem.data.size)
        return (adjoint @ self.jacobian).toarray().reshape(len(design), -1, self.free.sum())

    def _sums(self, rows: Array) -> tuple[Array, Array]:
        """Normal equations less the moments: the Schur complement, as in bundle adjustment."""
        weights, count = np.sqrt(self.trust[rows]), self.residuals.shape[1]
        jacobian = sparse.diags_array(weights.repeat(count)) @ self.jacobian[rows.repeat(count)]
        absorbed = (self._absorbed[rows] * weights[:, None, None]).reshape(-1, self.free.sum())
        absorbed, adjoint = np.vstack([absorbed.real, absorbed.imag]), jacobian.conj().T
        normal = (adjoint @ jacobian).real.toarray() - absorbed.T @ absorbed
        return normal, (adjoint @ (self.residuals[rows] * weights[:, None]).ravel()).real

    def _priors(self) -> tuple[sparse.csr_array, Array]:
        """Rows on the free entries, and what each row misses its target by."""
        state, influence, terms = self.state, self.problem.influence, self.state.terms
        count, vector = len(influence), state.vector
        widths = np.array([PRIORS.get(term, 3 * self.problem.model.size) for term in terms])
        misses = -vector
        misses[:count] += np.where(state.gains < 0, -1, 1)
        misses[len(vector) - len(state.planes) :] = 0
        # The moments can absorb a common gain and a common lag, so their means are pinned.
        means = np.zeros((2, len(vector)))
        means[0, :count], means[1, count : 2 * count] = influence * np.sign(state.gains), influence
        own = sparse.diags_array(1 / widths).tocsr()[self.free]
        rows = sparse.vstack([own, sparse.csr_array(1e3 * means)], format="csr")[:, self.free]
        pinned = 1e3 * ([1, 0] - means @ vector) * means[:, self.free].any(axis=1)
        return rows, np.r_[(misses / widths)[self.free], pinned]


def _rows(values: Array, columns: Array, width: int) -> sparse.csr_array:
    """A sparse matrix with a row for each vector along the last axis of `values`."""
    starts = np.arange(0, values.size + 1, values.shape[-1])
    columns = np.broadcast_to(columns, values.shape).ravel()
    return sparse.csr_array((values.ravel(), columns, starts), (len(starts) - 1, width))


def _solve(normal: Array, side: Array) -> Array:
    # Eliminating the moments cancels digits, which a relative ridge of their size makes up for.
    ridge = np.diag(1e-9 * np.abs(normal.diagonal()))
    return linalg.lu_solve(linalg.lu_factor(normal + ridge, True, False), side)
