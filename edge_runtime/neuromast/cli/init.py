"""`neuromast init`: write a preset for the user to edit."""

import argparse
import sys
from pathlib import Path

from neuromast.rig import PRESETS, preset_text
from neuromast.writing import atomic, refuse_to_replace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("preset", type=str.lower, choices=PRESETS, help="the scene to start from")
    parser.add_argument("file", type=Path, help="the rig file to write; it must not exist yet")


def run(args: argparse.Namespace) -> int:
    # A rig is the user's from the start, so not even an unchanged one counts as ours.
    if args.file.exists():
        refuse_to_replace(args.file, "exists already")
    with atomic(args.file) as draft:
        draft.write_text(preset_text(args.preset), encoding="utf-8")
    print(f"wrote {args.file}", file=sys.stderr)
    return 0
