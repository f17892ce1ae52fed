"""Find the least solver effort that serves a rig, by trying it on noiseless sources."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes
from neuromast.methods.fit.fitter import DipoleFit, Fitter
from neuromast.methods.fit.observability import check_observability
from neuromast.methods.fit.projection import LEAST_MISFIT, FitProblem
from neuromast.methods.fit.search import SearchTable, build_table, most_points
from neuromast.methods.fit.starts import best_fit, is_elsewhere
from neuromast.methods.integrity.assessment import Assessor
from neuromast.physics.background import remove
from neuromast.physics.linalg import dot
from neuromast.rig import Rig

# Grid spacing, starts and steps. Sparse and one-axis arrays have more false minima.
EFFORTS = ((0.5, 1, 3), (0.5, 1, 4), (0.35, 1, 5), (0.35, 4, 6), (0.25, 8, 7), (0.25, 16, 8))
TRIALS = 1000
# A trial is missed if it ends further off than this share of its distance from the array.
MISSED_SHARE = 0.003
MOST_MISSED = 2
# At the greatest effort, misses may remain if the checks catch all but these: 1 in 300.
MOST_WRONG = 3
# With fewer spare channels than this, noise alone can favour a false minimum.
AMPLE_SPARE_CHANNELS = 6


@lru_cache(maxsize=8)
def tuned_table(rig: Rig) -> SearchTable:
    """The search table for a rig. Refuses a rig that cannot determine a position."""
    check_observability(rig)
    fitter = Fitter(rig, np.float32)
    response = rig.region_response(weights=rig.channel_weights)
    ample = rig.spare_channels >= AMPLE_SPARE_CHANNELS
    table = None
    for effort in (effort for effort in EFFORTS if ample or effort[1] > 1):
        # Where a finer grid would be too large, more starts on the last one stand in for it.
        finer = build_table(rig, response, *effort)
        table = finer or (table and replace(table, starts=effort[1], steps=effort[2]))
        if table is None:
            raise NeuromastError(
                f"{rig.origin}: the search table would pass its limit of {most_points(rig):,} "
                "points; shrink the region, or keep it further from the sensors"
            )
        with np.errstate(all="ignore"):
            truth, problem = _trials(rig, fitter, table)
            fit = best_fit(fitter, table, problem, table.starts, table.steps)
            error = fit.position - truth
            found = dot(error, error) * fit.inverse_range_squared < MISSED_SHARE**2
        if (~found).sum() <= MOST_MISSED:
            return table
    assert table is not None
    with np.errstate(all="ignore"):
        wrong = _wrong_fixes(fitter, problem, fit, error)
    if wrong > MOST_WRONG:
        raise NeuromastError(
            f"{rig.origin}: the solver cannot be trusted on this array: at its greatest effort it "
            f"puts {wrong} of {TRIALS} noiseless sources in a wrong place that fits as well; add "
            "sensors or axes, or shrink the region"
        )
    return table


def _wrong_fixes(fitter: Fitter, problem: FitProblem, fit: DipoleFit, error: Array) -> int:
    """How many trials would be valid, and yet far outside their ellipses."""
    rig, problem = fitter.rig, problem._replace(variance=np.full(TRIALS, LEAST_MISFIT, np.float32))
    fixes = Fixes.blank("mle", rig.channel_names, np.zeros(TRIALS))
    evidence = Evidence(fixes.time, problem.data.T, fixes.faults, fixes.code)
    Assessor(fitter).assess(fixes, evidence, problem, fit)
    covariance = fixes.covariance.T[: fitter.ndim, : fitter.ndim]
    far = is_elsewhere(error[:, None], covariance, fit.inverse_range_squared)[0]
    return int((fixes.valid & far).sum())


def _trials(rig: Rig, fitter: Fitter, table: SearchTable) -> tuple[Array, FitProblem]:
    """Sources between table points, which crowd near the array, as the hard cases do."""
    rng = np.random.default_rng(0)
    around = table.neighbours[rng.integers(len(table.neighbours), size=TRIALS)]
    shares = rng.dirichlet(np.ones(around.shape[1]), TRIALS)
    truth = (table.points[:, around] * shares).sum(axis=-1)
    low, high = rig.bounds[:, :, None]
    truth[:, ::2] = rng.uniform(low, high, truth[:, ::2].shape)
    cramped = ~rig.has_room(truth.T)
    truth[:, cramped] = rig.random_places(cramped.sum(), rng).T
    moment = rng.standard_normal(truth.shape)
    moment /= np.linalg.norm(moment, axis=0)
    data = fitter.response.readings(truth, moment)
    if fitter.background is not None:
        remove(fitter.background, data[None])
    scale = np.sqrt(dot(data, data))
    strength = None if rig.source.amplitude is None else 1 / scale
    spare = np.full(TRIALS, rig.spare_channels, np.float32)
    return truth, FitProblem(data / scale, None, scale, None, spare, strength, fitter.background)
