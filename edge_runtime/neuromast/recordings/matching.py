"""Find a schema's required columns in a file: by name, by number, or by order."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.recordings import timing
from neuromast.recordings.columns import MAX_NAME, Columns, listed
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

RAMP_TOLERANCE = 0.25
_UNIT = re.compile(r"\s*[(\[][^\d()\[\]]*[)\]]$")


class ColumnsNotFound(NeuromastError):
    """A table lacks what the schema requires. Another table of the same file may have it."""


def match_required(columns: Columns, schema: Schema, file: Path) -> dict[str, int]:
    """The place of each required role, and of any unnamed column that is a `time` or a `count`."""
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
            if place not in roles.values() and (kind := _counts(columns, place, rig)):
                roles[kind] = place
        return roles
    if numbers or (any(found.values()) and not columns.unnamed):
        raise _no_channel(columns, schema, file, [r for r in found if r not in numbers])
    if columns.unnamed:
        return _by_order(columns, rig, file)
    if {c.column for c in rig.channels} == set(rig.channel_names) and (
        places := _series(columns, rig)
    ):
        return _in_rig_order(places, rig)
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
    clocks = timing.time_columns(columns, ()) + timing.counter_columns(columns, ())
    places, roles = [place for place in columns.unnamed if place not in clocks], {}
    if isinstance(rig.time_column, int) and 0 < rig.time_column <= len(columns.in_order):
        places = [place for place in places if place != columns.in_order[rig.time_column - 1]]
    while len(places) > 1 and (kind := _counts(columns, places[0], rig)):
        roles[kind] = places.pop(0)
    if len(places) in channel_counts(rig):
        return _in_rig_order(places, rig) | roles
    first = columns.in_order.index(places[0]) + 1 if places else 1
    aside = f" after its first {first - 1}" * (first > 1)
    raise ColumnsNotFound(
        f"{file}: has {len(places)} unnamed columns{aside}, and {rig.origin} has "
        f"{rig.enabled.sum()} channels. Give each sensor its column numbers, counted from 1, as "
        f"in {_example(rig, range(first, first + 3))}"
    )


def _in_rig_order(places: Sequence[int], rig: Rig) -> dict[str, int]:
    channels = [c for c in rig.channels if c.enabled or len(places) == len(rig.channels)]
    found = {c.name: place for c, place in zip(channels, places, strict=True)}
    # A channel whose column is another channel's name was swapped with it.
    return {c.name: found.get(c.column, found[c.name]) for c in channels if c.enabled}


def _counts(columns: Columns, place: int, rig: Rig) -> str | None:
    """Whether a column tells the "time" at the rig's rate, or is a "count". No sensor does."""
    if not np.isfinite(values := columns.preview(place)).all():
        return None
    steps, step = np.diff(values), timing.usual_step(values)
    if len(steps) < 8 or not step > 0 or (steps < 0).sum() > 1:
        return None
    samples = step * rig.sample_rate * timing.UNITS[timing.likely_unit(step, rig.sample_rate)]
    steady = abs(step * len(steps) / steps[steps > 0].sum() - 1) < 2 * RAMP_TOLERANCE
    if steady and abs(samples - 1) < RAMP_TOLERANCE:
        return "time"
    return "count" if timing.counts_samples(values) else None


def _series(columns: Columns, rig: Rig) -> list[int]:
    """The one set of columns whose names only count, as ai0 to ai7 do, that fits the rig."""
    stems: dict[str, list[tuple[int, int]]] = {}
    for place in columns.in_order:
        name = _UNIT.sub("", columns.names[place][:MAX_NAME].strip().casefold())
        if name:
            stem, number = re.sub(r"[\s_-]*\d+(?!.*\d)", "", name), re.findall(r"\d+", name)
            stems.setdefault(stem, []).append((int(number[-1]) if number else -1, place))
    rising = (pairs for pairs in stems.values() if sorted(dict(pairs).items()) == pairs)
    fitting = [pairs for pairs in rising if len(pairs) in channel_counts(rig) - {1}]
    return [place for _, place in fitting[0]] if len(fitting) == 1 else []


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
