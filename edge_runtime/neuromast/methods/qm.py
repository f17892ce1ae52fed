"""`qm`: the quadrature method of Bot, Wolf and van Netten 2021, section 2.5.10.

The curve ψ = √(vx² + vy²/2) along a straight array peaks opposite the source, and its width gives
the distance, nearly whatever the direction of motion. Rounds of a fit to that curve, each followed
by a new estimate of the direction, refine both. Iteration counts are fixed.
"""

import numpy as np
from numpy.typing import DTypeLike

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes
from neuromast.methods.fit.fitter import Fitter
from neuromast.methods.fit.observability import check_sensors
from neuromast.methods.integrity.assessment import Assessor
from neuromast.methods.mle import ModelMethod
from neuromast.physics.linalg import dot, gram, solve
from neuromast.physics.response import Response
from neuromast.rig import Rig

# The paper's anchors: ψ falls to this share of its peak at two points, this many distances apart.
ANCHOR_LEVEL, ANCHOR_WIDTH = 0.458, 1.79
# The paper's four rounds. Two damped steps in each, where it takes up to ten, reach its area.
ROUNDS, STEPS, DAMPING = 4, 2, 1e-4
# Sensors may lie this share of the array's length off its line, and axes this far out of plane.
STRAIGHTNESS = 0.005
FEWEST_SENSORS = 4
# Steps of the full fit, from this method's estimate, that show how far off it is.
CHECK_STEPS = 3


class StraightArray:
    """A straight array of two-axis sensors, seen along its length (x) and across it (y)."""

    def __init__(self, rig: Rig) -> None:
        def refuse(problem: str) -> NeuromastError:
            return NeuromastError(f"{rig.origin}: qm needs {problem}; use the method mle instead")

        check_sensors(rig)
        if (rig.pressure & rig.enabled).any():
            raise refuse("velocity sensors, and this rig feels pressure")
        if rig.surroundings:
            raise refuse("free water, and this rig has a hull or boundaries")
        if not rig.source.vibrating:
            raise refuse("a vibrating source, and this one moves")
        if rig.dimensions != 2:
            raise refuse("a plane region, and this one has z")
        sensors = {
            sensor.name: [k for k in sensor.channels if abs(rig.axes[k, 2]) < STRAIGHTNESS]
            for sensor in rig.sensors
            if sensor.enabled
        }
        for name, channels in sensors.items():
            if len(channels) != 2:
                raise refuse(f"two-axis sensors that feel x and y, and {name} is not one")
        if len(sensors) < FEWEST_SENSORS:
            raise refuse(f"at least {FEWEST_SENSORS} sensors")
        pairs = np.array(list(sensors.values()))
        places = rig.positions[pairs[:, 0]]
        self.origin = places.mean(axis=0)[:2]
        along = np.linalg.svd(places[:, :2] - self.origin, full_matrices=False)[2][0]
        along *= np.sign(along[np.abs(along).argmax()])
        across = np.array([-along[1], along[0]])
        across *= np.sign((rig.bounds.mean(axis=0) - self.origin) @ across) or 1
        self.frame = np.array([along, across])
        """Rows: the unit vectors along the array, and across it towards the region."""
        x, y = self.frame @ (places[:, :2] - self.origin).T
        if np.hypot(y, places[:, 2]).max() > STRAIGHTNESS * np.ptp(x):
            raise refuse("a straight array in the region's plane, and this one is not straight")
        corners = np.stack(np.meshgrid(*rig.region), axis=-1).reshape(4, 2)
        if ((corners - self.origin) @ across).min() < -STRAIGHTNESS * np.ptp(x):
            raise refuse("a region on one side of the array")
        order = np.argsort(x)
        self.x, self.pairs, self.places = x[order], pairs[order], places[order]
        self.turn = np.einsum("ad,spd->asp", self.frame, rig.axes[self.pairs][..., :2])
        """From a sensor's two channels to vx and vy, (2, sensors, 2)."""


class Quadrature:
    """The method's steps in one floating-point type. Flow is vx, then vy/√2: (2, sensors, n)."""

    def __init__(self, line: StraightArray, fitter: Fitter, dtype: DTypeLike) -> None:
        self.line, self.fitter, count = line, fitter, len(line.x)
        halved = np.array([1, np.sqrt(0.5)])[:, None]
        axes = np.pad(line.frame * halved, ((0, 0), (0, 1))).repeat(count, axis=0)
        self.response = Response.in_free_water(np.tile(line.places, (2, 1)), axes, 2, dtype)
        self.turn = (line.turn * halved[:, None]).astype(dtype)
        self.x, self.frame, self.origin = (
            a.astype(dtype) for a in (line.x, line.frame, line.origin[:, None])
        )
        self._damping = (1 + DAMPING * np.eye(2, 3)).astype(dtype)[:, :, None]

    def locate(self, values: Array, strength: Array | None) -> tuple[Array, Array]:
        """Position and unit direction, each (2, n), from amplitudes (channels, n)."""
        flow = np.einsum("asp,spn->asn", self.turn, values[self.line.pairs])
        working = np.isfinite(flow[0])
        mask = None if working.all() else working.astype(flow.dtype)
        flow = np.where(working, flow, 0)
        curve = np.sqrt(dot(flow, flow))
        peak = curve.max(axis=0)
        flow, curve = flow.reshape(-1, len(peak)) / peak, curve / peak
        if strength is not None:
            strength = strength / peak
        position = self._anchors(curve, working)
        direction = self._direction(flow, position, strength, mask)
        for _ in range(ROUNDS):
            for _ in range(STEPS):
                position = self._step(curve, position, direction, strength, mask)
            direction = self._direction(flow, position, strength, mask)
        return position, direction

    def _anchors(self, curve: Array, working: Array) -> Array:
        """The first estimate: opposite the curve's peak, at a distance set by its width."""
        count, columns = len(curve), np.arange(curve.shape[1])
        index, top = np.arange(count)[:, None], curve.argmax(axis=0)
        below = working & (curve < ANCHOR_LEVEL)
        left = np.where(below & (index < top), index, -1).max(axis=0)
        right = np.where(below & (index > top), index, count).min(axis=0)

        def reach(outer: Array, inner: Array) -> Array:
            outer, inner = outer.clip(0, count - 1), inner.clip(0, count - 1)
            low, high = curve[outer, columns], curve[inner, columns]
            share = (ANCHOR_LEVEL - low) / (high - low)
            return np.abs(self.x[outer] + share * (self.x[inner] - self.x[outer]) - self.x[top])

        before = reach(left, np.where(working & (index > left), index, count).min(axis=0))
        after = reach(right, np.where(working & (index < right), index, -1).max(axis=0))
        has_left, has_right = left >= 0, right < count
        width = np.where(has_left, before, after) + np.where(has_right, after, before)
        width = np.where(has_left | has_right, width, self.x[-1] - self.x[0])
        return self.fitter.confine(self.frame.T @ [self.x[top], width / ANCHOR_WIDTH] + self.origin)

    def _direction(
        self, flow: Array, position: Array, strength: Array | None, mask: Array | None
    ) -> Array:
        """The circular median of two candidates per channel, φ' ± α, as a unit vector."""
        # The field per unit moment along and across the array is the paper's scaled wavelets.
        basis = self.response.basis(position)
        wavelets = (self.frame @ basis.reshape(2, -1)).reshape(basis.shape)
        if mask is not None:
            wavelets *= np.tile(mask, (2, 1))
        if strength is None:
            moment = solve(gram(wavelets, np.concatenate([wavelets, flow[None]])))[:, 0]
            strength = np.sqrt(dot(moment, moment))
        envelope = np.sqrt(dot(wavelets, wavelets))
        cosine = np.minimum(np.maximum(flow / (envelope * strength), -1), 1)
        wavelets /= envelope
        middle, side = wavelets * cosine, wavelets[::-1] * np.sqrt(1 - cosine * cosine)
        side[0] *= -1
        candidates = (
            np.concatenate([middle + side, middle - side], axis=1).transpose(0, 2, 1).copy()
        )
        candidates.sort()
        # A sensor that is left out gives NaN, which sorts last.
        if mask is None:
            median = candidates[..., len(flow) - 1] + candidates[..., len(flow)]
        else:
            half, rows = 2 * mask.sum(axis=0).astype(np.intp), np.arange(flow.shape[1])
            upper = np.minimum(half, 2 * len(flow) - 1)
            median = candidates[:, rows, half - 1] + candidates[:, rows, upper]
        return self.frame.T @ (median / np.sqrt(dot(median, median)))

    def _step(
        self,
        curve: Array,
        position: Array,
        direction: Array,
        strength: Array | None,
        mask: Array | None,
    ) -> Array:
        """One Gauss-Newton step of the fit to the curve, with the direction held."""
        geometry = self.response.geometry(position)
        flow = dot(self.response.basis_at(geometry), direction[:, None]).reshape(2, *curve.shape)
        gradient = self.response.gradient_at(geometry, direction).reshape(2, *flow.shape)
        model = np.sqrt(dot(flow, flow))
        rows = np.empty((3, *curve.shape), curve.dtype)
        np.einsum("dasn,asn->dsn", gradient, flow, out=rows[:2])
        rows[:2] /= model
        if mask is not None:
            rows[:2] *= mask
            model *= mask
        if strength is None:
            power = dot(model, model)
            strength = dot(model, curve) / power
            rows[:2] -= model * (gram(rows[:2], model[None]) / power)
        np.subtract(curve / strength, model, rows[2])
        normal = gram(rows[:2], rows)
        normal *= self._damping
        inverse_range_squared = self.response.inverse_range_squared(geometry)
        return self.fitter.advance(position, solve(normal)[:, 0], inverse_range_squared)


class Qm(ModelMethod):
    """Its covariance and validity come from the full fit, started at its estimate."""

    name, is_quick = "qm", True

    def __init__(self, rig: Rig) -> None:
        self.line = StraightArray(rig)
        super().__init__(rig)
        self._steps = {f: Quadrature(self.line, f, f.dtype) for f in (self.single, self.double)}

    def fill(self, assessor: Assessor, evidence: Evidence, fixes: Fixes) -> None:
        fitter = assessor.fitter
        problem = fitter.whiten(evidence)
        values = (evidence.values.T / problem.scale).astype(fitter.dtype, order="C")
        position, direction = self._steps[fitter].locate(values, problem.strength)
        check = fitter.descend(problem, position, CHECK_STEPS)
        assessor.assess(fixes, evidence, problem, check, position)
        fixes.azimuth[:] = assessor.azimuth(evidence, np.arctan2(direction[1], direction[0]))
