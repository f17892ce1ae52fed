"""`cwt`: the continuous wavelet transform of section 2.5.4."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.optimize import least_squares

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.methods.qm import StraightArray
from neuromast.physics.response import Response
from neuromast.rig import Rig
from neuromast_train.baselines.base import Baseline, Setting
from neuromast_train.baselines.fits import MOST_ITERATIONS, TOLERANCE

GAUSSIAN_UNKNOWNS = 7
BLOCK_VALUES = 2**21
MOST_EXTRA_SENSORS = 500


class Cwt(Baseline):
    """The peak of a Gaussian that is fitted to the flanks of the wavelet coefficients."""

    name = "cwt"
    hyperparameters: ClassVar = {
        "t_min": Setting(0.23, 0.0, 1.0),
        "t_max": Setting(0.60, 0.0, 1.0),
        "c_x": Setting(0.71, 0.5, 1.0),
        "c_y": Setting(0.33, 0.3, 0.9),
        "positions": Setting(100_000, 10, 100_000, tuned=False),
    }

    def __init__(self, rig: Rig, seed: int = 0, **settings: float) -> None:
        super().__init__(rig, seed, **settings)
        self._line = line = _line_of(rig)
        axes = line.frame @ rig.axes[rig.enabled, :2].T
        along = (rig.positions[rig.enabled, :2] - line.origin) @ line.frame[0]
        own = np.abs(along[:, None] - line.x).argmin(axis=1)[:, None] == np.arange(len(line.x))
        self._turn = axes[:, :, None] * own
        """From the channels to vx and vy at each sensor, (2, channels, sensors)."""
        # The wavelets are scaled by their peak on an array that goes on to the region's ends.
        corners = np.stack(np.meshgrid(*rig.region), axis=-1).reshape(4, 2)
        ends = (corners - line.origin) @ line.frame[0]
        step = max(np.ptp(line.x) / (len(line.x) - 1), np.ptp(ends) / MOST_EXTRA_SENSORS)
        before = np.arange(line.x[0] - step, ends.min(), -step)
        x = np.concatenate([line.x, before, np.arange(line.x[-1] + step, ends.max(), step)])
        places = np.tile(x, 2)[:, None] * [1, 0, 0]
        self._extended = Response.in_free_water(places, np.eye(2, 3).repeat(len(x), axis=0), 2)

    def learn(self, flow: Array, states: Array) -> None:
        self._places = self.rng.permutation(states[:, :2])[: self.settings["positions"]]
        blocks = np.array_split(self._places, 1 + len(self._places) // 1024)
        self._wavelets = np.concatenate([self._wavelets_at(block) for block in blocks], axis=-1)

    def predict(self, flow: Array) -> Array:
        velocity = flow @ self._turn
        peaks = []
        rows = max(1, BLOCK_VALUES // len(self._places))
        for first in range(0, len(flow), rows):
            coefficients = velocity[:, first : first + rows] @ self._wavelets
            peaks += [self._peak(row) for row in np.sqrt((coefficients**2).sum(axis=(0, 1)))]
        (x_even, y_odd), (x_odd, y_navelet) = np.einsum(
            "ans,masn->man", velocity, self._wavelets_at(np.array(peaks))
        )
        estimates = [x_even + 1j * self.settings["c_x"] * x_odd]
        estimates += [y_odd + 1j * self.settings["c_y"] * y_navelet]
        # An axis that no sensor feels gives zero, and has no say in the circular mean.
        mean = sum(z / np.maximum(np.abs(z), 1e-300) for z in estimates)
        direction = self._line.frame.T @ [np.real(mean), np.imag(mean)]
        return np.column_stack([peaks, np.arctan2(direction[1], direction[0])])

    def _wavelets_at(self, places: Array) -> Array:
        """(motion, axis, sensors, n). Even and odd for motion along the array, odd and navelet
        for motion across it."""
        local = self._line.frame @ (places - self._line.origin).T
        local[1] = np.maximum(local[1], 1e-6 * self.scale)
        wavelets = self._extended.basis(local).reshape(2, 2, -1, len(places))
        peak = np.abs(wavelets).max(axis=2, keepdims=True)
        return wavelets[:, :, : len(self._line.x)] / (peak * np.sqrt(local[1]))

    def _peak(self, magnitude: Array) -> Array:
        heights = magnitude / magnitude.max()
        low, high = sorted((self.settings["t_min"], self.settings["t_max"]))
        flank = (heights > low) & (heights < high)
        if flank.sum() < GAUSSIAN_UNKNOWNS:
            return self._places[(heights * flank if flank.any() else heights).argmax()]
        places, heights = self._places[flank].T / self.scale, heights[flank]
        (left, near), (right, far) = self.rig.bounds / self.scale
        bounds = [0, 0, 0, 0, left, near, 0], [np.inf, 180, np.inf, np.inf, right, far, np.inf]
        base = np.median(heights) - heights.std()
        start = np.clip([heights.max(), 45, 1, 1, *places[:, heights.argmax()], base], *bounds)
        fit = least_squares(
            lambda unknowns: _gaussian(unknowns, places)[0] - heights,
            start,
            lambda unknowns: _gaussian_slopes(unknowns, places),
            bounds,
            xtol=TOLERANCE / np.linalg.norm(start),
            ftol=None,
            max_nfev=MOST_ITERATIONS,
        )
        return fit.x[4:6] * self.scale


def _line_of(rig: Rig) -> StraightArray:
    """The line of the sensors' places, whichever axes they feel."""
    sensors = [rig.channels[sensor.channels[0]] for sensor in rig.sensors if sensor.enabled]
    both = [replace(c, axis=axis) for c in sensors for axis in ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0))]
    try:
        return StraightArray(replace(rig, channels=tuple(both)))
    except NeuromastError as error:
        raise NeuromastError(str(error).replace(": qm needs", ": cwt needs")) from None


def _gaussian(unknowns: Array, places: Array) -> tuple[Array, Array, Array, Array]:
    """Its heights, the bell alone, the places on its own axes, and the matrix that leads there.

    The unknowns are height, tilt in degrees, two widths, the peak's x and y, and the base.
    """
    cos, sin = np.cos(np.radians(unknowns[1])), np.sin(np.radians(unknowns[1]))
    frame = np.array([[cos, sin], [-sin, cos]]) / unknowns[2:4, None]
    local = frame @ (places - unknowns[4:6, None])
    bell = np.exp(-(local[0] ** 2) - local[1] ** 2)
    return unknowns[0] * bell + unknowns[6], bell, local, frame


def _gaussian_slopes(unknowns: Array, places: Array) -> Array:
    _, bell, local, frame = _gaussian(unknowns, places)
    pull, ratio = 2 * unknowns[0] * bell * local, unknowns[2] / unknowns[3]
    by_tilt = pull[0] * local[1] * np.radians(ratio - 1 / ratio)
    by_widths = pull * local / unknowns[2:4, None]
    return np.array([bell, by_tilt, *by_widths, *(frame.T @ pull), np.ones_like(bell)]).T
