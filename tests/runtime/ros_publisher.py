"""Run by the ROS environment's Python, in a network namespace that has only loopback.

Starts `neuromast run --port ros://`, publishes one second of samples over and over as sensor
drivers would, and prints the first valid fixes as JSON.
"""

import itertools
import json
import subprocess
import sys
import threading
import time

import loopback  # noqa: F401
import numpy as np


def main(rig_file, samples_file):
    import rclpy
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import FluidPressure
    from std_msgs.msg import Float64MultiArray

    command = [sys.executable, "-m", "neuromast", "run", rig_file, "--port", "ros://"]
    runtime = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    fixes, log, samples = [], [], np.load(samples_file)
    valid = (fix for fix in map(json.loads, runtime.stdout) if fix["valid"])
    for kept, lines in ((fixes, valid), (log, runtime.stderr)):
        threading.Thread(target=kept.extend, args=(lines,), daemon=True).start()
    rclpy.init()
    node = rclpy.create_node("drivers")
    own = [
        node.create_publisher(FluidPressure, f"/p{k}", qos_profile_sensor_data) for k in range(6)
    ]
    shared, start = node.create_publisher(Float64MultiArray, "/rest", 10), time.time()
    try:
        for index, row in enumerate(itertools.cycle(samples)):
            if len(fixes) >= 3 and any("no number" in line for line in log):
                break
            assert runtime.poll() is None and time.time() < start + 60, log
            stamp = start + index / len(samples)
            time.sleep(max(0, stamp - time.time()))
            shared.publish(Float64MultiArray(data=row[6:].tolist()))
            # The third topic loses a message now and then.
            for k in (k for k in range(6) if k != 2 or index % 97):
                message = FluidPressure(fluid_pressure=row[k])
                message.header.stamp.sec = int(stamp)
                message.header.stamp.nanosec = int(stamp % 1 * 1e9)
                own[k].publish(message)
        runtime.terminate()
        runtime.wait(60)
    finally:
        runtime.kill()
    return {"status": runtime.returncode, "fixes": fixes[:3], "log": "".join(log)}


print(json.dumps(main(*sys.argv[1:])))
