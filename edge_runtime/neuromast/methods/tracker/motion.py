"""A bank of Kalman filters, from a still source to a darting one, mixed by how well each predicts.

This is the interacting-multiple-model filter. The state is the position, the log of the strength,
and the velocity. Each model's agility scales with the source's distance and the fix period, so the
bank needs no tuning for a rig.
"""

import numpy as np

from neuromast.arrays import Array

# Per model and period: the velocity's random change, in distances per period,
AGILITY = np.array([0.0, 1e-4, 1e-3, 1e-2, 6e-2])
# its likely size when a track starts or the source sets off,
START_SPEED = np.array([0.0, 4e-3, 2e-2, 6e-2, 0.2])
# and the random change of the log strength.
STRENGTH_WANDER = np.array([1e-3, 1e-3, 3e-3, 2e-2, 0.2])
# Even a still source may creep this share of its distance per period, which bounds the memory.
CREEP = 3e-4
# A source changes its manner once in 500 periods, and four in five are still when first seen.
SWITCH_CHANCE = 0.002
STILL_PRIOR = 0.8
# A measurement this many variances from every model's prediction is another source. Chance gives
# χ² with three degrees of freedom that much about once in 10⁶.
JUMP = 30.0


class MotionFilter:
    """Measurements are the position and the log strength. Time is counted in fix periods."""

    def __init__(self, measured: Array, noise: Array, distance: float, may_rest: bool) -> None:
        self.ndim = ndim = len(measured) - 1
        models = len(AGILITY)
        self._observed, self._speed = slice(ndim + 1), np.arange(ndim + 1, 2 * ndim + 1)
        self._states = np.tile(np.r_[measured, np.zeros(ndim)], (models, 1))
        self._covariances = np.zeros((models, 2 * ndim + 1, 2 * ndim + 1))
        self._covariances[:, self._observed, self._observed] = noise
        self._covariances[:, self._speed, self._speed] = (START_SPEED[:, None] * distance) ** 2
        still = STILL_PRIOR * may_rest
        self._probabilities = np.r_[still, np.full(models - 1, (1 - still) / (models - 1))]

    def predict(self, periods: float, distance: float) -> None:
        ndim, speed, place = self.ndim, self._speed, np.arange(self.ndim)
        switch = min(SWITCH_CHANCE * periods, 0.1)
        transitions = self._probabilities * (
            switch + (1 - len(AGILITY) * switch) * np.eye(len(AGILITY))
        )
        self._probabilities = transitions.sum(axis=1)
        shares = transitions / self._probabilities[:, None]
        states, covariances = _mix(shares, self._states, self._covariances)
        covariances[:, speed, speed] += ((START_SPEED * distance) ** 2 * shares[:, 0])[:, None]
        states[0, speed] = covariances[0, speed] = covariances[0, :, speed] = 0

        step = transition(ndim, periods)
        self._states, self._covariances = states @ step.T, step @ covariances @ step.T
        process_noise = (AGILITY[:, None] * distance) ** 2 * periods
        added = self._covariances
        added[:, place, place] += process_noise * periods**2 / 3 + (CREEP * distance) ** 2 * periods
        added[:, place, speed] += process_noise * periods / 2
        added[:, speed, place] += process_noise * periods / 2
        added[:, speed, speed] += process_noise
        added[:, ndim, ndim] += STRENGTH_WANDER**2 * periods

    def update(self, measured: Array, noise: Array) -> bool:
        """Take in a measurement. False, and no change, if no model can explain it."""
        innovation = (measured - self._states[:, self._observed])[..., None]
        innovation_covariance = self._covariances[:, self._observed, self._observed] + noise
        inverse = np.linalg.inv(innovation_covariance)
        costs = (innovation * (inverse @ innovation)).sum(axis=(1, 2))
        if not costs.min() < JUMP:
            return False
        gain = self._covariances[:, :, self._observed] @ inverse
        self._states += (gain @ innovation)[..., 0]
        self._covariances -= gain @ self._covariances[:, self._observed]
        self._covariances = (self._covariances + self._covariances.swapaxes(1, 2)) / 2
        costs += np.linalg.slogdet(innovation_covariance)[1]
        self._probabilities *= np.exp((costs.min() - costs) / 2)
        self._probabilities /= self._probabilities.sum()
        return True

    def estimate(self) -> tuple[Array, Array]:
        """The state and its covariance, over all models."""
        states, covariances = _mix(self._probabilities[None], self._states, self._covariances)
        return states[0], covariances[0]


def transition(ndim: int, periods: Array | float) -> Array:
    """The matrix that carries a state this many periods on."""
    return np.eye(2 * ndim + 1) + periods * np.eye(2 * ndim + 1, k=ndim + 1)


def _mix(shares: Array, states: Array, covariances: Array) -> tuple[Array, Array]:
    """Mean and covariance of the mixture that each row of `shares` describes."""
    means = shares @ states
    apart = states - means[:, None]
    within = (shares @ covariances.reshape(len(states), -1)).reshape(-1, *covariances.shape[1:])
    return means, within + (apart * shares[..., None]).swapaxes(1, 2) @ apart
