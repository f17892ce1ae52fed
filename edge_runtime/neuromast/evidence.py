"""Evidence: what the front end hands to a method, a row per fix, or per tone of several."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Fixes


@dataclass
class Evidence:
    """Calibrated readings per channel, in m/s or Pa. Disabled and faulty channels are NaN.

    Amplitudes that the user took tell no more than this. Samples give one of the subclasses.
    """

    from_samples: ClassVar[bool] = False

    time: Array
    """(n,), in seconds."""
    values: Array
    """(n, channels): signed amplitudes of a vibrating source, or interval means of a moving one."""
    faults: Array
    """(n, channels) of Fault."""
    code: Array
    """(n,) of Reason: the front end's own rejection reason, such as a gap."""
    noise: Array | None = None
    """(n, channels): standard deviation of `values`. None means the rig's stated noise, if any."""
    means: Array | None = None
    """(n, channels): the mean over a vibrating source's window, for the own velocity."""
    excess_noise: Array | None = None
    """(n,): true where the samples hold more than the noise of quiet water."""

    def annotate(self, fixes: Fixes) -> None:
        """Write what the front end found into blank fixes."""
        fixes.code[:], fixes.faults = self.code, self.faults.copy()

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, **{name: a[rows] for name, a in self._arrays().items()})

    def put(self, rows: Array, other: Self) -> None:
        """Overwrite these rows with another batch's."""
        for name, values in other._arrays().items():
            vars(self)[name][rows] = values

    def _arrays(self) -> dict[str, Any]:
        return {name: a for name, a in vars(self).items() if a is not None}

    @staticmethod
    def join(parts: Sequence["AnyEvidence"]) -> "AnyEvidence":
        """One batch from one or more of the same front end."""
        if len(parts) == 1:
            return parts[0]
        names = parts[0]._arrays()
        joined: dict[str, Any] = {n: np.concatenate([vars(p)[n] for p in parts]) for n in names}
        return replace(parts[0], **joined)


AnyEvidence = TypeVar("AnyEvidence", bound=Evidence)


@dataclass(kw_only=True)
class IntervalEvidence(Evidence):
    """Of a moving source, from the samples of each interval."""

    from_samples = True

    fluctuation: Array
    """(n, channels): rms of the samples about their interval's mean."""


@dataclass(kw_only=True)
class ToneEvidence(Evidence):
    """Of a vibrating source, from the samples of each window."""

    from_samples = True

    noise: Array = field()
    amplitudes: Array
    """(n, channels), complex, turned to the source's phase. Their real parts are `values`."""
    frequency: Array
    """(n,), in Hz."""
    signed: Array
    """(n,): false where the sign of `values` is arbitrary, so that the direction is an axis."""
    phase: Array
    """(n,): the tone's phase less the stated one, within a quarter turn of zero."""
    phase_margin: Array
    """(n,): how far noise can have moved `phase`. NaN where no tone was measured."""
    snr: Array
    """(n,): the tone's power over the noise, whatever its pattern."""
    other_tone: Array
    """(n,): true where nothing is at this frequency, but a source may be at another."""
    modulation: Array
    """(n, 2, channels): rms change of `values` within the window, linear and quadratic in time."""
    modulation_noise: Array
    """(n, 2): the noise variance of `modulation` over that of `values`."""
    noise_samples: Array
    """(n, k, channels): draws of the noise alone, which show how it is correlated."""
    noise_degrees_of_freedom: Array
    """(n,): how many independent draws `noise_samples` amounts to."""
    other_sources: Array
    """(n,): how many further tones of a band are sources, and were left out."""

    def annotate(self, fixes: Fixes) -> None:
        super().annotate(fixes)
        fixes.signed[:], fixes.frequency[:] = self.signed, self.frequency
        fixes.other_sources[:] = self.other_sources
