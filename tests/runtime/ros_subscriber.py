"""Run by the ROS environment's Python, in a network namespace that has only loopback.

Starts `neuromast run --ros`, feeds it the frames in a file, and prints what it heard as JSON.
"""

import json
import os
import subprocess
import sys
import time
import tty
from pathlib import Path

import loopback  # noqa: F401


def main(rig_file, frames_file):
    import rclpy
    from diagnostic_msgs.msg import DiagnosticArray
    from geometry_msgs.msg import (
        PoseWithCovarianceStamped,
        TransformStamped,
        TwistWithCovarianceStamped,
    )
    from rclpy.qos import DurabilityPolicy, QoSProfile
    from std_msgs.msg import Float64MultiArray, String

    near, far = os.openpty()
    tty.setraw(far)
    command = [sys.executable, "-m", "neuromast", "run", rig_file, "--port", os.ttyname(far)]
    command += [
        "--ros",
        "--ros-remap",
        "/neuromast/pose:=/port/pose",
        "--ros-remap",
        "__node:=port",
    ]
    runtime = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    rclpy.init()
    node, heard = rclpy.create_node("listener"), {}

    def subscribe(kind, topic, quality=100):
        heard[topic] = []
        node.create_subscription(kind, topic, heard[topic].append, quality)
        return heard[topic]

    def spin_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert runtime.poll() is None and time.monotonic() < deadline, heard
            rclpy.spin_once(node, timeout_sec=0.05)

    try:
        samples = subscribe(Float64MultiArray, "/neuromast/samples")
        poses = subscribe(PoseWithCovarianceStamped, "/port/pose")
        twists = subscribe(TwistWithCovarianceStamped, "/neuromast/twist")
        fixes, outages = (subscribe(String, f"/neuromast/{name}") for name in ("fixes", "outages"))
        reports = subscribe(DiagnosticArray, "/diagnostics")
        spin_until(lambda: fixes and outages and len(reports) > 1)
        waiting = reports[-1].status[0]
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        mounts = subscribe(TransformStamped, "/neuromast/mount", latched)
        with os.fdopen(near, "wb", closefd=False) as port:
            port.write(Path(frames_file).read_bytes())
        spin_until(
            lambda: (
                mounts and poses and twists and any('"valid": true' in fix.data for fix in fixes)
            )
        )
        spin_until(lambda: sum(table.layout.dim[0].size for table in samples) == 2048)
        runtime.terminate()
        printed = runtime.communicate(timeout=60)[0].splitlines()
    finally:
        runtime.kill()
    pose, stamp, mount = poses[0].pose, poses[0].header.stamp, mounts[0].transform
    return {
        "status": runtime.returncode,
        "fix": next(fix.data for fix in fixes if '"valid": true' in fix.data),
        "printed": printed,
        "position": [getattr(pose.pose.position, axis) for axis in "xyz"],
        "covariance": pose.covariance.tolist(),
        "twist": [getattr(twists[0].twist.twist.linear, axis) for axis in "xyz"],
        "stamp": stamp.sec + stamp.nanosec / 1e9,
        "frames": [poses[0].header.frame_id, mounts[0].header.frame_id, mounts[0].child_frame_id],
        "shift": [getattr(mount.translation, axis) for axis in "xyz"],
        "turn": [getattr(mount.rotation, axis) for axis in "xyzw"],
        "waiting": [waiting.level == waiting.ERROR, waiting.message],
    }


print(json.dumps(main(*sys.argv[1:])))
