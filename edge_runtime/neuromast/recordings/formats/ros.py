"""The standard ROS 2 messages of a log, serialised as little-endian CDR."""

import struct
from collections.abc import Sequence

import numpy as np

from neuromast.arrays import Array

TABLE = "std_msgs/msg/Float64MultiArray"
TEXT = "std_msgs/msg/String"
POSE = "geometry_msgs/msg/PoseWithCovarianceStamped"
TWIST = "geometry_msgs/msg/TwistWithCovarianceStamped"
_ENCAPSULATION = b"\0\1\0\0"


def _definition(top: str, *used: tuple[str, str]) -> bytes:
    parts = [top, *(f"{'=' * 80}\nMSG: {name}\n{fields}" for name, fields in used)]
    return "".join(part.replace("; ", "\n") + "\n" for part in parts).encode()


_HEADER = (
    ("std_msgs/Header", "builtin_interfaces/Time stamp; string frame_id"),
    ("builtin_interfaces/Time", "int32 sec; uint32 nanosec"),
)
DEFINITIONS = {
    TEXT: _definition("string data"),
    TABLE: _definition(
        "std_msgs/MultiArrayLayout layout; float64[] data",
        ("std_msgs/MultiArrayLayout", "std_msgs/MultiArrayDimension[] dim; uint32 data_offset"),
        ("std_msgs/MultiArrayDimension", "string label; uint32 size; uint32 stride"),
    ),
    POSE: _definition(
        "std_msgs/Header header; geometry_msgs/PoseWithCovariance pose",
        *_HEADER,
        ("geometry_msgs/PoseWithCovariance", "geometry_msgs/Pose pose; float64[36] covariance"),
        (
            "geometry_msgs/Pose",
            "geometry_msgs/Point position; geometry_msgs/Quaternion orientation",
        ),
        ("geometry_msgs/Point", "float64 x; float64 y; float64 z"),
        ("geometry_msgs/Quaternion", "float64 x; float64 y; float64 z; float64 w"),
    ),
    TWIST: _definition(
        "std_msgs/Header header; geometry_msgs/TwistWithCovariance twist",
        *_HEADER,
        ("geometry_msgs/TwistWithCovariance", "geometry_msgs/Twist twist; float64[36] covariance"),
        ("geometry_msgs/Twist", "geometry_msgs/Vector3 linear; geometry_msgs/Vector3 angular"),
        ("geometry_msgs/Vector3", "float64 x; float64 y; float64 z"),
    ),
}


def text_message(text: str) -> bytes:
    return _ENCAPSULATION + _string(text)


def text_of(message: bytes) -> str:
    return message[8:-1].decode()


def table_message(table: Array) -> bytes:
    rows, columns = table.shape
    head = struct.pack("<I", 2)
    head += _aligned(_string("sample"), 4) + struct.pack("<2I", rows, table.size)
    head += _aligned(_string("column"), 4) + struct.pack("<2I", columns, columns)
    head += struct.pack("<2I", 0, table.size)
    return _ENCAPSULATION + _aligned(head, 8) + table.astype("<f8").tobytes()


def table_of(message: bytes, columns: int) -> Array:
    return np.frombuffer(message, "<f8", offset=_TABLE_HEAD).reshape(-1, columns)


def stamped_message(
    nanoseconds: int, frame: str, values: Sequence[float], covariance: Array
) -> bytes:
    """A pose (x, y, z and a quaternion) or a twist (linear and angular), with 6×6 covariance."""
    header = struct.pack("<iI", *divmod(nanoseconds, 10**9)) + _string(frame)
    return (
        _ENCAPSULATION
        + _aligned(header, 8)
        + np.array([*values, *covariance.flat], "<f8").tobytes()
    )


def _string(text: str) -> bytes:
    data = text.encode() + b"\0"
    return struct.pack("<I", len(data)) + data


def _aligned(data: bytes, size: int) -> bytes:
    return data + bytes(-len(data) % size)


_TABLE_HEAD = len(table_message(np.empty((0, 1))))
