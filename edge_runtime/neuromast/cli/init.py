"""`neuromast init`: write a preset for the user to edit."""

import argparse
import sys
from pathlib import Path

from neuromast.errors import NeuromastError
from neuromast.rig import PRESETS, preset_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("preset", type=str.lower, choices=PRESETS, help="the scene to start from")
    parser.add_argument("file", type=Path, help="the rig file to write; it must not exist yet")


def run(args: argparse.Namespace) -> int:
    args.file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with args.file.open("x", encoding="utf-8") as file:
            file.write(preset_text(args.preset))
    except FileExistsError:
        raise NeuromastError(f"{args.file}: exists already; choose another name") from None
    print(f"wrote {args.file}", file=sys.stderr)
    return 0
