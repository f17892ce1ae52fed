"""`run --ros` and a real subscriber, in a network namespace that has only loopback."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from neuromast.link import wire
from runtime.harness import samples_of
from support import ROOT, neuromast, require_tool, unavailable


def test_a_subscriber_gets_the_logs_topics_the_mount_and_diagnostics(rig, rig_file, tmp_path):
    python = os.environ.get("ROS_PYTHON") or unavailable("set ROS_PYTHON, as .ci/ros-tools shows")
    rig_file.write_text(rig.text + "[mount]\nposition = [1, 2, 3]\nrotation = [0.3, -0.8, 2]\n")
    (tmp_path / "frames").write_bytes(wire.encode_samples(rig, samples_of(rig, 2048)))
    script = Path(__file__).with_name("ros_subscriber.py")
    isolation = [require_tool("unshare"), "--net", *["--map-root-user"] * bool(os.geteuid())]
    # Shared memory would reach past the network namespace.
    settings = {"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4", "ROS_HOME": str(tmp_path)}
    done = subprocess.run(
        [*isolation, python, script, rig_file, tmp_path / "frames"],
        env=os.environ | settings | {"PYTHONPATH": str(ROOT / "edge_runtime")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    heard = json.loads(done.stdout)
    fix = json.loads(heard["fix"])
    assert heard["status"] == 0 and heard["fix"] in heard["printed"]
    in_vehicle = Rotation.from_quat(heard["turn"]).apply([fix[axis] for axis in "xyz"])
    np.testing.assert_allclose(heard["position"], in_vehicle + heard["shift"])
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
