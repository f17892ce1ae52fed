"""`gn`, `nr` and `lsq`: fits of the dipole field from one fixed start."""

from typing import ClassVar

import numpy as np
from scipy.optimize import least_squares

from neuromast.arrays import Array
from neuromast.physics.linalg import dot, gram, solve
from neuromast_train.baselines.base import Baseline, Setting

DELTA = 1e-3
TOLERANCE = 1e-3
MOST_ITERATIONS = 100
BLOCK_VALUES = 2**13
# A point and its neighbours along x, y and azimuth: the middle, three forwards, three backwards.
STAR = np.concatenate([np.zeros((1, 3), int), np.eye(3, dtype=int), -np.eye(3, dtype=int)])


class Stencil:
    """The points that central differences need around some centres, each taken once."""

    def __init__(self, centres: Array) -> None:
        around = (centres[:, None] + STAR).reshape(-1, 3)
        points, index = np.unique(around, axis=0, return_inverse=True)
        self.index = index.reshape(len(centres), len(STAR))
        self.shifts, place = np.unique(points[:, :2], axis=0, return_inverse=True)
        self.place, self.turns = place.ravel(), points[:, 2]


class FieldFit(Baseline):
    """Its unknowns are x and y in units of `scale`, and the azimuth: (3, n)."""

    def start(self) -> Array:
        """In front of the array's middle, moving along −x."""
        ahead = self.rig.bounds.mean(axis=0) - self.centre
        bearing = np.arctan2(ahead[1], ahead[0])
        reach = self.settings["start_distance"] * self.scale
        place = self.centre + reach * np.array([np.cos(bearing), np.sin(bearing)])
        return np.append(place.clip(*self.rig.bounds) / self.scale, np.pi)

    def states(self, unknowns: Array) -> Array:
        return unknowns.T * [self.scale, self.scale, 1]


class MagnitudeFit(FieldFit):
    """Undamped steps on the absolute amplitudes, with numerical derivatives."""

    stencil: ClassVar[Stencil]

    def system(self, slopes: Array, residuals: Array) -> Array:
        """[A | b] of the step, (3, 4, n), from the slopes and residuals at each centre.

        Slopes are plain differences, so the step comes out in units of 2 × DELTA.
        """
        raise NotImplementedError

    def predict(self, flow: Array) -> Array:
        target = np.abs(flow.T)
        unknowns = self.start()[:, None].repeat(len(flow), axis=1)
        low, high = self.rig.bounds[:, :, None] / self.scale
        active = np.arange(len(flow))
        for _ in range(MOST_ITERATIONS - 1):
            blocks = np.array_split(active, 1 + len(active) * len(target) // BLOCK_VALUES)
            systems = [self._linearise(unknowns[:, rows], target[:, rows]) for rows in blocks]
            before = unknowns[:, active]
            after = before + self._step(np.concatenate(systems, axis=-1))
            after[:2], after[2] = after[:2].clip(low, high), after[2] % (2 * np.pi)
            unknowns[:, active] = after
            active = active[np.linalg.norm(after - before, axis=0) >= TOLERANCE]
            if not len(active):
                break
        return self.oriented(self.states(unknowns), flow)

    def _linearise(self, unknowns: Array, target: Array) -> Array:
        stencil = self.stencil
        places = (unknowns[:2] + DELTA * stencil.shifts[:, :, None]) * self.scale
        bases = [self.response.basis(place) for place in places]
        moments = [self.moment(unknowns[2] + DELTA * turn)[:, None] for turn in (0, 1, 2, -2, -1)]
        model = np.empty((len(stencil.turns), *target.shape))
        for point, (place, turn) in enumerate(zip(stencil.place, stencil.turns, strict=True)):
            np.abs(dot(bases[place], moments[turn]), out=model[point])
        slopes = np.empty((len(stencil.index), 3, *target.shape))
        for centre, axis in np.ndindex(slopes.shape[:2]):
            ahead, behind = stencil.index[centre, 1 + axis :: 3]
            np.subtract(model[ahead], model[behind], out=slopes[centre, axis])
        return self.system(slopes, target - model[stencil.index[:, 0]])

    def _step(self, system: Array) -> Array:
        """A singular system gives no step, which ends that row's iterations."""
        step = solve(system)[:, 0] * (2 * DELTA)
        step[:, ~np.isfinite(step).all(axis=0)] = 0
        limit = self.settings.get("step_limit", np.inf)
        return step / np.maximum(np.linalg.norm(step, axis=0) / limit, 1)


class Gn(MagnitudeFit):
    """Section 2.5.7: Gauss-Newton."""

    name = "gn"
    hyperparameters: ClassVar = {"start_distance": Setting(0.05, 0.025, 0.525)}
    stencil = Stencil(STAR[:1])

    def system(self, slopes: Array, residuals: Array) -> Array:
        return gram(slopes[0], np.concatenate([slopes[0], residuals]))


class Nr(MagnitudeFit):
    """Section 2.5.8: Newton-Raphson, whose steps head for any stationary point."""

    name = "nr"
    hyperparameters: ClassVar = {
        "start_distance": Setting(0.025, 0.025, 0.525),
        "step_limit": Setting(0.1, 0.1, 1.0),
    }
    stencil = Stencil(STAR)

    def system(self, slopes: Array, residuals: Array) -> Array:
        gradient = np.einsum("picn,pcn->ipn", slopes, residuals)
        hessian = gradient[:, 1:4] - gradient[:, 4:]
        return np.concatenate([hessian, -gradient[:, :1]], axis=1)


class Lsq(FieldFit):
    """Section 2.5.9: SciPy's bounded trust-region fit to the signed amplitudes, a row at a time."""

    name = "lsq"
    hyperparameters: ClassVar = {"start_distance": Setting(0.05, 0.025, 0.525, tuned=False)}

    def predict(self, flow: Array) -> Array:
        start = self.start()
        bounds = np.column_stack([self.rig.bounds / self.scale, [0, 2 * np.pi]])
        # SciPy's tolerance is relative to the unknowns' norm, which is about π.
        options = {"xtol": TOLERANCE / np.pi, "ftol": None, "gtol": None}
        fits = [
            least_squares(
                self._residual,
                start,
                self._jacobian,
                bounds,
                max_nfev=MOST_ITERATIONS,
                args=(row,),
                **options,
            ).x
            for row in flow
        ]
        return self.states(np.transpose(fits))

    def _residual(self, unknowns: Array, flow: Array) -> Array:
        position, moment = unknowns[:2, None] * self.scale, self.moment(unknowns[2:])
        return self.response.readings(position, moment)[:, 0] - flow

    def _jacobian(self, unknowns: Array, flow: Array) -> Array:
        position, moment = unknowns[:2, None] * self.scale, self.moment(unknowns[2:])
        by_x, by_y, *by_position = self.response.jacobian(position, moment)[..., 0]
        by_azimuth = moment[0] * by_y - moment[1] * by_x
        return np.array([*(slope * self.scale for slope in by_position), by_azimuth]).T
