"""From the rig file's [[sensor]] tables to channels."""

import math
from collections import Counter
from typing import Any

from neuromast import limits
from neuromast.errors import NeuromastError
from neuromast.physics.rotation import rotation_matrix
from neuromast.rig.node import with_node_delays
from neuromast.rig.parts import Channel, Vector
from neuromast.rig.table import Table

MAX_METRES = 1e4
MAX_DELAY = 1.0
VELOCITY_KEYS = ("axes", "rotation", "rotation_deg")
PRESSURE_KEYS = ("reference",)
RESERVED_COLUMNS = ("time", "run", "source_x", "source_y", "source_z", "source_azimuth")


def read_channels(top: Table, noise: float | None) -> tuple[Channel, ...]:
    """All channels, ordered by sensor and then x, y, z."""
    sensors = top.values.get("sensor")
    if not isinstance(sensors, list) or not sensors:
        top.fail("sensor", "is missing; add a [[sensor]] table, in double brackets, per sensor")
    if len(sensors) > limits.MAX_SENSORS:
        top.fail("sensor", f"is given {len(sensors)} times; the limit is {limits.MAX_SENSORS}")
    channels: list[Channel] = []
    for number, values in enumerate(sensors, 1):
        channels += _sensor_channels(Table(values, top.origin, f"sensor {number}: "), noise)
    _check_distinct([channel.name for channel in channels], "name", top.origin)
    _check_distinct([channel.column for channel in channels], "columns", top.origin)
    numbers = [channel.column_number for channel in channels if channel.column_number]
    if twice := [number for number, count in Counter(numbers).items() if count > 1]:
        top.fail("sensor", f"has column {twice[0]} for two channels; correct their columns")
    if not any(channel.enabled for channel in channels):
        top.fail("sensor", "has enabled = false everywhere; enable the working sensors")
    _check_noise(top, channels)
    return with_node_delays(top, tuple(channels))


def read_position(table: Table, key: str = "position") -> Vector:
    x, y, z = (*(table.numbers(key, [2, 3], most=MAX_METRES) or (0.0, 0.0)), 0.0)[:3]
    return x, y, z


def read_rotation(table: Table) -> Vector:
    """Roll, pitch and yaw in radians. One number is a yaw."""
    if "rotation" in table and "rotation_deg" in table:
        table.fail("rotation", "and rotation_deg are both given; keep one")
    degrees = table.numbers("rotation_deg", [1, 3]) or (0.0,)
    angles = table.numbers("rotation", [1, 3]) or tuple(map(math.radians, degrees))
    if "rotation" in table and max(map(abs, angles)) > 2 * math.pi:
        table.fail("rotation", "is in radians, and this is over a full turn; use rotation_deg")
    roll, pitch, yaw = (0.0, 0.0, *angles)[-3:]
    return roll, pitch, yaw


def _sensor_channels(table: Table, default_noise: float | None) -> list[Channel]:
    table.allow(
        *("name", "kind", "position", "gain", "offset", "lag", "delay", "own_gain", "own_bias"),
        *("noise", "range", "enabled", "columns", *VELOCITY_KEYS, *PRESSURE_KEYS),
    )
    table.require("name", 'name = "s1"')
    table.require("position", "position = [x, y] in metres")
    name = table.text("name") or ""
    if not name.isprintable():
        table.fail("name", f"holds a control character, {name!r}; remove it")
    is_pressure = table.choice("kind", ("velocity", "pressure")) == "pressure"
    for key in VELOCITY_KEYS if is_pressure else PRESSURE_KEYS:
        if key in table:
            other = "velocity" if is_pressure else "pressure"
            table.fail(key, f'is for kind = "{other}"; remove it, or change the kind')
    axes = {name: (0.0, 0.0, 0.0)} if is_pressure else _velocity_axes(table, name)
    count = len(axes)

    def per_axis(key: str, default: float, **checks: Any) -> tuple[float, ...]:
        values = table.numbers(key, [1, count], **checks) or (default,)
        return values * (count // len(values))

    gains, offsets = per_axis("gain", 1.0), per_axis("offset", 0.0)
    noises = per_axis("noise", default_noise or 0.0, positive=True)
    lags, delays = per_axis("lag", 0.0), per_axis("delay", 0.0)
    own_gains, own_biases = per_axis("own_gain", 1.0, most=100), per_axis("own_bias", 0.0, most=100)
    if min(map(abs, gains)) < 1e-30:
        table.fail("gain", "must not be zero; to leave a sensor out, write enabled = false")
    if max(map(abs, lags)) > 2 * math.pi:
        table.fail("lag", "is in radians, and this is over a full turn; convert it")
    if max(map(abs, delays)) > MAX_DELAY:
        table.fail("delay", f"is in seconds, and the limit is {MAX_DELAY:g}; convert it")
    position = read_position(table)
    reference = read_position(table, "reference") if "reference" in table else None
    if reference == position:
        table.fail("reference", "is the sensor's own position; give the second port's")
    columns = _columns(table, list(axes))
    return [
        Channel(
            name=channel,
            sensor=name,
            position=position,
            axis=axis,
            column=column if isinstance(column := columns[index], str) else channel,
            column_number=column if isinstance(column, int) else None,
            gain=gains[index],
            offset=offsets[index],
            noise=noises[index] or None,
            range=_range(table),
            enabled=table.flag("enabled", True),
            kind="pressure" if is_pressure else "velocity",
            reference=reference,
            lag=lags[index],
            delay=delays[index],
            own_gain=own_gains[index],
            own_bias=own_biases[index],
        )
        for index, (channel, axis) in enumerate(axes.items())
    ]


def _velocity_axes(table: Table, name: str) -> dict[str, Vector]:
    """Each channel's name and unit axis."""
    table.require("axes", 'axes = "xy", or kind = "pressure"')
    letters = sorted((table.text("axes") or "").lower())
    if len(set(letters)) < len(letters) or not set(letters) <= set("xyz"):
        table.fail("axes", f'must be some of x, y and z, as in "xy", not {table.text("axes")!r}')
    turned = rotation_matrix(*read_rotation(table)).T.tolist()
    return {f"{name}_{letter}": tuple(turned["xyz".index(letter)]) for letter in letters}


def _check_noise(top: Table, channels: list[Channel]) -> None:
    """One kind's noise says nothing of the other's."""
    stated = {channel.kind for channel in channels if channel.noise}
    for channel in channels:
        if stated and channel.enabled and channel.kind not in stated:
            top.fail(
                "noise",
                f"is stated for {stated.pop()} sensors only; state it for {channel.sensor} too, "
                "or for none",
            )


def _range(table: Table) -> tuple[float, float]:
    if isinstance(table.values.get("range"), list):
        return table.interval("range") or (-math.inf, math.inf)
    limit = table.number("range", positive=True) or math.inf
    return -limit, limit


def read_time_column(top: Table) -> Any:
    column = top.values.get("time_column")
    if column is not None and column is not False and not _is_column(column):
        top.fail("time_column", "must be a column's name in quotes, its number from 1, or false")
    return column


def _is_column(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else type(value) is int and value >= 1


def _columns(table: Table, names: list[str]) -> list[str | int]:
    given = table.values.get("columns", names)
    columns = given if isinstance(given, list) else [given]
    if len(columns) != len(names) or not all(map(_is_column, columns)):
        table.fail(
            "columns",
            f"must list {len(names)} column names in quotes, or numbers from 1, one per axis",
        )
    return [column.strip() if isinstance(column, str) else column for column in columns]


def _check_distinct(names: list[str], key: str, origin: str) -> None:
    # Recordings are matched in any letter case, so case alone cannot tell two channels apart.
    seen = set(RESERVED_COLUMNS)
    for name in names:
        if name.casefold() in seen:
            raise NeuromastError(
                f"{origin}: the channel name {name!r} is already taken; change that sensor's {key}"
            )
        seen.add(name.casefold())
