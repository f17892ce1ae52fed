"""A method of your own, beside the published ones:

neuromast study data --quick --methods qm,examples/centroid.py:Centroid -o centroid-study
"""

from typing import ClassVar

import numpy as np

from neuromast.arrays import Array
from neuromast_train.baselines import Baseline, Setting


class Centroid(Baseline):
    """The source lies opposite the loud sensors, and the flow falls with the distance cubed."""

    name = "centroid"
    hyperparameters: ClassVar = {"power": Setting(default=2.0, low=1.0, high=8.0)}

    def learn(self, flow: Array, states: Array) -> None:
        self.reach = np.median(states[:, 1] * np.cbrt(np.abs(flow).max(axis=1)))

    def predict(self, flow: Array) -> Array:
        weights = np.abs(flow) ** self.settings["power"]
        x = weights @ self.rig.positions[self.rig.enabled, 0] / weights.sum(axis=1)
        y = self.reach / np.cbrt(np.abs(flow).max(axis=1))
        return np.column_stack([x, y, np.zeros(len(flow))])
