"""Truth from a sheet: matched to its files, interpolated, and never silently absent."""

import numpy as np
import pytest
import scipy.io

from neuromast import NeuromastError
from neuromast.recordings import Run, find_recordings, load_runs, write_recording
from recordings.lab import NAMES, RIG, TIME, VALUES, lines, write_hdf5, write_tdms, write_workbook

CLEAN = "file,source_x,source_y\n007.txt,0.1,0.2\nb 1.5.txt,-0.05,0.125\nquiet.txt,,\n"
TRUTH = [[0.1, 0.2, 0, np.nan], [-0.05, 0.125, 0, np.nan], [np.nan] * 4]
FILES = ["007.txt", "b 1.5.txt", "quiet.txt"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "day1").mkdir()
    for name in FILES:
        (tmp_path / "day1" / name).write_text(lines())
    return tmp_path / "day1"


def truths(folder, sheet, paths=None):
    if isinstance(sheet, str):
        (folder.parent / "sheet.csv").write_text(sheet, encoding="utf-8")
        sheet = folder.parent / "sheet.csv"
    found = find_recordings(paths or [folder], RIG, sheet)
    return [run.truth for recording in found for run in load_runs(recording, RIG)]


SAME = {
    "clean": CLEAN,
    "semicolons": "File;Source X;Source Y\n007.txt;0,1;0,2\nb 1.5.txt;-0,05;0,125\nquiet.txt;;",
    "a title and notes": "Day 1\n\nnote,filename,x,y\n"
    + '"a, b",007.txt,0.1,0.2\n,,,\n,b 1.5.txt,-0.05,0.125\nnone,quiet.txt,NA,NA\n',
    "numbers in notes": "file\tx\ty\tnote\n007.txt\t0.1\t0.2\twall 1\n"
    + "b 1.5.txt\t-0.05\t0.125\t3 or 4 cm\nquiet.txt\t\t\tpump 2",
    "a line break in a note": 'file,note,x,y\n007.txt,"wall\nnear",0.1,0.2\n'
    + "b 1.5.txt,,-0.05,0.125\nquiet.txt,,,\n",
    "units": "file,source_x (mm),y_cm\n007.txt,100,20\nb 1.5.txt,-50,12.5\nquiet.txt\n",
    "a row of units": "file,x,y\n,mm,mm\n007.txt,100,200\nb 1.5.txt,-50,125\nquiet.txt,-,-\n",
    "no suffixes": CLEAN.replace(".txt", "").replace("007", "7").upper(),
    "folders": CLEAN.replace("007", "day1/007").replace("quiet", "C:\\tank\\day1\\quiet"),
    "trial numbers": "run,file,x,y\n1,007.txt,0.1,0.2\n2,b 1.5.txt,-0.05,0.125\n3,quiet.txt,,\n",
}


@pytest.mark.parametrize("name", SAME)
def test_a_row_per_file(folder, name):
    np.testing.assert_allclose([truth[-1] for truth in truths(folder, SAME[name])], TRUTH)


def test_a_sheet_in_any_format(folder):
    x, y = np.array(TRUTH).T[:2].copy()
    columns = {"file": np.array(FILES), "source_x": x, "source_y": y}
    rows = [list(columns), [7, 0.1, 0.2], [FILES[1], -0.05, 0.125], [FILES[2]]]
    sheets = [folder.parent / f"s.{suffix}" for suffix in ("xlsx", "npz", "mat", "h5", "tdms")]
    write_workbook(sheets[0], {"places": rows})
    np.savez(sheets[1], filename=FILES, source_x=x, source_y=y)
    scipy.io.savemat(sheets[2], columns | {"file": np.array(FILES, object)})
    write_hdf5(sheets[3], columns | {"file": FILES})
    write_tdms(sheets[4], {"places": (columns | {"file": FILES}, None)})
    for sheet in sheets:
        np.testing.assert_allclose([t[0] for t in truths(folder, sheet)], TRUTH, err_msg=sheet.name)


def camera(times, offset=0.0, name="007.txt", more=""):
    return "".join(
        f"{name},{t + offset!r},{0.02 * t},0.1,{(6 + t) % (2 * np.pi)}{more}\n"
        for t in times.tolist()
    )


HEADER = "file,time,source_x,source_y,source_azimuth\n"


@pytest.mark.parametrize(("origin", "offset"), [(None, 0), (1.8e9, 1.8e9), (1.8e9, 0), (2.0, 2.0)])
def test_a_camera_is_interpolated_on_either_clock(folder, origin, offset):
    if origin:
        (folder / FILES[0]).write_text(lines((origin + TIME).tolist(), header=["time", *NAMES]))
    frames = np.random.default_rng(0).permutation(np.r_[15:60, 90:151]) / 30
    (truth,) = truths(folder, HEADER + camera(frames, offset), [folder / FILES[0]])
    seen = ((TIME > 0.501) & (TIME < 1.96)) | ((TIME > 3.001) & (TIME < 4.999))
    np.testing.assert_allclose(truth[seen, 0], 0.02 * TIME[seen], atol=1e-7)
    np.testing.assert_allclose(np.exp(1j * truth[seen, 3]), np.exp(1j * (6 + TIME[seen])), 1e-5)
    assert np.isnan(truth[(TIME < 0.49) | (abs(TIME - 2.5) < 0.49) | (TIME > 5.01)]).all()


def test_runs_that_each_start_at_zero_need_their_numbers(folder):
    file, ends = folder / FILES[0], np.array([0.0, 3.0])
    file.write_text(lines(np.arange(1200) // 600, header=["run", *NAMES]))
    with pytest.raises(NeuromastError, match="give the sheet a column run"):
        truths(folder, HEADER + camera(ends), [file])
    sheet = (
        HEADER.replace("\n", ",run\n") + camera(ends, more=",0") + camera(ends + 5, -5, more=",1")
    )
    first, second = truths(folder, sheet, [file])
    np.testing.assert_allclose([first[200, 0], second[200, 0]], [0.02, 0.12])


def test_a_file_with_no_row_and_a_row_with_no_file_are_named(folder, caplog):
    sheet = CLEAN.replace("007", "008")
    with pytest.raises(NeuromastError, match=r"no row for '.*007\.txt'.* rows '008\.txt'"):
        truths(folder, sheet, list(folder.iterdir()))
    assert len(truths(folder, sheet)) == 2
    assert "'008.txt'" in caplog.text and "007.txt', so left out" in caplog.text


def test_the_sheet_and_files_with_their_own_truth_may_be_among_the_files(folder):
    (folder / "sheet.csv").write_text(CLEAN)
    own = folder / "own.csv"
    own.write_text(lines([0.3] * 1200, [0.1] * 1200, header=["source_x", "source_y", *NAMES]))
    found = truths(folder, folder / "sheet.csv", sorted(folder.iterdir()))
    assert len(truths(folder, folder / "sheet.csv")) == len(found)
    np.testing.assert_allclose([truth[0, 0] for truth in found], [0.1, -0.05, 0.3, np.nan])


REFUSED = {
    "no column 'source_y'": CLEAN.replace("source_y", "depth"),
    "name their unit": CLEAN.replace("0.1,0.2", "100,200").replace("0.125", "125"),
    "if these are degrees": "file,x,y,azimuth\n007.txt,0,0.1,45\n",
    "2 rows that differ": CLEAN + "007.txt,0.2,0.2\n",
    "only part of a position": CLEAN.replace("0.1,0.2", "0.1,"),
    "a position but no file": CLEAN + ",0.2,0.2\n",
    "both stand for": CLEAN + "007,0.2,0.2\n",
    "line 2: '1O' under 'source_x'": CLEAN.replace("0.1,", "1O,"),
    "part of a position": "file,time,x,y\n007.txt,0,0.1,\n007.txt,1,0.2,\n",
    r"as in 'time \(ms\)": "file,t,x,y\n007,0,0,0.1\n007,6000,0.1,0.1\nquiet,0\nquiet,6000\n",
    "cover 0%": HEADER + camera(np.arange(3.0), 1000),
    "two positions at one time": HEADER + camera(np.arange(3.0)) + camera(np.arange(3.0), 1),
    "has no row for": CLEAN.replace("\n", "\nday2/")[:-5],
}


@pytest.mark.parametrize("words", REFUSED)
def test_the_message_names_the_cause(folder, words):
    with pytest.raises(NeuromastError, match=words):
        truths(folder, REFUSED[words])


def test_a_name_that_fits_two_files_is_refused(folder):
    (other := folder.with_name("day2")).mkdir()
    (other / FILES[0]).write_text(lines())
    with pytest.raises(NeuromastError, match="could be any of"):
        truths(folder, CLEAN, [folder, other])


def test_the_own_velocity_comes_from_columns_or_from_a_sheet(folder):
    velocity = np.c_[TIME, 0 * TIME, -TIME]
    write_recording(file := folder / "tow.csv", RIG, [(0, Run(VALUES, own_velocity=velocity))])
    np.testing.assert_allclose(load_runs(file, RIG)[0].own_velocity, velocity)
    for text, speed in (
        ("file,own_speed (cm/s)\ntow,50\n", 0.5 + 0 * TIME),
        ("file,time,x,y,own_speed\ntow,0,,,0\ntow,6,,,3\n", TIME / 2),
    ):
        (folder / "sheet.csv").write_text(text)
        (found,) = find_recordings([file], RIG, folder / "sheet.csv")
        np.testing.assert_allclose(
            load_runs(found, RIG)[0].own_velocity, np.outer(speed, [1, 0, 0])
        )
