import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuromast import Locator
from neuromast.link.text import TextReceiver, encode_lines
from neuromast.outputs.recorder import Recorder
from neuromast.recordings import read_recording
from neuromast.runtime.pipeline import Pipeline
from neuromast_train.simulator.vibrating import vibrating_run
from runtime.harness import HERE

VALUES = np.random.default_rng(0).normal(0, 1e-3, (20, 16)).astype(np.float32)
LINES = encode_lines(VALUES).splitlines(keepends=True)


def received(rig, data, step=None):
    receiver, step = TextReceiver(rig), step or len(data)
    pieces = [p for k in range(0, len(data), step) for p in receiver.feed(data[k : k + step])]
    rows = {(p.run, p.index + k): row for p in pieces for k, row in enumerate(p.samples)}
    return rows, receiver


@given(
    st.sampled_from([b",", b"\t", b" ", b", ", b"  "]),
    st.sampled_from([b"\n", b"\r\n", b",\r\n"]),
    st.integers(1, 500),
)
def test_any_separator_and_any_chunking(rig, separator, ending, step):
    data = b"".join(LINES).replace(b",", separator).replace(b"\n", ending)
    rows, receiver = received(rig, b"\xff\0\nSketch v2\r\n34e-05,0.1\n" + data, step)
    assert list(rows) == [(0, k) for k in range(20)]
    assert np.array_equal(np.float32(list(rows.values())), VALUES)
    assert (receiver.counters.messages, receiver.counters.bad_frames) == (1, 2)


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (LINES[5][:60] + b"\n", 1),
        (LINES[5].replace(b".", b"\xae", 1), 1),
        (b"x" + LINES[5][1:], 1),
        (LINES[5][:-1] + LINES[6], 2),
        (b"battery 11.9 V\n", 0),
        (b"\xfe\xff\x80\n", 0),
    ],
)
def test_a_broken_line_keeps_the_phase(rig, damage, lost):
    rows, receiver = received(rig, b"".join([*LINES[:5], damage, *LINES[5 + lost :]]))
    assert np.array_equal(np.float32(rows[0, 19]), VALUES[19])
    assert len(rows) == 20 - lost and receiver.counters.lost_samples == lost


@pytest.mark.parametrize("message", [b"Lateral line 1.2\n", b"0.001,0.0Booting\n"])
def test_a_boot_message_starts_a_new_run(rig, message):
    rows, _ = received(rig, b"".join([b"Lateral line 1.2\n", *LINES, message, *LINES]))
    assert list(rows) == [(run, k) for run in (0, 1) for k in range(20)]


def test_missing_values(rig):
    rows, _ = received(rig, b"".join(LINES) + b"1,,ovf,nan,-9999" + b",2" * 11 + b"\n")
    assert np.isnan(rows[0, 20]).tolist() == [False] + [True] * 4 + [False] * 11


@pytest.mark.parametrize("joint", ["\t", "\n>"])
def test_labels_that_name_the_channels_give_their_order(rig, joint):
    pairs = [f"{name}:{k}" for k, name in enumerate(rig.channel_names)]
    rows, _ = received(rig, (joint.join(reversed(pairs)) + "\r\n").encode() * 40, 50)
    assert [row.tolist() for row in rows.values()] == [list(range(16))] * 40


@pytest.mark.parametrize("lead", ["{k},", "{us},", "t:{us},ch:", "I (5) adc: t:{us},ch:"])
def test_a_clock_or_a_counter_shows_the_lines_that_vanished(rig, lead):
    kept = [k for k in range(900) if k not in (300, 301, 650)]
    stamps = (lead.format(k=k % 256, us=round(k * 1e6 / rig.sample_rate)) for k in kept)
    rows, receiver = received(rig, b"".join(s.encode() + LINES[0] for s in stamps), 1000)
    assert list(rows) == [(0, k) for k in kept] and receiver.counters.lost_samples == 3


def test_a_clock_that_contradicts_the_rate_stays_refused(rig):
    stamps = (b"%d," % (k * 1.1e6 / rig.sample_rate) for k in range(2000))
    rows, receiver = received(rig, b"".join(stamp + LINES[0] for stamp in stamps), 2000)
    assert len(rows) < 200 and "sample rate" in receiver.mismatch


def test_a_wrong_channel_count_is_named(rig):
    rows, receiver = received(rig, encode_lines(VALUES[:, :14]))
    assert not rows and "14 unnamed columns" in receiver.mismatch


@given(st.binary(max_size=300))
def test_it_recovers_from_anything(rig, junk):
    rows, _ = received(rig, junk * 200 + b"\n" + b"".join(LINES), 4096)
    assert np.array_equal(np.float32(list(rows.values())[-20:]), VALUES)


def test_a_stated_phase_is_not_relied_on_here_or_in_the_log(dipole, tmp_path):
    samples = vibrating_run(dipole, HERE, 2048, np.random.default_rng(0)).samples
    (piece,) = TextReceiver(dipole).feed(encode_lines(samples))
    result = Pipeline(Locator(dipole)).feed(piece)
    assert result.fixes.valid.tolist() == [True] and not result.fixes.signed.any()
    recorder = Recorder(tmp_path / "a.mcap", dipole, piece.keeps_phase)
    recorder.send(result)
    recorder.close()
    assert [again.keeps_phase for again in read_recording(recorder.file, dipole)] == [False]
