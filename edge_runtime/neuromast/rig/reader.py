"""Read and validate a rig file."""

import logging
import os
import tomllib
from pathlib import Path

from neuromast import limits
from neuromast.errors import NeuromastError
from neuromast.rig.background import read_background
from neuromast.rig.description import FRESH_WATER_DENSITY
from neuromast.rig.model import Rig
from neuromast.rig.parts import Mount
from neuromast.rig.sensors import (
    MAX_METRES,
    read_channels,
    read_position,
    read_rotation,
    read_time_column,
)
from neuromast.rig.sources import MovingSource, Source, VibratingSource
from neuromast.rig.surroundings import read_surroundings
from neuromast.rig.table import Table

PRESETS = ("dipole", "tank", "pressure", "auv", "cruise")
HOST_TABLES = ("budget", "node", "simulation")
VIBRATING_KEYS = ("window", "frequency", "amplitude", "phase", "ignore")
# The front end tells a tone from a steady current, and from its own alias, beyond this many bins.
MIN_CYCLES = 4

log = logging.getLogger(__name__)


def load_rig(path: str | os.PathLike[str]) -> Rig:
    """Read and validate a rig file, whose keys docs/rig.md describes.

    Raises:
        NeuromastError: If a key is unknown, missing or wrong. The message says what to write.

    Example:
        >>> rig = load_rig("dipole.toml")
        >>> rig.sample_rate, rig.channel_names[:2], rig.positions.shape
        (2048.0, ['s1_x', 's1_y'], (16, 3))
    """
    file = Path(path)
    try:
        if file.stat().st_size > limits.MAX_RIG_BYTES:
            raise NeuromastError(f"{file}: too large for a rig file; is it a recording?")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise NeuromastError(
            f"{file}: {error.strerror}; give a rig file, such as `neuromast init` writes"
        ) from None
    except UnicodeDecodeError:
        raise NeuromastError(f"{file}: not UTF-8 text, which TOML must be; save it so") from None
    return parse_rig(text, str(file))


def preset_text(name: str) -> str:
    return (Path(__file__).parent / "presets" / f"{name}.toml").read_text(encoding="utf-8")


def load_preset(name: str) -> Rig:
    return parse_rig(preset_text(name), name)


def parse_rig(text: str, origin: str = "rig") -> Rig:
    """The rig that this TOML text describes. `origin` names it in messages."""
    try:
        top = Table(tomllib.loads(text), origin)
    except tomllib.TOMLDecodeError as error:
        raise NeuromastError(f"{origin}: not valid TOML: {error}; correct that line") from None
    except (ValueError, RecursionError):
        raise NeuromastError(
            f"{origin}: holds a number that is too long, or brackets nested too deeply; correct it"
        ) from None
    top.allow(
        *("sample_rate", "fix_rate", "noise", "density", "model_error", "time_column"),
        *("region", "source", "sensor", "boundary", "hull", "background", "mount", *HOST_TABLES),
    )
    top.require("sample_rate", "sample_rate = 2048.0, in Hz, above the first table")
    top.require("fix_rate", "fix_rate = 1.0, in fixes per second, above the first table")
    top.require("region", "a [region] table with x = [low, high] and y = [low, high]")
    top.require("source", 'a [source] table with kind = "vibrating" or "moving"')
    sample_rate = top.number("sample_rate", positive=True, most=limits.MAX_SAMPLE_RATE) or 0.0
    fix_rate = top.number("fix_rate", positive=True, most=limits.MAX_FIX_RATE) or 0.0
    if fix_rate > sample_rate:
        top.fail("fix_rate", f"is above sample_rate; lower it to {sample_rate:g} or less")
    if sample_rate / fix_rate > limits.MAX_SAMPLES_PER_FIX:
        least = sample_rate / limits.MAX_SAMPLES_PER_FIX
        top.fail("fix_rate", f"is too low for this sample_rate; raise it to {least:.3g} or more")
    mount = Table(top.values.get("mount", {}), origin, "mount.")
    mount.allow("position", "rotation", "rotation_deg")
    region = _read_region(Table(top.values["region"], origin, "region."))
    source = _read_source(Table(top.values["source"], origin, "source."), sample_rate)
    channels = read_channels(top, top.number("noise", positive=True))
    background = Table(top.values.get("background", {}), origin, "background.")
    rig = Rig(
        sample_rate=sample_rate,
        fix_rate=fix_rate,
        region=region,
        source=source,
        channels=channels,
        surroundings=read_surroundings(top, region, channels),
        stated_background=read_background(background, len(channels)),
        mount=Mount(read_position(mount), read_rotation(mount)),
        density=top.number("density", positive=True, most=1e5) or FRESH_WATER_DENSITY,
        model_error=_read_model_error(top),
        calibrated="model_error" in top,
        time_column=read_time_column(top),
        origin=origin,
        text=text,
        host_tables={name: top.values[name] for name in HOST_TABLES if name in top},
    )
    _check_size(rig, top)
    return rig


def _read_model_error(top: Table) -> float:
    share = top.number("model_error") or 0.0
    if not 0 <= share <= limits.MAX_MODEL_ERROR:
        top.fail(
            "model_error",
            f"is a share of the signal from 0 to {limits.MAX_MODEL_ERROR:g}, not {share:g}; "
            "write 5% as 0.05",
        )
    return share


def _read_region(table: Table) -> tuple[tuple[float, float], ...]:
    table.allow("x", "y", "z")
    for key in "xy":
        table.require(key, f"{key} = [low, high] in metres")
    return tuple(span for key in "xyz" if (span := table.interval(key, MAX_METRES)))


def _read_source(table: Table, sample_rate: float) -> Source:
    table.allow("kind", "radius", "speed", "count", *VIBRATING_KEYS)
    table.require("kind", 'kind = "vibrating" or kind = "moving"')
    radius = table.number("radius", positive=True, most=MAX_METRES)
    count = table.number("count", positive=True, most=limits.MAX_SOURCES) or 1.0
    if not count.is_integer():
        table.fail("count", f"must be a whole number, not {count:g}")
    if table.choice("kind", ("vibrating", "moving")) == "moving":
        # Stored rigs and bundles may hold these keys, and must still open.
        if unused := ", ".join(f"source.{key}" for key in VIBRATING_KEYS if key in table):
            remedy = 'remove that, or write kind = "vibrating"'
            log.warning("%s: a moving source has no use for %s; %s", table.origin, unused, remedy)
        speed = table.number("speed", positive=True, most=limits.MAX_SPEED)
        return MovingSource(radius=radius, speed=speed, count=int(count))

    if "speed" in table.values:
        table.fail("speed", 'is for kind = "moving"; remove it')
    table.require("window", "window = 1.0, the seconds of samples behind each fix")
    table.require("frequency", "frequency = 45.0 in Hz, or a band such as [15.0, 120.0]")
    window = table.number("window", positive=True) or 0.0
    if round(window * sample_rate) < limits.MIN_WINDOW_SAMPLES:
        shortest = limits.MIN_WINDOW_SAMPLES / sample_rate
        table.fail("window", f"holds too few samples; make it {shortest:.3g} s or longer")
    band = table.interval("frequency") if isinstance(table.values["frequency"], list) else None
    frequency = None if band else table.number("frequency", positive=True)
    low, high = band or (frequency or 0.0,) * 2
    if low * window < MIN_CYCLES:
        table.fail(
            "frequency",
            f"of {low:g} Hz has under {MIN_CYCLES} cycles in a window; raise it or source.window",
        )
    highest = sample_rate / 2 - MIN_CYCLES / 2 / window
    if high > highest:
        table.fail("frequency", f"must stay under {highest:g} Hz, just below half of sample_rate")
    amplitude = table.number("amplitude", positive=True, most=MAX_METRES)
    if (radius is None) != (amplitude is None):
        table.fail("radius", "and source.amplitude give the strength together; state both or none")
    phase = table.number("phase")
    if phase is not None and abs(phase) > 6.3:
        table.fail("phase", f"is in radians, and {phase:g} is over a full turn; convert it")
    ignore = _read_ignored(table)
    if any(first <= low and high <= last for first, last in ignore):
        table.fail("ignore", "leaves nothing of source.frequency; narrow it")
    known = window, frequency, band, radius, amplitude, phase
    return VibratingSource(*known, count=int(count), ignore=ignore)


def _read_ignored(table: Table) -> tuple[tuple[float, float], ...]:
    bands = table.values.get("ignore", [])
    if not isinstance(bands, list) or not all(isinstance(band, list) for band in bands):
        table.fail("ignore", "must be a list of bands in Hz, such as [[68.0, 72.0]]")
    each = (Table({"ignore": band}, table.origin, table.prefix) for band in bands)
    return tuple(band for one in each if (band := one.interval("ignore")))


def _check_size(rig: Rig, top: Table) -> None:
    most = min(limits.MAX_WINDOW_SAMPLES, limits.MAX_WINDOW_VALUES // len(rig.channels))
    if rig.window_samples > most:
        key, verb = rig.source.fewer_samples
        top.fail(
            key,
            f"puts {rig.window_samples:,} samples behind each fix, and the limit for "
            f"{len(rig.channels)} channels is {most:,}; {verb} it",
        )
