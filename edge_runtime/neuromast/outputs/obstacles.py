"""What the latest fixes let us tell an autopilot, in its frame: forward, right, down."""

import math
from dataclasses import dataclass

import numpy as np

from neuromast.arrays import Array
from neuromast.fixes import Fixes
from neuromast.outputs.vehicle import VehicleFrame, speed_of

LEFT_UP_TO_RIGHT_DOWN = np.array([1.0, -1.0, -1.0])
SECTOR_DEGREES = 10
"""Older PX4 releases sample the message every 10°, and would miss a narrower sector."""
SECTOR_SLOTS = 72
UNKNOWN_DISTANCE = 0xFFFF


@dataclass(frozen=True)
class Report:
    """With no points and `clear` false, we cannot tell what is in the water."""

    points: Array
    """Of the valid fixes, in metres, (n, 3)."""
    clear: bool
    values: dict[str, float]
    """For a ground station to plot. The names differ within the nine letters that PX4 keeps."""
    slots: tuple[int, ...] = ()
    """Of the points, where the rig has several."""

    @classmethod
    def of(cls, fixes: Fixes, frame: VehicleFrame) -> "Report":
        """From the last fix interval among these fixes."""
        last = fixes[-fixes.slots :]
        points = frame.position(last.position) * LEFT_UP_TO_RIGHT_DOWN
        values: dict[str, float] = {}
        for slot, (point, code) in enumerate(zip(points, last.code, strict=True)):
            named = {"VALID": float(not code), "REASON": float(code)}
            if not code:
                named |= dict(zip(("FWD", "RIGHT", "DOWN"), point, strict=True))
                named["RANGE"] = math.hypot(*point)
                named["SIGMA"] = math.sqrt(np.trace(last.covariance[slot]))
            values |= {f"NM{slot or ''}_{name}": value for name, value in named.items()}
        if np.isfinite(last.own_velocity[0, 0]):
            velocity = frame.velocity(last.own_velocity[0]) * LEFT_UP_TO_RIGHT_DOWN
            speed = speed_of(last.own_velocity[0], last.own_covariance[0])
            names = ("NM_VFWD", "NM_VRIGHT", "NM_VDOWN", "NM_SPEED", "NM_VSIGMA")
            values |= zip(names, (*velocity, *speed), strict=True)
        quiet = all(str(reason).startswith("no_source:") for reason in last.reason)
        slots = last.source[last.valid].tolist() if fixes.slots > 1 else ()
        return cls(points[last.valid], quiet and not last.other_sources.any(), values, tuple(slots))


class Sectors:
    """Horizontal distances around the vehicle, in centimetres, clockwise from straight ahead.

    A sector without a source is unknown, and never clear. The array cannot feel a wall, and PX4
    takes the distance that means clear for an obstacle just beyond our reach.
    """

    def __init__(self, frame: VehicleFrame) -> None:
        distances = np.linalg.norm(frame.corners()[:, :2], axis=1)
        self.least = 1
        self.most = min(math.ceil(100 * distances.max()) + 1, UNKNOWN_DISTANCE - 2)

    def distances(self, report: Report) -> list[int]:
        slots = np.full(SECTOR_SLOTS, UNKNOWN_DISTANCE)
        sectors = np.rint(_bearing(report.points) / SECTOR_DEGREES) % (360 // SECTOR_DEGREES)
        # Receivers take a distance at or beyond the stated limits for no obstacle.
        centimetres = 100 * np.linalg.norm(report.points[:, :2], axis=1)
        centimetres = np.clip(np.rint(centimetres), self.least, self.most - 1)
        np.minimum.at(slots, sectors.astype(int), centimetres.astype(int))
        return slots.tolist()


def _bearing(points: Array) -> Array:
    return np.degrees(np.arctan2(points[:, 1], points[:, 0])) % 360
