"""Fit a rig's sensors and surroundings to recordings, and check the result on places left out."""

from neuromast_train.calibration.procedure import Calibration, calibrate

__all__ = ["Calibration", "calibrate"]
