"""The own velocity beside its truth."""

import numpy as np
from matplotlib.figure import Figure

from neuromast.arrays import Array

MOST_POINTS = 4000
# A direction that no sensor feels has a deviation of metres a second, and is not drawn.
UNFELT = 1.0


def own_velocity_figure(truth: Array, velocity: Array, covariance: Array) -> Figure:
    """A panel for each axis that has a truth, over the fixes in their order."""
    rows = np.arange(0, len(truth), 1 + len(truth) // MOST_POINTS)
    sigmas = np.sqrt(covariance[rows].diagonal(0, 1, 2))
    shown = np.flatnonzero((np.isfinite(truth[rows]) & (sigmas < UNFELT)).any(axis=0))
    figure = Figure(figsize=(7, 1 + 1.5 * max(len(shown), 1)), layout="constrained")
    panels = figure.subplots(max(len(shown), 1), sharex=True, squeeze=False)[:, 0]
    for panel, axis in zip(panels, shown, strict=False):
        found, spread = velocity[rows, axis], 2 * sigmas[:, axis]
        panel.plot(rows, truth[rows, axis], color="0.15", linewidth=1, label="truth", zorder=3)
        panel.plot(rows, found, ".", color="C0", markersize=2, label="estimate")
        panel.set(ylabel=f"along {'xyz'[axis]} (m/s)", ylim=panel.get_ylim())
        band = found - spread, found + spread
        panel.fill_between(rows, *band, color="C0", alpha=0.2, linewidth=0, label="±2σ")
    panels[-1].set_xlabel("fix, through all recordings")
    if len(shown):
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
