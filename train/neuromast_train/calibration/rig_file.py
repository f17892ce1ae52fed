"""Write what calibration found into the user's rig file, keeping its comments and layout."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tomlkit
from scipy.spatial.transform import Rotation

from neuromast import NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.recordings import Run
from neuromast.rig import parse_rig
from neuromast.rig.sensors import read_rotation
from neuromast.rig.table import Table
from neuromast_train.calibration.fit import Corrections, fit_corrections
from neuromast_train.calibration.readings import Background, gather_sightings, measure_background

# A value with a larger standard error is left as it was.
GAIN_PRECISION = 0.05
ROTATION_PRECISION = np.radians(3)
# A fit that leaves more of the signal unexplained describes something other than the sensors.
MOST_MISFIT = 0.3
# Under this share of the usual gain, a channel is deaf. The gain stays nonzero so that it loads.
DEAF = 0.02


@dataclass
class Calibration:
    text: str = ""
    """The new rig file."""
    undetermined: list[str] = field(default_factory=list)
    """What the data could not tell, a sentence each. Those values are unchanged."""
    remarks: list[str] = field(default_factory=list)


def calibrate(rig: Rig, runs: Sequence[Run]) -> Calibration:
    """Runs without truth are quiet water; the others hold a source at known places."""
    report, names = Calibration(), np.array(rig.channel_names)
    background = measure_background(rig, runs)
    for what, values in (("offset", background.offsets), ("noise", background.noise)):
        if (missing := np.isnan(values) & rig.enabled).any():
            report.undetermined.append(
                f"the {what} of {_listed(names, missing, rig.enabled)}; that takes a few seconds "
                "of quiet water from a working channel"
            )
    linear = rig.source.vibrating or not (rig.pressure & rig.enabled).any()
    corrections = _corrections(rig, runs, background) if linear else None
    document = tomlkit.parse(rig.text)
    tables: Any = document[_spelling(document, "sensor")]
    gains = rig.gains
    if not linear:
        report.undetermined.append(
            "the gains, as a moving source's pressure is not linear in its motion; fit them with "
            "a vibrating source, or train the network on your recordings, which needs no gains"
        )
    elif corrections is None:
        report.undetermined.append(
            "all gains and rotations; they take recordings of a source with the columns "
            + ", ".join(f"source_{axis}" for axis in "xyz"[: rig.dimensions])
        )
    else:
        gains = _settle_gains(rig, corrections, report)
        _write_rotations(rig, tables, corrections, report)

    stated = np.array([channel.noise or np.nan for channel in rig.channels])
    offsets = np.where(np.isnan(background.offsets), rig.offsets, background.offsets)
    noise = np.where(np.isnan(background.noise), stated, background.noise)
    for kind in rig.kinds:
        noise[kind & np.isnan(noise)] = np.fmax.reduce(noise[kind])
    if np.isnan(noise[rig.enabled]).any():
        # A rig states the noise of every kind, or of none.
        noise[:] = np.nan
    for table, sensor in zip(tables, rig.sensors, strict=True):
        rows = sensor.channels
        for key, values, digits in (
            ("gain", gains, 5),
            ("offset", offsets, 8),
            ("noise", noise, 3),
        ):
            if sensor.enabled and np.isfinite(values[rows]).all():
                _put(table, key, [float(f"{value:.{digits}g}") for value in values[rows]])
    report.text = tomlkit.dumps(document)
    parse_rig(report.text, f"the calibrated {rig.origin}")
    return report


def _corrections(rig: Rig, runs: Sequence[Run], background: Background) -> Corrections | None:
    sightings = gather_sightings(rig, runs, background)
    if sightings is None:
        return None
    per_fix = rig.noise_factor / np.abs(rig.gains)
    noise = np.nan_to_num(background.noise * per_fix)
    if rig.fix_noise is not None:
        noise = np.where(noise > 0, noise, rig.fix_noise)
    corrections = fit_corrections(rig, sightings, noise)
    if corrections.misfit > MOST_MISFIT:
        raise NeuromastError(
            f"{rig.origin}: no gains and rotations fit the recordings, which leave "
            f"{corrections.misfit:.0%} of the signal unexplained; check that the truth columns are "
            "in metres and in the array's frame, and that no two channels are swapped"
        )
    return corrections


def _settle_gains(rig: Rig, corrections: Corrections, report: Calibration) -> Array:
    names, factors = np.array(rig.channel_names), corrections.gains
    known = rig.enabled & (corrections.gain_errors < GAIN_PRECISION)
    # A channel that the data say nothing of is most likely like the others.
    usual = np.median(np.abs(factors[known])) if known.any() else 1.0
    deaf = known & (np.abs(factors) < DEAF * usual)
    if (unknown := rig.enabled & ~known).any():
        report.undetermined.append(
            f"the gain of {_listed(names, unknown, rig.enabled)}; record the source at more "
            "places, nearer those sensors and in more directions"
        )
    if not corrections.scale_known:
        report.undetermined.append(
            "the common scale of the gains, as the source's strength is not stated; positions "
            "do not depend on it"
        )
    for chosen, remark in ((known & (factors < 0) & ~deaf, "wired backwards"), (deaf, "deaf")):
        if chosen.any():
            report.remarks.append(f"{remark}: {', '.join(names[chosen])}")
    return rig.gains * np.where(known, np.where(deaf, DEAF * usual / 10, factors), usual)


def _write_rotations(rig: Rig, tables: Any, corrections: Corrections, report: Calibration) -> None:
    known = corrections.turn_errors < ROTATION_PRECISION
    names = np.array([sensor.name for sensor in rig.sensors])
    enabled = np.array([sensor.enabled and sensor.kind == "velocity" for sensor in rig.sensors])
    for axis, letter in enumerate("xyz"):
        if (unknown := enabled & ~known[:, axis]).any():
            report.undetermined.append(
                f"the rotation about {letter} of {_listed(names, unknown, enabled)}"
            )
    for table, turn in zip(tables, corrections.turns * known, strict=True):
        if turn.any():
            before = Table(table.unwrap(), rig.origin)
            turned = Rotation.from_rotvec(turn) * Rotation.from_euler("xyz", read_rotation(before))
            radians = "rotation" in before
            angles = turned.as_euler("xyz", degrees=not radians).round(5 if radians else 3) + 0
            value = angles.tolist() if angles[:2].any() else float(angles[2])
            _put(table, "rotation" if radians else "rotation_deg", value)


def _listed(names: Array, chosen: Array, among: Array) -> str:
    return "every sensor" if (chosen == among).all() else ", ".join(names[chosen])


def _spelling(table: Any, key: str) -> str:
    return next((written for written in table if written.lower() == key), key)


def _put(table: Any, key: str, value: Any) -> None:
    # A comment at the table's end introduces the next sensor, so it has to stay last.
    body = table.value.body
    end = max(index for index, (name, _) in enumerate(body) if name is not None) + 1
    trailing = body[end:]
    del body[end:]
    table[_spelling(table, key)] = value
    body.extend(trailing)
