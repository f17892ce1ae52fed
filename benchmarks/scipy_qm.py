"""The baseline: the quadrature method as Bot 2021 describes it, on SciPy, one window at a time.

It shares no code with the product. Tolerances, difference steps and iteration limits are the
paper's.
"""

import numpy as np
from scipy.optimize import least_squares

from neuromast.arrays import Array
from neuromast.rig import Rig


class ScipyQm:
    def __init__(self, rig: Rig) -> None:
        self.x, self.bounds, self.strength = rig.positions[::2, 0], rig.bounds, rig.source.strength

    def solve(self, amplitudes: Array) -> tuple[float, float, float]:
        """b, d and φ for one window's signed amplitudes."""
        vx, vy = amplitudes[::2], amplitudes[1::2]
        curve = np.sqrt(vx**2 + vy**2 / 2)
        position = np.clip(self._anchors(curve / curve.max()), *self.bounds)
        azimuth = self._direction(position, vx, vy)
        for _ in range(4):
            position = least_squares(
                self._residual,
                position,
                bounds=self.bounds,
                diff_step=1e-3,
                xtol=1e-3,
                ftol=1e-15,
                gtol=1e-15,
                max_nfev=10,
                args=(azimuth, curve),
            ).x
            azimuth = self._direction(position, vx, vy)
        return position[0], position[1], azimuth

    def _wavelets(self, position: Array) -> tuple[Array, Array, Array]:
        b, d = position
        rho = (b - self.x) / d
        scale = self.strength / d**3 / (rho**2 + 1) ** 2.5
        return (2 * rho**2 - 1) * scale, 3 * rho * scale, (2 - rho**2) * scale

    def _residual(self, position: Array, azimuth: float, curve: Array) -> Array:
        even, odd, navelet = self._wavelets(position)
        cos, sin = np.cos(azimuth), np.sin(azimuth)
        model = np.sqrt((even * cos + odd * sin) ** 2 + (odd * cos + navelet * sin) ** 2 / 2)
        return (model - curve) / curve.max()

    def _anchors(self, curve: Array) -> tuple[float, float]:
        top, reaches = int(curve.argmax()), []
        for side in (slice(top, None, -1), slice(top, None)):
            below = np.flatnonzero(curve[side] < 0.458)
            if len(below):
                pair = [below[0], below[0] - 1]
                crossing = np.interp(0.458, curve[side][pair], self.x[side][pair])
                reaches.append(abs(crossing - self.x[top]))
        width = 2 * sum(reaches) / len(reaches) if reaches else np.ptp(self.x)
        return self.x[top], width / 1.79

    def _direction(self, position: Array, vx: Array, vy: Array) -> float:
        even, odd, navelet = self._wavelets(position)
        first, second = np.concatenate([even, odd]), np.concatenate([odd, navelet])
        middle = np.arctan2(second, first)
        spread = np.arccos(np.clip(np.concatenate([vx, vy]) / np.hypot(first, second), -1, 1))
        candidates = np.concatenate([middle + spread, middle - spread])
        return np.arctan2(np.median(np.sin(candidates)), np.median(np.cos(candidates)))
