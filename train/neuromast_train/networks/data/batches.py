"""Clips as a network takes them: features and targets, in several streams side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neuromast.arrays import Array
from neuromast.networks import features
from neuromast.networks.config import ModelConfig
from neuromast_train.networks.data.clips import Clip
from neuromast_train.networks.preprocessing import centred

REPLAYED_STREAMS = 64


@dataclass
class Batch:
    """Time is the first axis and the stream the second."""

    inputs: features.Inputs
    restart: Array
    target: Array
    """Position in the network's units, then direction; NaN where unknown."""
    presence: Array
    """1 with a source, -1 with none or with nonsense, and 0 for context."""

    @classmethod
    def of(
        cls, config: ModelConfig, rows: Array, restart: Array, target: Array, presence: Array
    ) -> "Batch":
        """`rows` are those of `rows_of`."""
        flow, fluctuation = np.split(rows, [len(config.channels)], axis=-1)
        if config.vibrating:
            inputs = features.vibrating_inputs(config, flow)
            target[..., -2:] *= np.expand_dims(inputs.sign, -1)
        else:
            streams = features.MovingFeatures(config, flow.shape[1:-1], np.float32)
            inputs = streams(flow, fluctuation, restart)
        return cls(inputs, restart, target, presence)

    @property
    def features(self) -> Array:
        return self.inputs.features


def rows_of(config: ModelConfig, clips: Sequence[Clip]) -> tuple[Array, Array]:
    """Each row's scaled flow and then its fluctuation, and whether the vehicle uses the row."""
    if config.high_pass_rate:
        # The filter removes any level, and float32 has no room for one.
        clips = [replace(clip, values=centred(clip.values)) for clip in clips]
    data = Clip.join(clips)
    inputs = features.scaled(config, data.values)
    usable = (data.code == 0) & (np.isnan(inputs).sum(axis=1) <= config.most_missing)
    if config.reads_fluctuation:
        assert data.fluctuation is not None
        inputs = np.hstack([inputs, features.scaled_fluctuation(config, data.fluctuation)])
    return inputs.astype(np.float32), usable


def targets_of(config: ModelConfig, data: Clip) -> Array:
    position = (data.truth[:, : config.dimensions] - config.centre) / config.half_length
    heading = data.truth[:, 3]
    return np.column_stack([position, np.cos(heading), np.sin(heading)]).astype(np.float32)


def replay(config: ModelConfig, clips: Sequence[Clip]) -> Batch:
    """Clips as they are, side by side in streams, with a restart at each start and gap."""
    data, (flow, usable) = Clip.join(clips), rows_of(config, clips)
    edges = np.cumsum([0, *map(len, clips)])
    restart = np.r_[True, ~usable[:-1]]
    restart[edges[:-1]] = True
    cuts = np.unique(
        edges[np.searchsorted(edges, np.linspace(0, len(data), REPLAYED_STREAMS + 1).astype(int))]
    )
    rows = cuts[:-1] + np.arange(np.diff(cuts).max())[:, None]
    inside, rows = rows < cuts[1:], np.minimum(rows, len(data) - 1)
    presence = ((data.labelled * 1 - data.empty) * usable)[rows] * inside
    return Batch.of(config, flow[rows], restart[rows], targets_of(config, data)[rows], presence)
