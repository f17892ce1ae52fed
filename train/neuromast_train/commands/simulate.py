"""`neuromast simulate`: a recording with its truth, to a file or a port."""

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import serial
from tqdm import tqdm

from neuromast import limits
from neuromast.arrays import Array
from neuromast.bundle import Bundle, load_rig_or_bundle
from neuromast.errors import NeuromastError
from neuromast.link.text import encode_lines
from neuromast.link.wire import encode_samples
from neuromast.recordings import Run, write_recording
from neuromast.rig import Rig
from neuromast.writing import check_replaceable
from neuromast_train.simulator.disturbances import Disturbances
from neuromast_train.simulator.scene import simulated_scene
from neuromast_train.simulator.several import moving_together, state_apart, vibrating_together
from neuromast_train.simulator.tank import Tank, TankOptions
from neuromast_train.simulator.tank.bodies import BODIES
from neuromast_train.simulator.vibrating import Sphere, vibrating_run

DEFAULT_RUNS = 10
CHUNK_VALUES = 2**19
MOST_VALUES = 10**10
MOST_TANK_VALUES = 10**8
"""Per run of a moving source, which is simulated in one piece."""
THRUSTER_STRENGTH = 3.0
"""Its dipole moment over the source's."""
PACKET_SECONDS = 0.01
VIBRATING_ONLY = ("position", "azimuth", "drift", "frequency", "phase")
DISTURBANCES: dict[str, Callable[[Disturbances], Array]] = {
    "current": Disturbances.current,
    "hum": lambda water: water.hum(100),
    "coloured": Disturbances.coloured,
    "turbulence": lambda water: water.turbulence(1),
    "waves": lambda water: 3 * water.noise * water.waves(),
    "jets": lambda water: 5 * water.noise * water.jets(),
    "eddies": lambda water: 20 * water.noise * water.eddies(),
}
MOVING_ONLY = ("body", "curved", "varying_speed", "radius", "ideal", "under_way")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG|BUNDLE", type=Path, help="a rig file or a bundle folder")
    add(
        "-o", "--output", type=Path, metavar="FILE", help="a .csv, .tsv, .npz, .mat, .tdms or .mcap"
    )
    add("--port", metavar="URL", help="stream in real time to a device or pyserial URL instead")
    add("--wire", choices=("binary", "text"), default="binary", help="(default: binary)")
    add("--baud", type=int, help="of a UART (default: the rig's node.baud, or 115200)")
    add("--seed", type=int, default=0, help="(default: 0)")
    add("--runs", type=int, help=f"scenes in turn (default: {DEFAULT_RUNS}, or 1 with --seconds)")
    add("--seconds", type=float, help="length of a run (default: one window, or one passage)")
    add("--empty", action="store_true", help="no source at all")
    add("--sources", type=int, metavar="N", help="at once (default: 1, or one per --position)")
    add("--thruster", type=float, metavar="HZ", help="the vehicle's own, at this blade rate")
    add("--disturbance", action="append", default=[], choices=DISTURBANCES, help="may be repeated")
    group = parser.add_argument_group(
        "a vibrating source", "Give each option once for all sources, or once for each."
    )
    add = partial(group.add_argument, type=float, action="append")
    add("--position", nargs="+", metavar="M", help="x y [z] (default: random)")
    add("--azimuth", metavar="RAD", help="direction of the vibration (default: random)")
    add("--drift", nargs="+", metavar="M/S", help="its velocity, x y [z]")
    add("--frequency", metavar="HZ", help="(default: the rig's, or one in its band)")
    add("--phase", metavar="RAD", help="(default: the rig's, or 0)")
    add = parser.add_argument_group("a moving source").add_argument
    add("--body", choices=BODIES, help="its shape and wake (default: a towed sphere)")
    add("--curved", action="store_true", help="winding paths")
    add("--varying-speed", action="store_true", help="speed up and slow down")
    add("--radius", type=float, metavar="M", help="that of a sphere of its volume")
    add("--ideal", action="store_true", help="no wake, lag, coloured noise or sensor errors")
    add("--under-way", action="store_true", help="the array cruises, surges, sways and turns")


def run(args: argparse.Namespace) -> int:
    opened = load_rig_or_bundle(args.rig)
    rig = opened.rig if isinstance(opened, Bundle) else opened
    if args.sources is None:
        args.sources = max(len(getattr(args, name) or [0]) for name in VIBRATING_ONLY)
    foreign: Iterable[str]
    if rig.source.vibrating:
        simulate, foreign, most = _vibrating, MOVING_ONLY, MOST_VALUES
    else:
        simulate, foreign, most = _moving, VIBRATING_ONLY, MOST_TANK_VALUES
    _check(rig, args, foreign, most)
    if args.runs is None:
        args.runs = 1 if args.seconds or args.position else DEFAULT_RUNS
    chunks = simulate(rig, args)
    if args.thruster or args.disturbance:
        chunks = _disturbed(rig, chunks, args)
    chunks = _with_progress(rig, chunks)
    if args.output:
        write_recording(args.output, rig, chunks)
        print(f"wrote {args.output}: {args.runs} simulated run(s)", file=sys.stderr)
    else:
        _stream(rig, chunks, args)
    return 0


def _check(rig: Rig, args: argparse.Namespace, foreign: Iterable[str], most: int) -> None:
    """The `foreign` options are for the other kind of source. A run may have `most` values."""
    if (args.output is None) == (args.port is None):
        raise NeuromastError("give either -o FILE or --port URL")
    if args.output:
        check_replaceable(args.output)
    for name in foreign:
        if getattr(args, name) is not None and getattr(args, name) is not False:
            option = name.replace("_", "-")
            raise NeuromastError(
                f"--{option} is not for the {rig.source.kind} source of {args.rig}"
            )
    for name in ("runs", "seconds", "frequency", "radius", "baud", "thruster"):
        for value in np.ravel(getattr(args, name)) if getattr(args, name) is not None else ():
            if not 0 < value < math.inf:
                raise NeuromastError(f"--{name} must be above zero, not {value}")
    for name in ("position", "drift"):
        for vector in getattr(args, name) or ():
            if not (len(vector) in (2, 3) and np.isfinite(vector).all()):
                raise NeuromastError(f"--{name} takes two or three numbers: x y [z]")
    if not 1 <= args.sources <= limits.MAX_SOURCES:
        raise NeuromastError(f"--sources must be from 1 to {limits.MAX_SOURCES}")
    if args.empty and args.sources > 1:
        raise NeuromastError("--empty has no sources; drop it or --sources")
    for name in VIBRATING_ONLY:
        given = len(getattr(args, name) or ())
        if given not in (0, args.sources, 0 if name == "position" else 1):
            raise NeuromastError(
                f"--{name} is given {given} time(s) for {args.sources} sources; give it for each"
            )
    if (args.thruster or 0) >= rig.sample_rate / 2:
        raise NeuromastError(f"--thruster must be under {rig.sample_rate / 2:g} Hz, half the rate")
    if args.seed < 0:
        raise NeuromastError(f"--seed must be zero or more, not {args.seed}")
    values = max((args.seconds or 0) * rig.sample_rate, rig.window_samples) * len(rig.channels)
    if values > most or values * (args.runs or 1) > MOST_VALUES:
        raise NeuromastError(
            f"the limit is {most:.0e} values a run and {MOST_VALUES:.0e} in all; "
            "lower --seconds or --runs"
        )


def _vibrating(rig: Rig, args: argparse.Namespace) -> Iterator[tuple[int, Run]]:
    def option(name: str, default: object) -> list[Any]:
        given = getattr(args, name) or [default]
        return given * (args.sources // len(given))

    usual = Sphere.of(rig)
    tones = zip(option("frequency", usual.frequency), option("phase", usual.phase), strict=True)
    spheres = [replace(usual, frequency=hertz, phase=phase) for hertz, phase in tones]
    drifts = [_padded(drift) for drift in option("drift", [])]
    length = round(args.seconds * rig.sample_rate) if args.seconds else rig.window_samples
    step = CHUNK_VALUES // len(rig.channels)
    for number in range(args.runs):
        rng = np.random.default_rng([args.seed, number])
        starts: list[Array] = []
        for position, azimuth in zip(
            option("position", None), option("azimuth", None), strict=True
        ):
            starts.append(state_apart(rig, starts, rng))
            if position:
                starts[-1][:3] = _padded(position)[:3]
            if azimuth is not None:
                starts[-1][3] = azimuth % (2 * np.pi)
        for first in range(0, length, step):
            seconds = np.arange(first, min(first + step, length))[:, None] / rig.sample_rate
            states = [start + seconds * drift for start, drift in zip(starts, drifts, strict=True)]
            if args.empty:
                yield number, vibrating_run(rig, None, len(seconds), rng)
            else:
                yield number, vibrating_together(rig, states, spheres, rng, first)


def _padded(vector: list[float]) -> Array:
    return np.array([*vector, 0, 0, 0, 0][:4], float)


def _moving(rig: Rig, args: argparse.Namespace) -> Iterator[tuple[int, Run]]:
    options = TankOptions(args.curved, args.varying_speed, args.radius, args.empty, args.ideal)
    tank = Tank(rig, replace(options, under_way=args.under_way, body=args.body or options.body))
    for number in range(args.runs):
        rng = np.random.default_rng([args.seed, number])
        length = round(args.seconds * rig.sample_rate) if args.seconds else None
        if args.sources > 1:
            yield number, moving_together(tank, args.sources, length, rng)
        elif length is not None:
            yield number, tank.stream(length, rng)
        else:
            yield number, tank.run(rng)


def _disturbed(
    rig: Rig, chunks: Iterable[tuple[int, Run]], args: argparse.Namespace
) -> Iterator[tuple[int, Run]]:
    strength, noise, crossing = simulated_scene(rig)
    index, current = 0, 0
    for number, chunk in chunks:
        index, current = index * (number == current), number
        time = (index + np.arange(len(chunk.samples))) / rig.sample_rate
        # Each chunk of a run starts from the run's seed, so that a hum or a wave goes on unbroken.
        rng, flow = np.random.default_rng([args.seed, number, 1]), np.zeros(chunk.samples.shape)
        for name, own in zip(args.disturbance, rng.spawn(len(args.disturbance)), strict=True):
            flow += DISTURBANCES[name](Disturbances(rig, 1, own, time, crossing, noise))[0]
        if args.thruster:
            flow += Disturbances(rig, 1, rng, time).thruster(
                args.thruster, THRUSTER_STRENGTH * strength
            )[0]
        samples = np.clip(chunk.samples + flow * rig.gains, *rig.ranges) * rig.enabled
        index += len(samples)
        yield number, replace(chunk, samples=samples)


def _with_progress(rig: Rig, chunks: Iterable[tuple[int, Run]]) -> Iterator[tuple[int, Run]]:
    with tqdm(
        bar_format="simulated {n:.0f} s in {elapsed}", delay=2, mininterval=1, disable=None
    ) as bar:
        for number, chunk in chunks:
            yield number, chunk
            bar.update(len(chunk.samples) / rig.sample_rate)


def _stream(rig: Rig, chunks: Iterable[tuple[int, Run]], args: argparse.Namespace) -> None:
    """Send at the rig's own rate. A new run looks like a reset of the sensors."""
    packet = max(1, round(PACKET_SECONDS * rig.sample_rate))
    try:
        port = serial.serial_for_url(args.port, args.baud or rig.baud, write_timeout=10)
    except (ValueError, OSError) as error:
        raise NeuromastError(f"--port {args.port}: {error}; check the device or URL") from None
    with port:
        due, index, current = time.monotonic(), 0, 0
        for number, chunk in chunks:
            index, current = index * (number == current), number
            for first in range(0, len(chunk.samples), packet):
                samples = chunk.samples[first : first + packet]
                due += len(samples) / rig.sample_rate
                time.sleep(max(0.0, due - time.monotonic()))
                if args.wire == "text":
                    port.write(encode_lines(samples))
                else:
                    port.write(encode_samples(rig, samples, index, number % 2**16))
                index += len(samples)
        port.flush()
