import argparse
import json
import os
import pty
import re
import select
import shlex
import socket
import sys
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from neuromast import Locator
from neuromast.cli.run import add_arguments
from neuromast.link import wire
from neuromast.outputs import lines, outlet
from neuromast.outputs.tcp import MAX_CLIENTS, TcpServer
from neuromast.outputs.vehicle import VehicleFrame
from neuromast.outputs.view import View
from neuromast.recordings.pieces import Piece
from neuromast.rig import parse_rig
from neuromast.runtime.pipeline import Pipeline
from neuromast_export.service import write_service
from runtime.harness import HERE, samples_of, wait_until


class Stuck(outlet.Outlet):
    def __init__(self, max_age):
        self.got, self.free = [], threading.Event()
        super().__init__(max_age)

    def wait_for_consumer(self):
        self.free.wait()

    def deliver(self, items):
        self.got += items
        return True


def test_a_full_queue_drops_its_oldest():
    stuck = Stuck(max_age=None)
    for number in range(100):
        stuck.put(number, outlet.MAX_WAITING_BYTES // 4)
    stuck.free.set()
    stuck.close(60)
    assert (stuck.got, stuck.dropped) == ([96, 97, 98, 99], 96)


def test_what_has_waited_too_long_is_not_delivered():
    stuck = Stuck(max_age=0.01)
    stuck.put("old", 1)
    time.sleep(0.02)
    stuck.free.set()
    stuck.close(60)
    assert (stuck.got, stuck.dropped) == ([], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how full a pipe is")
def test_a_pipe_that_lags_is_not_filled_with_stale_fixes(monkeypatch):
    monkeypatch.setattr(lines, "MAX_AGE_SECONDS", 0.0)
    reading, writing = os.pipe()
    output = lines.StandardOutput(writing)
    output.write("a" * 10_000)
    assert select.select([reading], [], [], 60)[0]
    output.write("b")
    time.sleep(0.1)
    assert os.read(reading, 65536) == b"a" * 10_000
    output.write("c")
    output.close(60)
    assert os.read(reading, 65536).endswith(b"c")


@pytest.mark.parametrize("vanished", [False, True])
def test_stuck_consumers_hold_up_neither_the_reading_nor_a_good_client(rig, cable, start, vanished):
    process = start("--tcp", "0", read_fixes=False)
    if vanished:
        process.popen.stdout.close()
    host, port = re.search(r"serving fixes on (.*):(\d+)", process.log).groups()
    assert host == "127.0.0.1"
    with (
        socket.create_connection((host, port), 60) as deaf,
        socket.create_connection((host, port), 60) as good,
    ):
        stream, valid = good.makefile(), []
        stream.readline()
        if vanished:
            deaf.close()
        reader = threading.Thread(
            target=lambda: valid.extend(f for f in map(json.loads, stream) if f["valid"])
        )
        reader.start()
        cable.write(wire.encode_samples(rig, np.tile(samples_of(rig, 2048), (60, 1))))
        wait_until(lambda: len(valid) == 591)
        counters = process.stop()
        reader.join()
    assert counters["samples"] == 60 * 2048
    assert counters["dropped_fixes"] > 0 and counters["dropped_tcp"] > 0


def test_departed_clients_make_room_and_one_that_only_listens_stays(rig):
    result = Pipeline(Locator(rig)).feed(Piece(0, 0, samples_of(rig, 2048)))
    with closing(TcpServer("0")) as server:
        address = "127.0.0.1", int(server.address.rpartition(":")[2])
        listener = socket.create_connection(address, 60)
        listener.shutdown(socket.SHUT_WR)
        for _ in range(3 * MAX_CLIENTS):
            with socket.create_connection(address, 60) as probe:
                probe.sendall(b"anybody there?")
        with listener, socket.create_connection(address, 60) as late:
            wait_until(lambda: server.send(result) or select.select([late], [], [], 0.2)[0])
            assert all(json.loads(link.makefile().readline())["valid"] for link in (listener, late))


def test_the_vehicle_frame_agrees_with_scipy(rig):
    frame = VehicleFrame(
        parse_rig(rig.text + "[mount]\nposition = [1, 2, 3]\nrotation = [0.3, -0.8, 2]")
    )
    turn = Rotation.from_euler("xyz", [0.3, -0.8, 2])
    np.testing.assert_allclose(frame.position(HERE[:3]), turn.apply(HERE[:3]) + np.array([1, 2, 3]))
    np.testing.assert_allclose(Rotation.from_quat(frame.quaternion()).as_matrix(), turn.as_matrix())
    along = Rotation.from_quat(frame.heading(1.0)).apply([1, 0, 0])
    np.testing.assert_allclose(along, turn.apply([np.cos(1), np.sin(1), 0]))
    np.testing.assert_allclose(
        frame.covariance(np.diag([1.0, 0, 0])), np.outer(*[turn.apply([1, 0, 0])] * 2)
    )


def test_the_view_shows_a_dead_channel(rig):
    samples = samples_of(rig, 2048)
    samples[:, 4] = 0
    view = View(rig, lambda: {"samples": 2048, "bad_frames": 3}, [0.002])
    view.close()
    view.send(Pipeline(Locator(rig)).feed(Piece(0, 0, samples, fresh=True)))
    text = "\n".join("".join(span.text for span in line) for line in view.render(100, 24))
    assert "s3_x" in view.render(70, 6)[-1][0].text
    assert re.search(r"s3_x .* flat", text) and re.search(r"s3_y .*■.* ok", text)
    assert "bad frames 3" in text and "latency 2.0 ms" in text and "x +0.0" in text


def test_a_terminal_gets_the_view_and_a_pipe_still_gets_the_fixes(start):
    master, slave = pty.openpty()
    process, screen = start(stderr=slave, env=os.environ | {"TERM": "xterm"}), b""
    while b"s8_y" not in screen or not process.fixes:
        assert select.select([master], [], [], 60)[0]
        screen += os.read(master, 65536)
    threading.Thread(
        target=lambda: [os.read(master, 65536) for _ in range(99)], daemon=True
    ).start()
    process.stop()
    assert process.says("no_data")


def test_the_unit_restarts_and_its_command_parses(rig, tmp_path):
    write_service(rig, tmp_path)
    unit = (tmp_path / "neuromast.service").read_text()
    assert {"Type=notify", "Restart=always", "WatchdogSec=15"} <= set(unit.splitlines())
    values = dict(
        shlex.split(v)[0].split("=") for v in re.findall(r"^Environment=(.*)", unit, re.M)
    )
    command = re.sub(r"\$\{?(\w+)\}?", lambda m: values[m[1]], re.search("ExecStart=(.*)", unit)[1])
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    assert parser.parse_args(command.split()[2:]).port == "/dev/ttyACM0"
