"""Find the least solver effort that serves a rig, by trying it on noiseless sources."""

from functools import lru_cache

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.methods.fit import Fitter, Problem
from neuromast.methods.observability import check_observability
from neuromast.methods.search import SearchTable, build_table, most_points
from neuromast.methods.starts import best_fit
from neuromast.physics.linalg import dot
from neuromast.rig import Rig

# Grid spacing, starts and steps. Sparse and one-axis arrays have more false minima.
EFFORTS = ((0.5, 1, 3), (0.5, 1, 4), (0.35, 1, 5), (0.35, 4, 6), (0.25, 8, 7), (0.25, 16, 8))
TRIALS = 1000
# A trial is missed if it ends further off than this share of its distance from the array.
MISSED_SHARE = 0.003
MOST_MISSED = 2
# With fewer spare channels than this, noise alone can favour a false minimum.
AMPLE_SPARE_CHANNELS = 6


@lru_cache(maxsize=8)
def tuned_table(rig: Rig) -> SearchTable:
    """The search table for a rig. Refuses a rig that cannot determine a position."""
    fitter, response = (
        Fitter(rig, np.float32),
        rig.response(rig.dimensions, float, rig.channel_weights),
    )
    check_observability(rig)
    ample = rig.spare_channels >= AMPLE_SPARE_CHANNELS
    efforts = [effort for effort in EFFORTS if ample or effort[1] > 1]
    table = None
    for effort in efforts:
        finer = build_table(rig, response, *effort)
        if finer is None:
            break
        table = finer
        if effort is efforts[-1]:
            break
        with np.errstate(all="ignore"):
            truth, problem = _trials(rig, fitter, table)
            fit = best_fit(fitter, table, problem, table.starts, table.steps)
            error = fit.position - truth
            found = dot(error, error) * fit.inverse_range_squared < MISSED_SHARE**2
        if (~found).sum() <= MOST_MISSED:
            break
    if table is None:
        raise NeuromastError(
            f"{rig.origin}: the search table would pass its limit of {most_points(rig):,} points; "
            "shrink the region, or keep it further from the sensors"
        )
    return table


def _trials(rig: Rig, fitter: Fitter, table: SearchTable) -> tuple[Array, Problem]:
    """Sources between table points, which crowd near the array, as the hard cases do."""
    rng = np.random.default_rng(0)
    around = table.neighbours[rng.integers(len(table.neighbours), size=TRIALS)]
    shares = rng.dirichlet(np.ones(around.shape[1]), TRIALS)
    truth = (table.points[:, around] * shares).sum(axis=-1)
    low, high = rig.bounds[:, :, None]
    truth[:, ::2] = rng.uniform(low, high, truth[:, ::2].shape)
    moment = rng.standard_normal(truth.shape)
    moment /= np.linalg.norm(moment, axis=0)
    data = fitter.response.readings(truth, moment)
    scale = np.sqrt(dot(data, data))
    strength = None if rig.source.amplitude is None else 1 / scale
    spare = np.full(TRIALS, rig.spare_channels, np.float32)
    return truth, Problem(data / scale, None, scale, None, spare, strength)
