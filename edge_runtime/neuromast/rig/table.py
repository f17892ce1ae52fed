"""Typed access to one TOML table, with errors that name the file, the key and the remedy."""

import difflib
import math
from collections.abc import Collection
from typing import Any, NoReturn

from neuromast.errors import NeuromastError


class Table:
    """Keys are matched in any letter case. Getters return None for an absent key."""

    def __init__(self, values: Any, origin: str, prefix: str = "") -> None:
        self.origin, self.prefix = origin, prefix
        if not isinstance(values, dict):
            name = prefix.rstrip(".: ")
            raise NeuromastError(f"{origin}: {name} must be a table of keys, not {values!r}")
        self.values = {key.lower(): value for key, value in values.items()}
        if len(self.values) < len(values):
            spelled = [key.lower() for key in values]
            self.fail(max(spelled, key=spelled.count), "is given twice; keep one")

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def fail(self, key: str, problem: str) -> NoReturn:
        raise NeuromastError(f"{self.origin}: {self.prefix}{key} {problem}")

    def allow(self, *keys: str) -> None:
        """Refuse other keys: a misspelt one would otherwise be silently ignored."""
        for key in self.values:
            if key not in keys:
                close = difflib.get_close_matches(key, keys, n=1)
                remedy = f"did you mean {close[0]}?" if close else f"use {', '.join(keys)}"
                self.fail(key, f"is not a known key here; {remedy}")

    def require(self, key: str, example: str) -> None:
        if key not in self:
            self.fail(key, f"is missing; add {example}")

    def number(self, key: str, *, positive: bool = False, most: float = 1e30) -> float | None:
        if key not in self:
            return None
        return self._checked(key, self.values[key], positive, most)

    def numbers(
        self, key: str, lengths: Collection[int], *, positive: bool = False, most: float = 1e30
    ) -> tuple[float, ...] | None:
        """A list of one of these lengths. A bare number counts as a list of one."""
        if key not in self:
            return None
        value = self.values[key]
        items = value if isinstance(value, list) else [value]
        if len(items) not in lengths:
            counts = " or ".join(map(str, sorted(set(lengths))))
            self.fail(key, f"must hold {counts} numbers, not {value!r}")
        return tuple(self._checked(key, item, positive, most) for item in items)

    def interval(self, key: str, most: float = 1e30) -> tuple[float, float] | None:
        pair = self.numbers(key, [2], most=most)
        if pair is None:
            return None
        if pair[0] >= pair[1]:
            self.fail(key, f"must be [low, high] with low below high, not {list(pair)}")
        return pair[0], pair[1]

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not (isinstance(value, str) and value.strip()):
            self.fail(key, f"must be text in quotes, not {value!r}")
        return value and value.strip()

    def choice(self, key: str, options: Collection[str]) -> str | None:
        value = self.text(key)
        if value is not None and value.lower() not in options:
            self.fail(key, f"must be {' or '.join(map(repr, options))}, not {value!r}")
        return value and value.lower()

    def flag(self, key: str, default: bool) -> bool:
        value = self.values.get(key, default)
        if not isinstance(value, bool):
            self.fail(key, f"must be true or false, not {value!r}")
        return value

    def _checked(self, key: str, value: Any, positive: bool, most: float) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float):
            self.fail(key, f"must be a number without quotes or unit, not {value!r}")
        if abs(value) > most or math.isnan(value):
            self.fail(key, f"is {value}; the limit is {most:g}")
        if positive and value < 1e-30:
            self.fail(key, f"must be above zero, not {value}")
        return float(value)
