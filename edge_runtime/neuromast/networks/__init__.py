"""Run the quantised networks of a bundle."""

from pathlib import Path

from neuromast.errors import NeuromastError
from neuromast.methods.base import Method
from neuromast.networks.config import read_config
from neuromast.networks.interpreter import LiteNetwork
from neuromast.networks.method import NetworkMethod
from neuromast.rig import Rig


def load_network(name: str, rig: Rig, models_folder: Path) -> Method:
    """The method in NAME.tflite and NAME.json."""
    config_file = Path(models_folder) / f"{name}.json"
    config = read_config(config_file)
    if max(config.channels) >= len(rig.channels) or config.dimensions != rig.dimensions:
        raise NeuromastError(
            f"{config_file}: was not made for {rig.origin}; export the bundle anew"
        )
    config.warn_if_outdated(config_file)
    return NetworkMethod(rig, config, LiteNetwork.open(config_file.with_suffix(".tflite"), config))
