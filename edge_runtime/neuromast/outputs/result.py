"""What the pipeline hands to the outputs."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from neuromast.arrays import Array
from neuromast.fixes import Fixes
from neuromast.recordings.pieces import Outage, Piece


@dataclass
class Result:
    """The fixes, often none, that one piece or outage led to."""

    event: Piece | Outage
    fixes: Fixes
    run: int | float
    unix_origin: float
    """What the system clock, as it is set now, read at the stream's time 0."""

    @property
    def position_age(self) -> float:
        return self.fixes.position_age

    @property
    def has_samples(self) -> bool:
        return isinstance(self.event, Piece)

    @property
    def size(self) -> int:
        """Roughly the bytes that it holds."""
        samples = self.event.samples.nbytes if isinstance(self.event, Piece) else 0
        return samples + 512 + 2048 * len(self.fixes)

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        records = list(self.fixes.records()) if len(self.fixes) else []
        for record in records:
            record["run"] = self.run
            if isinstance(self.event, Outage) and self.event.detail:
                record["reason"] += f" ({self.event.detail})"
        return records

    @property
    def latest(self) -> list[dict[str, Any]]:
        """The records of the last fix interval, one per slot."""
        return self.records[-self.fixes.slots :]

    @cached_property
    def lines(self) -> list[str]:
        """A line of JSON per fix, with its line end."""
        return [json.dumps(record) + "\n" for record in self.records]


@dataclass
class Replayed:
    """A result from a recording, with each fix beside its truth."""

    result: Result
    sources: Array
    """x, y, z and azimuth of each source at the time that each fix describes, (n, sources, 4).

    NaN where unknown.
    """
    match: Array
    """The source that each fix stands for, or -1, (n,)."""
    truth: Array
    """That source's row, (n, 4)."""
    error: Array
    """Of each estimate, valid or not, in metres, (n,). NaN where it or the truth is absent."""
