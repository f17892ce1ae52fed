"""`run --ros` and a real subscriber, in a network namespace that has only loopback."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from neuromast.link import wire
from neuromast.link.topics import TopicReceiver
from neuromast.rig import parse_rig, preset_text
from neuromast_train.simulator.vibrating import vibrating_run
from runtime.harness import samples_of
from support import ROOT, neuromast, require_tool, unavailable


def in_ros(script, folder, *arguments):
    """What a script beside this file prints as JSON."""
    python = os.environ.get("ROS_PYTHON") or unavailable("set ROS_PYTHON, as .ci/ros-tools shows")
    isolation = [require_tool("unshare"), "--net", *["--map-root-user"] * bool(os.geteuid())]
    # Shared memory would reach past the network namespace.
    settings = {"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4", "ROS_HOME": str(folder)}
    done = subprocess.run(
        [*isolation, python, Path(__file__).with_name(script), *arguments],
        env=os.environ | settings | {"PYTHONPATH": str(ROOT / "edge_runtime")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def test_topics_of_other_nodes_give_correct_fixes(tmp_path):
    """Six sensors have a topic each. Two share an array with no stamp, and one is misspelt."""
    columns = [f"/p{k}/fluid_pressure" for k in range(6)] + ["/rest/data[0]", "/rest/dta[1]"]
    text = preset_text("pressure").replace('chip = "ms5837-02ba"', "").replace("[node]", "")
    for number, column in enumerate(columns, 1):
        text = text.replace(f'"p{number}"\n', f'"p{number}"\ncolumns = ["{column}"]\n')
    (tmp_path / "rig.toml").write_text(text)
    state, rng = np.array([-0.05, 0.08, 0.0, 1.0]), np.random.default_rng(0)
    samples = vibrating_run(parse_rig(text), state, 120, rng).samples + 101_325
    np.save(tmp_path / "second.npy", samples)
    heard = in_ros("ros_publisher.py", tmp_path, tmp_path / "rig.toml", tmp_path / "second.npy")
    assert heard["status"] == 0 and len(heard["fixes"]) == 3
    for fix in heard["fixes"]:
        assert fix["left_out"]["p8"] == "missing"
        assert np.hypot(fix["x"] - state[0], fix["y"] - state[1]) < 0.003
    assert "Float64MultiArray has no number at dta[1]" in heard["log"]


def test_samples_resume_after_a_silence_although_a_topic_is_absent():
    rig = parse_rig(preset_text("pressure").replace('chip = "ms5837-02ba"', ""))
    receiver, pieces = TopicReceiver(rig), []
    for index in range(30):
        if not pieces:
            receiver.interrupt(unplugged=False)
        pieces += receiver.feed(np.array([index / 120, 0, *[1e5] * 7, np.nan]).tobytes())
    assert pieces[0].index == 0 and pieces[-1].end > 15


def test_topics_must_be_named(rig_file):
    done = neuromast("run", rig_file, "--port", "ros://", timeout=60)
    assert done.returncode == 1 and "needs a topic and a field for s1_x" in done.stderr


def test_a_subscriber_gets_the_logs_topics_the_mount_and_diagnostics(rig, rig_file, tmp_path):
    rig_file.write_text(rig.text + "[mount]\nposition = [1, 2, 3]\nrotation = [0.3, -0.8, 2]\n")
    (tmp_path / "frames").write_bytes(wire.encode_samples(rig, samples_of(rig, 2048)))
    heard = in_ros("ros_subscriber.py", tmp_path, rig_file, tmp_path / "frames")
    fix = json.loads(heard["fix"])
    assert heard["status"] == 0 and heard["fix"] in heard["printed"]
    in_vehicle = Rotation.from_quat(heard["turn"]).apply([fix[axis] for axis in "xyz"])
    np.testing.assert_allclose(heard["position"], in_vehicle + heard["shift"])
    own = Rotation.from_quat(heard["turn"]).apply(fix["own_velocity"])
    np.testing.assert_allclose(heard["twist"], own, atol=1e-15)
    assert heard["frames"] == ["base_link", "base_link", "port"]
    assert heard["stamp"] == pytest.approx(fix["unix_position_time"], abs=1e-3)
    assert fix["unix_time"] - heard["stamp"] > 0.49
    assert np.linalg.cond(np.reshape(heard["covariance"], (6, 6))[:3, :3]) < 1e3
    assert heard["waiting"][0] and heard["waiting"][1].startswith("no_data")


def test_without_ros_there_is_one_line(rig_file, tmp_path):
    (tmp_path / "rclpy.py").write_text("raise ModuleNotFoundError('No module named rclpy')")
    hidden = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = neuromast("run", rig_file, "--port", "loop://", "--ros", timeout=60, env=hidden)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "setup.bash" in done.stderr
