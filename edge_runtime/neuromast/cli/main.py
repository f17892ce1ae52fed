"""Dispatch to a subcommand, and turn bad input into one message."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module, metadata

from neuromast.cli import Command
from neuromast.cli.console import allow_any_text
from neuromast.errors import NeuromastError
from neuromast.writing import writing_as

EDGE_COMMANDS = {
    "init": Command("write a commented rig file", "neuromast.cli.init"),
    "locate": Command("fixes from a recording", "neuromast.cli.locate"),
    "run": Command("the onboard runtime: fixes from a serial port", "neuromast.cli.run", False),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    allow_any_text()
    if not sys.stderr.isatty():
        # A log file keeps every update of a progress bar, so there should be few.
        os.environ.setdefault("TQDM_MININTERVAL", "5")
    try:
        return _dispatch(words)
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except NeuromastError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ModuleNotFoundError as error:
        message = (
            f"this needs {error.name}, which the plain install leaves out; install "
            'neuromast[host]: in the project\'s folder, run pip install ".[host]"'
        )
    except KeyboardInterrupt:
        print("neuromast: interrupted", file=sys.stderr)
        return 130
    print(f"neuromast: {message}", file=sys.stderr)
    return 1


def _dispatch(words: list[str]) -> int:
    commands = dict(EDGE_COMMANDS)
    if not words or words[0] not in commands:
        hosted = metadata.entry_points(group="neuromast.commands")
        commands |= {entry.name: entry.load() for entry in hosted}
    if words and words[0] in commands:
        command = commands[words[0]]
        module = import_module(command.module)
        parser = argparse.ArgumentParser(f"neuromast {words[0]}", description=command.summary)
        module.add_arguments(parser)
        if command.writes:
            parser.add_argument(
                "--force", action="store_true", help="also replace files that you made or changed"
            )
        args = parser.parse_intermixed_args(words[1:])
        with writing_as(words[0], command.writes and args.force):
            return module.run(args)

    parser = argparse.ArgumentParser(
        "neuromast", description="Position fixes from an artificial lateral line."
    )
    parser.add_argument("--version", action="version", version=metadata.version("neuromast"))
    listing = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, command in commands.items():
        listing.add_parser(name, help=command.summary)
    parser.parse_args(words)
    return 2
