"""ROS bags of other nodes. A column is a topic and a field, such as `/line/data[0]`."""

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.recordings.columns import BLOCK_VALUES, Columns, natural_order
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.grid import Readings
from neuromast.recordings.layout import Layout
from neuromast.recordings.schema import Schema

MAX_ARRAY = 4096
"""A longer array is an image or a scan."""


def value_at(message: Any, field: str) -> float:
    """A field such as `vector/x` or `data[3]`. NaN if the array is too short."""
    try:
        for step in re.findall(r"\w+", field):
            message = message[int(step)] if step.isdecimal() else getattr(message, step)
    except IndexError:
        return np.nan
    return float(message)


def stamp_of(message: Any, received: float) -> float:
    """Seconds by the message's header, where its sender filled one in."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return (stamp.sec + stamp.nanosec * 1e-9 if stamp else 0) or received


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Readings]:
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    # Bags from before ROS 2 Iron do not carry their messages' definitions.
    standard = get_typestore(Stores.LATEST)
    with reading_as(file, "a ROS bag"), AnyReader([file], default_typestore=standard) as bag:
        offered: dict[str, list[str]] = {}
        for link in sorted(bag.connections, key=lambda link: natural_order(link.topic)):
            known = link.msgtype in bag.typestore.fielddefs
            for _, _, data in islice(bag.messages([link]), known):
                offered[link.topic] = list(_fields(bag.deserialize(data, link.msgtype)))
        columns = [(topic, field) for topic, own in offered.items() for field in own]
        names = [f"{topic}/{field}" for topic, field in columns]
        # The stamps are the messages' own, so the table has no time column to look for.
        untimed = replace(schema, rig=replace(schema.rig, time_column=False))
        layout = Layout(Columns(names), untimed, file)
        wanted: dict[str, list[tuple[int, str]]] = {}
        for role, place in enumerate(layout.places[: layout.required]):
            wanted.setdefault(columns[place][0], []).append((role, columns[place][1]))
        links = [link for link in bag.connections if link.topic in wanted]
        messages, done, channels = bag.messages(links), 0, np.flatnonzero(schema.rig.enabled)
        while block := list(islice(messages, BLOCK_VALUES // 8 // layout.required + 1)):
            table = np.full((len(block), len(layout.places)), np.nan)
            time, stream = np.empty(len(block)), np.empty(len(block), int)
            for row, (link, received, data) in enumerate(block):
                message, own = bag.deserialize(data, link.msgtype), wanted[link.topic]
                time[row], stream[row] = stamp_of(message, received * 1e-9), channels[own[0][0]]
                for role, field in own:
                    table[row, role] = value_at(message, field)
            apart = len(wanted) > 1
            timed = apart or schema.rig.time_column is not False
            samples = layout.split(table).samples
            yield Readings(samples, time if timed else None, stream=stream if apart else None)
            done += len(block)
            progress(done / sum(link.msgcount for link in links))


def _fields(value: Any, path: str = "") -> Iterator[str]:
    if is_dataclass(value):
        for name in (f.name for f in fields(value) if f.name not in ("header", "layout")):
            if name.islower() and "variance" not in name:
                yield from _fields(getattr(value, name), f"{path}/{name}".lstrip("/"))
    elif isinstance(value, np.ndarray | list) and len(value) <= MAX_ARRAY:
        for number, item in enumerate(value):
            yield from _fields(item, f"{path}[{number}]")
    elif isinstance(value, int | float | np.number):
        yield path
