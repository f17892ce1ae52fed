"""The real process, on a pseudo-terminal or a socket."""

import os
import select
import signal
import socket

import numpy as np
import pytest

from neuromast import Locator
from neuromast.link import wire
from neuromast.link.text import encode_lines
from neuromast.runtime.timing import Pace, Silence
from runtime.harness import HERE, THERE, error_of, samples_of, wait_until
from support import neuromast, preset_with


def test_a_flood_gives_every_fix_of_the_host_with_no_heavy_import(rig, start):
    samples = samples_of(rig, 20 * 2048)
    expected = Locator(rig).locate(samples)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"socket://127.0.0.1:{server.getsockname()[1]}"
        process = start(port=url, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        with server.accept()[0] as link:
            link.sendall(wire.encode_samples(rig, samples))
        wait_until(lambda: len(process.valid) == len(expected))
        counters = process.stop(signal.SIGINT)
    positions = [[fix[axis] for axis in "xyz"] for fix in process.valid]
    np.testing.assert_allclose(positions, expected.position, atol=1e-5)
    assert [fix["time"] for fix in process.valid] == expected.time.tolist()
    assert (counters["samples"], counters["dropped_fixes"]) == (len(samples), 0)
    assert "numpy" in process.log
    assert not any(name in process.log for name in ("scipy", "tensorflow", "matplotlib"))


def test_it_waits_for_the_port_and_outlives_a_replug_and_a_reset(rig, cable, start):
    cable.unplug()
    process = start()
    wait_until(lambda: process.says("no_data: no samples are arriving (waiting for"))
    cable.plug()
    wait_until(lambda: "opened" in process.log)
    cable.write(b"garbage" + wire.encode_samples(rig, samples_of(rig, 2048), session=1))
    wait_until(lambda: process.valid)
    cable.unplug()
    wait_until(lambda: process.fixes[-1]["time"] > 1.25 and not process.fixes[-1]["valid"])
    cable.plug()
    wait_until(lambda: process.log.count("opened") == 2)
    # The node kept sampling. The rig states the phase, so a slip of the index would show.
    cable.write(wire.encode_samples(rig, samples_of(rig, 2600, HERE, 200_007), 200_007, 1))
    cable.write(wire.encode_samples(rig, samples_of(rig, 2600, THERE), session=2))
    wait_until(lambda: sum(fix["run"] == 1 for fix in process.valid) == 3)
    counters = process.stop()
    assert all(error_of(fix, (HERE, THERE)[fix["run"]]) < 0.002 for fix in process.valid)
    first_run = [
        fix for fix in process.fixes[process.fixes.index(process.valid[0]) :] if not fix["run"]
    ]
    assert first_run[-1]["valid"]
    np.testing.assert_allclose(np.diff([fix["time"] for fix in first_run]), 0.1, atol=1e-3)
    assert (counters["unplugs"], counters["resets"], counters["lost_samples"]) == (1, 1, 197_959)


def test_a_wrong_rig_and_a_wrong_wire_are_named(rig, cable, start):
    process, samples = start(), samples_of(rig, 64)

    def hears(data, words):
        cable.write(data)
        return process.says(words)

    wait_until(lambda: hears(encode_lines(samples), "--wire text"))
    other = wire.encode_samples(preset_with("dipole", sample_rate=2000.0), samples)
    wait_until(lambda: hears(other, "wrong_rig"))
    process.stop()
    assert process.says("fingerprint") and "fingerprint" in process.log and not process.valid


def test_text_after_a_pause_is_never_joined(rig, cable, start):
    process = start("--wire", "text")
    cable.write(b"hello\r\n" + encode_lines(samples_of(rig, 2300)))
    wait_until(lambda: len(process.valid) == 2 and not process.fixes[-1]["valid"])
    cable.write(encode_lines(samples_of(rig, 2300, THERE)))
    wait_until(lambda: len(process.valid) == 4)
    assert process.stop()["messages"] == 1
    assert process.says("open but silent") and not process.says("--baud")
    assert [fix["run"] for fix in process.valid] == [0, 0, 1, 1]
    assert all(error_of(fix, (HERE, THERE)[fix["run"]]) < 0.002 for fix in process.valid)


def test_it_answers_like_firmware(rig, cable, start):
    process, decoder = start("--reply"), wire.Decoder()

    def ask(data, last):
        cable.write(data)
        frames = []
        while not (frames and last(frames[-1])):
            assert select.select([cable.master], [], [], 60)[0]
            frames += decoder.feed(os.read(cable.master, 4096))
        return frames

    for method in ("qm", ""):
        hello = wire.encode_hello(rig, method, request=True, session=5)
        answer = ask(hello, lambda frame: frame.kind == wire.Kind.HELLO)[-1]
        assert answer.mismatch(rig) is None and answer.hello() == (False, method or "mle")
        samples = samples_of(rig, 2304)
        data = bytearray(wire.encode_samples(rig, samples, session=5))
        data[2000] ^= 1
        samples[16:32] = np.nan
        frames = ask(data, lambda f: f.kind == wire.Kind.STATUS and f.sample_index == 2304)
        assert frames[-1].status() == (2288, 16, 1, 0) and frames[-1].session == 5
        expected = Locator(rig, method or None).locate(samples)
        found = wire.decode_fixes(rig, frames, method)
        np.testing.assert_allclose(found.position, expected.position, atol=1e-5)
    assert ask(wire.encode_status(rig, None), bool)[-1].sample_index == 2304
    process.stop()


def test_systemd_hears_ready_and_the_watchdog(start, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(60)
        start(env=os.environ | {"NOTIFY_SOCKET": str(tmp_path / "n"), "WATCHDOG_USEC": "100000"})
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--port", "pigeon://x"], "pigeon"),
        (["--port", "socket://127.0.0.1"], "port number"),
        (["--port", __file__], "neuromast locate"),
        (["--port", "loop://", "--tcp", "http"], "--tcp http"),
        (["--port", "loop://", "--mavlink", "flight.tlog"], "udpout:HOST:PORT"),
    ],
)
def test_bad_options_get_one_message(rig_file, options, words):
    done = neuromast("run", rig_file, *options, timeout=60)
    assert done.returncode == 1 and words in done.stderr and len(done.stderr.splitlines()) == 1


def test_a_broken_bundle_is_refused_by_file_name(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 999}')
    done = neuromast("run", tmp_path, "--port", "loop://", timeout=60)
    assert done.returncode == 1 and "manifest.json: has format version 999" in done.stderr


def test_silence_gives_one_time_per_interval(rig):
    silence = Silence(rig, now=0.0)
    silence.hear(0.0, 2048, burst=16, fixed=True)
    assert silence.overdue(0.4) == []
    times = [time for now in np.arange(0.5, 5.55, 0.013) for time in silence.overdue(now)]
    np.testing.assert_allclose(times, 1.1 + 0.1 * np.arange(50), atol=1e-3)


def test_the_loop_sleeps_only_in_real_time_and_never_past_a_fix(rig):
    pace = Pace(rig)
    naps = [pace.nap(index / 2048, 1048, index, 16) for index in range(2064, 2260, 16)]
    assert naps[1] == 0.025 and naps[-2] <= 0
    assert pace.nap(2257 / 2048, 4192, 2320, 16) == 0


def test_a_sensor_in_a_boot_loop_is_reported(rig):
    silence, count = Silence(rig, now=0.0), 0
    for now in np.arange(0, 10, 0.01):
        silence.hear(now, 100, burst=16, fixed=False)
        count += len(silence.overdue(now))
    assert 60 < count < 80


def test_time_never_repeats_within_a_run(rig, cable, start):
    process, samples = start(), samples_of(rig, 4096)
    wait_until(lambda: process.fixes)
    cable.write(wire.encode_samples(rig, samples[:2048]))
    wait_until(lambda: process.valid and process.fixes[-1]["time"] > 1.15)
    # These samples come late, after their intervals were reported as `no_data`.
    cable.write(wire.encode_samples(rig, samples[2048:], 2048))
    wait_until(lambda: len(process.valid) == 11)
    process.stop()
    keys = [(fix["run"], fix["time"]) for fix in process.fixes]
    assert keys == sorted(set(keys)) and {run for run, _ in keys} == {-1, 0, 1}
    fix = process.valid[0]
    assert fix["time"] - fix["position_time"] == pytest.approx(0.5, abs=1e-3)
    assert fix["unix_time"] - fix["unix_position_time"] > 0.49
