"""Fixes: what every method returns, and what every output writes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from neuromast.arrays import Array


class Reason(IntEnum):
    """Why a fix is invalid. The numbers travel on the wire, so they never change."""

    OK = 0
    NO_DATA = 1
    GAP = 2
    TOO_FEW_CHANNELS = 3
    NO_SOURCE = 4
    FREQUENCY = 5
    PHASE = 6
    OUTSIDE_REGION = 7
    MISFIT = 8
    STRENGTH = 9
    AMBIGUOUS = 10
    IMPRECISE = 11
    UNFAMILIAR = 12
    WARMING_UP = 13
    WRONG_RIG = 14
    NO_TONE = 15
    UNSTEADY = 16
    ONE_SENSOR = 17
    NO_METHOD = 18


REASON_TEXT: dict[Reason, str | None] = {
    Reason.OK: None,
    Reason.NO_DATA: "no_data: no samples are arriving",
    Reason.GAP: "gap: samples are missing",
    Reason.TOO_FEW_CHANNELS: "too_few_channels: too few channels work to fix a position",
    Reason.NO_SOURCE: "no_source: nothing stands out from the noise",
    Reason.FREQUENCY: "frequency: the data contradict source.frequency",
    Reason.PHASE: "phase: the data contradict source.phase",
    Reason.OUTSIDE_REGION: "outside_region: the best fit lies outside the region",
    Reason.MISFIT: "misfit: no single dipole in the region fits the data",
    Reason.STRENGTH: "strength: the data contradict source.radius and source.amplitude",
    Reason.AMBIGUOUS: "ambiguous: another position fits about as well",
    Reason.IMPRECISE: "imprecise: the signal is too weak to pin the position down",
    Reason.UNFAMILIAR: "unfamiliar: the input is unlike the network's training data",
    Reason.WARMING_UP: "warming_up: the method needs more samples",
    Reason.WRONG_RIG: "wrong_rig: the stream does not match this rig",
    Reason.NO_TONE: "no_source: nothing stands out from the noise at source.frequency",
    Reason.UNSTEADY: "unsteady: the source moved too far within one window; shorten source.window",
    Reason.ONE_SENSOR: "one_sensor: only one sensor feels the source, as if it were faulty",
    Reason.NO_METHOD: "no_method: no source is looked for, and only the own velocity is measured",
}
_TEXTS = np.array([REASON_TEXT[reason] for reason in Reason], dtype=object)


class Fault(IntEnum):
    """Why a channel was left out of a fix. Channels that the rig disables are not faults."""

    NONE = 0
    MISSING = 1
    FLAT = 2
    CLIPPED = 3
    NOISY = 4
    SILENT = 5


_ARRAYS = (
    *("time", "position", "azimuth", "covariance", "code"),
    *("strength", "frequency", "snr", "signed", "source", "other_sources"),
    *("own_velocity", "own_covariance", "faults"),
)


@dataclass
class Fixes:
    """A batch of n fixes. The arrays hold the best estimate even where `valid` is false.

    An index, a slice or a mask selects fixes, and `records` gives them as dictionaries.

    Example:
        >>> samples = np.loadtxt("trial.csv", delimiter=",", skiprows=1, usecols=range(2, 18))
        >>> fixes = Locator("dipole.toml").locate(samples)
        >>> fixes[fixes.valid].covariance.shape
        (3, 3, 3)
        >>> record = next(fixes.records())
        >>> round(record["x"], 2), round(record["azimuth"], 1), record["signed"]
        (0.1, 1.0, True)
    """

    method: str
    channel_names: Sequence[str]
    time: Array
    """Seconds from the first sample to the last one behind the fix, (n,)."""
    position: Array
    """Metres in the array's frame, (n, 3)."""
    azimuth: Array
    """Direction of motion from the x axis, in [0, 2π), or [0, π) where it is only an axis."""
    covariance: Array
    """Of the position, in m², (n, 3, 3)."""
    code: Array
    """A Reason per fix, uint8."""
    strength: Array
    """Dipole moment a³|w|/2, in m⁴/s."""
    frequency: Array
    """Of a vibrating source, in Hz."""
    snr: Array
    """The fitted signal over the noise, in dB."""
    signed: Array
    """True where `azimuth` is a direction, and false where it is an axis."""
    faults: Array
    """A Fault per fix and channel, uint8, (n, channels)."""
    source: Array
    """Each fix's slot, from 0."""
    other_sources: Array
    """How many more sources were found than there are slots."""
    own_velocity: Array
    """Of the sensors' mean position through the water, in m/s in the array's frame, (n, 3).

    It does not depend on `valid`, and is NaN where the rig cannot tell. A direction that no sensor
    feels is 0, with a deviation of 3 m/s.
    """
    own_covariance: Array
    """Of `own_velocity`, in m²/s², (n, 3, 3)."""
    slots: int = 1
    """The fixes that each interval gives, in a row."""
    position_age: float = 0.0
    """Seconds by which the moment that a position describes precedes `time`."""

    @classmethod
    def blank(
        cls, method: str, channel_names: Sequence[str], time: Array, reason: Reason = Reason.OK
    ) -> "Fixes":
        """Fixes with no estimate yet: NaN throughout."""
        count = len(time)
        values, code = np.empty((28, count)), np.empty(count, np.uint8)
        counts = np.zeros((2, count), np.uint8)
        values.fill(np.nan)
        code.fill(int(reason))
        return cls(
            method,
            channel_names,
            time,
            position=values[:3].T,
            azimuth=values[3],
            covariance=values[4:13].reshape(3, 3, count).transpose(2, 0, 1),
            code=code,
            strength=values[13],
            frequency=values[14],
            snr=values[15],
            signed=np.zeros(count, bool),
            faults=np.zeros((count, len(channel_names)), np.uint8),
            source=counts[0],
            other_sources=counts[1],
            own_velocity=values[16:19].T,
            own_covariance=values[19:].reshape(3, 3, count).transpose(2, 0, 1),
        )

    @classmethod
    def join(cls, parts: Sequence["Fixes"]) -> "Fixes":
        """One batch from one or more."""
        if len(parts) == 1:
            return parts[0]
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS
        }
        return replace(parts[0], **joined)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: int | slice | Array) -> "Fixes":
        index = [rows] if isinstance(rows, int | np.integer) else rows
        return replace(self, **{name: getattr(self, name)[index] for name in _ARRAYS})

    def put(self, rows: Array, other: "Fixes") -> None:
        """Overwrite these rows with another batch's."""
        for name in _ARRAYS:
            getattr(self, name)[rows] = getattr(other, name)

    @property
    def valid(self) -> Array:
        """Which fixes passed every check, (n,)."""
        return self.code == 0

    @property
    def position_time(self) -> Array:
        """The moment that each position describes, such as the middle of its window."""
        return self.time - self.position_age

    @property
    def reason(self) -> Array:
        """Why each fix is invalid, as text that starts with a keyword; None where it is valid."""
        return _TEXTS[self.code]

    def records(self) -> Iterator[dict[str, Any]]:
        """One dictionary per fix, ready for JSON. An invalid fix shows no source."""
        faulty = np.count_nonzero(self.faults, axis=1).tolist()
        rows = zip(*(getattr(self, name).tolist() for name in _ARRAYS[:-1]), strict=True)
        for row, (*values, own, own_covariance) in enumerate(rows):
            time, xyz, azimuth, covariance, code, strength, hertz, snr, signed, slot, more = values
            valid = code == 0
            x, y, z = xyz if valid else (None, None, None)
            record = {
                "time": time,
                "valid": valid,
                "reason": _TEXTS[code],
                "method": self.method,
                "x": x,
                "y": y,
                "z": z,
                "azimuth": _finite(azimuth) if valid else None,
                "signed": signed,
                "covariance": covariance if valid else None,
                "strength": _finite(strength) if valid else None,
                "frequency": _finite(hertz),
                "snr": _finite(snr),
                "left_out": self.left_out(row) if faulty[row] else {},
                "position_time": time - self.position_age if valid else None,
                "own_velocity": own if math.isfinite(own[0]) else None,
                "own_covariance": own_covariance if math.isfinite(own[0]) else None,
            }
            if self.slots > 1:
                record["source"] = slot
            if more:
                record["other_sources"] = more
            yield record

    def left_out(self, row: int) -> dict[str, str]:
        """The channels that one fix did without, each with its fault."""
        faults = zip(self.channel_names, self.faults[row].tolist(), strict=True)
        return {name: Fault(fault).name.lower() for name, fault in faults if fault}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
