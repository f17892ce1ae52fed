"""The ways in which one dipole in the region may be the wrong account of the data, and their test.

This is receiver autonomous integrity monitoring by solution separation, as satellite navigation has
it. A residual alone is a weak witness, because a wrong position absorbs most of a fault.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Reason
from neuromast.methods.fit.fitter import DipoleFit, Fitter
from neuromast.methods.fit.projection import FitProblem, SourceModel, normal_equations, unit_sides
from neuromast.physics.background import orthonormal, remove
from neuromast.physics.dipole import Geometry
from neuromast.physics.linalg import dot, gram, solve
from neuromast.physics.multipoles import Quadrupole
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds, chi_squared_quantile

# Each test errs 1 time in 100, as often as a normal deviate passes this.
FALSE_ALARM_SIGMAS = 2.326
# Another source starts at the dipole that mimics it. A step covers up to half of its distance.
SEARCH_STEPS = 3
# A channel that a basis explains wholly keeps this share, so that nothing divides by zero.
LEAST_ROOM = 1e-4


def likelihood_ratio(worse: Array | float, better: Array | float, variance: Array | float) -> Any:
    """Twice its log, for two accounts that leave these residual powers in Gaussian noise."""
    return (worse - better) / variance


def threshold(unknowns: int, sigmas: float = FALSE_ALARM_SIGMAS) -> float:
    """What chance gives an account with so many more unknowns: χ², by Wilks's theorem.

    One that has no more of them, such as a monopole, has only to fit better.
    """
    return chi_squared_quantile(unknowns, sigmas) if unknowns > 0 else 0.0


def threshold_table(rig: Rig, sigmas: float = FALSE_ALARM_SIGMAS) -> Array:
    """`threshold` for every number of unknowns that this rig can have."""
    return np.array([threshold(count, sigmas) for count in range(len(rig.channels) + 1)])


class Account(NamedTuple):
    """The best that one hypothesis makes of each row."""

    residual: Array | float
    unknowns: int = 0
    """How many it has beyond the dipole's."""
    shift: Array | None = None
    """Its position less the dipole's, (dimensions, n)."""
    unit_covariance: Array | None = None


class Patterns:
    """What the hypotheses need of one rig."""

    def __init__(self, fitter: Fitter) -> None:
        rig, self.fitter = fitter.rig, fitter
        self.monopole, self.quadrupole = fitter.monopole, Quadrupole(fitter.response)
        self.sensors = rig.sensor_masks.astype(fitter.dtype)
        most = max(len(sensor.channels) for sensor in rig.sensors)
        self.channels_of = np.array([np.resize(s.channels, most) for s in rig.sensors])
        self.uniform = uniform_patterns(rig).astype(fitter.dtype)


def uniform_patterns(rig: Rig) -> Array:
    """A uniform flow and pressure, (k, channels), weighted and orthonormal to the background."""
    patterns = rig.uniform_patterns * rig.channel_weights
    basis = orthonormal(np.concatenate([rig.weighted_background, patterns]))[len(rig.background) :]
    return basis[basis.any(axis=1)]


class Case:
    """Some rows and their dipoles, with a method for each hypothesis."""

    def __init__(self, patterns: Patterns, problem: FitProblem, fit: DipoleFit) -> None:
        self._patterns, self._problem, self._fit = patterns, problem, fit

    def noise_alone(self) -> Account:
        return Account(1.0)

    def sensor_alone(self) -> Account:
        """A source beside one sensor can mimic any fault of that sensor, so others must feel it."""
        data = self._problem.data
        if self._problem.background is None:
            return Account(1 - np.maximum.reduce(self._patterns.sensors.dot(data * data)))
        rest = remove(orthonormal(self._worst_sensor(data)), data.copy()[None])[0]
        return Account(dot(rest, rest))

    def dipole_elsewhere(self) -> Account:
        return Account(np.inf if self._fit.elsewhere is None else self._fit.elsewhere)

    def faulty_sensor(self) -> Account:
        leverage = dot(self._fit.jacobian, self._pseudo_inverse)
        return self._with_columns(self._worst_sensor(self._residual, leverage))

    def pulsating_part(self) -> Account:
        return self._with_columns(
            self._problem.weigh(self._patterns.monopole.basis_at(self._geometry))
        )

    def uniform_part(self) -> Account:
        uniform = self._patterns.uniform[..., None].repeat(len(self._fit.misfit), axis=2)
        return self._with_columns(self._problem.weigh(uniform))

    def off_plane(self) -> Account:
        """The z² term. By Laplace's equation it is the sum of the x² and y² terms, negated."""
        moment = self._fit.moment
        plane = np.eye(len(moment), dtype=moment.dtype)[..., None]
        third = self._patterns.quadrupole.tensor_gradient_at(self._geometry, plane)
        columns = self._problem.weigh(dot(third, moment[:, None])[None])
        return self._with_columns(columns[: len(moment) == 2])

    def monopole(self) -> Account:
        return self._other_source(self._patterns.monopole)

    def quadrupole(self) -> Account:
        return self._other_source(self._patterns.quadrupole)

    def _other_source(self, model: SourceModel) -> Account:
        """Its last step is not taken: the linear model gives where it leads, and what is left."""
        start, terms = self._fit.position, model.terms
        position, there = self._patterns.fitter.walk(model, self._problem, start, SEARCH_STEPS - 1)
        solved = there.inverse(terms)
        shift, left = position + solved[terms:, 0] - start, there.powers(solved[:, 0])[1]
        return Account(left, terms - len(start), shift, solved[terms:, 1:])

    def _with_columns(self, columns: Array) -> Account:
        """The dipole, linearised, with further patterns (k, channels, n) of unknown size."""
        if not len(columns):
            return Account(np.inf)
        ndim, residual = len(self._fit.moment), self._residual
        normal = normal_equations(np.concatenate([self._fit.jacobian, columns, residual[None]]))
        # A column with no power, such as that of a channel which is left out, then gets no weight.
        normal[:, :-1] += np.finfo(normal.dtype).tiny * np.eye(len(normal))[..., None]
        sides = unit_sides(len(normal), ndim, ndim, residual.shape[1], normal.dtype)
        solved = solve(np.concatenate([normal, sides], axis=1))
        left = np.abs(dot(residual, residual) - dot(solved[:, 0], normal[:, -1]))
        return Account(left, len(columns), solved[ndim : 2 * ndim, 0], solved[ndim : 2 * ndim, 1:])

    def _worst_sensor(self, residual: Array, leverage: Array | float = 0.0) -> Array:
        """Columns for the channels of the sensor whose fault would explain most of the residual.

        A fit spreads a share of each channel's fault over the others, which is its leverage.
        """
        if self._problem.background is not None:
            leverage = leverage + np.square(np.atleast_3d(self._problem.background)).sum(axis=0)
        room = np.maximum(1 - leverage, LEAST_ROOM)
        worst = (self._patterns.sensors @ (residual * residual / room)).argmax(axis=0)
        channels = self._patterns.channels_of[worst].T[:, None]
        return self._problem.weigh(
            (np.arange(len(residual))[:, None] == channels).astype(residual.dtype)
        )

    @cached_property
    def _geometry(self) -> Geometry:
        return self._patterns.fitter.response.geometry(self._fit.origin)

    @cached_property
    def _pseudo_inverse(self) -> Array:
        jacobian = self._fit.jacobian
        return solve(np.concatenate([gram(jacobian, jacobian), jacobian], axis=1))

    @cached_property
    def _residual(self) -> Array:
        """What the dipole leaves, with its strength free."""
        jacobian, moment = self._fit.jacobian, self._fit.moment
        rest = self._problem.data - dot(jacobian[: len(moment)], moment[:, None])
        return rest - dot(jacobian, gram(self._pseudo_inverse, rest[None]))


class Hypothesis(NamedTuple):
    name: str
    account: Callable[[Case], Account]
    reason: Reason | None = None
    """If given, the dipole must beat this hypothesis, or the fix is invalid for that reason.

    The others are rivals, which must beat the dipole. The ellipse then covers their position too.
    """

    def least_ratio(self, rig: Rig) -> float:
        """By which the dipole must beat it. Empty water lasts, so it must pass far less often."""
        if self.reason == Reason.NO_SOURCE:
            return Thresholds.of(rig).detection
        return threshold(rig.unknowns)


HYPOTHESES = (
    Hypothesis("noise alone", Case.noise_alone, Reason.NO_SOURCE),
    Hypothesis("one faulty sensor alone", Case.sensor_alone, Reason.ONE_SENSOR),
    Hypothesis("a dipole elsewhere", Case.dipole_elsewhere, Reason.AMBIGUOUS),
    Hypothesis("a faulty sensor", Case.faulty_sensor),
    Hypothesis("a pulsating part", Case.pulsating_part),
    Hypothesis("a uniform flow or pressure", Case.uniform_part),
    Hypothesis("a source off the plane", Case.off_plane),
    Hypothesis("a pulsating source", Case.monopole),
    Hypothesis("a quadrupole", Case.quadrupole),
)
ALTERNATIVES = tuple(row for row in HYPOTHESES if row.reason)
RIVALS = tuple(row for row in HYPOTHESES if not row.reason)


def separation(patterns: Patterns, problem: FitProblem, fit: DipoleFit, noise: Array) -> Array:
    """The covariance that covers each rival which wins, (dimensions, dimensions, n)."""
    case = Case(patterns, problem, fit)
    accounts = [found for rival in RIVALS if (found := rival.account(case)).shift is not None]
    residuals, counts, shifts, unit_covariances = map(np.array, zip(*accounts, strict=True))
    unknowns, least = counts[:, None], np.array([[threshold(found.unknowns)] for found in accounts])
    variances = np.maximum(problem.noise_variance(residuals, unknowns), noise)
    # A stated model error may happen to look like any rival.
    unexcused = fit.misfit - patterns.fitter.rig.model_variance
    wins = likelihood_ratio(unexcused, residuals, variances) > least
    wins &= problem.degrees_of_freedom > unknowns
    covers = shifts[:, :, None] * shifts[:, None] + unit_covariances * variances[:, None, None]
    return covers.sum(axis=0, where=wins[:, None, None])
