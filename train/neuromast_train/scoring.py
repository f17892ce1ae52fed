"""The error measures of Bot 2021, section 2.3."""

import numpy as np

from neuromast.arrays import Array

CELL = 0.02
POSITION_THRESHOLDS = (0.01, 0.03, 0.05, 0.09)
CHI_SQUARED_95 = {2: 5.991, 3: 7.815}


def position_error(position: Array, truth: Array) -> Array:
    """Distance in metres, (n,), from rows that start x, y, z. No estimate counts as infinite."""
    error = np.linalg.norm(position[:, :3] - truth[:, :3], axis=1)
    return np.where(np.isnan(error), np.inf, error)


def azimuth_error(azimuth: Array, truth: Array) -> Array:
    return np.abs((azimuth - truth + np.pi) % (2 * np.pi) - np.pi)


def inside_ellipse(position: Array, covariance: Array, truth: Array, dimensions: int = 2) -> Array:
    """Whether each fix's 95% ellipse holds the truth. Give it valid fixes only."""
    error = (position[:, :3] - truth[:, :3])[:, :dimensions, None]
    weighted = np.linalg.solve(covariance[:, :dimensions, :dimensions], error)
    return (error * weighted).sum(axis=(1, 2)) <= CHI_SQUARED_95[dimensions]


def cell_medians(places: Array, values: Array, cell: float | Array = CELL) -> tuple[Array, Array]:
    """Centres (cells, k) and median values of the cells that hold any of `places`, (n, k).

    Cells are centred on multiples of `cell`, as in the published results.
    """
    indices = np.floor(places / cell + 0.5).astype(int)
    order = np.lexsort((values, *indices.T))
    indices, values = indices[order], values[order]
    starts = np.flatnonzero(np.r_[True, (indices[1:] != indices[:-1]).any(axis=1)])
    counts = np.diff(starts, append=len(values))
    medians = (values[starts + (counts - 1) // 2] + values[starts + counts // 2]) / 2
    return indices[starts] * cell, medians


def area_under(truth: Array, errors: Array, threshold: float = 0.01, cell: float = CELL) -> float:
    """Area in m² of the cells whose median error is at most `threshold`."""
    return float((cell_medians(truth[:, :2], errors, cell)[1] <= threshold).sum() * cell**2)
