"""`neuromast coverage`: compare layouts before one is built."""

import argparse
import sys
from pathlib import Path

import numpy as np

from neuromast import Locator, NeuromastError, load_rig
from neuromast.writing import check_replaceable, replacing
from neuromast_train.scoring import POSITION_THRESHOLDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG", type=Path, help="a rig file")
    add("-o", "--output", type=Path, metavar="FILE", help="the map (default: RIG-coverage.png)")
    add("--radius", type=float, metavar="M", help="the source's (default: the rig's)")
    add("--speed", type=float, metavar="M/S", help="its speed, or a vibrating one's peak speed")
    add(
        "--strength",
        type=float,
        metavar="M4/S",
        help="the source's dipole moment, radius³ × speed / 2, in place of --radius",
    )


def run(args: argparse.Namespace) -> int:
    from neuromast_train.coverage.blind_spots import CAPTION, HEADER, blind_spots
    from neuromast_train.coverage.reach import AssumedSource, reach_of
    from neuromast_train.coverage.region import coverage_figure, map_coverage, map_passing
    from neuromast_train.evaluation.tables import as_lines
    from neuromast_train.simulator.scene import simulated_scene

    rig = load_rig(args.rig)
    output = args.output or Path(f"{args.rig.stem}-coverage.png")
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise NeuromastError(f"-o {output}: give a name that ends in .png, .svg or .pdf")
    check_replaceable(output)
    for name in ("radius", "speed", "strength"):
        if (value := getattr(args, name)) is not None and not 1e-30 < value < 1e3:
            raise NeuromastError(f"--{name} must be above zero and in SI units, not {value}")
    if args.strength and args.radius:
        raise NeuromastError("--strength and --radius both give the source's size; keep one")
    if rig.is_linear:
        Locator(rig)  # The limit is local, so it would miss a mirror ambiguity that this refuses.
    source = AssumedSource.of(rig, args.radius, args.speed, args.strength)
    noise = simulated_scene(rig).noise if rig.sample_noise is None else rig.sample_noise
    noisy, strength = rig.with_channels(noise=noise * abs(rig.gains)), source.strength

    print(f"The source is {source}.")
    if source.guessed:
        print(
            f"Its {' and '.join(source.guessed)} {'are' if len(source.guessed) > 1 else 'is'} "
            f"assumed; give yours with {' and '.join('--' + name for name in source.guessed)}."
        )
    if rig.sample_noise is None:
        units = ("Pa" if rig.pressure[kind][0] else "m/s" for kind in rig.kinds)
        levels = (f"{noise[k].max():.2g} {unit}" for k, unit in zip(rig.kinds, units, strict=True))
        print(f"The rig states no noise, so the simulator's is assumed: {' and '.join(levels)}")
    if rig.is_linear:
        coverage = map_coverage(noisy, strength)
        known = "known" if rig.source.amplitude else "estimated"
        print(f"\nCramér-Rao limit of one fix, with the strength {known}")
    else:
        coverage = map_passing(noisy, source.radius, source.speed)
        own = np.mean(rig.stated_background.speed or 0)
        passing = f" against the vehicle's {own:.3g} m/s" * bool(own)
        print(f"\nCramér-Rao limit of a stretch of its path{passing}")
    start = "the skin" if rig.surroundings.hull else "the nearest sensor"
    for verb, ranges in reach_of(noisy, source)._asdict().items():
        typical, best = 100 * np.quantile(ranges, [0.5, 0.9])
        print(
            f"{verb} with its centre up to {typical:.0f} cm from {start}, and {best:.0f} cm in the "
            "best tenth of directions"
            if best
            else f"not {verb} even at {start}"
        )
    unit = "m²" if rig.dimensions == 2 else "m³"
    for threshold in POSITION_THRESHOLDS:
        cells = coverage.cell_area_under(threshold)
        print(
            f"median error under {threshold * 100:g} cm: {coverage.extent_under(threshold):#.3g} "
            f"{unit}, {coverage.share_under(threshold):.0%} of the region"
            + ("" if cells is None else f" ({cells:.3f} m² in whole 2 cm cells, as published)")
        )
    if spots := blind_spots(rig, strength):
        print("", CAPTION, *as_lines(([*HEADER], [[*spot.cells()] for spot in spots])), sep="\n")
    with replacing(output) as draft:
        coverage_figure(coverage).savefig(draft, dpi=130, bbox_inches="tight")
    print(f"wrote {output}", file=sys.stderr)
    return 0
