"""Turn a recorded vibration, by adding what the sensor model gives for the other direction.

Recordings often hold one direction of the shaker. A network that saw no other takes a turned source
for one that lies elsewhere, since both change the readings in much the same way.
"""

import numpy as np

from neuromast.networks.config import ModelConfig
from neuromast.networks.residual import ResidualCheck
from neuromast.rig import Rig
from neuromast_train.networks.data.clips import Clip

USUAL_TURN = np.radians(20)
COPIES = 8
MOST_ROWS = 50_000


def turned_clips(rig: Rig, config: ModelConfig, data: Clip, rng: np.random.Generator) -> list[Clip]:
    """Copies of the labelled rows, most turned a little. `config` has the model's fitted gains."""
    data = data[np.flatnonzero(data.labelled)]
    data = data[rng.integers(len(data), size=min(COPIES * len(data), MOST_ROWS))]
    turns = np.clip(rng.laplace(0, USUAL_TURN, len(data)), -np.pi / 2, np.pi / 2)
    values, azimuth = data.values[:, config.channels], data.truth[:, 3]

    basis = ResidualCheck(rig, config).basis(data.truth[:, : config.dimensions])[0][:, :2]
    along, across = (
        np.einsum("ndc,dn->nc", basis, [np.cos(angle), np.sin(angle)])
        for angle in (azimuth, azimuth + np.pi / 2)
    )
    unit, along = config.scale * config.noise, along * ~np.isnan(values)
    strength = np.nansum(values / unit * along, axis=1) / ((along**2).sum(axis=1) + 1e-300)
    added = (np.sin(turns) * strength)[:, None] * across * unit
    # The added part is no better than the model, and the ellipses must allow for that.
    added *= rng.normal(1, np.sqrt(config.model_error), added.shape)
    data.values[:, config.channels] = np.cos(turns)[:, None] * values + added
    data.truth[:, 3] += turns
    return [data]
