import struct
import zlib
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuromast import Locator
from neuromast.link import wire
from neuromast.link.binary import BinaryReceiver
from runtime.harness import samples_of
from support import preset_with

RAMP = np.arange(64 * 16, dtype=np.float32).reshape(64, 16)


def by_the_manual(rig, kind, payload, index=0, session=0, version=1, channels=16):
    body = b"\xa5\x4e" + struct.pack("<BBHH", version, kind, len(payload), 0xFFFF - len(payload))
    body += struct.pack("<IIHH", rig.fingerprint, index, channels, session) + payload
    return body + struct.pack("<I", zlib.crc32(body))


def spans(pieces):
    return [(piece.run, piece.index, piece.end, piece.fresh) for piece in pieces]


@pytest.mark.parametrize(("kind", "letter"), [(1, "f"), (2, "h"), (3, "H")])
def test_frames_are_as_the_manual_says(rig, kind, letter):
    frame = by_the_manual(rig, kind, struct.pack(f"<32{letter}", *range(32)), 7, 9)
    assert wire.encode_samples(rig, RAMP[:2], 7, 9, kind) == frame
    (piece,) = BinaryReceiver(rig).feed(frame)
    assert piece.index == 7 and np.array_equal(piece.samples, RAMP[:2])


@given(st.lists(st.binary(max_size=40), min_size=4, max_size=4), st.sets(st.integers(0, 4400)))
def test_every_frame_is_found_among_garbage_however_it_is_cut(rig, junk, cuts):
    frames = [wire.encode_samples(rig, RAMP[k : k + 16], k) for k in range(0, 64, 16)]
    data = b"".join(j + wire.SYNC + frame for j, frame in zip(junk, frames, strict=True))
    decoder = wire.Decoder()
    edges = [0, *sorted(cuts), None]
    found = [frame for a, b in pairwise(edges) for frame in decoder.feed(data[a:b])]
    assert np.array_equal(np.concatenate([frame.samples() for frame in found]), RAMP)
    assert decoder.skipped_bytes == sum(map(len, junk)) + 8


def test_any_flipped_bit_costs_exactly_its_own_frame(rig):
    first, second = (wire.encode_samples(rig, RAMP[k : k + 1], k) for k in (0, 1))
    for bit in range(8 * len(first)):
        damaged = bytearray(first)
        damaged[bit // 8] ^= 1 << bit % 8
        assert [f.sample_index for f in wire.Decoder().feed(bytes(damaged) + second)] == [1]


@given(st.integers(0, 8), st.binary(max_size=130), st.integers(0, 2), st.sampled_from([0, 16]))
def test_no_payload_breaks_the_receiver(rig, kind, payload, version, channels):
    receiver = BinaryReceiver(rig, answering=True)
    receiver.feed(by_the_manual(rig, kind, payload, version=version, channels=channels))
    assert receiver.feed(wire.encode_samples(rig, RAMP, 100))[0].end == 164


def test_fixes_survive_the_wire(rig):
    samples = samples_of(rig, 2600)
    samples[:, 3] = 0
    fixes = Locator(rig).locate(samples)
    back = wire.decode_fixes(rig, wire.Decoder().feed(wire.encode_fixes(rig, fixes)), "mle")
    assert fixes.faults.any() and len(back) == 3
    for name in ("time", "position", "azimuth", "covariance", "code", "strength", "snr", "faults"):
        np.testing.assert_allclose(getattr(back, name), getattr(fixes, name), 1e-5, 1e-15)


def test_lost_frames_keep_the_index_across_the_wrap(rig):
    receiver, start = BinaryReceiver(rig), 2**32 - 80
    data = wire.encode_samples(rig, RAMP, start) + wire.encode_samples(rig, RAMP, start + 100)
    assert spans(receiver.feed(data)) == [
        (0, start, start + 64, True),
        (0, start + 100, start + 164, False),
    ]
    assert (receiver.counters.lost_samples, receiver.counters.resets) == (36, 0)


@pytest.mark.parametrize(("index", "session"), [(0, 0), (64, 1), (500, 1), (2**30, 0)])
def test_a_reset_or_a_leap_starts_a_new_run(rig, index, session):
    data = wire.encode_samples(rig, RAMP) + wire.encode_samples(rig, RAMP, index, session)
    assert spans(BinaryReceiver(rig).feed(data))[1] == (1, index, index + 64, True)


def test_another_rig_is_named(rig):
    other = preset_with("dipole", sample_rate=2000.0)
    for data, words in [
        (wire.encode_samples(other, RAMP), f"fingerprint {other.fingerprint:08x}"),
        (by_the_manual(rig, 1, bytes(56), channels=14), "14 channels"),
        (by_the_manual(rig, 1, bytes(64), version=2), "protocol version 2"),
    ]:
        receiver = BinaryReceiver(rig)
        assert receiver.feed(data) == [] and words in receiver.mismatch


def test_overruns_add_up_across_resets(rig):
    receiver = BinaryReceiver(rig)
    for lost, session in [(5, 1), (8, 1), (2, 2)]:
        receiver.feed(wire.encode_status(rig, wire.Status(lost=lost), session=session))
    assert receiver.counters.node_overruns == 10
