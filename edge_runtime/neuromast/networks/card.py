"""A model's card: every constant around the network itself, stored as NAME.json."""

import json
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError

CARD_VERSION = 1


@dataclass(frozen=True)
class Card:
    """Per-channel arrays follow `channels`. Counts and rates are per fix. See processing.py."""

    name: str
    vibrating: bool
    channels: Array
    """Indices of the rig's channels that the network reads."""
    most_missing: int
    """How many of them it can do without. If above zero, a flag per channel ends the features."""

    baseline: Array
    scale: Array
    rates: Array
    """Of the chain of leaky memories. Empty for a vibrating source."""
    feature_limit: float

    floor: Array
    """Rms of a channel with no object near, in units of `scale`."""
    level_rate: float
    still_limit: float
    still_fixes: int
    drift_limit: float

    centre: Array
    half_length: float
    """A position is centre + half_length × output."""
    sigma: float
    sigma_gain: float
    """A deviation is sigma × exp(sigma_gain × output), in metres."""

    echo_kernels: tuple[Array, ...]
    echo_biases: tuple[Array, ...]
    """A small float network from position and direction to the features that go with them."""
    least_power: float
    least_presence: float
    most_misfit: float
    lowest: Array
    highest: Array
    most_variance: float
    settle_fixes: int

    creep_rate: float = 0.0
    """At which the zero follows a still level between jumps. A stored card may leave it out."""

    @property
    def dimensions(self) -> int:
        return len(self.centre)

    @property
    def feature_count(self) -> int:
        blocks = max(1, len(self.rates)) + (self.most_missing > 0)
        return blocks * len(self.channels) + self.vibrating

    @property
    def output_count(self) -> int:
        """Position, direction (2), presence, a log deviation per axis, and a lean per pair."""
        return 3 + self.dimensions * (self.dimensions + 3) // 2

    def as_json(self) -> dict[str, Any]:
        plain = json.loads(json.dumps(vars(self), default=lambda array: array.tolist()))
        return {"format_version": CARD_VERSION, **plain}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Card":
        values: dict[str, Any] = {}
        for field in fields(cls):
            if field.name not in stored and field.default is not MISSING:
                continue
            value = stored[field.name]
            if field.name.startswith("echo"):
                values[field.name] = tuple(np.array(part, float) for part in value)
            elif field.type is Array:
                values[field.name] = np.array(value, int if field.name == "channels" else float)
            else:
                values[field.name] = field.type(value)  # type: ignore[operator]
        return cls(**values)


def read_card(file: Path) -> Card:
    try:
        stored = json.loads(file.read_bytes())
        if stored["format_version"] <= CARD_VERSION:
            return Card.from_json(stored)
    except (ValueError, KeyError, TypeError):
        raise NeuromastError(f"{file}: damaged; export the bundle anew") from None
    raise NeuromastError(
        f"{file}: has format version {stored['format_version']}, and this release reads up to "
        f"{CARD_VERSION}; upgrade neuromast"
    )
