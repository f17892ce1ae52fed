"""Train the networks that run onboard, and the published recipes beside them."""

from neuromast_train.networks.store import Trained, load_trained
from neuromast_train.networks.training import train_network

__all__ = ["Trained", "load_trained", "train_network"]
