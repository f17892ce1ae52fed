"""Evidence: what the front end hands to a method, a row per fix, or per tone of several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neuromast.arrays import Array


@dataclass
class Evidence:
    """Calibrated readings per channel, in m/s or Pa. Disabled and faulty channels are NaN."""

    time: Array
    """(n,), in seconds."""
    values: Array
    """(n, channels): signed amplitudes of a vibrating source, or interval means of a moving one."""
    faults: Array
    """(n, channels) of Fault."""
    code: Array
    """(n,) of Reason: the front end's own objection, such as a gap."""
    noise: Array | None = None
    """(n, channels): standard deviation of `values`. None means the rig's stated noise, if any."""
    frequency: Array | None = None
    """(n,), in Hz."""
    signed: Array | None = None
    """(n,): false where the sign of `values` is arbitrary, so that the direction is an axis.

    None means that the sign is known, unless the source vibrates with no stated phase.
    """
    phase: Array | None = None
    """(n,): the tone's phase less the stated one, within a quarter turn of zero."""
    phase_margin: Array | None = None
    """(n,): how far noise can have moved `phase`. NaN where no tone was measured."""
    snr: Array | None = None
    """(n,): the tone's power over the noise, whatever its pattern."""
    restless: Array | None = None
    """(n,): true where the window holds more than the noise of quiet water."""
    modulation: Array | None = None
    """(n, 2, channels): rms change of `values` within the window, linear and quadratic in time."""
    modulation_noise: Array | None = None
    """(n, 2): the noise variance of `modulation` over that of `values`."""
    amplitudes: Array | None = None
    """(n, channels), complex, turned to the source's phase. Their real parts are `values`."""
    noise_samples: Array | None = None
    """(n, k, channels): draws of the noise alone, which show how it is correlated."""
    noise_degrees_of_freedom: Array | None = None
    """(n,): how many independent draws `noise_samples` amounts to."""
    fluctuation: Array | None = None
    """(n, channels): rms of a moving source's samples about their interval's mean."""
    other_sources: Array | None = None
    """(n,): how many further tones of a band are sources, and were left out."""
    from_amplitudes: bool = False
    """True for amplitudes that the user took, which belong to no stream."""

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Array) -> "Evidence":
        return replace(self, **{name: a[rows] for name, a in self._arrays().items()})

    def put(self, rows: Array, other: "Evidence") -> None:
        """Overwrite these rows with another batch's."""
        for name, values in other._arrays().items():
            vars(self)[name][rows] = values

    def _arrays(self) -> dict[str, Any]:
        return {name: a for name, a in vars(self).items() if isinstance(a, np.ndarray)}

    @classmethod
    def join(cls, parts: Sequence["Evidence"]) -> "Evidence":
        """One batch from one or more of the same front end."""
        if len(parts) == 1:
            return parts[0]
        joined: dict[str, Any] = {
            name: np.concatenate([vars(part)[name] for part in parts])
            for name in parts[0]._arrays()
        }
        return cls(**joined)
