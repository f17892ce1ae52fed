"""Write values as C. Nothing from a rig reaches the text except as a number or a string."""

import textwrap
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

BANNER = "/* Written by `neuromast export`. To change it, change the rig and export again. */\n"
TYPES = {
    "float32": "float",
    "int8": "int8_t",
    "uint8": "uint8_t",
    "uint16": "uint16_t",
    "uint32": "uint32_t",
}
_PLAIN = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+. ")


def real(value: float | np.floating) -> str:
    """The shortest literal that gives this float32 back."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if np.isnan(single):
        return "NM_NAN"
    if np.isinf(single):
        return "NM_INFINITY" if single > 0 else "-NM_INFINITY"
    return str(single) + "f"


def string(text: str) -> str:
    """A literal in which all but plain characters are octal, so no quote or trigraph survives."""
    return '"' + "".join(chr(b) if b in _PLAIN else f"\\{b:03o}" for b in text.encode()) + '"'


def braces(items: Iterable[str]) -> str:
    return "{" + ", ".join(items) + "}"


def initialiser(values: ArrayLike) -> str:
    array = np.asarray(values)
    if array.ndim > 1:
        return braces(map(initialiser, array))
    return braces(map(real, array) if array.dtype.kind == "f" else map(str, array.tolist()))


class GeneratedC:
    """Generated text: the rig's part of neuromast.h, and nm_tables.h with its .c files."""

    def __init__(self) -> None:
        self.public: list[str] = []
        self.private: list[str] = []
        self.files: dict[str, list[str]] = {}
        self.begin("nm_tables.c")

    def begin(self, file: str) -> None:
        """Put the definitions that follow in this file."""
        self._definitions = self.files.setdefault(file, [])

    def define(self, public: bool = False, **values: float | str) -> None:
        """Macros NM_NAME. Text is taken as C."""
        for name, value in values.items():
            if isinstance(value, float | np.floating):
                value = real(value)
            elif not isinstance(value, str):
                value = str(int(value))
            text = f"({value})" if value.startswith("-") else value
            (self.public if public else self.private).append(f"#define NM_{name.upper()} {text}")

    def constant(self, declaration: str, value: str, declare: bool = True) -> None:
        if declare:
            self.private.append(f"extern {declaration};")
        lines = textwrap.wrap(
            f"{declaration} = {value};", 100, subsequent_indent="    ", break_on_hyphens=False
        )
        self._definitions.append("\n".join(lines))

    def strings(self, declaration: str, texts: Iterable[str]) -> None:
        """Declared elsewhere. These are never wrapped, as a line break would end a literal."""
        lines = "".join(f"    {string(text)},\n" for text in texts)
        self._definitions.append(f"{declaration} = {{\n{lines}}};")

    def array(self, name: str, values: ArrayLike, dtype: str = "float32", scope: str = "") -> str:
        """Define nm_NAME, and return that name. `scope` is `static`, `public` or empty."""
        with np.errstate(over="ignore"):
            array = np.asarray(values).astype(dtype)
        sizes = "".join(f"[{size}]" for size in array.shape)
        declaration = f"{'static ' * (scope == 'static')}const {TYPES[dtype]} nm_{name}{sizes}"
        self.constant(declaration, initialiser(array), declare=not scope)
        return f"nm_{name}"
