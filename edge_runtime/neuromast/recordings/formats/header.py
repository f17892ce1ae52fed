"""Find the header of a text table, below any title, and its separator with it."""

from typing import NamedTuple

from neuromast.recordings.columns import Names
from neuromast.recordings.formats import cells
from neuromast.rig import Rig

SEPARATORS = (",", ";", "\t", "|", " ")


class Header(NamedTuple):
    line: int
    """Counted from 1."""
    separator: str
    names: list[str]


def find_header(lines: list[str], rig: Rig) -> Header:
    """The line that names the most channels. Failing that, the one that looks most like names."""
    best, best_rank, wanted = Header(0, ",", []), (-1, 0), rig.enabled.sum()
    for number, line in enumerate(lines, 1):
        for separator in SEPARATORS:
            names = cells.split(line.lstrip("#% "), separator)
            if best_rank[0] == wanted <= sum(not cells.is_word(name) for name in names if name):
                return best
            found = Names(names).count_channels(rig)
            # A title may list the channels too, so the last such line above the numbers wins.
            tie = number if found == wanted else len(names) * (separator != " ")
            if (found, tie) > best_rank:
                best, best_rank = Header(number, separator, names), (found, tie)
    return best
