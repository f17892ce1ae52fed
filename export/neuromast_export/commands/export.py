"""`neuromast export`: write and verify a bundle."""

import argparse
import sys
from pathlib import Path

from neuromast import load_rig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG", type=Path, help="a rig file")
    add(
        "--model",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a folder from `neuromast train`; may be repeated",
    )
    add("-o", "--output", type=Path, required=True, metavar="BUNDLE", help="the folder to write")


def run(args: argparse.Namespace) -> int:
    rig = load_rig(args.rig)
    from rich.console import Console
    from rich.table import Table

    from neuromast_export.bundle import export_bundle
    from neuromast_export.bundle.report import HEADER, firmware_rows, method_rows
    from neuromast_export.bundle.writer import verified_as_stated

    def say(step: str) -> None:
        print(f"{args.output}: {step}", file=sys.stderr, flush=True)

    manifest = export_bundle(rig, args.output, args.model, say)
    table = Table(*HEADER, box=None)
    for row in method_rows(manifest):
        table.add_row(*row)
    console = Console(markup=False, width=100)
    console.print(table)
    if firmware := firmware_rows(manifest["firmware"]):
        table = Table("emulated Cortex-M4F", "", box=None)
        for row in firmware:
            table.add_row(*row)
        console.print(table)
    for note in manifest["notes"]:
        print(f"Note: {note}")
    verified = all(map(verified_as_stated, manifest["methods"].values()))
    outcome = "written and verified" if verified else "written, but not verified under way"
    say(f"{outcome}; see report.html in it")
    return 0
