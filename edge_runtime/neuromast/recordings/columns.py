"""The columns that a file offers, and how their names are looked up."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from neuromast.arrays import Array

BLOCK_VALUES = 2**19
"""About how many cells are read at a time."""
PREVIEW_ROWS = 200
MAX_NAME = 200
_JOINERS = str.maketrans(" -./", "____")
_WITH_UNIT = re.compile(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]")


class Names:
    """Column names, looked up in any letter case.

    `S1 X (mm/s)` and `s1.x` will do for `s1_x`. Failing those, so will `log.s1_x`.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        self._nested: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            key = name.strip().strip("\"'").casefold()
            self._exact.setdefault(key, []).append(place)
            key = split_unit(key)[0]
            self._loose.setdefault(key.translate(_JOINERS), []).append(place)
            while key := key.partition(".")[2]:
                self._nested.setdefault(key.translate(_JOINERS), []).append(place)

    def find(self, *wanted: str) -> list[int]:
        """The places of the first of these names that is present."""
        keys = [(name.casefold(), name.casefold().translate(_JOINERS)) for name in wanted]
        for exact, loose in keys:
            if places := self._exact.get(exact) or self._loose.get(loose):
                return places
        return next((self._nested[loose] for _, loose in keys if loose in self._nested), [])


@dataclass
class Columns:
    """What a format's reader knows of a table before it reads the rows."""

    names: list[str]
    preview: Callable[[int], Array] = lambda place: np.empty(0)
    """The first values of a column, with NaN for an empty cell and infinity for a word."""
    numbered: Sequence[int] | None = None
    """The places that a rig's column numbers count, from 1. None means all."""
    unnamed: Sequence[int] = ()
    """The places of columns that have only their order to go by."""
    units: dict[int, str] = field(default_factory=dict)
    """Units that the file states apart from the names."""

    @cached_property
    def lookup(self) -> Names:
        return Names(self.names)

    def title(self, place: int) -> str:
        """A column as a message names it."""
        name = self.names[place].strip()
        return repr(name[:60]) if name else f"column {place + 1}"

    @property
    def in_order(self) -> Sequence[int]:
        return range(len(self.names)) if self.numbered is None else self.numbered


def split_unit(name: str) -> tuple[str, str]:
    """`time (ms)` as its name and its unit, which may be empty."""
    name = name.strip()[:MAX_NAME]
    match = _WITH_UNIT.fullmatch(name)
    return (match[1], match[2].strip()) if match else (name, "")


def natural_order(name: str) -> str:
    """A key that sorts ch2 before ch10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def listed(names: Sequence[str], most: int = 24) -> str:
    shown = ", ".join(
        repr(name if len(name) <= 60 else f"...{name[-57:]}") for name in names[:most]
    )
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
