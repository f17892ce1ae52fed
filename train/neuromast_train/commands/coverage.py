"""`neuromast coverage`: compare layouts before one is built."""

import argparse
import math
import sys
from pathlib import Path

from neuromast import Locator, NeuromastError, load_rig
from neuromast.writing import check_replaceable, replacing
from neuromast_train.scoring import POSITION_THRESHOLDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG", type=Path, help="a rig file")
    add("-o", "--output", type=Path, metavar="FILE", help="the map (default: RIG-coverage.png)")
    add(
        "--strength",
        type=float,
        metavar="M4/S",
        help="the source's dipole moment, radius³ × peak speed / 2 (default: the simulator's)",
    )


def run(args: argparse.Namespace) -> int:
    from neuromast_train.blind_spots import CAPTION, HEADER, blind_spots
    from neuromast_train.coverage import coverage_figure, limit_over_region, simulated_scene
    from neuromast_train.evaluation.tables import as_lines

    rig = load_rig(args.rig)
    output = args.output or Path(f"{args.rig.stem}-coverage.png")
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise NeuromastError(f"-o {output}: give a name that ends in .png, .svg or .pdf")
    check_replaceable(output)
    if args.strength is not None and not 0 < args.strength < math.inf:
        raise NeuromastError(f"--strength must be above zero, not {args.strength}")
    Locator(rig)  # The limit is local, so it would miss a mirror ambiguity that this refuses.
    usual, noise = simulated_scene(rig)
    strength = args.strength or usual
    coverage = limit_over_region(rig, strength)

    known = "known" if rig.source.amplitude else "estimated"
    print(f"Cramér-Rao limit of one fix, for a source of {strength:.3g} m⁴/s, {known}")
    if rig.sample_noise is None:
        units = ("Pa" if rig.pressure[kind][0] else "m/s" for kind in rig.kinds)
        levels = (f"{noise[k].max():.2g} {unit}" for k, unit in zip(rig.kinds, units, strict=True))
        print(f"The rig states no noise, so the simulator's is assumed: {' and '.join(levels)}")
    unit = "m²" if rig.dimensions == 2 else "m³"
    for threshold in POSITION_THRESHOLDS:
        cells = coverage.cell_area_under(threshold)
        print(
            f"median error under {threshold * 100:g} cm: {coverage.extent_under(threshold):#.3g} "
            f"{unit}, {coverage.share_under(threshold):.0%} of the region"
            + ("" if cells is None else f" ({cells:.3f} m² in whole 2 cm cells, as published)")
        )
    if spots := blind_spots(rig, strength):
        print("", CAPTION, *as_lines((HEADER, [spot.cells() for spot in spots])), sep="\n")
    with replacing(output) as draft:
        coverage_figure(coverage).savefig(draft, dpi=130, bbox_inches="tight")
    print(f"wrote {output}", file=sys.stderr)
    return 0
