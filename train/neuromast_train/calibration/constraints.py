"""From a fit to the corrections that are written: what it cannot tell stays as the rig has it."""

from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast_train.calibration.fit import CalibrationFit
from neuromast_train.calibration.model import Corrections

# A value with a larger standard error is left as it was, unless it is clearly off.
PRECISIONS = {"gains": 0.05, "lags": np.radians(5), "rotations": np.radians(3)}
CLEARLY = 3.0
# Under this share of the usual gain, a channel is deaf. The gain stays nonzero so that it loads.
DEAF = 0.02
# A common gain or lag is corrected from this share, or this many radians.
LEAST_COMMON = 0.02
# The places share a clock if their phases agree this well, as the length of their mean.
COHERENT = 0.9


def without_guesses(fit: CalibrationFit) -> tuple[CalibrationFit, Array]:
    """The fit with poorly known entries put back, and which those are."""
    stated = replace(Corrections.none(fit.problem.model.rig), planes=fit.state.planes).vector
    terms, unknown = fit.state.terms, np.zeros(len(stated), bool)
    # A tilt out of the sources' plane reads as a gain, so no gain is known until it is put back.
    for term in ("rotations", "gains", "lags"):
        state, errors = fit.state, fit.errors
        poor = (terms == term) & (errors > PRECISIONS[term])
        poor &= np.abs(state.vector - stated) < CLEARLY * errors
        if poor.any():
            start = state.with_vector(np.where(poor, stated, state.vector))
            fit = CalibrationFit(fit.problem, start, fit.free & ~poor).improved()
        unknown |= poor
    return fit, unknown


def with_common_terms(fit: CalibrationFit) -> Corrections:
    """Add what all channels share, which only a stated strength, phase or direction can show."""
    problem, state = fit.problem, fit.state
    rig = problem.model.rig
    weights = fit.trust * np.minimum((np.abs(problem.data) ** 2).sum(axis=1), 1e4)
    weights /= weights.sum()
    fitted = (state.gains != 1).any()
    scale = 1 / np.median(np.abs(state.gains[rig.enabled]))
    if (strength := rig.source.strength_at(problem.sightings.frequency)) is not None:
        logs = np.log(np.linalg.norm(fit.moments, axis=1) / strength)
        scale = np.exp(weights @ logs) if fitted or _is_clear(logs, weights) else 1.0

    lag, moments = 0.0, fit.moments[:, 0]
    clocked = rig.source.signed
    if rig.source.phase is not None:
        squares = np.sign((fit.moments**2).sum(axis=1))
        mean = weights @ squares
        clocked = abs(mean) > COHERENT
        phases = np.angle(squares / mean) / 2 + np.angle(mean) / 2
        if clocked and (state.lags.any() or _is_clear(phases, weights)):
            lag = -np.angle(mean) / 2
    votes = np.sign(state.gains[rig.enabled])
    if clocked and problem.aimed.any():
        votes = (weights * np.sign((moments * np.exp(1j * lag)).real))[problem.aimed]
    gains = np.where(np.abs(state.gains) < DEAF, DEAF / 10, state.gains)
    return replace(state, gains=gains * scale * (np.sign(votes.sum()) or 1), lags=state.lags + lag)


def _is_clear(values: Array, weights: Array) -> bool:
    """Whether a weighted mean differs from zero by enough to act on."""
    mean = weights @ values
    error = np.sqrt(weights**2 @ (values - mean) ** 2)
    return len(values) > 2 and bool(abs(mean) > max(LEAST_COMMON, CLEARLY * error))
