"""What the front ends make of one simulated window per state, without making its samples.

Over a window, every channel's flow is a sum of a few known time courses, and both front ends are
linear in the samples. So the samples matter only along a few orthonormal directions in time, along
which white noise stays white. The rest is noise alone, and adds a Wishart draw to the covariance.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from neuromast.arrays import Array
from neuromast.rig import Rig
from neuromast_train.baselines.front_end import cycle_angles, dft_weights, signed_magnitude
from neuromast_train.simulator.sensors import simulated_noise
from neuromast_train.simulator.vibrating import CYCLE_POINTS, Sphere, flow_at

BLOCK = 512
"""States per stream of random numbers. A part of a list that starts at a multiple of this gets the
same noise as it does in the whole."""


class SimulatedWindows(NamedTuple):
    """Flow per state and channel."""

    paper: Array
    """Signed amplitudes by the paper's front end."""
    neuromast: Array
    """The same by projection on the known phase."""
    covariance: Array | None


class WindowSimulator:
    def __init__(self, rig: Rig) -> None:
        self.rig, self.sphere, self.noise = rig, Sphere.of(rig), simulated_noise(rig)
        self._angles = ((np.arange(CYCLE_POINTS) + 0.5) / CYCLE_POINTS - 0.5) * np.pi

        def harmonics(angles: Array) -> Array:
            # The flow is the speed, cos θ, times a smooth function of the swing, sin θ.
            return np.cos(angles)[:, None] * chebvander(np.sin(angles), CYCLE_POINTS - 1)

        angles, dft = cycle_angles(rig), dft_weights(rig)
        courses = harmonics(angles) @ np.linalg.inv(harmonics(self._angles))
        directions = np.linalg.qr(np.column_stack([courses, dft.real, dft.imag]))[0]
        carrier = np.cos(angles)
        self._courses, self._dft = directions.T @ courses, dft @ directions
        self._projection = carrier @ directions / (carrier @ carrier)

    @property
    def paper_noise(self) -> Array:
        """Each channel's rms magnitude in empty water, by the paper's front end."""
        return self.noise * np.linalg.norm(self._dft)

    def windows(
        self, states: Array, seed: tuple[int, ...] | None, first: int = 0, covariance: bool = False
    ) -> SimulatedWindows:
        """For states that stand from `first` on in their list. No seed means no noise."""
        parts = [
            self._block(states[k : k + BLOCK], seed and (*seed, (first + k) // BLOCK), covariance)
            for k in range(0, len(states), BLOCK)
        ]
        paper, projected, products = zip(*parts, strict=True)
        joined = np.concatenate(products) if covariance else None
        return SimulatedWindows(np.concatenate(paper), np.concatenate(projected), joined)

    def _block(
        self, states: Array, seed: tuple[int, ...] | None, covariance: bool
    ) -> SimulatedWindows:
        rig, response, count = self.rig, self.rig.response(), len(states)
        flows = [flow_at(response, states, np.full(count, a), self.sphere) for a in self._angles]
        samples = self._courses @ np.stack(flows, axis=1)
        if seed:
            samples += np.random.default_rng((*seed, 0)).standard_normal(samples.shape) * self.noise
        products = None
        if covariance:
            products = samples.swapaxes(1, 2) @ samples
            if seed:
                products += self._wishart(count, np.random.default_rng((*seed, 1)))
            products /= rig.window_samples
        return SimulatedWindows(
            signed_magnitude(self._dft @ samples), self._projection @ samples, products
        )

    def _wishart(self, count: int, rng: np.random.Generator) -> Array:
        """Bartlett's decomposition, for a whole batch: SciPy draws one matrix at a time."""
        size, freedom = len(self.noise), self.rig.window_samples - len(self._dft)
        root = np.tril(rng.standard_normal((BLOCK, size, size)), -1)
        diagonal = np.arange(size)
        root[:, diagonal, diagonal] = np.sqrt(rng.chisquare(freedom - diagonal, (BLOCK, size)))
        root = root[:count] * self.noise[:, None]
        return root @ root.swapaxes(1, 2)
