"""Fit corrections to sources at known places, and find how well they predict a place left out.

Each sighting's moment is solved exactly for every trial, so neither its strength, its phase nor
its direction has to be known. A place counts less the worse it fits, so that a misstated one
cannot spoil the rest. Weak priors hold what the data leave open at the rig's own values.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neuromast.arrays import Array
from neuromast_train.calibration.model import Corrections, FlowModel
from neuromast_train.calibration.readings import Sightings

PRIORS = {"gains": 2.0, "lags": 1.5, "rotations": 0.5}
# Errors in the stated places, and the sphere's swing, as a share of a sighting's largest value.
ERROR_FLOOR = 0.003
# Signal over noise power, summed over sightings, that fixes a gain to 1%.
WELL_MEASURED = 1e4
MOST_STEPS = 25
SETTLED = 1e-3


class Problem:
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

    def take(self, rows: Array) -> "Problem":
        return Problem(self.model, self.sightings[rows], self.noise)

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
class Fit:
    """The problem, linearised about one set of corrections."""

    problem: Problem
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

    def improved(self, steps: int = MOST_STEPS) -> "Fit":
        """After Gauss-Newton steps, each shortened until it helps."""
        fit = self
        for _ in range(steps if self.free.any() else 0):
            step = np.linalg.solve(*fit.normal_equations)
            for share in (1, 0.4, 0.1, 0.02):
                trial = fit.moved(share * step)
                if trial.cost < fit.cost:
                    break
            else:
                break
            gain, fit = fit.cost - trial.cost, trial
            if gain < SETTLED * self.problem.degrees_of_freedom.sum():
                break
        return fit

    def moved(self, step: Array) -> "Fit":
        vector = self.state.vector
        vector[self.free] += step
        state = self.problem.model.confined(self.state.with_vector(vector))
        return Fit(self.problem, state, self.free)

    @cached_property
    def trust(self) -> Array:
        """Each row's weight, (n,): 1 where noise explains its place's residual."""
        return (2 / (1 + self.levels))[self.problem.group]

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        normal, side = self._sums(slice(None))
        rows = self.prior_rows
        return normal + rows.T @ rows, side + rows.T @ self.prior_misses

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
        residuals = self.residuals.copy()
        for place in range(len(self.levels) if self.free.any() else 0):
            rows = self.problem.group == place
            (normal, side), (own_normal, own_side) = self.normal_equations, self._sums(rows)
            residuals[rows] -= self.jacobian[rows] @ np.linalg.solve(
                normal - own_normal, side - own_side
            )
        return residuals

    @cached_property
    def scores(self) -> Array:
        """How badly each place is predicted when it is left out, on a logarithmic scale."""
        return np.log1p(self.problem.levels(self.held_out))

    @cached_property
    def jacobian(self) -> Array:
        """By the free entries, less what the moments can absorb, (n, channels, free)."""
        problem, state, model = self.problem, self.state, self.problem.model
        count, places = len(state.gains), problem.sightings.truth[:, :3]
        factors, moments = problem.factors(state), self.moments[..., None]
        flow = (self.basis @ moments)[..., 0]
        turned = None
        if (state.terms[self.free] == "rotations").any():
            along = (model.components(state, places) @ problem.directions @ moments)[..., 0]
            turned = np.cross(model.axes(state), np.moveaxis(along, 0, -1)) * factors[:, None]
        columns = np.zeros((*flow.shape, self.free.sum()), problem.data.dtype)
        phases = problem.factors(replace(state, gains=np.ones(count)))
        for column, entry in enumerate(np.flatnonzero(self.free)):
            if entry < 2 * count:
                channel = entry % count
                factor = phases[channel] if entry < count else -1j * factors[channel]
                columns[:, channel, column] = factor * flow[:, channel]
            elif turned is not None and entry < 2 * count + state.turns.size:
                sensor, axis = divmod(entry - 2 * count, 3)
                columns[:, model.owners == sensor, column] = turned[:, model.owners == sensor, axis]
            else:
                step = 1e-6 * model.size
                moved = state.with_vector(
                    state.vector + step * (np.arange(len(self.free)) == entry)
                )
                slope = (problem.basis(moved) - self.basis) / step
                columns[..., column] = factors * (slope @ moments)[..., 0]
        return problem.project(self.basis, factors, columns * problem.weights[..., None])[1]

    def _sums(self, rows: Array | slice) -> tuple[Array, Array]:
        weights = np.sqrt(self.trust[rows])[:, None]
        jacobian = (self.jacobian[rows] * weights[..., None]).reshape(-1, self.free.sum())
        adjoint = jacobian.conj().T
        return (adjoint @ jacobian).real, (adjoint @ (self.residuals[rows] * weights).ravel()).real

    def _priors(self) -> tuple[Array, Array]:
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
        rows = np.vstack([np.diag(1 / widths[self.free]), 1e3 * means[:, self.free]])
        pinned = 1e3 * ([1, 0] - means @ vector) * means[:, self.free].any(axis=1)
        return rows, np.r_[(misses / widths)[self.free], pinned]
