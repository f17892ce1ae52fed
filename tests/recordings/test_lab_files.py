"""Files without our column names, and the formats of loggers, against their own writers."""

import datetime
import struct

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import wavfile

from neuromast import NeuromastError
from neuromast.recordings import load_runs
from neuromast.recordings.formats import delimited, numbers
from neuromast.rig import parse_rig
from recordings.lab import (
    NAMES,
    RIG,
    TEXT,
    TIME,
    VALUES,
    clock,
    lines,
    rig_with,
    write_hdf5,
    write_tdms,
    write_workbook,
)

COLUMNS = dict(zip(NAMES, VALUES.T.copy(), strict=True))
DATES = ["01/02/2026"] * len(TIME)
BATCHES = [clock(36_000 + t // 0.035 * 0.035) for t in TIME]


@pytest.fixture(params=[2**21, 40_000], ids=["one block, by Arrow", "many blocks, by NumPy"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", request.param)
    monkeypatch.setattr(numbers, "ARROW_CHARACTERS", 2**30 * (request.param < 2**21))

    def read(text, rig=RIG):
        (tmp_path / "a.txt").write_text(text, encoding="utf-8")
        return [run.samples for run in load_runs(tmp_path / "a.txt", rig)]

    return read


def monitored(text):
    return "".join(f"{s} -> {line}\n" for s, line in zip(BATCHES, text.splitlines(), strict=False))


def labelled(names, order=range(8), separator=","):
    rows = (separator.join(f"{names[k]}:{row[k]:.6f}" for k in order) for row in VALUES)
    return "".join(row + "\n" for row in rows)


def lvm(x_columns="One", step=0.005, segment=1200, names=NAMES):
    text = f"LabVIEW Measurement\t\nSeparator\tTab\nX_Columns\t{x_columns}\n***End_of_Header***\t\n"
    for start in range(0, len(VALUES), segment):
        text += "\t\nChannels\t8\n" + "Samples" + f"\t{segment}" * 8 + "\nX0" + "\t0.0E+0" * 8
        text += "\nDelta_X" + f"\t{step:f}" * 8 + "\n***End_of_Header***" + "\t" * 9 + "\n"
        joint = "\tX_Value\t" if x_columns == "Multi" else "\t"
        text += f"X_Value\t{joint.join(names)}\tComment\n"
        for k in range(start, start + segment):
            x = "" if x_columns == "No" else f"{k * step:f}"
            text += f"{x}\t" + joint.replace("X_Value", x).join(f"{v:f}" for v in VALUES[k]) + "\n"
    return text


SAME = {
    **{f"separated by {s!r}": lines(separator=s) for s in (",", ";", "\t", " ", ", ", "|")},
    **{f"decimal commas, {s!r}": lines(separator=s).replace(".", ",") for s in ";\t "},
    "a title": "Tank 2, day 3\n\n" + lines(),
    "a trailing separator": lines().replace("\n", ",\n"),
    "a half first line": "31,0.01\n" + lines(),
    "date and time": lines(DATES, map(clock, TIME), separator="\t"),
    "date and time by spaces": lines(["1.2.2026"] * 1200, map(clock, TIME), separator=" "),
    "whole seconds": lines(f"2026-03-01 {clock(t + 0.4, 0)}" for t in TIME),
    "twelve hours": lines(f"1/2/2026 {clock(46_797 + t).replace('13:', '01:')} PM" for t in TIME),
    "seconds": lines(TIME),
    "serial dates and a total": lines([46082] * 1200, map(clock, TIME)) + "Total," + ",1" * 8,
    "a counter and milliseconds": lines(range(1200), range(80, 9999, 5)),
    "pandas": lines(range(1200), header=["", *range(8)]),
    "a logger's numbering": lines(TIME, header=["Time", *(f"Dev1/ai{k}" for k in range(8))]),
    "monitor": monitored(lines()),
    "monitor with a header": f"{BATCHES[0]} -> {' '.join(NAMES[::-1])}\n"
    + monitored(lines(separator=" ", values=VALUES[:, ::-1])),
    "monitor with a greeting": f"{BATCHES[0]} -> 12,0.1\n{BATCHES[0]} -> Hello\n"
    + monitored(lines()),
    "monitor with a sketch's clock": monitored(lines(range(0, 6000, 5))),
    "labels": labelled(NAMES, range(7, -1, -1)),
    "other labels": monitored(labelled("abcdefgh", separator="\t")).replace("a:", "a: "),
    "printed lists": "".join(f"{row}\n" for row in VALUES.tolist()),
    "a line for the time and for each half": "".join(
        f"t:{5 * k}\nA:{row[:4]}\nB:{row[4:]}\n" for k, row in enumerate(VALUES.tolist())
    ),
    "labels and a message": labelled(NAMES).replace("\n", "\nbattery: 11.9 V\n", 1),
    **{f"lvm, X_Columns {kind}": lvm(kind, segment=400) for kind in ("One", "No", "Multi")},
    "lvm with decimal commas": lvm().replace(".", ","),
    "lvm with numbers for names": lvm("Multi", names=list(map(str, range(8)))),
    "lvm with commas": lvm(segment=600).replace("\t", ","),
    "lvm as LabVIEW names it": lvm(names=["Voltage", *(f"Voltage_{k}" for k in range(7))]),
}


@pytest.mark.parametrize("name", SAME)
def test_text_reads_as_the_clean_file(read, name):
    (samples,) = read(SAME[name])
    assert np.array_equal(samples, VALUES)


REFUSED = {
    r"9 unnamed columns, .* 8 channels.* columns = \[1, 2\]": lines(VALUES[:, 0]),
    r"7 unnamed columns after its first 1, .* columns = \[2, 3\]": lines(
        TIME, values=VALUES[:, 1:]
    ),
    "sample rate of 100 Hz": lines(DATES, map(clock, 2 * TIME)),
    "sample rate of 400 Hz": lvm("No", step=0.0025),
    "sample rate of 250 Hz": lines(f"2026-03-01 {clock(t * 0.8, 0)}" for t in TIME),
    "no column for the channel 's1_x'.* 'depth'": lines(header=["depth", *"bcdefgh"]),
    "no column for the channel.* 'ch8', 'ch7'": lines(header=[f"ch{8 - k}" for k in range(8)]),
    "line 2: 'oops' under column 1": lines().replace("\n", "\noops,1,2,3,4,5,6,7\n", 1),
    "line 1: 'about -0.0": "about " + lines(),
    "in no format": "Dear diary,\ntoday the tank leaked.\n",
}


@pytest.mark.parametrize("words", REFUSED)
def test_the_message_names_the_cause(read, words):
    with pytest.raises(NeuromastError, match=r"a\.txt.*" + words):
        read(REFUSED[words])


def test_numbers_pick_columns_unless_the_file_has_our_names(read, tmp_path):
    rig = rig_with(range(11, 3, -1))
    (samples,) = read(lines(DATES, map(clock, TIME), TIME**2, values=VALUES[:, ::-1]), rig)
    assert np.array_equal(samples, VALUES)
    assert np.array_equal(read(lines(header=NAMES), rig)[0], VALUES)
    wide = np.column_stack([VALUES[:, :3], VALUES[:, ::-1]])
    np.savez(tmp_path / "a.npz", fs=200, data=wide.T)
    assert np.array_equal(load_runs(tmp_path / "a.npz", rig)[0].samples, VALUES)
    with pytest.raises(NeuromastError, match=r"has 8 columns, .* asks for column 11"):
        read(lines(), rig)
    with pytest.raises(NeuromastError, match="column 1 for two channels"):
        rig_with([1, 1, *range(2, 8)])


def test_disabled_channels_may_be_there_or_not(read):
    rig = parse_rig(TEXT.replace('name = "s1"', 'name = "s1"\nenabled = false'))
    for values in (VALUES, VALUES[:, 2:]):
        assert np.array_equal(read(lines(values=values), rig)[0][:, 2:], VALUES[:, 2:])


@pytest.mark.parametrize("text", [monitored(lines()), labelled(NAMES)], ids=["stamps", "labels"])
def test_a_monitor_log_keeps_the_phase_and_starts_anew_at_a_reset(read, text):
    rows = text.splitlines(keepends=True)
    rows[500] = rows[500][:50] + "\n"
    first, second = read("".join([*rows[:900], "Booting\n", *rows[900:]])[:-4])
    assert np.isnan(first[500]).all() and np.array_equal(first[501:], VALUES[501:900])
    assert np.array_equal(second, VALUES[900:-1])


@given(st.sampled_from(list(SAME)), st.integers(0, 60_000), st.binary(max_size=4))
def test_damage_gives_a_result_or_a_message(tmp_path_factory, name, place, junk):
    data, file = bytearray(SAME[name].encode()), tmp_path_factory.getbasetemp() / "damaged.txt"
    data[place : place + 2] = junk
    file.write_bytes(data)
    try:
        assert sum(len(run.samples) for run in load_runs(file, RIG)) > 1100
    except NeuromastError as error:
        assert "cannot be read as" not in str(error)


def matlab_object(name, kind):
    """An object's element in a version 5 file, which SciPy cannot write."""

    def element(code, data):
        return struct.pack("<II", code, len(data)) + data + b"\0" * (-len(data) % 8)

    def matrix(kind, *parts):
        return element(14, element(6, struct.pack("<II", kind, 0)) + b"".join(parts))

    handle = element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    inner = matrix(13, element(5, struct.pack("<ii", 6, 1)), element(1, b""), handle)
    return matrix(17, *(element(1, text.encode()) for text in (name, "MCOS", kind)), inner)


def write_mat(file, variables, objects=()):
    scipy.io.savemat(file, variables)
    data = file.read_bytes()
    file.write_bytes(data[:128] + b"".join(matlab_object(*o) for o in objects) + data[128:])


THINNED = {name: values[::50].copy() for name, values in COLUMNS.items()}
SENSORS = {
    f"s{k + 1}": {"x": VALUES[:, 2 * k], "y": VALUES[:, 2 * k + 1], "t": TIME} for k in range(4)
}
RECORDS = np.rec.fromarrays([TIME, *VALUES.T], names=["t", *NAMES])
START = datetime.datetime(2026, 3, 1, 23, 59, 58)
WRITERS = {
    "rows.mat": lambda f: write_mat(f, {"data": VALUES, "fs": 200, "t": TIME, "gains": np.eye(8)}),
    "columns.mat": lambda f: write_mat(f, {"run": {"volts": VALUES.T, "note": "x"}}),
    "timed.mat": lambda f: write_mat(f, {"data": np.column_stack([TIME, VALUES])}),
    "named.mat": lambda f: write_mat(f, {"d": VALUES[:, ::-1], "n": np.array(NAMES[::-1], object)}),
    "sensors.mat": lambda f: write_mat(f, SENSORS),
    "objects.mat": lambda f: write_mat(f, COLUMNS, [("when", "datetime"), ("notes", "table")]),
    "rows.npz": lambda f: np.savez(f, VALUES),
    "columns.npz": lambda f: np.savez_compressed(f, data=VALUES.T.copy(), time=TIME),
    "fortran.npz": lambda f: np.savez(f, data=np.asfortranarray(VALUES)),
    "rows.npy": lambda f: np.save(f, VALUES.T),
    "records.npy": lambda f: np.save(f, RECORDS),
    "rows.h5": lambda f: write_hdf5(f, {"daq/raw": VALUES, "daq/t_ms": TIME * 1e3}),
    "columns.hdf5": lambda f: write_hdf5(f, {"raw": VALUES.T}),
    "records.h5": lambda f: write_hdf5(f, {"table": RECORDS}),
    "numbered.h5": lambda f: write_hdf5(f, {f"ch{k + 5}": VALUES[:, k] for k in range(8)}),
    "named.h5": lambda f: write_hdf5(f, {"df/values": VALUES[:, ::-1], "df/items": NAMES[::-1]}),
    "float.wav": lambda f: wavfile.write(f, 200, VALUES),
    "previews.tdms": lambda f: write_tdms(
        f, {"Log - Decimated Data_Level1": (THINNED, None), "Log - All Data": (COLUMNS, None)}
    ),
    "thinned.tdms": lambda f: write_tdms(f, {"view": (THINNED, 0.25), "log": (COLUMNS, 0.005)}),
    "bare.xlsx": lambda f: write_workbook(f, {"a": VALUES.tolist()}),
    "sheets.xlsx": lambda f: write_workbook(
        f,
        {
            "notes": [["Tank 2"], ["depth", 0.3]],
            "empty": [],
            "data": [["Day 3"], [], [None, "Time", *NAMES]]
            + [
                [None, START + datetime.timedelta(seconds=t), *row]
                for t, row in zip(TIME, VALUES.tolist(), strict=True)
            ],
        },
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_binary_file_reads_as_the_clean_one(tmp_path, name):
    WRITERS[name](tmp_path / name)
    (run,) = load_runs(tmp_path / name, RIG)
    assert np.array_equal(run.samples, VALUES)


def test_a_struct_per_sensor_is_named_with_a_dot(tmp_path):
    structs = {f"ps{k}": {"a": s["x"], "b": s["y"]} for k, s in enumerate(SENSORS.values())}
    write_mat(tmp_path / "a.mat", structs)
    rig = rig_with([f"ps{k}.{field}" for k in range(4) for field in "ab"])
    assert np.array_equal(load_runs(tmp_path / "a.mat", rig)[0].samples, VALUES)
    with pytest.raises(NeuromastError, match=r"its columns are 'ps0\.a', 'ps0\.b'"):
        load_runs(tmp_path / "a.mat", RIG)


def test_whole_number_wav_is_a_share_of_full_scale(tmp_path):
    wavfile.write(tmp_path / "a.wav", 200, (VALUES * 2**15).round().astype(np.int16))
    np.testing.assert_allclose(load_runs(tmp_path / "a.wav", RIG)[0].samples, VALUES, atol=2**-15)


def test_groups_and_sheets_that_each_hold_a_table_are_runs(tmp_path):
    write_hdf5(tmp_path / "a.h5", {"trial10/v": VALUES[300:600], "trial9/v": VALUES[:300]})
    write_workbook(tmp_path / "a.xlsx", {"a": VALUES[:300].tolist(), "b": VALUES[300:600].tolist()})
    trials = np.empty(2, object)
    trials[:] = VALUES[:300], VALUES[300:600]
    write_mat(tmp_path / "a.mat", {"trials": trials, "used": sparse.eye_array(3, dtype=bool)})
    for file in tmp_path.iterdir():
        runs = [run.samples for run in load_runs(file, RIG)]
        assert np.array_equal(runs, VALUES[:600].reshape(2, 300, 8))


BAG = b"#ROSBAG V2.0\n" + struct.pack("<II", 69, 4) + b"op=\3" + b" " * 4000 + VALUES.tobytes()
BINARY_REFUSED = {
    "a.mat": (
        lambda f: write_mat(f, {"fs": 200}, [("log", "timetable")]),
        r"timetable 'log'.* writetable\(timetable2table\(log\)",
    ),
    "b.mat": (lambda f: write_mat(f, {"raw": VALUES, "smooth": VALUES}), "'raw', 'smooth' could"),
    "a.npz": (lambda f: np.savez(f, VALUES[:, :7]), r"7 unnamed columns.* columns = \[1, 2\]"),
    "a.wav": (lambda f: wavfile.write(f, 400, VALUES), "sample rate of 400 Hz"),
    "a.tdms": (lambda f: write_tdms(f, {"a": (COLUMNS, 0.01), "b": (THINNED, 0.5)}), "of 100 Hz"),
    "a.ulg": (lambda f: f.write_bytes(BAG), r"no format .*\.xlsx, .*\.mat, "),
    "a.bin": (lambda f: f.write_bytes(VALUES.astype("f4").tobytes()), "no format"),
    "a.raw": (lambda f: f.write_bytes((VALUES * 999).astype("i2").tobytes()), "no format"),
    "b.bin": (lambda f: f.write_bytes(bytes(5_000_000)), "no format"),
}


@pytest.mark.parametrize("name", BINARY_REFUSED)
def test_a_binary_file_is_refused_in_one_plain_line(tmp_path, name):
    write, words = BINARY_REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(NeuromastError, match=words) as refusal:
        load_runs(tmp_path / name, RIG)
    assert str(refusal.value).isprintable() and "\\x" not in str(refusal.value)
