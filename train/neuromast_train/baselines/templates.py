"""`rnd`, `lcmv` and `knn`: a guess, and two ways to pick from the training set."""

from typing import ClassVar

import numpy as np
from sklearn.neighbors import NearestNeighbors

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.evidence import Evidence
from neuromast.rig import Rig
from neuromast_train.baselines.base import Baseline, Setting, normalised
from neuromast_train.baselines.front_end import WindowEvidence
from neuromast_train.simulator.sensors import simulated_noise
from neuromast_train.simulator.vibrating import random_states

TEMPLATE_BLOCK = 512
MOST_LCMV_CHANNELS = 128


class Rnd(Baseline):
    """Section 2.5.1: a uniform guess."""

    name = "rnd"

    def predict(self, flow: Array) -> Array:
        return random_states(self.rig, len(flow), self.rng)[:, [0, 1, 3]]


class Lcmv(Baseline):
    """Section 2.5.2: the training state whose pattern v has the most energy, 1/(vᵀR⁻¹v).

    R is the covariance of the window's samples. Where the evidence holds amplitudes alone, R is
    the covariance that they and the noise would give on average.
    """

    name = "lcmv"

    def __init__(self, rig: Rig, seed: int = 0) -> None:
        super().__init__(rig, seed)
        most = min(MOST_LCMV_CHANNELS, rig.window_samples // 2)
        if self.response.channels > most:
            raise NeuromastError(
                f"{rig.origin}: lcmv takes at most {most} channels with this window, not "
                f"{self.response.channels}; use another method"
            )

    def learn(self, flow: Array, states: Array) -> None:
        self._templates, self._states = normalised(flow).T.astype(np.float32, order="C"), states

    def predict(self, flow: Array) -> Array:
        return self._scan(flow, self._expected(flow, simulated_noise(self.rig)[None]))

    def predict_evidence(self, evidence: Evidence) -> Array:
        enabled = self.rig.enabled
        flow = evidence.values[:, enabled]
        if isinstance(evidence, WindowEvidence) and evidence.covariance is not None:
            return self._scan(flow, evidence.covariance[:, enabled][:, :, enabled])
        if evidence.noise is None:
            return self.predict(flow)
        noise = evidence.noise * np.sqrt(self.rig.window_samples / 2)
        return self._scan(flow, self._expected(flow, noise))

    def _expected(self, flow: Array, noise: Array) -> Array:
        variance = noise[:, self.rig.enabled, None] ** 2 * np.eye(flow.shape[1])
        return flow[:, :, None] * flow[:, None] / 2 + variance

    def _scan(self, flow: Array, covariance: Array) -> Array:
        # vᵀR⁻¹v is linear in the products of pairs of v, so the scan is one matrix product.
        i, j = np.triu_indices(flow.shape[1])
        forms = np.linalg.inv(covariance)[:, i, j] * np.where(i == j, 1, 2)
        forms = normalised(forms).astype(np.float32)
        rows = np.arange(len(flow))
        least, best = np.full(len(flow), np.inf), np.zeros(len(flow), int)
        for first in range(0, len(self._states), TEMPLATE_BLOCK):
            block = self._templates[:, first : first + TEMPLATE_BLOCK]
            costs = forms @ (block[i] * block[j])
            place = costs.argmin(axis=1)
            better = costs[rows, place] < least
            least[better], best[better] = costs[rows, place][better], first + place[better]
        return self.oriented(self._states[best], flow)


class Knn(Baseline):
    """Section 2.5.3: the mean state of the nearest training patterns."""

    name = "knn"
    hyperparameters: ClassVar = {"neighbours": Setting(5, 1, 20)}

    def learn(self, flow: Array, states: Array) -> None:
        # Noisy patterns fill all their dimensions, where a tree is slower than trying every one.
        count = min(self.settings["neighbours"], len(states))
        self._index = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(_pattern(flow))
        self._states = states

    def predict(self, flow: Array) -> Array:
        nearest = self._states[self._index.kneighbors(_pattern(flow), return_distance=False)]
        azimuth = np.angle(np.exp(1j * nearest[..., 2]).sum(axis=1))
        return np.column_stack([nearest[..., :2].mean(axis=1), azimuth])


def _pattern(flow: Array) -> Array:
    # The published areas come from dividing by the largest value, not the largest absolute one.
    return flow / flow.max(axis=1, keepdims=True)
