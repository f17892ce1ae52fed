"""Solve a rig's surroundings once, and keep the result in memory and in its bundle.

A rig has two solutions. The solvers' is small, and holds for its channels and its region. The
general one holds for any kind of sensor at its ports, and for sources well beyond the region.
"""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.physics.compression import compress
from neuromast.physics.dipole import Taps
from neuromast.physics.surroundings import Dipoles, FullModel, Surroundings

PROBES = 32
REGION_SOURCES = {2: 1800, 3: 3000}
OUTER_SOURCES = 1800
# The solvers' solution reaches this share of the region's size past it.
MARGIN = 0.02
# Beyond the region, the general solution may be this many times less exact.
OUTER_SLACK = 5.0
# A solution that strays further from the full model in the region, as a share of the readings,
# is refused.
MOST_ERROR = 0.02
# So is a hull whose full model may be this far off.
MOST_HULL_ERROR = 0.1


class Site(NamedTuple):
    """All that a solution depends on, but for its outputs."""

    surroundings: Surroundings
    region: tuple[tuple[float, float], ...]
    ports: tuple[tuple[float, ...], ...]


class Solution(NamedTuple):
    taps: Taps
    mix: Array
    """(outputs, taps)."""
    own_flow: Array
    """(outputs, 6): see `FullModel.own_flow`."""
    error: float
    """As a share of a typical source's readings."""


class Solutions:
    """The solutions that a rig and its variants have needed so far."""

    def __init__(self) -> None:
        self._known: dict[str, Solution] = {}

    def get(self, site: Site, outputs: Array | None = None) -> Solution:
        """The solvers' solution for `outputs`, (channels, 4 × ports), or else the general one."""
        rows = None if outputs is None else tuple(map(tuple, (outputs.round(9) + 0.0).tolist()))
        key = _key(site, rows)
        if key not in self._known:
            self._known[key] = _solve(site, rows)
        return self._known[key]

    def own_flow(self, site: Site) -> Array:
        """That of the general solution, which need not be compressed for it."""
        return (self._known.get(_key(site, None)) or full_model(site)).own_flow

    def save(self, file: Path) -> None:
        arrays: dict = {
            f"{key}_{number}": array
            for key, solution in self._known.items()
            for number, array in enumerate((*solution.taps, *solution[1:]))
        }
        np.savez(file, **arrays)

    def load(self, file: Path) -> None:
        with np.load(file) as saved:
            for key in {name.split("_")[0] for name in saved}:
                *taps, mix, own_flow, error = (saved[f"{key}_{number}"] for number in range(6))
                self._known[key] = Solution(Taps(*taps), mix, own_flow, float(error))


def _key(site: Site, outputs: tuple[tuple[float, ...], ...] | None) -> str:
    return hashlib.sha256(repr((site, outputs)).encode()).hexdigest()[:16]


@lru_cache(maxsize=4)
def full_model(site: Site) -> FullModel:
    probes = _trial_sources(site, PROBES, MARGIN, len(site.region), np.random.default_rng(0))
    return FullModel(site.surroundings, np.array(site.ports), probes)


@lru_cache(maxsize=16)
def _solve(site: Site, outputs: tuple[tuple[float, ...], ...] | None) -> Solution:
    model, rng, ndim = full_model(site), np.random.default_rng(1), len(site.region)
    if not model.error < MOST_HULL_ERROR:
        raise NeuromastError(
            f"the flow around the hull is only solved to {model.error:.0%}, which is too little to "
            "rely on; round the sharp edges and leave out the thin parts that are near the sensors"
        )
    sources = _trial_sources(site, REGION_SOURCES[ndim], MARGIN, ndim, rng)
    importance = np.ones(len(sources.positions))
    if outputs is None:
        outer = _trial_sources(site, OUTER_SOURCES, 1.0, 3, rng)
        importance = np.r_[importance, np.full(len(outer.positions), 1 / OUTER_SLACK)]
        order = rng.permutation(len(importance))
        sources = Dipoles(*map(np.concatenate, zip(sources, outer, strict=True))).take(order)
        importance = importance[order]
    mix = np.eye(4 * len(site.ports)) if outputs is None else np.array(outputs)
    taps, found, error = compress(model, mix, sources, importance)
    if not error < MOST_ERROR:
        raise NeuromastError(
            f"the model of the hull and boundaries is {error:.1%} off in this region, which is "
            "too much to rely on; shrink the region, or keep it further from them"
        )
    return Solution(taps, found, mix @ model.own_flow, float(np.hypot(error, model.error)))


def _trial_sources(
    site: Site, count: int, margin: float, ndim: int, rng: np.random.Generator
) -> Dipoles:
    """Up to `count` sources in the water, within `margin` times the region's size of the region.

    They crowd where the field has the most detail: near the ports, and at the water's edge.
    """
    surroundings, ports, draws = site.surroundings, np.array(site.ports), 4 * count
    low, high = np.pad(np.transpose(site.region), ((0, 0), (0, 3 - len(site.region))))
    size = float(np.linalg.norm(high - low))
    reach = margin * size * (np.arange(3) < ndim) * rng.random((draws, 1)) ** 2
    directions = rng.standard_normal((2, draws, 3)) * (np.arange(3) < ndim)
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    spread = rng.uniform(low - reach - 0.05 * (high - low), high + reach + 0.05 * (high - low))
    distances = size * 10 ** rng.uniform(-1.7, 0, (draws, 1))
    close = ports[rng.integers(len(ports), size=draws)] + distances * directions[0]
    points = np.where(rng.random((draws, 1)) < 0.4, close, spread)
    points = np.clip(np.clip(points, low - reach, high + reach), *surroundings.box)
    kept = np.ones(draws, bool)
    for port in ports:
        kept &= np.linalg.norm(points - port, axis=1) > 0.005 * size
    if hull := surroundings.hull:
        kept &= hull.clearance(points) > 0.05 * hull.radius
    return Dipoles(points[kept][:count], directions[1, kept][:count])
