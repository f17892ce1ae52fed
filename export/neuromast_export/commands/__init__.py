"""Export commands, which join the `neuromast` command through entry points."""

from neuromast.cli import Command

EXPORT = Command("write and verify a bundle", f"{__name__}.export")
HIL = Command("check a target against the simulator", f"{__name__}.hil")
