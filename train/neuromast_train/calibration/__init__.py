"""Fit a rig's sensors and surroundings to recordings, and check the result on places left out."""

from neuromast_train.calibration.procedure import calibrate
from neuromast_train.calibration.result import Calibration

__all__ = ["Calibration", "calibrate"]
