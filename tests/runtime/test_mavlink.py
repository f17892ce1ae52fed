"""Our messages over UDP, into small models of what the autopilots do with them."""

import time
from contextlib import closing

import numpy as np
import pytest

from neuromast.fixes import Fixes, Reason
from neuromast.link import wire
from neuromast.outputs import mavlink
from neuromast.outputs.obstacles import Report
from neuromast.outputs.result import Result
from neuromast.outputs.vehicle import VehicleFrame
from neuromast.recordings.pieces import Piece
from neuromast.rig import parse_rig
from runtime.harness import HERE, samples_of
from support import preset_with

# On the starboard side and below, the array's x points aft and its y to starboard.
STARBOARD = "[mount]\nposition = [0.3, -0.2, -0.1]\nrotation_deg = 180\n"
POINT = [0.3 - HERE[0], 0.2 + HERE[1], 0.1]
BODY_FRD, UNKNOWN = 12, 65535


class Autopilot:
    """Takes the sensor for failed after 0.5 s without a message that it understands."""

    def __init__(self, link):
        self.link, self.heard, self.messages = link, [], []
        self.address = f"udpout:127.0.0.1:{link.port.getsockname()[1]}"

    @property
    def healthy(self):
        return bool(self.heard) and time.monotonic() - self.heard[-1] <= 0.5

    def listen(self, seconds=60, until=lambda: False):
        end = time.monotonic() + seconds
        while not until() and time.monotonic() < end:
            if message := self.link.recv_match(blocking=True, timeout=0.02):
                self.messages.append(message)
                if message.get_type() == "HEARTBEAT":
                    self.link.mav.heartbeat_send(2, self.kind, 0, 0, 3)
                elif message.get_type() == self.reads and message.frame == BODY_FRD:
                    self.heard.append(time.monotonic())
                    self.take(message)
        assert seconds < 60 or until()


class ArduPilot(Autopilot):
    """A point counts only once a message with another time stamp has followed it."""

    kind, reads = 3, "OBSTACLE_DISTANCE_3D"
    stamp, waiting, obstacles = None, (), ()

    def take(self, message):
        if message.time_boot_ms != self.stamp:
            self.stamp, self.obstacles, self.waiting = message.time_boot_ms, self.waiting, ()
        point = message.x, message.y, message.z
        if message.min_distance <= np.linalg.norm(point) <= message.max_distance and any(point):
            self.waiting += (point,)


class Px4(Autopilot):
    """Looks up one distance every 10°, and brakes for any but unknown, even past the maximum."""

    kind, reads = 12, "OBSTACLE_DISTANCE"
    obstacles = ()

    def take(self, message):
        slots = {a: message.distances[-(-a // message.increment)] for a in range(0, 360, 10)}
        self.obstacles = {a: cm for a, cm in slots.items() if cm != UNKNOWN}


@pytest.fixture
def link(monkeypatch):
    monkeypatch.setenv("MAVLINK20", "1")
    from pymavlink import mavutil

    with closing(mavutil.mavlink_connection("udpin:127.0.0.1:0", source_system=1)) as link:
        yield link


@pytest.fixture(scope="module")
def mounted():
    return parse_rig(preset_with(fix_rate=1.0).text + STARBOARD)


def result(rig, reason, seconds=1):
    fixes = Fixes.blank("mle", rig.channel_names, np.array([1.0]), reason)
    fixes.position[:], fixes.covariance[:] = HERE[:3], 1e-6 * np.eye(3)
    return Result(Piece(0, 0, np.empty((round(seconds * 2048), 0))), fixes, 0, 0.0)


def test_ardupilot_stays_healthy_between_slow_fixes_and_never_hears_a_guess(mounted, link):
    pilot = ArduPilot(link)
    with closing(mavlink.Mavlink(pilot.address, mounted, 1)) as output:
        pilot.listen(0.3)
        assert not pilot.heard
        output.send(result(mounted, Reason.NO_TONE))
        pilot.listen(1.0)
        assert len(pilot.heard) >= 5 and pilot.healthy and not pilot.obstacles
        output.send(result(mounted, Reason.OK))
        pilot.listen(0.5, until=lambda: pilot.obstacles)
        np.testing.assert_allclose(pilot.obstacles, [POINT], atol=1e-6)
        output.send(result(mounted, Reason.MISFIT))
        pilot.listen(until=lambda: not pilot.healthy)
        assert pilot.obstacles
    kinds = [message.get_type() for message in pilot.messages]
    assert "OBSTACLE_DISTANCE" not in kinds
    values = {m.name: m.value for m in pilot.messages if m.get_type() == "NAMED_VALUE_FLOAT"}
    assert (values["NM_VALID"], values["NM_REASON"]) == (0, Reason.MISFIT)


def test_clear_is_not_repeated_once_the_samples_stop(mounted, link, monkeypatch):
    monkeypatch.setattr(mavlink, "LATE_SECONDS", 0.3)
    pilot, slow = ArduPilot(link), preset_with(fix_rate=0.01)
    with closing(mavlink.Mavlink(pilot.address, slow, 1, "ardupilot")) as output:
        output.send(result(slow, Reason.NO_SOURCE, seconds=0.01))
        pilot.listen(until=lambda: pilot.heard and not pilot.healthy)


def test_px4_brakes_for_a_source_and_never_for_quiet_water(mounted, link):
    pilot = Px4(link)
    with closing(mavlink.Mavlink(pilot.address, mounted, 1)) as output:
        output.send(result(mounted, Reason.NO_SOURCE))
        pilot.listen(until=lambda: len(pilot.heard) > 2)
        sent = [message for message in pilot.messages if message.get_type() == pilot.reads]
        assert {cm for message in sent for cm in message.distances} == {UNKNOWN}
        for reason in (Reason.NO_SOURCE, Reason.GAP):
            output.send(result(mounted, Reason.OK))
            pilot.listen(until=lambda: pilot.obstacles)
            assert pilot.obstacles == {50: 39}
            output.send(result(mounted, reason))
            pilot.listen(until=lambda: not pilot.obstacles)
            assert pilot.healthy


def test_the_runtime_sends_forward_right_down(rig, rig_file, cable, start, link):
    rig_file.write_text(rig.text + STARBOARD)
    pilot = ArduPilot(link)
    process = start("--mavlink", pilot.address)
    cable.write(wire.encode_samples(rig, samples_of(rig, 2048)))
    pilot.listen(until=lambda: pilot.obstacles)
    np.testing.assert_allclose(pilot.obstacles, [POINT], atol=0.002)
    pilot.listen(0.3)
    process.stop()
    values = {m.name: m.value for m in pilot.messages if m.get_type() == "NAMED_VALUE_FLOAT"}
    found = [values[f"NM_{name}"] for name in ("FWD", "RIGHT", "DOWN")]
    np.testing.assert_allclose(found, POINT, atol=0.002)


def test_the_own_velocity_is_named_in_the_vehicles_frame_even_without_a_source(mounted):
    fixes = result(mounted, Reason.NO_SOURCE).fixes
    fixes.own_velocity[:], fixes.own_covariance[:] = [-0.8, 0.6, 0], np.diag([1e-4, 1e-4, 9])
    values = Report.of(fixes, VehicleFrame(mounted)).values
    named = [values[f"NM_{name}"] for name in ("VFWD", "VRIGHT", "VDOWN", "SPEED", "VSIGMA")]
    assert named == pytest.approx([0.8, 0.6, 0, 1, 0.01])
    assert max(map(len, values)) <= 10
