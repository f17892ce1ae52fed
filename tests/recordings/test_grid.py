"""A row is not a sample: counters, topics, instances and lines all end on the rig's grid."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags import rosbag1
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from neuromast import Fixes, Locator, NeuromastError
from neuromast.cli.main import main
from neuromast.recordings import load_runs, read_recording
from neuromast.recordings.grid import Grid, Readings
from neuromast.rig import parse_rig
from neuromast.runtime.replay import Replay
from neuromast_train.simulator.vibrating import vibrating_run
from recordings.lab import NAMES, RATE, RIG, TEXT, TIME, VALUES, clock, lines, rig_with
from support import SHARED_DATA, needs_shared_data

KEPT = np.delete(np.arange(len(VALUES)), [250, 251, 254, 255, 256, 257, 700])
WITH_GAPS = np.where(np.isin(np.arange(len(VALUES)), KEPT)[:, None], VALUES, np.nan)
PHASED = parse_rig(
    TEXT.replace("[source]", "[source]\nphase = 0\nradius = 0.02\namplitude = 0.002")
)
CELLS = [[f"{value:.6f}" for value in row] for row in VALUES]


@pytest.fixture
def read(tmp_path):
    def read(text, rig=RIG):
        (tmp_path / "a.csv").write_text(text)
        (run,) = load_runs(tmp_path / "a.csv", rig)
        return run.samples

    return read


def kept(*columns, header):
    return lines(*columns, header=header and [*header, *NAMES], values=VALUES[KEPT])


def each(spell, header="", parts=1):
    """`spell` is given a sample's number, a part's number and that part's cells."""
    size = 8 // parts
    rows = (spell(k, p, CELLS[k][p * size :][:size]) for k in KEPT.tolist() for p in range(parts))
    return "\n".join([header, *rows, ""])


SECONDS, NANOSECONDS = np.divmod(1_800_000_000_900_000_000 + KEPT * 5_000_000, 10**9)
SHOW_LOSSES = {
    "a counter": kept(KEPT + 7, header=["Sample No"]),
    "an unnamed counter": kept(KEPT + 7, header=None),
    "a counter that wraps": kept(KEPT % 256, header=["seq"]),
    "a counter that wraps at 1000": kept(KEPT % 1000, header=["n"]),
    "a counter of each second": kept(KEPT % RATE, KEPT * 5, header=["seq", "ms"]),
    "a timer that wraps": kept((KEPT * 5000 - 10**6) % 2**32, header=["micros"]),
    "a row number beside the time": kept(range(1200), TIME[KEPT], header=["index", "time"]),
    "a counter beside coarse stamps": kept(KEPT // RATE, KEPT, header=["time", "count"]),
    "a stamp in two columns": kept(SECONDS, NANOSECONDS, header=["stamp.sec", "stamp.nanosec"]),
    "units in the cells": kept(
        (f"{k * 5}ms" if k < RATE else f"{k / RATE}s" for k in KEPT), header=["time"]
    ),
    "failed reads": lines(header=NAMES, values=np.nan_to_num(WITH_GAPS, nan=-9999)),
    "other topics": each(
        lambda k, _, c: (
            f"{k / RATE},,{','.join(c)}" + f"\n{k / RATE + 0.002},3,,,,,,,," * (k > 300)
        ),
        ",".join(["__time", "/depth/data", *NAMES]),
    ),
    "a row for each sensor": each(
        lambda k, p, c: f"{k / RATE + p * 4e-4}" + ",," * p + f",{c[0]},{c[1]}" + ",," * (3 - p),
        ",".join(["time", *NAMES]),
        parts=4,
    ),
    "a row for each instance": each(
        lambda k, p, c: f"{k * 5000},{p},{c[0]},{c[1]}", "TimeUS,I,X,Y", parts=4
    ),
    "a row for each named sensor": each(
        lambda k, p, c: f"s{p + 1};{k};{c[1]};{c[0]}", "sensor;sample;y;x", parts=4
    ),
    "a row for each channel": each(
        lambda k, p, c: f"{k / RATE},{NAMES[p]},{c[0]}", "time,channel,value", parts=8
    ),
    "Teleplot with stamps": each(lambda k, p, c: f">{NAMES[p]}:{k * 5}:{c[0]}", parts=8),
    **{
        prefix: each(
            lambda k, _, c, prefix=prefix: (
                prefix.format(
                    k=k, ms=900 + k * 5, unix=1.8e9 + k / RATE, clock=clock(36_000 + k / RATE)
                )
                + ",".join(c)
            )
        )
        for prefix in (
            "I ({ms}) adc: ",
            "[INFO] [{unix:.9f}] [line_node]: ",
            "2026-03-01 {clock} - line - INFO - ",
            "[2026-03-01 {clock}] DATA: ",
            "{clock} ",
            "$LL,{ms},",
            "[{k}] ",
        )
    },
}


@pytest.mark.parametrize("name", SHOW_LOSSES)
def test_every_lost_sample_is_in_its_place(read, name):
    assert np.array_equal(read(SHOW_LOSSES[name]), WITH_GAPS, equal_nan=True)


def test_a_gap_that_a_counter_shows_keeps_the_phase(tmp_path):
    for name, keeps in (("a counter", True), ("a timer that wraps", False)):
        (tmp_path / "a.csv").write_text(SHOW_LOSSES[name])
        assert list(read_recording(tmp_path / "a.csv", RIG))[-1].keeps_phase == keeps


@pytest.mark.parametrize("period", [256, 300, 512, 1000])
@pytest.mark.parametrize("second", [(0.03, 0.08), (-0.04, 0.12)], ids=["same place", "another"])
def test_a_restart_that_looks_like_a_wrap_gives_no_wrong_fix(tmp_path, period, second):
    """Two takes are pasted together, and the source's phase at the joint is reversed."""
    rig = PHASED
    rng, places = np.random.default_rng(period), np.array([(0.03, 0.08), second])
    first, later = (vibrating_run(rig, np.array([*p, 0, 0.5]), 2400, rng).samples for p in places)
    values = np.concatenate([first[:period], later[period + 5 :][:period]])
    file = tmp_path / "a.csv"
    file.write_text(lines(np.arange(2 * period) % period, header=["seq", *NAMES], values=values))
    replay = Replay(Locator(rig))
    fixes = Fixes.join([replay.feed(piece).result.fixes for piece in read_recording(file, rig)])
    assert fixes.valid[0] and fixes.signed[0]
    fixes = fixes[fixes.valid]
    assert (np.linalg.norm(fixes.position[:, None, :2] - places, axis=2).min(axis=1) < 0.005).all()
    assert (abs(fixes.azimuth - 0.5) < 0.1).all()


def test_rows_lost_without_a_trace_within_a_window_give_no_backwards_fix():
    samples = vibrating_run(PHASED, np.array([0.03, 0.08, 0, 0.5]), 1200, np.random.default_rng(0))
    fixes = Locator(PHASED).locate(np.delete(samples.samples, np.s_[300:305], axis=0))
    assert fixes.valid.tolist() == [True, False, True, True, True]
    assert fixes.signed[0] and np.allclose(fixes.azimuth[fixes.valid], 0.5, atol=0.05)


def test_a_wrap_keeps_the_phase_where_the_time_confirms_it_or_a_run_starts(tmp_path):
    count = np.arange(1200) % 256
    for name, column in (("time", TIME), ("run", np.arange(1200) // 256)):
        (tmp_path / "a.csv").write_text(lines(column, count, header=[name, "seq", *NAMES]))
        assert all(piece.keeps_phase for piece in read_recording(tmp_path / "a.csv", RIG))


def test_one_reading_a_line_may_begin_in_mid_round_and_lose_a_line(read):
    rows = [f">{name}:{cell}\n" for row in CELLS for name, cell in zip(NAMES, row, strict=True)]
    del rows[8 * 500]
    expected = VALUES.copy()
    expected[0, :3] = expected[500, 0] = np.nan
    assert np.array_equal(read("".join(rows[3:])), expected, equal_nan=True)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_many_lost_rows_are_no_wrong_rate(read, share):
    lost = (np.random.default_rng(0).random(1200) < share) & (np.arange(1200) % 1199 > 0)
    samples = read(lines(TIME[~lost], header=["time", *NAMES], values=VALUES[~lost]))
    assert np.array_equal(np.isnan(samples[:, 0]), lost)


def test_a_converter_may_truly_read_a_sentinel(read):
    counts = (VALUES * 1e6).round()
    counts[5, 2] = -9999
    assert np.array_equal(read(lines(header=NAMES, values=counts)), counts)


def test_rows_of_their_own_need_a_time(read):
    with pytest.raises(NeuromastError, match="add a time column"):
        read(each(lambda k, p, c: f"{p},{c[0]},{c[1]}", "I,X,Y", parts=4))


@given(st.integers(0, 999), st.integers(200, 3000), st.booleans())
def test_streams_that_jitter_and_drift_stay_within_a_sample(seed, block, live):
    rng, count = np.random.default_rng(seed), 1500
    sent = np.arange(count) / RATE * (1 + rng.uniform(-3e-4, 3e-4, (4, 1)))
    sent += rng.uniform(0, 1 / RATE, (4, 1))
    stamps = (sent + rng.uniform(0, 0.2 / RATE, sent.shape)).ravel()
    stream, samples = np.repeat([0, 2, 4, 6], count), np.full((4 * count, 8), np.nan)
    samples[np.arange(4 * count), stream] = samples[np.arange(4 * count), stream + 1] = sent.ravel()
    readings, grid = (
        Readings(samples, stamps, stream=stream)[stamps.argsort()],
        Grid(RIG, "a", live),
    )
    pieces = [p for k in range(0, 4 * count, block) for p in grid.feed(readings[k : k + block])]
    table = np.concatenate([piece.samples for piece in pieces + grid.finish()])
    assert np.isnan(table).mean() < 0.005 and abs(len(table) - count) < 5
    assert np.nanmax(np.abs(table - table[:, [stream[stamps.argmin()]]])) < 1 / RATE


def write_bag(folder, storage, messages):
    store, links = get_typestore(Stores.LATEST), {}
    with Writer(folder, version=9, storage_plugin=storage) as writer:
        for topic, seconds, make in messages:
            message = make(store.types)
            kind = message.__msgtype__
            if topic not in links:
                links[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(links[topic], round(seconds * 1e9), store.serialize_cdr(message, kind))
    return next(file for file in folder.iterdir() if file.suffix != ".yaml")


def pressure(k, value):
    def make(types):
        stamp = types["builtin_interfaces/msg/Time"](*divmod(int(k + 4000) * 5_000_000, 10**9))
        header = types["std_msgs/msg/Header"](stamp, "hull")
        return types["sensor_msgs/msg/FluidPressure"](header, value, 0.0)

    return make


def array(values):
    layout = "std_msgs/msg/MultiArrayLayout"
    return lambda types: types["std_msgs/msg/Float64MultiArray"](types[layout]([], 0), values)


@pytest.mark.parametrize("storage", [StoragePlugin.MCAP, StoragePlugin.SQLITE3])
def test_a_bag_of_pressure_topics_or_of_an_array(tmp_path, storage):
    late, some = np.random.default_rng(0).uniform(0, 0.03, VALUES.shape), KEPT[KEPT < 400]
    messages = [
        (f"/p{c + 5}", 99 + k / RATE + late[0, c], pressure(k, VALUES[k, c]))
        for k in some
        for c in range(8)
    ]
    file = write_bag(tmp_path / "topics", storage, messages)
    for rig in (RIG, rig_with([f"/p{c + 5}/fluid_pressure" for c in range(8)])):
        assert np.array_equal(load_runs(file, rig)[0].samples, WITH_GAPS[:400], equal_nan=True)

    messages = [("/line", 99 + k / RATE, array(VALUES[k, ::-1].copy())) for k in some]
    file = write_bag(tmp_path / "array", storage, [*messages, ("/depth", 99, pressure(0, 1e5))])
    rig = rig_with([f"/line/data[{7 - c}]" for c in range(8)])
    assert np.array_equal(load_runs(file, rig)[0].samples, WITH_GAPS[:400], equal_nan=True)
    with pytest.raises(NeuromastError, match=r"columns are '/depth/fluid_pressure', '/line/data"):
        load_runs(file, rig_with([f"/lime/data[{c}]" for c in range(8)]))


def test_a_ros_1_bag(tmp_path):
    store, kind = get_typestore(Stores.ROS1_NOETIC), "sensor_msgs/msg/FluidPressure"
    time, header = store.types["builtin_interfaces/msg/Time"], store.types["std_msgs/msg/Header"]
    with rosbag1.Writer(file := tmp_path / "a.bag") as writer:
        links = [writer.add_connection(f"/p{c}", kind, typestore=store) for c in range(8)]
        for k in KEPT[KEPT < 400].tolist():
            stamp = header(k, time(*divmod((k + 4000) * 5_000_000, 10**9)), "hull")
            for link, value in zip(links, VALUES[k], strict=True):
                message = store.serialize_ros1(store.types[kind](stamp, value, 0.0), kind)
                writer.write(link, 99 * 10**9 + k * 5_000_000, message)
    assert np.array_equal(load_runs(file, RIG)[0].samples, WITH_GAPS[:400], equal_nan=True)
    file.write_bytes(file.read_bytes()[:-5000])
    with pytest.raises(NeuromastError, match=r"a\.bag: cannot be read as a ROS bag"):
        load_runs(file, RIG)


@needs_shared_data
def test_the_sample_files_of_labs(capsys):
    refused = {"time-s-wrong-rate": "399.6 Hz", "scope-increment-wrong-rate": "200 Hz"}
    for folder in sorted((SHARED_DATA / "files").iterdir()):
        status = main(["locate", str(folder / "rig.toml"), str(next(folder.glob("rec.*")))])
        out, err = capsys.readouterr()
        fixes = [json.loads(line) for line in out.splitlines()]
        if folder.name in refused:
            assert status == 1 and refused[folder.name] in err
        elif folder.name == "time-many-lost":
            assert [fix["reason"].split(":")[0] for fix in fixes] == ["gap"] * 2
        else:
            assert len(fixes) == (4 if folder.name == "time-s-lost-rows" else 2), (folder.name, err)
            found = [(fix["x"], fix["y"], fix["azimuth"] / 10) for fix in fixes]
            assert np.allclose(found, (0.03, 0.08, 0.05), atol=0.001), folder.name
