"""Host commands, which join the `neuromast` command through entry points."""

from neuromast.cli import Command

SIMULATE = Command("write or stream a simulated recording", f"{__name__}.simulate")
COVERAGE = Command("map the best accuracy that an array can reach", f"{__name__}.coverage")
CALIBRATE = Command("fit gains, offsets, rotations and noise", f"{__name__}.calibrate")
TRAIN = Command("train a network on recordings or on the simulator", f"{__name__}.train")
EVALUATE = Command("score methods on recordings, and write a report", f"{__name__}.evaluate")
STUDY = Command("run the papers' experiments", f"{__name__}.study")
