"""The ROS 2 messages for a stream of results, serialised once for the log and the live topics."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby

import numpy as np

from neuromast.arrays import Array
from neuromast.outputs.result import Result
from neuromast.outputs.vehicle import VehicleFrame
from neuromast.recordings.formats import ros
from neuromast.recordings.formats.mcap_log import FIXES, OUTAGES, SAMPLES, TWISTS, pose_topic
from neuromast.recordings.pieces import Piece
from neuromast.rig import Rig

VEHICLE_FRAME = "base_link"
UNKNOWN_ANGLE_VARIANCE = math.pi**2 / 3
UNKNOWN_RATE_VARIANCE = 1e6
Message = tuple[str, Result, bytes]
"""The topic, the latest result behind the message, and its content in CDR."""


class Topics:
    def __init__(self, rig: Rig) -> None:
        self._rig, self._frame = rig, VehicleFrame(rig)

    def inputs(self, results: Sequence[Result]) -> Iterator[Message]:
        """The samples and the outages, in their order."""
        for are_samples, group in groupby(results, lambda result: isinstance(result.event, Piece)):
            row = list(group)
            if are_samples:
                tables = [self._table(r.event) for r in row if isinstance(r.event, Piece)]
                yield SAMPLES, row[-1], ros.table_message(np.concatenate(tables))
            else:
                for result in row:
                    yield OUTAGES, result, ros.text_message(json.dumps(asdict(result.event)))

    def fixes(self, results: Sequence[Result]) -> Iterator[Message]:
        for result in results:
            for row, line in enumerate(result.lines):
                yield FIXES, result, ros.text_message(line.rstrip())
                if not result.fixes.code[row]:
                    yield pose_topic(result.fixes.source[row]), result, self._pose(result, row)
                if not result.fixes.source[row] and result.records[row]["own_velocity"]:
                    yield TWISTS, result, self._twist(result, row)

    def _table(self, piece: Piece) -> Array:
        table = np.empty((len(piece.samples), 2 + piece.samples.shape[1]))
        table[:, 0] = np.arange(piece.index, piece.end) / self._rig.sample_rate
        table[:, 1], table[:, 2:] = piece.run, piece.samples
        return table

    def _twist(self, result: Result, row: int) -> bytes:
        fixes, rig = result.fixes, self._rig
        covariance = np.eye(6) * UNKNOWN_RATE_VARIANCE
        covariance[:3, :3] = self._frame.covariance(fixes.own_covariance[row])
        twist = [*self._frame.velocity(fixes.own_velocity[row]), 0.0, 0.0, 0.0]
        middle = fixes.time[row] - (rig.window_samples - 1) / 2 / rig.sample_rate
        stamp = max(0, round((result.unix_origin + middle) * 1e9))
        return ros.stamped_message(stamp, VEHICLE_FRAME, twist, covariance)

    def _pose(self, result: Result, row: int) -> bytes:
        fixes, frame = result.fixes, self._frame
        in_array = fixes.covariance[row].copy()
        if self._rig.dimensions == 2:
            # Filters invert this matrix, so z gets the largest variance that the plane has.
            in_array[2, 2] = np.linalg.eigvalsh(in_array[:2, :2])[-1]
        covariance = np.eye(6) * UNKNOWN_ANGLE_VARIANCE
        covariance[:3, :3] = frame.covariance(in_array)
        azimuth = float(fixes.azimuth[row])
        heading = frame.heading(azimuth) if math.isfinite(azimuth) else (0.0, 0.0, 0.0, 1.0)
        pose = [*frame.position(fixes.position[row]), *heading]
        stamp = max(0, round((result.unix_origin + fixes.position_time[row]) * 1e9))
        return ros.stamped_message(stamp, VEHICLE_FRAME, pose, covariance)
