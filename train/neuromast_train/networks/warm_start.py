"""Go on from a trained model."""

from pathlib import Path

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.networks.config import ModelConfig
from neuromast_train.networks.learning.layers import Layer
from neuromast_train.networks.store import Trained, load_trained


def starting_model(folder: Path, name: str) -> Trained:
    if name == "elm":
        raise NeuromastError(f"{folder}: an elm is solved afresh, so it has no use for --start")
    earlier = load_trained(folder)
    if earlier.name != name:
        raise NeuromastError(f"{folder}: holds an {earlier.name}; start an {name} from an {name}")
    return earlier


def adapted_layers(earlier: Trained, config: ModelConfig) -> list[Layer]:
    """Its layers, with zero weights for a new feature, and none for one that is gone."""
    then, (first, *others) = earlier.config, earlier.layers
    sizes = [
        (c.vibrating, len(c.rates), c.most_missing > 0, c.output_count) for c in (then, config)
    ]
    if sizes[0] != sizes[1] or not np.array_equal(then.channels, config.channels):
        raise NeuromastError(
            f"{earlier.folder}: has other live channels, dimensions or source than this training; "
            "disable dead sensors in the rig, and train the starting model on the same rig"
        )
    depth, shared = max(1, len(config.rates)), min(then.signal_count, config.signal_count)
    memories, rest = np.split(first.kernel, [depth * then.signal_count])
    kernel = np.zeros((depth, config.signal_count, first.units), np.float32)
    kernel[:, :shared] = memories.reshape(depth, then.signal_count, -1)[:, :shared]
    flags = np.zeros((config.feature_count - depth * config.signal_count, first.units), np.float32)
    flags[: len(rest)] = rest[: len(flags)]
    return [first._replace(kernel=np.vstack([*kernel, flags])), *others]
