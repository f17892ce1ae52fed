"""Send each valid fix as MAVLink's OBSTACLE_DISTANCE_3D, with a heartbeat once a second."""

import logging
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.outputs.outlet import Outlet
from neuromast.outputs.result import Result
from neuromast.outputs.vehicle import VehicleFrame
from neuromast.rig import Rig

LEFT_UP_TO_RIGHT_DOWN = np.array([1.0, -1.0, -1.0])
UNKNOWN_OBSTACLE = 0xFFFF
RETRY_SECONDS = 1.0
# pymavlink would also take the name of a log to replay, or of a program to run.
_ADDRESS = re.compile(r"(udp|udpin|udpout|tcp|tcpin):[^:]+:\d{1,5}|(/dev/[^:,]+|COM\d+)(,\d+)?")
log = logging.getLogger(__name__)


class Mavlink(Outlet[tuple[int, list[float]]]):
    idle_seconds = 0.25

    def __init__(self, address: str, rig: Rig, system: int) -> None:
        if not _ADDRESS.fullmatch(address) or Path(address).is_file():
            raise NeuromastError(
                f"--mavlink {address}: give udpout:HOST:PORT, tcp:HOST:PORT or DEVICE,BAUD"
            )
        # The message's number needs MAVLink 2, which pymavlink chooses when it is imported.
        os.environ |= {"MAVLINK20": "1", "MAVLINK_DIALECT": "ardupilotmega"}
        try:
            from pymavlink import mavutil
        except ModuleNotFoundError:
            raise NeuromastError(
                "--mavlink needs pymavlink; install neuromast[mavlink]: in the project's folder, "
                'run pip install ".[mavlink]"'
            ) from None
        self._mavutil, self._address, self._system = mavutil, address, system
        self._frame = VehicleFrame(rig)
        self._reach = self._frame.reach()
        self._link: Any = None
        self._started = time.monotonic()
        self._heartbeat_due, self._failing = 0.0, False
        super().__init__()

    def send(self, result: Result) -> None:
        if len(result.fixes):
            milliseconds = round((time.monotonic() - self._started) * 1000) % 2**32
            position = self._frame.position(result.fixes.position[result.fixes.valid])
            for point in (position * LEFT_UP_TO_RIGHT_DOWN).tolist():
                self.put((milliseconds, point), 256)

    def counters(self) -> dict[str, int]:
        return {"dropped_mavlink": self.dropped}

    def deliver(self, items: list[tuple[int, list[float]]]) -> bool:
        try:
            self._transmit(items)
        except Exception as error:  # Each of pymavlink's transports fails in its own way.
            if not self._failing:
                log.warning("MAVLink at %s: %s; trying again", self._address, error)
            with suppress(Exception):
                self._link.close()
            self._link, self._failing = None, True
            self.closing.wait(RETRY_SECONDS)
            return False
        self._failing = False
        return True

    def _transmit(self, items: list[tuple[int, list[float]]]) -> None:
        names = self._mavutil.mavlink
        if self._link is None:
            self._link = self._mavutil.mavlink_connection(
                self._address,
                source_system=self._system,
                source_component=names.MAV_COMP_ID_OBSTACLE_AVOIDANCE,
                autoreconnect=True,
                retries=1,
            )
        # Reading empties the buffer, and is how pymavlink learns of a peer or of its loss.
        for _ in range(100):
            if not self._link.recv(4096):
                break
        if (now := time.monotonic()) >= self._heartbeat_due:
            self._heartbeat_due = now + 1
            self._link.mav.heartbeat_send(
                *(names.MAV_TYPE_ONBOARD_CONTROLLER, names.MAV_AUTOPILOT_INVALID),
                *(0, 0, names.MAV_STATE_ACTIVE),
            )
        for milliseconds, point in items:
            # A valid fix may lie just outside the region, and receivers drop what is out of range.
            distance = float(np.linalg.norm(point))
            self._link.mav.obstacle_distance_3d_send(
                *(milliseconds, names.MAV_DISTANCE_SENSOR_UNKNOWN, names.MAV_FRAME_BODY_FRD),
                *(UNKNOWN_OBSTACLE, *point),
                *(min(self._reach[0], 0.999 * distance), max(self._reach[1], 1.001 * distance)),
            )
