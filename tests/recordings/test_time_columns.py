"""Time is never ignored: under any usual name it shows lost rows and a wrong rate."""

import h5py
import numpy as np
import pytest
import scipy.io

from neuromast import NeuromastError
from neuromast.recordings import load_runs
from recordings.lab import NAMES, RIG, TIME, VALUES, clock, lines, rig_with

KEPT = np.delete(np.arange(len(VALUES)), np.s_[700:711])
WITH_GAP = np.where(np.isin(np.arange(len(VALUES)), KEPT)[:, None], VALUES, np.nan)
SPELLINGS = {
    "t": repr,
    "time_s": repr,
    "Time/s": repr,
    "X_Value": repr,
    "t_ms": lambda t: round(t * 1e3),
    "elapsed": lambda t: f"{t * 1e3:.0f} ms",
    "timeMs": lambda t: round(t * 1e3),
    "millis": lambda t: round(t * 1e3) + 4711,
    "elapsed_time_us": lambda t: round(t * 1e6),
    "Time (µs)": lambda t: round(t * 1e6),
    "Timestamp": lambda t: round((1.8e9 + t) * 1e3),
    "field.header.stamp": lambda t: round((1.8e9 + t) * 1e9),
    "time": lambda t: round(t * 1e3),
    "Date/Time": lambda t: f"01/02/2026 {clock(86_398 + t)}",
    "datetime": lambda t: repr(46_000 + t / 86_400),
    "Relative Time [min]": lambda t: repr(t / 60),
}


@pytest.fixture
def read(tmp_path):
    def read(text, rig=RIG):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8")
        (run,) = load_runs(tmp_path / "a.csv", rig)
        return run.samples

    return read


def stamped(name, spell, time=TIME[KEPT]):
    return lines(map(spell, time.tolist()), header=[name, *NAMES], values=VALUES[KEPT])


@pytest.mark.parametrize("name", SPELLINGS)
def test_lost_rows_and_a_wrong_rate_show(read, name):
    assert np.array_equal(read(stamped(name, SPELLINGS[name])), WITH_GAP, equal_nan=True)
    with pytest.raises(NeuromastError, match="sample rate of 100 Hz"):
        read(stamped(name, SPELLINGS[name], 2 * TIME[KEPT]))


def test_a_stated_unit_is_held_to_and_a_guessed_one_is_named(read):
    with pytest.raises(NeuromastError, match=r"'time_s' give a sample rate of 0\.2 Hz"):
        read(stamped("time_s", lambda t: t * 1e3))
    with pytest.raises(NeuromastError, match=r"no unit, fit best as ms .* 1000 Hz"):
        read(stamped("t", lambda t: round(t * 200)))


def test_the_finest_of_several_clocks_is_used(read):
    coarse, fine = map(int, 1.8e9 + TIME[KEPT]), TIME[KEPT] * 1e6
    text = lines(coarse, fine, header=["timestamp", "t_us", *NAMES], values=VALUES[KEPT])
    assert np.array_equal(read(text), WITH_GAP, equal_nan=True)


@pytest.mark.parametrize("name", ["T", "T (°C)", "exposure_time"])
def test_other_columns_are_not_taken_for_time(read, name):
    assert np.array_equal(read(lines(20 + VALUES[:, 0], header=[name, *NAMES])), VALUES)


def test_the_rig_names_the_column_or_sets_it_aside(read):
    text = stamped("Zeit", repr)
    for key in ('"zeit"', 1):
        samples = read(text, rig_with(top=f"time_column = {key}"))
        assert np.array_equal(samples, WITH_GAP, equal_nan=True)
    with pytest.raises(NeuromastError, match="no column 'Uhr'"):
        read(text, rig_with(top='time_column = "Uhr"'))
    wrong = "fs = 50\n" + stamped("time", repr, 2 * TIME)
    assert len(read(wrong, rig_with(top="time_column = false"))) == len(KEPT)
    with pytest.raises(NeuromastError, match="time_column must be"):
        rig_with(top="time_column = 0")


TITLES = [
    "# Sample rate: {} Hz",
    "Sampling frequency (Hz),{}",
    "% fs={}",
    "Tank 2; sampling rate {} S/s; gain 10",
    "Scan Rate: {:.1f}",
]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        *((title.format(200), title.format(400)) for title in TITLES),
        ("Sample rate = 0,2 kHz", "Sample rate = 0,4 kHz"),
        ("dt = 5 ms", "dt = 2.5 ms"),
        ("Delta_X\t0,005000", "Delta_X\t2,5E-3"),
        ("flow rate 3 l/min, frequency 20 Hz, towing rate: 4", "rate,400"),
    ],
)
@pytest.mark.parametrize("header", [NAMES, None])
def test_a_rate_in_the_title(read, right, wrong, header):
    assert np.array_equal(read(f"{right}\n{lines(header=header)}"), VALUES)
    with pytest.raises(NeuromastError, match=r"its title, .* sample rate of 400 Hz"):
        read(f"{wrong}\n{lines(header=header)}")


def test_a_rate_in_an_attribute_or_a_struct(tmp_path):
    for name, (owner, key, value) in enumerate(
        [("/", "sampling_rate", 400), ("data", "dt", 0.0025), ("data", "SampleRate", "400 Hz")]
    ):
        with h5py.File(tmp_path / f"{name}.h5", "w") as root:
            root["data"] = VALUES
            root[owner].attrs[key] = value
    scipy.io.savemat(tmp_path / "a.mat", {"log": {"x": VALUES, "Fs": 400}})
    for file in tmp_path.iterdir():
        with pytest.raises(NeuromastError, match="sample rate of 400 Hz"):
            load_runs(file, RIG)
    scipy.io.savemat(tmp_path / "a.mat", {"x": VALUES, "camera": {"fs": 30}})
    assert len(load_runs(tmp_path / "a.mat", RIG)) == 1


def test_stamps_in_words_count_in_a_binary_file_too(tmp_path):
    np.savez(tmp_path / "a.npz", data=VALUES[KEPT], Timestamp=[clock(t) for t in TIME[KEPT]])
    assert np.array_equal(load_runs(tmp_path / "a.npz", RIG)[0].samples, WITH_GAP, equal_nan=True)


def test_a_time_column_that_cannot_be_used_is_named(read, caplog):
    assert len(read(stamped("Timestamp", "tick{}".format))) == len(KEPT)
    assert "'Timestamp' holds no times" in caplog.text
