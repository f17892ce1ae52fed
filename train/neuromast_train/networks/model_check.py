"""Fit the constants with which a model checks its fixes, and its zero, against the sensor model."""

from dataclasses import replace

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.networks.features import without_background
from neuromast.networks.residual import ResidualCheck
from neuromast.networks.zero import BASIS_UNIT
from neuromast.physics.background import orthonormal
from neuromast.rig import Rig
from neuromast_train.networks.data.batches import Batch

GAIN_ROUNDS = 8
CLEAR_POWER = 4.0
"""Mean square over the channels, in noise units, above which all rows count alike."""
LEAST_MODEL_ERROR = 1e-3
TRAILS = np.array([0.025, 0.05, 0.1, 0.2])
"""Those that are tried, as shares of the region's length."""
TRIED_PLACES, MOST_PLACES, COVERED = 1500, 256, 0.95
"""Places are taken until each tried one has this share of its power in some place's basis."""


def with_model_check(rig: Rig, config: ModelConfig, batch: Batch, recorded: bool) -> ModelConfig:
    """Fit the sensor model's error at the true positions, and for recordings its gains.

    A moving source's pressure is not linear in its moment, and a filtered flow is no longer the
    model's, so such a model goes without. So does one whose channels any source can match.
    """
    rows, count = batch.presence > 0, len(config.channels)
    unknowns = config.dimensions * (1 if config.vibrating else 2) + len(config.background)
    if config.high_pass_rate or count < unknowns + 2 or not rows.any():
        return config
    target = np.nan_to_num(batch.target[rows])
    places = config.centre + config.half_length * target[:, :-2]
    known = batch.inputs.flow[rows], batch.inputs.under_way[rows], places, target[:, -2:]

    def error(config: ModelConfig) -> float:
        data, fitted, _ = ResidualCheck(rig, config).fit(*known)
        power, left = (data**2).sum(axis=1), ((data - fitted) ** 2).sum(axis=1)
        return float(np.median(((left - count) / power)[power >= np.quantile(power, 0.75)]))

    config = replace(config, model_gains=np.ones(count))
    if not config.vibrating:
        trails = (2 * config.half_length * TRAILS).tolist()
        config = min((replace(config, trail=trail) for trail in trails), key=error)
    for _ in range(GAIN_ROUNDS * recorded):
        data, fitted, _ = ResidualCheck(rig, config).fit(*known)
        # Every clear row counts alike, however loud, and a prior keeps an idle channel's gain.
        weights = 1 / (count * CLEAR_POWER + (data**2).sum(axis=1))
        change = (weights @ (data * fitted) + 0.1) / (weights @ fitted**2 + 0.1)
        config = replace(config, model_gains=config.model_gains * change)
    config = replace(config, model_error=max(error(config), LEAST_MODEL_ERROR))
    if config.vibrating:
        return config
    uniform = rig.axes[config.channels].T * config.model_gains / (config.scale * config.noise)
    currents = orthonormal(uniform[: config.dimensions])
    config = replace(config, currents=currents[currents.any(axis=1)])
    return replace(config, source_bases=_source_bases(rig, config))


def _source_bases(rig: Rig, config: ModelConfig) -> Array:
    """At rest and under way. They stand close together only where the flow changes quickly."""
    rng = np.random.default_rng(0)
    basis, _ = ResidualCheck(rig, config).basis(rig.random_places(TRIED_PLACES, rng))
    basis[::2] = without_background(config, basis[::2])
    basis -= basis @ config.currents.T @ config.currents
    bases = np.linalg.qr(basis.swapaxes(1, 2))[0].swapaxes(1, 2)
    flows = np.einsum("pd,pdc->pc", rng.standard_normal(basis.shape[:2]), basis)
    flows /= np.linalg.norm(flows, axis=1, keepdims=True) + 1e-300
    covers = ((bases @ flows.T) ** 2).sum(axis=1) > COVERED
    chosen: list[int] = []
    while covers.any() and len(chosen) < MOST_PLACES:
        chosen.append(int(covers.sum(axis=1).argmax()))
        covers = covers[:, ~covers[chosen[-1]]]
    return np.rint(BASIS_UNIT * bases[chosen]).astype(int)
