import json
import resource
import signal
import time
from functools import partial

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.rosbag2 import Reader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from neuromast import Locator, NeuromastError
from neuromast.link import wire
from neuromast.outputs import recorder
from neuromast.recordings import load_runs
from neuromast.recordings.pieces import Piece
from neuromast.runtime.pipeline import Pipeline
from runtime.harness import HERE, THERE, samples_of, wait_until
from support import neuromast


def record(rig, target, *parts):
    log, pipeline, index = recorder.Recorder(target, rig), Pipeline(Locator(rig)), 0
    for samples in parts:
        log.send(pipeline.feed(Piece(0, index, samples)))
        index += len(samples)
    log.close(60)
    return log.file


def samples_in(file, rig):
    try:
        return sum(len(run.samples) for run in load_runs(file, rig))
    except NeuromastError:
        return 0


def test_locate_on_the_log_gives_the_live_fixes_again(rig, rig_file, cable, start, tmp_path):
    process = start("--record", tmp_path / "dive.mcap")
    cable.write(wire.encode_samples(rig, samples_of(rig, 3000, HERE, 777), 777))
    wait_until(lambda: process.valid and process.fixes[-1]["reason"])
    cable.write(wire.encode_samples(rig, samples_of(rig, 3000, HERE, 9001), 9001))
    cable.write(wire.encode_samples(rig, samples_of(rig, 2300, THERE), session=1))
    wait_until(lambda: sum(fix["run"] == 1 for fix in process.valid) == 2)
    process.stop()
    again = neuromast("locate", rig_file, tmp_path / "dive.mcap").stdout.splitlines()
    assert process.says("gap") and process.says("no_data")
    for live, replayed in zip(process.fixes, map(json.loads, again), strict=True):
        for key in ("time", "run", "reason", "x", "y", "azimuth"):
            assert replayed[key] == pytest.approx(live[key], abs=1e-5)


def test_independent_readers_open_it_as_a_ros_2_bag(rig, tmp_path):
    samples = samples_of(rig, 2300)
    file = record(rig, tmp_path / "dive.mcap", samples)
    ros, found = get_typestore(Stores.ROS2_JAZZY), {}
    with Reader(file) as bag:
        for topic, _, data in bag.messages():
            # Our definitions must be ROS's own, and the bytes must decode by ROS's.
            ours = get_types_from_msg(topic.msgdef.data, topic.msgtype)
            assert all(ros.fielddefs[name] == fields for name, fields in ours.items())
            found.setdefault(topic.topic, []).append(ros.deserialize_cdr(data, topic.msgtype))
    (table,) = found["/neuromast/samples"]
    shape = [dimension.size for dimension in table.layout.dim]
    assert np.array_equal(table.data.reshape(shape)[:, 2:], samples)
    fix, pose = json.loads(found["/neuromast/fixes"][0].data), found["/neuromast/pose"][0].pose
    assert (pose.pose.position.x, pose.pose.position.y) == pytest.approx((fix["x"], fix["y"]))
    covariance = pose.covariance.reshape(6, 6)
    np.testing.assert_allclose(covariance[:2, :2], np.array(fix["covariance"])[:2, :2])
    assert np.linalg.cond(covariance[:3, :3]) < 1e3
    twist = found["/neuromast/twist"][0].twist
    assert twist.twist.linear.y == pytest.approx(fix["own_velocity"][1])
    np.testing.assert_allclose(twist.covariance.reshape(6, 6)[:3, :3], fix["own_covariance"])
    with file.open("rb") as stream:
        reader = make_reader(stream, validate_crcs=True, decoder_factories=[DecoderFactory()])
        assert reader.get_header().profile == "ros2"
        assert len(list(reader.iter_decoded_messages())) == 7


def test_a_log_is_never_overwritten(rig, tmp_path):
    (tmp_path / "dive.mcap").write_text("precious")
    assert record(rig, tmp_path / "dive.mcap").name == "dive-2.mcap"
    assert (tmp_path / "dive.mcap").read_text() == "precious"
    assert record(rig, tmp_path / "logs") != record(rig, tmp_path / "logs")


def test_a_long_mission_goes_on_in_the_next_file(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "FILE_SECONDS", 0)
    file = record(rig, tmp_path / "dive.mcap", samples_of(rig, 2100))
    assert file.name == "dive-2.mcap" and samples_in(file, rig) == 2100
    with (tmp_path / "dive.mcap").open("rb") as stream:
        assert make_reader(stream).get_summary() is not None


def test_a_killed_process_leaves_its_samples_even_with_a_torn_end(rig, cable, start, tmp_path):
    file = tmp_path / "dive.mcap"
    process = start("--record", file)
    for first in (0, 2048):
        cable.write(wire.encode_samples(rig, samples_of(rig, 2048, HERE, first), first))
        wait_until(lambda first=first: samples_in(file, rig) == first + 2048)
    process.popen.kill()
    process.popen.wait()
    assert samples_in(file, rig) == 4096
    data = file.read_bytes()
    for torn in (data[: len(data) * 9 // 10], data[: len(data) * 9 // 10] + bytes(len(data))):
        file.write_bytes(torn)
        assert 2048 <= samples_in(file, rig) < 4096


def test_a_full_disk_stops_the_recording_and_not_the_fixes(rig, cable, start, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    process = start("--record", tmp_path / "dive.mcap", preexec_fn=small_disk)
    cable.write(wire.encode_samples(rig, samples_of(rig, 2048)))
    wait_until(lambda: "the recording stops" in process.log)
    cable.write(wire.encode_samples(rig, samples_of(rig, 2048, HERE, 2048), 2048))
    wait_until(lambda: len(process.valid) == 11)
    assert process.stop()["log_failures"] == 1


def test_a_pose_has_the_time_that_it_describes_as_the_clock_steps(rig, tmp_path, monkeypatch):
    log, pipeline = recorder.Recorder(tmp_path / "dive.mcap", rig), Pipeline(Locator(rig))
    clocks, samples = [2.0e9, 2.1e9, 1.9e9], samples_of(rig, 2048 + 2 * 205)
    for now, start, end in zip(clocks, (0, 2048, 2253), (2048, 2253, 2458), strict=True):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=now: now)
            patch.setattr(time, "time_ns", lambda now=now: int(now * 1e9))
            log.send(pipeline.feed(Piece(0, start, samples[start:end])))
    log.close(60)
    with log.file.open("rb") as stream:
        reader = make_reader(stream, decoder_factories=[DecoderFactory()])
        poses = list(reader.iter_decoded_messages(["/neuromast/pose"], log_time_order=False))
    stamps = [pose.decoded_message.header.stamp for pose in poses]
    seconds = [stamp.sec + stamp.nanosec / 1e9 for stamp in stamps]
    np.testing.assert_allclose(np.subtract(clocks, seconds), 0.5, atol=0.002)
    logged = [pose.message.log_time for pose in poses]
    assert logged == sorted(logged) and logged[1] >= 2.1e18


def test_a_hangup_closes_the_log_unless_it_is_ignored(rig, cable, start, tmp_path):
    # The tests themselves may run under nohup, whose setting a child inherits.
    by_default = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    process = start("--record", tmp_path / "dive.mcap", preexec_fn=by_default)
    cable.write(wire.encode_samples(rig, samples_of(rig, 2048)))
    assert process.stop(signal.SIGHUP)["samples"] == 2048
    with (tmp_path / "dive.mcap").open("rb") as stream:
        assert make_reader(stream).get_summary() is not None
    process = start(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    process.popen.send_signal(signal.SIGHUP)
    wait_until(lambda: process.fixes)
    process.stop()
