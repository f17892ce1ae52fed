"""Redraw a block of coloured lines in place. A terminal library would add 14 MB to the install."""

import os
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple, TextIO

USUAL_SIZE = (80, 24)


class Style(IntEnum):
    PLAIN = 0
    DIM = 2
    RED = 31
    GREEN = 32
    YELLOW = 33


class Span(NamedTuple):
    text: str
    style: Style = Style.PLAIN


Line = list[Span]


class Screen:
    def __init__(self, terminal: TextIO) -> None:
        self._terminal, self._drawn = terminal, 0

    def size(self) -> tuple[int, int]:
        """Columns and rows to draw in. The last of each stays free, so that nothing scrolls."""
        columns = rows = 0
        with suppress(OSError, ValueError):
            columns, rows = os.get_terminal_size(self._terminal.fileno())
        return max(1, (columns or USUAL_SIZE[0]) - 1), max(1, (rows or USUAL_SIZE[1]) - 1)

    def show(self, lines: list[Line]) -> None:
        width, height = self.size()
        back = f"\x1b[{self._drawn}F" if self._drawn else ""
        shown = [_coloured(line, width) + "\x1b[K\n" for line in lines[:height]]
        self._drawn = len(shown)
        with suppress(OSError):
            self._terminal.write(back + "".join(shown) + "\x1b[J")
            self._terminal.flush()


def _coloured(line: Line, width: int) -> str:
    parts = []
    for text, style in line:
        # Messages can quote what came over the wire, which must not steer the terminal.
        visible = "".join(letter if letter.isprintable() else " " for letter in text[:width])
        parts.append(f"\x1b[{style:d}m{visible}\x1b[0m")
        width -= len(visible)
    return "".join(parts)
