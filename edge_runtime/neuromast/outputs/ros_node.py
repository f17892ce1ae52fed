"""Publish the log's topics live, with diagnostics and the array's place, through `rclpy`."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from neuromast.fixes import Reason
from neuromast.outputs.outlet import Outlet
from neuromast.outputs.result import Result
from neuromast.outputs.topics import VEHICLE_FRAME, Topics
from neuromast.outputs.vehicle import VehicleFrame
from neuromast.recordings.formats.mcap_log import SAMPLES, topic_types
from neuromast.rig import Rig
from neuromast.ros import create_node, destroy_node, message_type, starting_ros

MOUNT = "/neuromast/mount"
QUEUE_DEPTH = 100
DIAGNOSTICS_SECONDS = 1.0
FAILURES = (Reason.NO_DATA, Reason.WRONG_RIG, Reason.TOO_FEW_CHANNELS)
log = logging.getLogger(__name__)


class RosNode(Outlet[Result]):
    idle_seconds = DIAGNOSTICS_SECONDS / 4

    def __init__(
        self, rig: Rig, counters: Callable[[], dict[str, int]], remappings: Sequence[str] = ()
    ) -> None:
        self._rig, self._topics, self._counters = rig, Topics(rig), counters
        self._latest: Result | None = None
        self._diagnostics_due, self._failing = 0.0, False
        with starting_ros("--ros"):
            self._start(remappings)
        super().__init__()

    def _start(self, remappings: Sequence[str]) -> None:
        from rclpy.qos import DurabilityPolicy, QoSProfile

        node = self._node = create_node("neuromast", remappings)
        self._publishers = {
            topic: node.create_publisher(message_type(kind), topic, QUEUE_DEPTH)
            for topic, kind in topic_types(self._rig).items()
        }
        array = message_type("diagnostic_msgs/msg/DiagnosticArray")
        self._diagnostics = node.create_publisher(array, "/diagnostics", 1)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        mount = self._mount()
        node.create_publisher(type(mount), MOUNT, latched).publish(mount)
        try:
            tree = message_type("tf2_msgs/msg/TFMessage")
        except ModuleNotFoundError:
            log.warning("tf2_msgs is not installed, so the array's place is only on %s", MOUNT)
        else:
            node.create_publisher(tree, "/tf_static", latched).publish(tree(transforms=[mount]))

    def send(self, result: Result) -> None:
        self.put(result, result.size)

    def counters(self) -> dict[str, int]:
        return {"dropped_ros": self.dropped}

    def deliver(self, items: list[Result]) -> bool:
        self._latest = next((each for each in reversed(items) if len(each.fixes)), self._latest)
        try:
            # The fixes go first, and the samples are not even packed unless somebody listens.
            for topic, _, content in self._topics.fixes(items):
                self._publishers[topic].publish(content)
            if not self._publishers[SAMPLES].get_subscription_count():
                items = [result for result in items if not result.has_samples]
            for topic, _, content in self._topics.inputs(items):
                self._publishers[topic].publish(content)
            if (now := time.monotonic()) >= self._diagnostics_due:
                self._diagnostics_due = now + DIAGNOSTICS_SECONDS
                self._diagnostics.publish(self._diagnosis())
        except RuntimeError as error:
            if not self._failing:
                log.warning("ROS 2: %s; trying again", error)
            self._failing = True
        else:
            self._failing = False
        return not self._failing

    def close(self, patience: float = 3.0) -> None:
        super().close(patience)
        if not self._thread.is_alive():
            destroy_node(self._node)

    def _mount(self) -> Any:
        # Each array's node has a name of its own, so their frames do not collide in tf.
        frame = self._node.get_fully_qualified_name().lstrip("/")
        message = message_type("geometry_msgs/msg/TransformStamped")(child_frame_id=frame)
        message.header.frame_id = VEHICLE_FRAME
        message.header.stamp = self._node.get_clock().now().to_msg()
        shift, turn = message.transform.translation, message.transform.rotation
        shift.x, shift.y, shift.z = map(float, self._rig.mount.position)
        turn.x, turn.y, turn.z, turn.w = VehicleFrame(self._rig).quaternion()
        return message

    def _diagnosis(self) -> Any:
        from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

        level, text, left_out = DiagnosticStatus.WARN, "waiting for the first fix", {}
        if self._latest is not None:
            records = self._latest.latest
            texts = [record["reason"] or "valid fix" for record in records]
            slots = (f"source {slot}: {text}" for slot, text in enumerate(texts))
            text = "; ".join(slots) if len(texts) > 1 else texts[0]
            left_out = {name: why for record in records for name, why in record["left_out"].items()}
            sound = all(text.startswith(("valid", "no_source:", "no_method:")) for text in texts)
            if self._latest.fixes.code[-1] in FAILURES:
                level = DiagnosticStatus.ERROR
            elif others := records[0].get("other_sources"):
                text += f"; {others} more than source.count"
            elif sound and not left_out:
                level = DiagnosticStatus.OK
        values = self._counters() | {f"left out: {name}": why for name, why in left_out.items()}
        status = DiagnosticStatus(
            level=level,
            name=f"{self._node.get_name()}: fixes",
            message=text,
            hardware_id=f"{self._rig.fingerprint:08x}",
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        return message
