"""From the rig file's [[sensor]] tables to channels."""

import math

from neuromast import limits
from neuromast.errors import NeuromastError
from neuromast.physics.rotation import rotation_matrix
from neuromast.rig.model import Channel, Vector
from neuromast.rig.table import Table

MAX_METRES = 1e4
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
    if not any(channel.enabled for channel in channels):
        top.fail("sensor", "has enabled = false everywhere; enable the working sensors")
    return tuple(channels)


def read_position(table: Table) -> Vector:
    x, y, z = (*(table.numbers("position", [2, 3], most=MAX_METRES) or (0.0, 0.0)), 0.0)[:3]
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
        *("name", "position", "axes", "rotation", "rotation_deg", "gain", "offset"),
        *("noise", "range", "enabled", "columns"),
    )
    table.require("name", 'name = "s1"')
    table.require("position", "position = [x, y] in metres")
    table.require("axes", 'axes = "xy"')
    name = table.text("name") or ""
    if not name.isprintable():
        table.fail("name", f"holds a control character, {name!r}; remove it")
    letters = sorted((table.text("axes") or "").lower())
    if len(set(letters)) < len(letters) or not set(letters) <= set("xyz"):
        table.fail("axes", f'must be some of x, y and z, as in "xy", not {table.text("axes")!r}')
    count = len(letters)

    def per_axis(key: str, positive: bool = False) -> tuple[float, ...] | None:
        values = table.numbers(key, [1, count], positive=positive)
        return values and values * (count // len(values))

    gains, offsets, noises = per_axis("gain"), per_axis("offset"), per_axis("noise", True)
    if gains and min(map(abs, gains)) < 1e-30:
        table.fail("gain", "must not be zero; to leave a sensor out, write enabled = false")
    names = [f"{name}_{letter}" for letter in letters]
    columns = _columns(table, names)
    turned = rotation_matrix(*read_rotation(table)).T.tolist()
    return [
        Channel(
            name=names[index],
            sensor=name,
            position=read_position(table),
            axis=tuple(turned["xyz".index(letter)]),
            column=columns[index],
            gain=gains[index] if gains else 1.0,
            offset=offsets[index] if offsets else 0.0,
            noise=noises[index] if noises else default_noise,
            range=_range(table),
            enabled=table.flag("enabled", True),
        )
        for index, letter in enumerate(letters)
    ]


def _range(table: Table) -> tuple[float, float]:
    if isinstance(table.values.get("range"), list):
        return table.interval("range") or (-math.inf, math.inf)
    limit = table.number("range", positive=True) or math.inf
    return -limit, limit


def _columns(table: Table, names: list[str]) -> list[str]:
    given = table.values.get("columns", names)
    columns = given if isinstance(given, list) else [given]
    if len(columns) != len(names) or not all(isinstance(c, str) and c.strip() for c in columns):
        table.fail("columns", f"must list {len(names)} column names in quotes, one per axis")
    return [column.strip() for column in columns]


def _check_distinct(names: list[str], key: str, origin: str) -> None:
    # Recordings are matched in any letter case, so case alone cannot tell two channels apart.
    seen = set(RESERVED_COLUMNS)
    for name in names:
        if name.casefold() in seen:
            raise NeuromastError(
                f"{origin}: the channel name {name!r} is already taken; change that sensor's {key}"
            )
        seen.add(name.casefold())
