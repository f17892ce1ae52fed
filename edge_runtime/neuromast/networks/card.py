"""A model's card: every constant around the network itself, stored as NAME.json."""

import json
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError, refuse_newer

CARD_VERSION = 2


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

    observation_kernels: tuple[Array, ...]
    observation_biases: tuple[Array, ...]
    """A small float network from position and direction to the features that go with them."""
    least_power: float
    least_presence: float
    most_misfit: float
    lowest: Array
    highest: Array
    most_variance: float
    settle_fixes: int

    # Older cards lack the fields below, whose defaults keep their behaviour.
    creep_rate: float = 0.0
    """At which the zero follows a still level between jumps."""
    high_pass_rate: float = 0.0
    """If above zero, a high-pass filter takes the place of `baseline` and of the zero."""
    fluctuation_floor: Array = field(default_factory=lambda: np.empty(0))
    """A channel's fluctuation in quiet water, in units of `scale`. Empty if it is not read."""
    quiet_limit: float = 1e30
    """Above this `loudness`, a flow in which the network finds nothing is not empty water."""
    model_gains: Array = field(default_factory=lambda: np.empty(0))
    """Each channel's reading over the sensor model's. Empty if fixes are not checked against it."""
    model_error: float = 0.0
    """The share of the power that the model leaves unexplained at the true position."""
    residual_rate: float = 1.0
    most_residual: float = 0.0
    wave_bases: Array = field(default_factory=lambda: np.empty(0))
    """(wavelengths, patterns, channels): orthonormal bases of plane waves, in floors."""
    most_waviness: float = 0.0
    background: Array = field(default_factory=lambda: np.empty(0))
    """(patterns, channels), orthonormal and in floors: the vehicle's own flow. If there
    are any, a last feature says whether they were removed from the input."""
    background_onset: float = 0.0
    """They are removed from a row that has this much power in them, in floors squared. Below it
    the array is at rest, and that part of the flow is the source's."""
    least_presence_under_way: float = 0.0

    @property
    def dimensions(self) -> int:
        return len(self.centre)

    @property
    def reads_fluctuation(self) -> bool:
        return len(self.fluctuation_floor) > 0

    @property
    def signal_count(self) -> int:
        """Each channel's flow, then each one's fluctuation if that is read."""
        return len(self.channels) + len(self.fluctuation_floor)

    @property
    def feature_count(self) -> int:
        flags = len(self.channels) * (self.most_missing > 0) + (len(self.background) > 0)
        return max(1, len(self.rates)) * self.signal_count + self.vibrating + flags

    @property
    def output_count(self) -> int:
        """Position, direction (2), presence, and the covariance's Cholesky factor; see `decode`."""
        return 3 + self.dimensions * (self.dimensions + 3) // 2

    def as_json(self) -> dict[str, Any]:
        plain = json.loads(json.dumps(vars(self), default=lambda array: array.tolist()))
        return {"format_version": CARD_VERSION, **plain}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Card":
        values: dict[str, Any] = {}
        # Older cards call the observation model "echo".
        stored = {key.replace("echo_", "observation_"): value for key, value in stored.items()}
        for entry in fields(cls):
            name, optional = entry.name, (entry.default, entry.default_factory) != (MISSING,) * 2
            if optional and name not in stored:
                continue
            if name.startswith("observation"):
                values[name] = tuple(np.array(part, float) for part in stored[name])
            elif entry.type is Array:
                values[name] = np.array(stored[name], int if name == "channels" else float)
            else:
                values[name] = entry.type(stored[name])  # type: ignore[operator]
        return cls(**values)


def read_card(file: Path) -> Card:
    try:
        stored = json.loads(file.read_bytes())
        refuse_newer(file, stored["format_version"], CARD_VERSION)
        return Card.from_json(stored)
    except NeuromastError:
        raise
    except (ValueError, KeyError, TypeError):
        raise NeuromastError(f"{file}: damaged; export the bundle anew") from None
