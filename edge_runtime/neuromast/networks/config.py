"""Every constant around a network, stored as NAME.json."""

import json
import logging
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError, refuse_newer

FORMAT_VERSION = 3
FORMER_NAMES = {
    "floor": "noise",
    "fluctuation_floor": "fluctuation_noise",
    "least_presence": "least_score",
    "least_presence_under_way": "least_score_under_way",
}
"""Of formats 1 and 2."""

log = logging.getLogger(__name__)


def _none() -> Array:
    return np.empty(0)


@dataclass(frozen=True)
class ModelConfig:
    """Per-channel arrays follow `channels`. Times and rates are in fixes. An empty array is off."""

    name: str
    vibrating: bool
    channels: Array
    """Indices of the rig's channels that the network reads."""
    most_missing: int
    """How many of them it can do without. If above zero, a flag per channel ends the features."""
    baseline: Array
    scale: Array
    """The flow is (value − baseline) / scale."""
    noise: Array
    """Rms of the flow with no object near. Flow over this is in noise units."""
    centre: Array
    half_length: float
    """A position is centre + half_length × output."""
    sigma: float
    """A deviation is sigma × exp(2 × output), in metres."""

    # The features: features.py and zero.py.
    pace: float = 1.0
    """How many times slower than usual the objects move. Every time scale grows with it."""
    rates: Array = field(default_factory=_none)
    """Of the chain of leaky memories."""
    normalised: bool = False
    """Whether each memory is scaled to unit rms, beside the logarithm of that rms."""
    high_pass_rate: float = 0.0
    """If above zero, a high-pass filter takes the place of `baseline` and of the zero."""
    fluctuation_noise: Array = field(default_factory=_none)
    """Each channel's fluctuation in quiet water, in units of `scale`."""
    background: Array = field(default_factory=_none)
    """(patterns, channels), orthonormal in noise units: the vehicle's own flow."""
    background_kept: Array = field(default_factory=_none)
    """The share of each pattern that stays, where it is whitened and not removed."""
    background_onset: float = 0.0
    """They are removed from a row with this much power in them. Below it the array is at rest."""
    source_bases: Array = field(default_factory=_none)
    """(places, dimensions, channels) as int8: a dipole's orthonormal bases, in noise units."""
    currents: Array = field(default_factory=_none)
    """(patterns, channels), orthonormal in noise units: steady flows beside a source."""

    # The fix: outputs.py and residual.py.
    bumps: Array = field(default_factory=_none)
    """For each axis, how many Gaussian bumps give the position along it. Zero takes its output."""
    least_score: float = 0.0
    least_score_under_way: float = -1e30
    """It applies as well, since a part of every flow is then lost with the background."""
    quiet_limit: float = 1e30
    """Up to this loudness, a flow in which the network finds nothing is no source."""
    model_gains: Array = field(default_factory=_none)
    """Each channel's reading over the sensor model's."""
    model_error: float = 0.0
    """The share of the power that the model leaves unexplained at the true position."""
    trail: float = 0.0
    """How far behind the body the model has a second dipole for its wake, in metres."""
    most_residual: float = 0.0

    # Formats 1 and 2 alone set these.
    most_variance: float = 1e30
    """Their scores say too little of how precise a fix is."""
    knows_wakes: bool = True

    @property
    def dimensions(self) -> int:
        return len(self.centre)

    @property
    def reads_fluctuation(self) -> bool:
        return len(self.fluctuation_noise) > 0

    @property
    def debounce_fixes(self) -> int:
        """So many in a row must pass before one is valid."""
        return 1 if self.vibrating else max(1, round(2 * self.pace))

    @property
    def signal_count(self) -> int:
        """Each channel's flow, then each one's fluctuation if that is read."""
        return len(self.channels) + len(self.fluctuation_noise)

    @property
    def feature_count(self) -> int:
        """The signals and their level in each memory, the missing channels, and being under way."""
        flags = len(self.channels) * (self.most_missing > 0) + (len(self.background) > 0)
        width = self.signal_count + (self.vibrating or self.normalised)
        return max(1, len(self.rates)) * width + flags

    @property
    def output_count(self) -> int:
        """Position, direction (2), score, the covariance's Cholesky factor, and the bumps."""
        return 3 + self.dimensions * (self.dimensions + 3) // 2 + int(self.bumps.sum())

    def as_json(self) -> dict[str, Any]:
        plain = json.loads(json.dumps(vars(self), default=lambda array: array.tolist()))
        return {"format_version": FORMAT_VERSION, **plain}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ModelConfig":
        if stored["format_version"] < 3:
            stored = {FORMER_NAMES.get(key, key): value for key, value in stored.items()}
            stored |= {"pace": 1 / (16 * stored["level_rate"]), "knows_wakes": stored["vibrating"]}
        values: dict[str, Any] = {}
        for entry in (entry for entry in fields(cls) if entry.name in stored):
            if entry.type is Array:
                whole = entry.name in ("channels", "bumps", "source_bases")
                values[entry.name] = np.array(stored[entry.name], int if whole else float)
            else:
                values[entry.name] = entry.type(stored[entry.name])  # type: ignore[operator]
        return cls(**values)

    def warn_if_outdated(self, file: Path) -> None:
        if not self.knows_wakes:
            log.warning(
                "%s: is from a release whose simulator had no real wakes. Unless it learnt from "
                "your recordings, it knows no real wake and misplaces real bodies; train it again",
                file,
            )


def read_config(file: Path) -> ModelConfig:
    try:
        stored = json.loads(file.read_bytes())
        refuse_newer(file, stored["format_version"], FORMAT_VERSION)
        return ModelConfig.from_json(stored)
    except NeuromastError:
        raise
    except (ValueError, KeyError, TypeError):
        raise NeuromastError(f"{file}: damaged; export the bundle anew") from None
