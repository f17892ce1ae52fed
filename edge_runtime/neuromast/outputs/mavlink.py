"""Keep an autopilot informed over MAVLink: obstacles, named values and a heartbeat."""

import logging
import os
import re
import time
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.outputs.obstacles import SECTOR_DEGREES, Report, Sectors
from neuromast.outputs.outlet import Outlet
from neuromast.outputs.result import Result
from neuromast.outputs.vehicle import VehicleFrame
from neuromast.recordings.pieces import Piece
from neuromast.rig import Rig

UNKNOWN_OBSTACLE = 0xFFFF
RETRY_SECONDS = 1.0
TICK_SECONDS = 0.04
"""The least time between two obstacle messages, which keeps fast fixes within a serial link."""
REPEAT_SECONDS = 0.1
"""Both autopilots take 0.5 s without an obstacle message for a failed sensor."""
VALUES_SECONDS = 0.2
LATE_SECONDS = 1.0
"""A report is no longer repeated once its successor, or the next sample, is this late."""
# pymavlink would also take the name of a log to replay, or of a program to run.
_ADDRESS = re.compile(r"(udp|udpin|udpout|tcp|tcpin):[^:]+:\d{1,5}|(/dev/[^:,]+|COM\d+)(,\d+)?")
log = logging.getLogger(__name__)


class Mavlink(Outlet[Report]):
    """`autopilot` is "ardupilot" or "px4". With None it is learnt from the vehicle's heartbeat."""

    idle_seconds = TICK_SECONDS / 2

    def __init__(self, address: str, rig: Rig, system: int, autopilot: str | None = None) -> None:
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
        self._mavutil, self._names = mavutil, mavutil.mavlink
        self._address, self._system, self._autopilot = address, system, autopilot
        self._rig, self._frame = rig, VehicleFrame(rig)
        self._reach, self._sectors = self._frame.reach(), Sectors(self._frame)
        self._link: Any = None
        self._failing = False
        self._report = self._nothing = Report(np.empty((0, 3)), False, {})
        self._unsent_values: dict[str, float] = {}
        self._started = self._next_fix_due = self._next_sample_due = time.monotonic()
        self._heartbeat_due = self._obstacles_due = self._values_due = self._obstacles_sent = 0.0
        super().__init__()

    def send(self, result: Result) -> None:
        now = time.monotonic()
        if isinstance(result.event, Piece):
            self._next_sample_due = now + len(result.event.samples) / self._rig.sample_rate
        if len(result.fixes):
            self._next_fix_due = now + 1 / self._rig.fix_rate
            self.put(Report.of(result.fixes, self._frame), 256)

    def counters(self) -> dict[str, int]:
        return {"dropped_mavlink": self.dropped}

    def wait_for_consumer(self) -> None:
        self.closing.wait(max(0.0, self._obstacles_sent + TICK_SECONDS - time.monotonic()))

    def deliver(self, items: list[Report]) -> bool:
        if items:
            self._report, self._unsent_values = items[-1], items[-1].values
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

    def _transmit(self, new: list[Report]) -> None:
        names = self._names
        if self._link is None:
            self._link = self._mavutil.mavlink_connection(
                self._address,
                source_system=self._system,
                source_component=names.MAV_COMP_ID_OBSTACLE_AVOIDANCE,
                autoreconnect=True,
                retries=1,
            )
        self._listen()
        mav, now = self._link.mav, time.monotonic()
        milliseconds = round((now - self._started) * 1000)
        if now >= self._heartbeat_due:
            self._heartbeat_due = now + 1
            kind = names.MAV_TYPE_ONBOARD_CONTROLLER, names.MAV_AUTOPILOT_INVALID
            mav.heartbeat_send(*kind, 0, 0, names.MAV_STATE_ACTIVE)
        if now > min(self._next_fix_due, self._next_sample_due) + LATE_SECONDS:
            self._report = self._nothing
        if new or now >= self._obstacles_due:
            # An obstacle that was seen since the last message is sent, even if it has gone again.
            report = next((each for each in reversed(new) if len(each.points)), self._report)
            self._send_obstacles(report, milliseconds)
            # ArduPilot takes a point in only when the next message comes, so that comes early.
            self._obstacles_sent = now
            self._obstacles_due = now + (TICK_SECONDS if new else REPEAT_SECONDS)
        if self._unsent_values and now >= self._values_due:
            for name, value in self._unsent_values.items():
                mav.named_value_float_send(milliseconds % 2**32, name.encode(), value)
            self._unsent_values, self._values_due = {}, now + VALUES_SECONDS

    def _listen(self) -> None:
        """Reading also empties the buffer, and is how pymavlink learns of a peer or of its loss."""
        names = self._names
        known = {names.MAV_AUTOPILOT_ARDUPILOTMEGA: "ardupilot", names.MAV_AUTOPILOT_PX4: "px4"}
        for _ in range(100):
            if not (data := self._link.recv(4096)):
                break
            for message in () if self._autopilot else self._link.mav.parse_buffer(data) or ():
                ours = message.get_type() == "HEARTBEAT" and message.get_srcSystem() == self._system
                if ours and not self._autopilot and message.autopilot in known:
                    self._autopilot = known[message.autopilot]
                    log.info("MAVLink: the autopilot is %s", self._autopilot)

    def _send_obstacles(self, report: Report, milliseconds: int) -> None:
        mav, sectors = self._link.mav, self._sectors
        sensor, frame = self._names.MAV_DISTANCE_SENSOR_UNKNOWN, self._names.MAV_FRAME_BODY_FRD
        # To ArduPilot any message without an obstacle means clear water. Only PX4 knows "unknown".
        if self._autopilot == "px4" or (self._autopilot is None and len(report.points)):
            layout = SECTOR_DEGREES, sectors.least, sectors.most
            distances = sectors.distances(report)
            mav.obstacle_distance_send(milliseconds * 1000, sensor, distances, *layout, 0, 0, frame)
        if self._autopilot == "px4":
            return
        head = milliseconds % 2**32, sensor, frame
        least, most = self._reach
        if report.clear:
            mav.obstacle_distance_3d_send(*head, UNKNOWN_OBSTACLE, most + 1, 0, 0, least, most)
        slots = report.slots or repeat(UNKNOWN_OBSTACLE)
        for point, slot in zip(report.points, slots, strict=False):
            # A valid fix may lie just outside the region, and receivers drop what is out of range.
            distance = float(np.linalg.norm(point))
            limits = min(least, 0.999 * distance), max(most, 1.001 * distance)
            mav.obstacle_distance_3d_send(*head, slot, *point, *limits)
