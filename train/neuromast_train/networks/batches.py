"""Clips as a network takes them: features and targets, in several streams side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neuromast.arrays import Array
from neuromast.networks import processing
from neuromast.networks.card import Card
from neuromast_train.networks.clips import Clip
from neuromast_train.networks.preprocessing import centre_of

REPLAYED_STREAMS = 64


@dataclass
class Batch:
    """Time is the first axis and the stream the second."""

    features: Array
    restart: Array
    target: Array
    """Position in the network's units, then direction; NaN where unknown."""
    presence: Array
    """1 with a source, -1 with none or with nonsense, and 0 for context."""
    flow: Array
    under_way: Array

    @classmethod
    def of(
        cls, card: Card, inputs: Array, restart: Array, target: Array, presence: Array
    ) -> "Batch":
        """`inputs` are rows from `inputs_of`."""
        flow, fluctuation = np.split(inputs, [len(card.channels)], axis=-1)
        flow, under_way = processing.relative_flow(card, flow)
        if card.vibrating:
            features, sign = processing.vibrating_features(card, flow)
            target[..., -2:] *= sign[..., None]
        else:
            streams = processing.MovingFeatures(card, flow.shape[1:-1], np.float32)
            features = streams(flow, fluctuation, restart, under_way)
        return cls(features, restart, target, presence, flow, under_way)

    @property
    def missing(self) -> Array:
        return np.isnan(self.flow)


def inputs_of(card: Card, clips: Sequence[Clip]) -> tuple[Array, Array]:
    """Each row's scaled flow and then its fluctuation, and whether the vehicle uses the row."""
    if card.high_pass_rate:
        # The filter removes any level, and float32 has no room for one.
        clips = [replace(clip, values=clip.values - centre_of(clip)) for clip in clips]
    data = Clip.join(clips)
    inputs = processing.scaled(card, data.values[:, card.channels])
    usable = (data.code == 0) & (np.isnan(inputs).sum(axis=1) <= card.most_missing)
    if card.reads_fluctuation:
        assert data.fluctuation is not None
        inputs = np.hstack([inputs, processing.scaled_fluctuation(card, data.fluctuation)])
    return inputs.astype(np.float32), usable


def targets_of(card: Card, data: Clip) -> Array:
    position = (data.truth[:, : card.dimensions] - card.centre) / card.half_length
    heading = data.truth[:, 3]
    return np.column_stack([position, np.cos(heading), np.sin(heading)]).astype(np.float32)


def replay(card: Card, clips: Sequence[Clip]) -> Batch:
    """Clips as they are, side by side in streams, with a restart at each start and gap."""
    data, (flow, usable) = Clip.join(clips), inputs_of(card, clips)
    edges = np.cumsum([0, *map(len, clips)])
    restart = np.r_[True, ~usable[:-1]]
    restart[edges[:-1]] = True
    cuts = np.unique(
        edges[np.searchsorted(edges, np.linspace(0, len(data), REPLAYED_STREAMS + 1).astype(int))]
    )
    rows = cuts[:-1] + np.arange(np.diff(cuts).max())[:, None]
    inside, rows = rows < cuts[1:], np.minimum(rows, len(data) - 1)
    presence = ((data.labelled * 1 - data.empty) * usable)[rows] * inside
    return Batch.of(card, flow[rows], restart[rows], targets_of(card, data)[rows], presence)
