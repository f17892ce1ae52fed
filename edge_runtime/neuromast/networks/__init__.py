"""Run the quantised networks of a bundle."""

from pathlib import Path

from neuromast.errors import NeuromastError
from neuromast.methods.base import Method
from neuromast.networks.card import read_card
from neuromast.networks.interpreter import LiteNetwork
from neuromast.networks.method import NetworkMethod
from neuromast.rig import Rig


def load_network(name: str, rig: Rig, models_folder: Path) -> Method:
    """The method in NAME.tflite and NAME.json."""
    card_file = Path(models_folder) / f"{name}.json"
    card = read_card(card_file)
    if max(card.channels) >= len(rig.channels) or card.dimensions != rig.dimensions:
        raise NeuromastError(f"{card_file}: was not made for {rig.origin}; export the bundle anew")
    return NetworkMethod(rig, card, LiteNetwork.open(card_file.with_suffix(".tflite"), card))
