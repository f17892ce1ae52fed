"""Find a schema's required columns in a file: by name, by number, or by order."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.recordings import timing
from neuromast.recordings.columns import Columns, listed, split_unit
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

RAMP_TOLERANCE = 0.25
_NUMBERED = re.compile(r"(.*?)[\s_-]*(\d{0,6})")


class ColumnsNotFound(NeuromastError):
    """A table lacks what the schema requires. Another table of the same file may have it."""


def match_required(columns: Columns, schema: Schema, file: Path) -> dict[str, int]:
    """The place of each required role, and of `time` where an unnamed column plainly is that."""
    rig = schema.rig
    found = {role: columns.lookup.find(*names) for role, names in schema.required.items()}
    if all(found.values()):
        return {role: only(role, places, columns, file) for role, places in found.items()}
    if not schema.sampled:
        missing = [role for role, places in found.items() if not places]
        raise ColumnsNotFound(
            f"{file}: has no column {listed(missing)}; its columns are {_offered(columns)}. A "
            f"truth sheet has a header with {', '.join(schema.required)}"
        )
    order = columns.in_order
    numbers = {c.name: c.column_number for c in rig.channels if c.enabled and c.column_number}
    if numbers and all(found[role] or role in numbers for role in found):
        if max(numbers.values()) > len(order):
            raise ColumnsNotFound(
                f"{file}: has {len(order)} columns, but {rig.origin} asks for column "
                f"{max(numbers.values())}; correct that sensor's columns"
            )
        found |= {role: [order[number - 1]] for role, number in numbers.items()}
        roles = {role: only(role, places, columns, file) for role, places in found.items()}
        for place in columns.unnamed[:1]:
            if place not in roles.values() and _counts(columns, place, rig) == "time":
                roles["time"] = place
        return roles
    if numbers or (any(found.values()) and not columns.unnamed):
        raise _no_channel(columns, schema, file, [r for r in found if r not in numbers])
    if columns.unnamed:
        return _by_order(columns, rig, file)
    if all(channel.column == channel.name for channel in rig.channels):
        fitting = [places for places in _series(columns) if len(places) in channel_counts(rig)]
        if len(fitting) == 1:
            return _in_rig_order(fitting[0], rig)
    raise _no_channel(columns, schema, file, list(found))


def channel_counts(rig: Rig) -> set[int]:
    """A file may hold the disabled channels or leave them out."""
    return {len(rig.channels), int(rig.enabled.sum())}


def only(role: str, places: Sequence[int], columns: Columns, file: Path) -> int:
    if len(places) > 1:
        names = listed([columns.names[place] for place in places])
        raise NeuromastError(
            f"{file}: the columns {names} could each be {role}; rename all but one"
        )
    return places[0]


def _by_order(columns: Columns, rig: Rig, file: Path) -> dict[str, int]:
    places, roles = list(columns.unnamed), {}
    if isinstance(rig.time_column, int) and 0 < rig.time_column <= len(columns.in_order):
        places = [place for place in places if place != columns.in_order[rig.time_column - 1]]
    while len(places) > 1 and (kind := _counts(columns, places[0], rig)):
        roles[kind] = places.pop(0)
    if len(places) in channel_counts(rig):
        return _in_rig_order(places, rig) | {r: p for r, p in roles.items() if r == "time"}
    first = columns.in_order.index(places[0]) + 1 if places else 1
    aside = f" after its first {first - 1}" * (first > 1)
    raise ColumnsNotFound(
        f"{file}: has {len(places)} unnamed columns{aside}, and {rig.origin} has "
        f"{rig.enabled.sum()} channels. Give each sensor its column numbers, counted from 1, as "
        f"in {_example(rig, range(first, first + 3))}"
    )


def _in_rig_order(places: Sequence[int], rig: Rig) -> dict[str, int]:
    channels = [c for c in rig.channels if c.enabled or len(places) == len(rig.channels)]
    return {c.name: place for c, place in zip(channels, places, strict=True) if c.enabled}


def _counts(columns: Columns, place: int, rig: Rig) -> str | None:
    """Whether a column steadily counts "time" at the rig's rate, or "rows". No sensor does."""
    if not np.isfinite(values := columns.preview(place)).all():
        return None
    steps, step = np.diff(values), timing.usual_step(values)
    if len(steps) < 8 or not (steps >= 0).all() or not step > 0:
        return None
    samples = step * rig.sample_rate * timing.UNITS[timing.likely_unit(step, rig.sample_rate)]
    steady = abs(step * len(steps) / np.ptp(values) - 1) < 2 * RAMP_TOLERANCE
    if steady and abs(samples - 1) < RAMP_TOLERANCE:
        return "time"
    return "rows" if (steps == 1).all() else None


def _series(columns: Columns) -> list[list[int]]:
    """Columns whose names only number them, such as ai0 to ai7, each set in the file's order."""
    stems: dict[str, list[tuple[int, int]]] = {}
    for place in columns.in_order:
        name = split_unit(columns.names[place])[0].casefold()
        if name and (match := _NUMBERED.fullmatch(name)):
            stems.setdefault(match[1], []).append((int(match[2] or -1), place))
    rising = (pairs for pairs in stems.values() if sorted(dict(pairs).items()) == pairs)
    return [[place for _, place in pairs] for pairs in rising if len(pairs) > 1]


def _no_channel(columns: Columns, schema: Schema, file: Path, roles: list[str]) -> ColumnsNotFound:
    wanted = [schema.required[role] for role in roles]
    missing = [names[0] for names in wanted if not columns.lookup.find(*names)]
    return ColumnsNotFound(
        f"{file}: has no column for the channel {listed(missing)}; its columns are "
        f"{_offered(columns)}. In {schema.rig.origin}, give that sensor the logger's names or "
        f"numbers, as in {_example(schema.rig, range(2, 5))}, or enabled = false"
    )


def _offered(columns: Columns) -> str:
    return listed(columns.names) if any(columns.names) else "unnamed" if columns.names else "none"


def _example(rig: Rig, numbers: Sequence[int]) -> str:
    axes = sum(channel.sensor == rig.channels[0].sensor for channel in rig.channels)
    return f"columns = {list(numbers[:axes])}"
