"""Write what calibration found into the user's rig file, keeping its comments and layout."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from scipy.spatial.transform import Rotation

from neuromast import Rig
from neuromast.arrays import Array
from neuromast.physics.mesh_hull import MeshHull
from neuromast.physics.rotation import rotation_matrix
from neuromast.rig import parse_rig
from neuromast.rig.sensors import read_rotation
from neuromast.rig.table import Table
from neuromast_train.calibration.model import Corrections
from neuromast_train.calibration.readings import QuietWater

# A measured offset or noise replaces the stated one if they differ by this many standard errors.
DIFFERENT = 4.0
# A noise within this factor of the stated one changes no fix.
SAME_NOISE = 1.25
METRE_DIGITS = 5


def with_quiet_water(rig: Rig, water: QuietWater) -> Rig:
    """The rig with the measured offsets and noise, unless they agree with its own."""
    document = tomlkit.parse(rig.text)
    if (np.abs(water.offsets - rig.offsets) > DIFFERENT * water.offset_errors)[rig.enabled].any():
        offsets = np.where(np.isnan(water.offsets), rig.offsets, water.offsets)
        _put_channels(document, rig, "offset", offsets, "{:.8g}")
    stated = np.full(len(rig.channels), np.nan)
    if rig.sample_noise is not None:
        stated = rig.sample_noise * np.abs(rig.gains)
    noise = np.where(np.isnan(water.noise), stated, water.noise)
    for kind in rig.kinds:
        noise[kind & np.isnan(noise)] = np.fmax.reduce(noise[kind])
    agrees = np.abs(np.log(noise / stated)) < np.log(SAME_NOISE) + DIFFERENT * water.noise_error
    typical = (
        np.abs(np.log(noise / stated)[rig.enabled].mean()) < np.log(SAME_NOISE) + water.noise_error
    )
    # A rig states the noise of every kind, or of none.
    if np.isfinite(noise[rig.enabled]).all() and not (agrees[rig.enabled].all() and typical):
        _put_channels(document, rig, "noise", noise, "{:.3g}")
    return _parsed(document, rig)


def corrected(rig: Rig, state: Corrections) -> Rig:
    """The rig with these corrections. What they leave alone stays as it was written."""
    document = tomlkit.parse(rig.text)
    if (state.gains != 1).any():
        _put_channels(document, rig, "gain", rig.gains * state.gains, "{:.5g}")
    if state.lags.any():
        lags = np.angle(np.exp(1j * (rig.lags + state.lags)))
        _put_channels(document, rig, "lag", lags, "{:.4f}")
    for table, turn in zip(_get(document, "sensor"), state.turns, strict=True):
        if turn.any():
            before = Table(table.unwrap(), rig.origin)
            turned = Rotation.from_rotvec(turn) * Rotation.from_euler("xyz", read_rotation(before))
            radians = "rotation" in before
            angles = turned.as_euler("xyz", degrees=not radians).round(5 if radians else 3) + 0
            value = angles.tolist() if angles[:2].any() else float(angles[2])
            _put(table, "rotation" if radians else "rotation_deg", value)
    if rig.stated_background.patterns and tomlkit.dumps(document) != rig.text:
        # They were learnt through the old gains, lags and rotations.
        del _get(document, "background")[_spelling(_get(document, "background"), "patterns")]
    shift = state.shift.round(METRE_DIGITS)
    if shift.any():
        _move_array(document, rig, shift)
    return _parsed(document, rig, _put_boundaries(document, rig, state, shift))


def rewired(rig: Rig, order: Array) -> Rig:
    """The rig in which each channel reads the column that `order` gives it."""
    document = tomlkit.parse(rig.text)
    for table, sensor in zip(_get(document, "sensor"), rig.sensors, strict=True):
        if (order[sensor.channels] != np.arange(len(order))[sensor.channels]).any():
            channels = (rig.channels[k] for k in order[sensor.channels])
            _put(table, "columns", [c.column_number or c.column for c in channels])
    return _parsed(document, rig)


def with_own_flow(fitted: Rig) -> Rig:
    """A rig whose text states the `own_gain`, `own_bias` and `offset` that its channels have."""
    document = tomlkit.parse(fitted.text)
    for key, style in (("own_gain", "{:.4f}"), ("own_bias", "{:.4f}"), ("offset", "{:.8g}")):
        values = np.array([getattr(channel, key) for channel in fitted.channels])
        if values.any():
            _put_channels(document, fitted, key, values, style)
    return parse_rig(tomlkit.dumps(document), fitted.origin)


def text_for(rig: Rig, file: Path) -> str:
    """The rig's text, with the path of its mesh as seen from this file."""
    hull = rig.surroundings.hull
    if not isinstance(hull, MeshHull) or file.parent.resolve() == Path(rig.origin).parent.resolve():
        return rig.text
    document, path = tomlkit.parse(rig.text), hull.file.resolve()
    # Windows has no relative path to another drive.
    with suppress(ValueError):
        path = Path(os.path.relpath(path, file.parent.resolve()))
    _put(_get(document, "hull"), "mesh", path.as_posix())
    return tomlkit.dumps(document)


def with_model_error(rig: Rig, share: float | None) -> Rig:
    """None leaves the rig as it is, with the default tolerances if it states no model error."""
    if share is None or (rig.calibrated and share == rig.model_error):
        return rig
    document = tomlkit.parse(rig.text)
    key = _spelling(document, "model_error")
    if key in document:
        document[key] = share
        return _parsed(document, rig)
    # The line goes under the last top-level key, and so above the first table's own comments.
    lines = rig.text.splitlines(keepends=True)
    rate = next(
        k for k, line in enumerate(lines) if line.lstrip(" \t\"'").lower().startswith("fix_rate")
    )
    lines.insert(
        rate + 1,
        f"model_error = {share}  # share of the signal that calibration left unexplained\n",
    )
    return _parsed(tomlkit.parse("".join(lines)), rig)


def _move_array(document: Any, rig: Rig, shift: Array) -> None:
    """Fixes are then in the frame of the truth."""

    def move(table: Any, key: str, by: Array) -> None:
        old = list(_get(table, key, [0.0, 0.0]))
        new = (np.pad(old, (0, 3 - len(old))) + by).round(9) + 0.0
        _put(table, key, new.tolist()[: 3 if new[2] or len(old) == 3 else 2])

    for table in _get(document, "sensor"):
        move(table, "position", shift)
        if _get(table, "reference"):
            move(table, "reference", shift)
    if rig.surroundings.hull:
        move(_get(document, "hull"), "position", shift)
    if _get(document, "mount"):
        move(_get(document, "mount"), "position", -rotation_matrix(*rig.mount.rotation) @ shift)


def _put_boundaries(document: Any, rig: Rig, state: Corrections, shift: Array) -> str:
    """Move the stated planes, and return the tables for new ones."""
    stated, added = rig.surroundings.boundaries, ""
    region = np.pad(rig.bounds, ((0, 0), (0, 3 - rig.dimensions)))
    for number, plane in enumerate(state.planes):
        if number < len(stated) and plane == stated[number] and not shift[plane.axis]:
            continue
        level = round(float(plane.level + shift[plane.axis]), METRE_DIGITS) + 0.0
        edge = float(region[int(plane.side < 0), plane.axis])
        level = min(level, edge) if plane.side > 0 else max(level, edge)
        if number < len(stated):
            _put(_get(document, "boundary")[number], "xyz"[plane.axis], level)
        else:
            added += f'\n[[boundary]]            # found by calibration\nkind = "{plane.kind}"\n'
            added += f"{'xyz'[plane.axis]} = {level}\n"
    tables = _get(document, "boundary")
    if added and isinstance(tables, tomlkit.items.Array):
        # Planes that were written inline cannot be continued by [[boundary]].
        tables.extend(tomlkit.parse(added).unwrap()["boundary"])
        return ""
    return added


def _put_channels(document: Any, rig: Rig, key: str, values: Array, style: str) -> None:
    for table, sensor in zip(_get(document, "sensor"), rig.sensors, strict=True):
        if sensor.enabled:
            numbers = [float(style.format(value)) + 0.0 for value in values[sensor.channels]]
            _put(table, key, numbers if len(numbers) > 1 else numbers[0])


def _parsed(document: Any, rig: Rig, added: str = "") -> Rig:
    text = tomlkit.dumps(document)
    if added:
        text = text.rstrip("\r\n") + "\n" + added
    return rig if text == rig.text else parse_rig(text, rig.origin)


def _spelling(table: Any, key: str) -> str:
    return next((written for written in table if written.lower() == key), key)


def _get(table: Any, key: str, default: Any = None) -> Any:
    return table.get(_spelling(table, key), default)


def _put(table: Any, key: str, value: Any) -> None:
    # A comment at the table's end introduces the next sensor, so it has to stay last.
    body = table.value.body
    end = max(index for index, (name, _) in enumerate(body) if name is not None) + 1
    trailing = body[end:]
    del body[end:]
    table[_spelling(table, key)] = value
    body.extend(trailing)
