"""The `neuromast` command."""

from typing import NamedTuple


class Command(NamedTuple):
    """A subcommand. Its module has `add_arguments(parser)` and `run(args) -> int`.

    The module is imported only when the command is used, which keeps `--help` quick.
    """

    summary: str
    module: str
