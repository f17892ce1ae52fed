"""The binary wire protocol, in both directions. docs/formats.md is its specification."""

import struct
import zlib
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neuromast import limits
from neuromast.arrays import Array
from neuromast.fixes import Fixes
from neuromast.rig import Rig

VERSION = 1
SYNC = b"\xa5\x4e"
# Sync, version, kind, length, inverted length, fingerprint, index, channels, session.
HEADER = struct.Struct("<2sBBHHIIHH")
CRC = struct.Struct("<I")
OVERHEAD = HEADER.size + CRC.size
USUAL_PAYLOAD = 1024
"""A payload is no longer than this, unless a single sample is."""
MAX_PAYLOAD = 3 * limits.MAX_SENSORS * 4
INDEX_MODULUS = 2**32

HELLO = struct.Struct("<B3x12s")
STATUS = struct.Struct("<4I")
FIX = struct.Struct("<B?BB13f")
OWN_VELOCITY = struct.Struct("<9f")
_UPPER = np.triu_indices(3)


class Kind(IntEnum):
    SAMPLES_F32 = 1
    SAMPLES_I16 = 2
    SAMPLES_U16 = 3
    HELLO = 4
    FIX = 5
    STATUS = 6
    OWN_VELOCITY = 7


SAMPLE_TYPES: dict[int, np.dtype] = {
    Kind.SAMPLES_F32: np.dtype("<f4"),
    Kind.SAMPLES_I16: np.dtype("<i2"),
    Kind.SAMPLES_U16: np.dtype("<u2"),
}


class Hello(NamedTuple):
    request: bool
    method: str


class Status(NamedTuple):
    """Counters since the last hello or since boot. They wrap like the index."""

    taken: int = 0
    lost: int = 0
    bad_frames: int = 0
    refused_frames: int = 0


class Frame(NamedTuple):
    """A frame whose CRC is right. Ask `mismatch` before trusting its payload."""

    version: int
    kind: int
    fingerprint: int
    sample_index: int
    channels: int
    session: int
    payload: bytes

    def mismatch(self, rig: Rig) -> str | None:
        """Why this frame is not for this rig, or None if it is."""
        if self.version != VERSION:
            return (
                f"the stream has protocol version {self.version}, and this release speaks "
                f"{VERSION}; use firmware and neuromast of one release"
            )
        if self.channels != len(rig.channels):
            return (
                f"the stream has {self.channels} channels, and {rig.origin} has "
                f"{len(rig.channels)}; use the rig that the firmware was built for"
            )
        if self.fingerprint != rig.fingerprint:
            return (
                f"the stream has rig fingerprint {self.fingerprint:08x}, and {rig.origin} has "
                f"{rig.fingerprint:08x}; use the rig that the firmware was built for"
            )
        return None

    def samples(self) -> Array:
        """(n, channels), in the type that was sent."""
        return np.frombuffer(self.payload, SAMPLE_TYPES[self.kind]).reshape(-1, self.channels)

    def hello(self) -> Hello:
        flags, method = HELLO.unpack(self.payload)
        return Hello(bool(flags & 1), method.partition(b"\0")[0].decode("ascii", "replace"))

    def is_hello_request(self) -> bool:
        return self.kind == Kind.HELLO and (self.version != VERSION or self.hello().request)

    def status(self) -> Status:
        return Status(*STATUS.unpack(self.payload))


def encode_frame(rig: Rig, kind: int, payload: bytes, index: int = 0, session: int = 0) -> bytes:
    length = len(payload)
    fields = (rig.fingerprint, index % INDEX_MODULUS, len(rig.channels), session)
    body = HEADER.pack(SYNC, VERSION, kind, length, length ^ 0xFFFF, *fields) + payload
    return body + CRC.pack(zlib.crc32(body))


def samples_per_frame(rig: Rig, kind: int = Kind.SAMPLES_F32) -> int:
    """The most that one frame may hold."""
    return max(1, USUAL_PAYLOAD // (len(rig.channels) * SAMPLE_TYPES[kind].itemsize))


def encode_samples(
    rig: Rig, samples: Array, first_index: int = 0, session: int = 0, kind: int = Kind.SAMPLES_F32
) -> bytes:
    """Frames for consecutive samples, (n, channels), each as full as it may be."""
    if samples.shape[1:] != (len(rig.channels),):
        raise ValueError(f"expected the shape (n, {len(rig.channels)}), not {samples.shape}")
    values, step = samples.astype(SAMPLE_TYPES[kind]), samples_per_frame(rig, kind)
    return b"".join(
        encode_frame(rig, kind, values[row : row + step].tobytes(), first_index + row, session)
        for row in range(0, len(values), step)
    )


def encode_hello(rig: Rig, method: str = "", request: bool = False, session: int = 0) -> bytes:
    return encode_frame(rig, Kind.HELLO, HELLO.pack(request, method.encode("ascii")), 0, session)


def encode_status(rig: Rig, status: Status | None, index: int = 0, session: int = 0) -> bytes:
    """A status frame, or with None a request for one."""
    payload = STATUS.pack(*(count % INDEX_MODULUS for count in status)) if status else b""
    return encode_frame(rig, Kind.STATUS, payload, index, session)


def encode_fixes(rig: Rig, fixes: Fixes, session: int = 0) -> bytes:
    """A frame for each fix, after one of its own velocity where that is known."""
    columns = (fixes.position, fixes.azimuth, fixes.covariance[:, *_UPPER])
    with np.errstate(over="ignore"):
        values = np.column_stack([*columns, fixes.strength, fixes.frequency, fixes.snr])
        rows = values.astype(np.float32).tolist()
        owns = np.c_[fixes.own_velocity, fixes.own_covariance[:, *_UPPER]].astype("<f4")
    indices = np.rint(fixes.time * rig.sample_rate).astype(np.int64).tolist()
    faults = map(bytes, fixes.faults.tolist())
    heads = np.column_stack([fixes.code, ~fixes.signed, fixes.source, fixes.other_sources]).tolist()
    frames = []
    for head, row, tail, own, index in zip(heads, rows, faults, owns, indices, strict=True):
        if not np.isnan(own[0]):
            frames.append(encode_frame(rig, Kind.OWN_VELOCITY, own.tobytes(), index, session))
        frames.append(encode_frame(rig, Kind.FIX, FIX.pack(*head, *row) + tail, index, session))
    return b"".join(frames)


def decode_fixes(rig: Rig, frames: Sequence[Frame], method: str) -> Fixes:
    """The fixes among these frames."""
    found = [frame for frame in frames if frame.kind == Kind.FIX]
    owns = [
        before for before, frame in pairwise([None, *frames]) if frame and frame.kind == Kind.FIX
    ]
    time = np.array([frame.sample_index for frame in found]) / rig.sample_rate
    fixes = Fixes.blank(method, rig.channel_names, time)
    for row, (frame, own) in enumerate(zip(found, owns, strict=True)):
        fixes.code[row], axis, slot, others, *values = FIX.unpack_from(frame.payload)
        fixes.source[row], fixes.other_sources[row] = slot, others
        fixes.signed[row] = rig.source.signed and not axis
        fixes.position[row], fixes.azimuth[row] = values[:3], values[3]
        fixes.covariance[row][_UPPER] = fixes.covariance[row].T[_UPPER] = values[4:10]
        fixes.strength[row], fixes.frequency[row], fixes.snr[row] = values[10:]
        fixes.faults[row] = list(frame.payload[FIX.size :])
        if own and own.kind == Kind.OWN_VELOCITY and own.sample_index == frame.sample_index:
            values = list(OWN_VELOCITY.unpack(own.payload))
            fixes.own_velocity[row], covariance = values[:3], fixes.own_covariance[row]
            covariance[_UPPER] = covariance.T[_UPPER] = values[3:]
    fixes.slots = int(fixes.source.max(initial=0)) + 1
    return fixes


def index_step(index: int, expected: int) -> int:
    """How far a wrapped index lies ahead of the expected one; negative if it lies behind."""
    return (index - expected + INDEX_MODULUS // 2) % INDEX_MODULUS - INDEX_MODULUS // 2


class Decoder:
    """Finds frames in bytes that arrive in any pieces. It keeps at most one frame's bytes."""

    def __init__(self) -> None:
        self.bad_frames = 0
        """Frames with a sound header and a wrong CRC, or a payload that misfits its kind."""
        self.skipped_bytes = 0
        self._rest = b""

    def feed(self, data: bytes) -> list[Frame]:
        data = self._rest + data
        frames: list[Frame] = []
        start = framed = 0
        while (found := data.find(SYNC, start)) >= 0 and found + HEADER.size <= len(data):
            _, version, kind, length, inverted, *fields = HEADER.unpack_from(data, found)
            start, end = found + 1, found + HEADER.size + length
            if length ^ inverted != 0xFFFF or length > MAX_PAYLOAD:
                continue
            if end + CRC.size > len(data):
                break
            frame = Frame._make((version, kind, *fields, data[end - length : end]))
            if zlib.crc32(data[found:end]) == CRC.unpack_from(data, end)[0] and _fits(frame):
                frames.append(frame)
                start = end + CRC.size
                framed += start - found
            else:
                self.bad_frames += 1
        if found < 0:
            found = max(start, len(data) - data.endswith(SYNC[:1]))
        self.skipped_bytes += found - framed
        self._rest = data[found:]
        return frames

    def clear(self) -> None:
        """Forget an unfinished frame, as after the port was lost."""
        self.skipped_bytes += len(self._rest)
        self._rest = b""


def _fits(frame: Frame) -> bool:
    """Whether the payload has a length that its kind allows. Unknown kinds pass, to be ignored."""
    length = len(frame.payload)
    if frame.version != VERSION:
        return True
    if frame.kind in SAMPLE_TYPES:
        width = frame.channels * SAMPLE_TYPES[frame.kind].itemsize
        return 0 < width <= length and length % width == 0
    allowed: dict[int, tuple[int, ...]] = {
        Kind.HELLO: (HELLO.size,),
        Kind.FIX: (FIX.size + frame.channels,),
        Kind.STATUS: (0, STATUS.size),
        Kind.OWN_VELOCITY: (OWN_VELOCITY.size,),
    }
    return length in allowed.get(frame.kind, (length,))
