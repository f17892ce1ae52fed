"""Bodies that move past the array."""

from neuromast_train.simulator.tank.runs import Tank, moving_runs, moving_stream, repeated_runs
from neuromast_train.simulator.tank.scene import TankOptions

__all__ = ["Tank", "TankOptions", "moving_runs", "moving_stream", "repeated_runs"]
