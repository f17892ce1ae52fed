"""How fixes are scored against the truth, for `evaluate`, training, export and the benchmarks.

The errors and areas are those of Bot 2021, section 2.3.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import bdtrc

from neuromast.arrays import Array
from neuromast.fixes import Fixes

CELL = 0.02
POSITION_THRESHOLDS = (0.01, 0.03, 0.05, 0.09)
CHI_SQUARED_95 = {2: 5.991, 3: 7.815}
WRONG_SIGMAS, WRONG_METRES = 4.0, 0.01
"""A valid fix is wrong if it is off by both."""
MOST_WRONG = 1 / 300
"""The share of the valid fixes that may be wrong, where the source should be found."""


def is_wrong(squared_sigmas: Array, error: Array) -> Array:
    """For valid fixes, from their `mahalanobis` and their error in metres. NaN is not wrong."""
    return (squared_sigmas > WRONG_SIGMAS**2) & (error > WRONG_METRES)


def too_many_wrong(wrong: int, valid: int, share: float = MOST_WRONG, chance: float = 0.05) -> bool:
    """Whether a method that keeps to `share` gives so many wrong fixes only by that chance."""
    return bool(wrong and bdtrc(wrong - 1, valid, share) < chance)


@dataclass
class Outcomes:
    """Fixes beside their truth, a row each. Those with no truth count only in empty water."""

    dimensions: int
    code: Array
    """The fixes' Reason, (n,)."""
    truth: Array
    """x, y, z and azimuth, (n, 4). NaN where unknown."""
    empty: Array
    """Whether there was known to be no source, (n,)."""
    offset: Array
    """The estimate less the truth in metres, (n, dimensions), whether or not it is valid."""
    mahalanobis: Array
    """The squared offset in units of the fix's covariance, (n,). NaN for an invalid fix."""
    direction_error: Array
    """In radians, (n,). Between axes where the fix has no sign."""
    spare: Array
    """Whether other slots had all of the sources, (n,). A valid fix is then a ghost."""
    served: Array
    """The share of the interval's sources that had a slot, (n,)."""
    outside: Array
    """Whether the truth lies outside the region, (n,). No valid fix is then expected."""

    @classmethod
    def of(
        cls, fixes: Fixes, truth: Array, dimensions: int, empty: Array | None = None
    ) -> "Outcomes":
        """`truth` is (n, 4), or (n, 3) without the azimuth."""
        truth = np.column_stack([truth, np.full((len(truth), 4 - truth.shape[1]), np.nan)])
        offset = fixes.position[:, :dimensions] - truth[:, :dimensions]
        scored = fixes.valid & np.isfinite(offset).all(axis=1)
        distances = np.full(len(fixes), np.nan)
        distances[scored] = mahalanobis(offset[scored], fixes.covariance[scored])
        turn = azimuth_error(fixes.azimuth, truth[:, 3])
        turn = np.where(fixes.signed, turn, np.minimum(turn, np.pi - turn))
        empty = np.zeros(len(fixes), bool) if empty is None else empty
        several = np.zeros(len(fixes), bool), np.ones(len(fixes), np.float32)
        rest = offset, distances, turn, *several, np.zeros(len(fixes), bool)
        return cls(dimensions, fixes.code.copy(), truth, empty, *rest)

    @classmethod
    def join(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        names = parts[0]._arrays()
        joined: dict[str, Any] = {n: np.concatenate([vars(p)[n] for p in parts]) for n in names}
        return replace(parts[0], **joined)

    def __len__(self) -> int:
        return len(self.code)

    def __getitem__(self, rows: slice | Array) -> "Outcomes":
        return replace(self, **{name: values[rows] for name, values in self._arrays().items()})

    def _arrays(self) -> dict[str, Any]:
        return {name: a for name, a in vars(self).items() if isinstance(a, np.ndarray)}

    @property
    def labelled(self) -> Array:
        return np.isfinite(self.truth[:, : self.dimensions].sum(axis=1))

    @property
    def valid(self) -> Array:
        return self.code == 0

    @property
    def scored(self) -> Array:
        """The valid fixes that have truth."""
        return self.valid & self.labelled

    @property
    def error(self) -> Array:
        """In metres. NaN where there is no estimate or no truth."""
        return np.linalg.norm(self.offset, axis=1)

    @property
    def inside(self) -> Array:
        """Whether the 95% ellipse holds the truth."""
        return self.mahalanobis <= CHI_SQUARED_95[self.dimensions]

    @property
    def wrong(self) -> Array:
        return is_wrong(self.mahalanobis, self.error)

    @property
    def mapped(self) -> tuple[Array, Array]:
        """The truth, and the error where the fix is valid, as an error map takes them."""
        return self.truth, np.where(self.valid, self.error, np.nan)

    def samples(self) -> dict[str, tuple[Array, Array, str | float]]:
        """Each figure's definition: the rows that count, their values, and how they are summed up.

        That is "share", "mean", "rms", or a quantile.
        """
        scored, error, expected = self.scored, self.error, self.labelled & ~self.outside
        estimated, turned = (
            np.isfinite(error) & expected,
            scored & np.isfinite(self.direction_error),
        )
        return {
            "valid_share": (expected, self.valid, "share"),
            "median_error": (scored, error, 0.5),
            "mean_error": (scored, error, "mean"),
            "rms_error": (scored, error, "rms"),
            "p95_error": (scored, error, 0.95),
            "direction_error": (turned, self.direction_error, 0.5),
            "coverage": (scored, self.inside, "share"),
            "wrong_share": (scored, self.wrong, "share"),
            "false_alarm_share": (self.empty, self.valid, "share"),
            "found_share": (expected, self.served * (self.valid & ~self.wrong), "share"),
            "ghost_share": (self.spare, self.valid, "share"),
            "median_error_all": (estimated, error, 0.5),
            "mean_error_all": (estimated, error, "mean"),
        }

    def figures(self) -> dict[str, Any]:
        """Counts, shares, metres and radians, ready for JSON. None where no fix counts."""
        counts = {
            "fixes": self.labelled,
            "wrong": self.wrong,
            "empty_fixes": self.empty,
            "false_fixes": self.empty & self.valid,
            "ghosts": self.spare & self.valid,
        }
        return {name: int(rows.sum()) for name, rows in counts.items()} | {
            name: _statistic(values[rows], kind) if rows.any() else None
            for name, (rows, values, kind) in self.samples().items()
        }


def _statistic(values: Array, kind: str | float) -> float:
    if isinstance(kind, float):
        return float(np.quantile(values, kind))
    return float(np.sqrt(np.mean(values**2)) if kind == "rms" else np.mean(values))


def mahalanobis(offset: Array, covariance: Array) -> Array:
    """Squared lengths, (n,), of offsets (n, d) under the leading block of each covariance."""
    size = offset.shape[1]
    weighted = np.linalg.solve(covariance[:, :size, :size], offset[:, :, None])
    return (offset * weighted[:, :, 0]).sum(axis=1)


def position_error(position: Array, truth: Array) -> Array:
    """Distance in metres, (n,), from rows that start x, y, z. No estimate counts as infinite."""
    error = np.linalg.norm(position[:, :3] - truth[:, :3], axis=1)
    return np.where(np.isnan(error), np.inf, error)


def azimuth_error(azimuth: Array, truth: Array) -> Array:
    return np.abs((azimuth - truth + np.pi) % (2 * np.pi) - np.pi)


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
