"""What a table must hold: a rig's channels, or the columns of a truth sheet."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from neuromast.recordings.columns import Names
from neuromast.recordings.run import TRUTH_COLUMNS, TRUTH_UNITS
from neuromast.rig import Rig

FILE_NAMES = ("file", "filename", "file_name", "recording", "path")


@dataclass
class Schema:
    """Each role comes with the names that its column may have. One schema serves one file."""

    rig: Rig
    required: Mapping[str, tuple[str, ...]]
    optional: dict[str, tuple[str, ...]]
    sampled: bool
    """Whether the rows are samples at the rig's rate, and the required roles its channels."""
    labels: dict[str, dict[str, int]] = field(default_factory=dict)
    """For the roles that held text, the number that stands for each text."""

    @classmethod
    def recording(cls, rig: Rig) -> "Schema":
        channels = {c.name: (c.column, c.name) for c in rig.channels if c.enabled}
        truth = {role: _with_units(role, role) for role in TRUTH_UNITS}
        return cls(rig, channels, {"run": ("run",), **truth}, sampled=True)

    @classmethod
    def sheet(cls, rig: Rig, *needs: str) -> "Schema":
        """It needs a position, unless `needs` names other columns."""
        truth = {r: _with_units(r, r, r.removeprefix("source_")) for r in TRUTH_UNITS}
        needed = {role: truth.pop(role) for role in needs or TRUTH_COLUMNS[: rig.dimensions]}
        return cls(rig, {"file": FILE_NAMES, **needed}, {"run": ("run",), **truth}, sampled=False)

    def count(self, names: Sequence[str]) -> int:
        """How many of the required roles these names fill."""
        lookup = Names(names)
        return sum(bool(lookup.find(*wanted)) for wanted in self.required.values())

    def holds_text(self, role: str) -> bool:
        """Whether even a cell such as 007 is a name."""
        return role == "file" and not self.sampled

    def label(self, role: str, text: str) -> float:
        """The number that stands for this text, in order of appearance. NaN for an empty one."""
        known = self.labels.setdefault(role, {})
        return known.setdefault(text.strip(), len(known)) if text.strip() else float("nan")

    @cached_property
    def hint(self) -> re.Pattern[str]:
        """Matches every line, in lower case, that could name a required column."""
        names = (name.casefold() for wanted in self.required.values() for name in wanted)
        words = {max(re.split(r"[\W_]", name), key=len) for name in names}
        return re.compile("|".join(map(re.escape, sorted(words))))


def _with_units(role: str, *names: str) -> tuple[str, ...]:
    return tuple(
        name + suffix for name in names for suffix in ("", *(f"_{u}" for u in TRUTH_UNITS[role]))
    )
