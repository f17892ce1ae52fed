"""The binary formats, against files that their own libraries wrote or read."""

import io

import h5py
import numpy as np
import pytest
import scipy.io
from nptdms import ChannelObject, TdmsFile, TdmsWriter

from neuromast import NeuromastError
from neuromast.recordings import Run, load_runs, write_recording
from neuromast.recordings.formats import mcap_log
from neuromast.rig import parse_rig

SUFFIXES = ["csv", "tsv", "npz", "mat", "tdms", "mcap"]
RNG = np.random.default_rng(2)
VALUES, TRUTH = RNG.normal(0, 1e-3, (30_000, 16)), RNG.normal(size=(30_000, 4))
VALUES[5, 3] = TRUTH[9] = np.nan


@pytest.fixture
def columns(dipole):
    named = zip(dipole.channel_names, VALUES.T.copy(), strict=True)
    return {name.upper(): values for name, values in reversed(list(named))}


def write_tdms(file, groups, **properties):
    with TdmsWriter(str(file)) as writer:
        for group, columns in groups.items():
            for rows in (slice(20_000), slice(20_000, None)):
                writer.write_segment(
                    [ChannelObject(group, n, v[rows], properties) for n, v in columns.items()]
                )


def write_v73(file, columns):
    with h5py.File(file, "w", userblock_size=512) as root:
        for name, values in columns.items():
            root[name] = values[None]
    with file.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_is_written_comes_back(dipole, tmp_path, suffix):
    file = tmp_path / f"a.{suffix}"
    chunks = [Run(VALUES[:100], TRUTH[:100]), Run(VALUES[100:], TRUTH[100:]), Run(VALUES[:7])]
    write_recording(file, dipole, zip([4, 4, 5], chunks, strict=True))
    first, second = load_runs(file, dipole)
    np.testing.assert_allclose(first.samples, VALUES, 1e-8)
    np.testing.assert_allclose(first.truth, TRUTH, 1e-8)
    assert len(second.samples) == 7 and np.isnan(second.truth).all()
    theirs = {
        "npz": lambda: np.load(file)["s1_y"],
        "mat": lambda: scipy.io.loadmat(file)["s1_y"].ravel(),
        "tdms": lambda: TdmsFile.read(file)["neuromast"]["s1_y"][:],
    }
    if suffix in theirs:
        assert np.array_equal(theirs[suffix]()[:-7], VALUES[:, 1])


WRITERS = {
    "plain.npz": lambda file, columns: np.savez(file, note="x", sample_rate=2048, **columns),
    "packed.npz": lambda file, columns: np.savez_compressed(file, **columns),
    "variables.mat": lambda file, columns: scipy.io.savemat(file, columns | {"note": "x"}),
    "struct.mat": lambda file, columns: scipy.io.savemat(
        file, {"log": columns}, do_compression=True
    ),
    "v73.mat": write_v73,
    "segments.tdms": lambda file, columns: write_tdms(file, {"g": columns}, wf_increment=1 / 2048),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_from_its_own_library(dipole, tmp_path, columns, name):
    WRITERS[name](tmp_path / name, columns)
    (run,) = load_runs(tmp_path / name, dipole)
    assert np.array_equal(run.samples, VALUES, equal_nan=True) and run.truth is None


def test_tdms_groups_are_runs_and_a_cut_file_still_reads(dipole, tmp_path, columns):
    file = tmp_path / "a.tdms"
    write_tdms(file, {"first": columns, "second": columns})
    file.write_bytes(file.read_bytes()[:-1000])
    first, second = load_runs(file, dipole)
    assert len(first.samples) == 30_000 and len(second.samples) >= 20_000


def test_a_stated_rate_is_checked(dipole, tmp_path, columns):
    write_tdms(tmp_path / "a.tdms", {"g": columns}, wf_increment=0.001)
    scipy.io.savemat(tmp_path / "a.mat", columns | {"Fs": 1000})
    np.savez(tmp_path / "a.npz", sample_rate=1000, **columns)
    slower = parse_rig(dipole.text.replace("2048.0", "1000.0"))
    write_recording(tmp_path / "a.mcap", slower, [(0, Run(VALUES))])
    for file in tmp_path.iterdir():
        with pytest.raises(NeuromastError, match="sample rate of 1000 Hz"):
            load_runs(file, dipole)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.zeros(5), "has 5 values"),
        (np.zeros(30_000, complex), "holds complex"),
        (np.zeros(30_000, object), "holds pickled"),
    ],
)
def test_an_unfit_column_is_named(dipole, tmp_path, columns, values, words):
    np.savez(tmp_path / "a.npz", **columns | {"S2_X": values})
    with pytest.raises(NeuromastError, match=f"'S2_X' {words}"):
        load_runs(tmp_path / "a.npz", dipole)


@pytest.mark.parametrize("suffix", [*SUFFIXES, "xlsx"])
@pytest.mark.parametrize("data", [b"", RNG.bytes(5000)], ids=["empty", "random"])
def test_a_file_that_is_not_one_gets_a_message(dipole, tmp_path, suffix, data):
    (tmp_path / f"a.{suffix}").write_bytes(data)
    with pytest.raises(NeuromastError, match=rf"a\.{suffix}"):
        load_runs(tmp_path / f"a.{suffix}", dipole)


def test_a_newer_log_is_refused(dipole, tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(mcap_log, "FORMAT_VERSION", 2)
        write_recording(tmp_path / "a.mcap", dipole, [(0, Run(VALUES))])
    with pytest.raises(NeuromastError, match="format version 2"):
        load_runs(tmp_path / "a.mcap", dipole)


def test_a_damaged_chunk_of_a_log_is_a_gap(dipole, tmp_path):
    file = tmp_path / "a.mcap"
    write_recording(file, dipole, [(0, Run(VALUES[k : k + 10_000])) for k in (0, 10_000, 20_000)])
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 0xFF
    file.write_bytes(data)
    (run,) = load_runs(file, dipole)
    assert np.isnan(run.samples[10_000:20_000]).all()
    assert np.array_equal(run.samples[20_000:], VALUES[20_000:])


def test_a_full_temporary_folder_is_not_blamed_on_the_recording(
    dipole, tmp_path, columns, monkeypatch
):
    scipy.io.savemat(tmp_path / "a.mat", columns)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: io.FileIO("/dev/full", "r+"))
    with pytest.raises(NeuromastError, match=r"too full to unpack .*a\.mat; .* TMPDIR"):
        load_runs(tmp_path / "a.mat", dipole)


def test_a_failed_write_leaves_the_old_file(dipole, tmp_path):
    def runs():
        yield 0, Run(VALUES[:9])
        raise KeyboardInterrupt

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_recording(tmp_path / "a.csv", dipole, runs())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
