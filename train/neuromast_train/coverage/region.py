"""The best accuracy that an array can reach, over its region."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from scipy.stats import norm, qmc

from neuromast import Rig
from neuromast.arrays import Array
from neuromast_train.coverage.bound import position_bound
from neuromast_train.coverage.passing_bound import passing_bound
from neuromast_train.plots.fixes import scene_figure
from neuromast_train.scoring import CELL, POSITION_THRESHOLDS, area_under
from neuromast_train.simulator.scene import simulated_scene

# Cells times directions times channels.
WORK = 2e7
CELL_RANGE = (1500, 20_000)
DIRECTIONS = 8
DRAWS = 64
PASSING_CELLS, PASSING_BLOCK = 2400, 256


@dataclass(frozen=True)
class Coverage:
    """The Cramér-Rao limit's median error over directions of motion, on a grid over the region."""

    rig: Rig
    places: Array
    """(points, 2): x and y."""
    errors: Array
    """In metres, indexed by x, y and, in 3D, z. Infinite inside the hull."""

    def share_under(self, error: float) -> float:
        """Of the water in the region."""
        return float((self.errors <= error).sum() / np.isfinite(self.errors).sum())

    def extent_under(self, error: float) -> float:
        """Area in m², or volume in m³."""
        return float((self.errors <= error).mean() * np.diff(self.rig.bounds, axis=0).prod())

    def cell_area_under(self, error: float) -> float | None:
        """The area as Bot 2021 counts it, whose edge cells overhang. None if they do not suit."""
        sides = np.diff(self.rig.bounds, axis=0)[0]
        if self.rig.dimensions == 3 or sides.min() < 10 * CELL or sides.max() > 70 * CELL:
            return None
        return area_under(self.places, self.errors.ravel(), error)


def limit_over_region(rig: Rig, strength: float | None = None) -> Coverage:
    """In the simulator's scene, or for a source with this dipole moment."""
    usual, noise, _ = simulated_scene(rig)
    return map_coverage(rig.with_channels(noise=noise * abs(rig.gains)), strength or usual)


def map_coverage(rig: Rig, strength: float) -> Coverage:
    """For a source with this dipole moment, in m⁴/s."""
    cells = np.clip(WORK / DIRECTIONS / len(rig.channels), *CELL_RANGE)
    return _mapped(rig, cells, DIRECTIONS, lambda states: position_bound(rig, states, strength))


def map_passing(rig: Rig, radius: float, speed: float) -> Coverage:
    """For a sphere that passes pressure sensors, wherever it has room beside the hull."""

    def bound(states: Array) -> Array:
        blocks = np.array_split(states[:, :3], 1 + len(states) // PASSING_BLOCK)
        return np.concatenate([passing_bound(rig, block, radius, speed)[1] for block in blocks])

    return _mapped(rig, PASSING_CELLS, 1, bound, radius)


def _mapped(
    rig: Rig, cells: float, directions: int, bound_at: Callable[[Array], Array], room: float = 0.0
) -> Coverage:
    size, (low, high) = rig.dimensions, rig.bounds
    counts = np.clip(np.rint((high - low) * (cells / (high - low).prod()) ** (1 / size)), 3, 400)
    lines = [
        a + (np.arange(n) + 0.5) * (b - a) / n for a, b, n in zip(low, high, counts, strict=True)
    ]
    azimuths = (np.arange(directions) + 0.5) * np.pi / directions
    grid = np.meshgrid(*[*lines, np.zeros(1)][:3], azimuths, indexing="ij")
    states = np.stack(grid, axis=-1).reshape(-1, 4)
    wet = rig.in_water(states[:, :3])
    if room and rig.surroundings.hull:
        wet &= rig.surroundings.hull.clearance(states[:, :3]) > room
    bound = bound_at(states[wet])
    variances = np.abs(np.linalg.eigvalsh(np.nan_to_num(bound, nan=1e6, posinf=1e6, neginf=1e6)))
    # Every cell shares one evenly spread set of normal draws, which keeps the map smooth.
    draws = norm.ppf((1 + qmc.Sobol(size, seed=0).random(DRAWS)) / 2) ** 2
    squares = np.full((len(states), DRAWS), np.inf)
    squares[wet] = variances @ draws.T
    squares = squares.reshape(*counts.astype(int), -1)
    return Coverage(rig, states[::directions, :2], np.sqrt(np.median(squares, axis=-1)))


def coverage_figure(coverage: Coverage) -> Figure:
    """The map with contours at the study's thresholds. In 3D, the slice through the middle."""
    rig, errors = coverage.rig, np.ma.masked_invalid(coverage.errors * 1e3)
    title = "Best possible median error (Cramér-Rao limit)"
    if rig.dimensions == 3:
        layers = errors.shape[2]
        height = np.interp(layers // 2 + 0.5, [0, layers], rig.region[2])
        errors, title = errors[:, :, layers // 2], f"{title} at z = {height:.3g} m"
    figure, (axes,) = scene_figure(rig)
    extent = (*rig.region[0], *rig.region[1])
    # An error beyond the region's own size says only that the array cannot reach there.
    most = min(errors.max(), 1e3 * np.ptp(rig.bounds, axis=0).max())
    least = np.clip(errors.min(), most / 1e4, most / 3)
    scale = LogNorm(least, most)
    limits = axes.axis()
    image = axes.imshow(errors.T, origin="lower", extent=extent, norm=scale, cmap="YlGnBu")
    levels = [t * 1e3 for t in (0.001, *POSITION_THRESHOLDS)]
    lines = axes.contour(errors.T, levels, origin="lower", extent=extent, colors="#d9541e")
    axes.axis(limits)
    axes.set_title(title)
    # Contours crowd where the error climbs fast, so the colour bar names them.
    bar = figure.colorbar(image, label="mm", extend="max" if most < errors.max() else "neither")
    bar.add_lines(lines)
    bar.set_ticks([level for level in (0.01, 0.1, *levels, 300) if least <= level <= most])
    bar.ax.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    return figure
