"""The `neuromast` command."""

import argparse
from typing import NamedTuple


class Command(NamedTuple):
    """A subcommand. Its module has `add_arguments(parser)` and `run(args) -> int`.

    The module is imported only when the command is used, which keeps `--help` quick.
    """

    summary: str
    module: str
    writes: bool = True
    """Whether it replaces files, and so takes `--force`."""


class Once(argparse.Action):
    """An option that takes one value. Argparse's own would silently keep the last of several."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (self.default, values):
            parser.error(f"{option_string} is given more than once, and this command takes one")
        setattr(namespace, self.dest, values)
