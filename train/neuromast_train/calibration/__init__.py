"""Fit a rig's gains, offsets, rotations and noise to recordings."""

from neuromast_train.calibration.rig_file import Calibration, calibrate

__all__ = ["Calibration", "calibrate"]
