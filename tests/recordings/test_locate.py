import csv
import json
import re

import numpy as np
import pytest

from neuromast.cli.main import main
from neuromast.recordings import write_recording
from neuromast_train.simulator.vibrating import vibrating_run
from runtime.harness import HERE, THERE, error_of
from support import SHARED_DATA, needs_shared_data, neuromast


@pytest.fixture
def files(dipole, tmp_path):
    rng = np.random.default_rng(3)
    runs = [vibrating_run(dipole, state, 7000, rng) for state in (HERE, THERE)]
    write_recording(tmp_path / "a.csv", dipole, enumerate(runs))
    (tmp_path / "rig.toml").write_text(dipole.text)
    return tmp_path / "rig.toml", tmp_path / "a.csv"


def test_lost_rows_cost_their_window_and_not_the_phase(files):
    lines = files[1].read_text().splitlines(keepends=True)
    files[1].write_text("".join(lines[:2500] + lines[3011:]))
    done = neuromast("locate", *files)
    fixes = [json.loads(line) for line in done.stdout.splitlines()]
    assert [fix["run"] for fix in fixes] == [0, 0, 0, 1, 1, 1]
    assert fixes.pop(1)["reason"].startswith("gap")
    errors = [error_of(fix, (HERE, THERE)[fix["run"]]) for fix in fixes]
    assert max(errors) < 0.002 and "6 fixes, 5 valid" in done.stderr
    stated = float(re.search(r"median error (\S+) mm", done.stderr)[1])
    assert stated == pytest.approx(np.median(errors) * 1000, rel=0.01)


def test_it_writes_csv_and_replaces_only_its_own(files, tmp_path):
    for _ in range(2):
        done = neuromast("locate", *files, "-o", tmp_path / "fixes.csv")
        assert (done.returncode, done.stdout) == (0, "")
    rows = list(csv.DictReader((tmp_path / "fixes.csv").read_text().splitlines()))
    assert len(rows) == 6 and float(rows[0]["x"]) == pytest.approx(HERE[0], abs=0.002)
    before = files[1].read_bytes()
    done = neuromast("locate", *files, "-o", files[1])
    assert done.returncode == 1 and "exists" in done.stderr and files[1].read_bytes() == before


@needs_shared_data
def test_measured_magnet_data():
    folder = SHARED_DATA / "magnet"
    done = neuromast("locate", folder / "set1.toml", folder / "set1.csv")
    assert len(done.stdout.splitlines()) == 63
    assert float(re.search(r"median error (\S+) mm", done.stderr)[1]) < 0.5


def located(capsys, *words):
    assert main(["locate", *map(str, words)]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("step", [0.5 / 45, -1 - 0.5 / 45])
def test_a_step_in_the_clock_never_turns_a_direction_round(dipole, files, capsys, step):
    table = np.loadtxt(files[1], delimiter=",", skiprows=1)
    table[2300:7000, 0] += step
    header = files[1].read_text().partition("\n")[0]
    np.savetxt(files[1], table, delimiter=",", header=header, comments="")
    fixes = [fix for fix in located(capsys, *files) if fix["valid"]]
    assert [fix["signed"] for fix in fixes if fix["run"] == 1] == [True] * 3
    assert not fixes[-4]["signed"]
    for fix in fixes:
        turn = fix["azimuth"] - (HERE, THERE)[fix["run"]][3]
        assert np.cos(turn if fix["signed"] else 2 * turn) > 0.9


def test_several_files_and_a_sheet_give_the_truth_and_the_error(dipole, tmp_path, capsys):
    (tmp_path / "rig.toml").write_text(dipole.text)
    (tmp_path / "day").mkdir()
    rng, sheet = np.random.default_rng(4), "file,source_x,source_y\n"
    for name, state in (("=p9", HERE), ("=p10", THERE)):
        np.save(tmp_path / "day" / name, vibrating_run(dipole, state, 4096, rng).samples)
        sheet += f"{name},{state[0]},{state[1]}\n"
    (tmp_path / "sheet.csv").write_text(sheet)
    words = tmp_path / "rig.toml", tmp_path / "day", "--truth", tmp_path / "sheet.csv"
    fixes = located(capsys, *words)
    assert [fix["file"][-7:] for fix in fixes] == ["=p9.npy"] * 2 + ["p10.npy"] * 2
    for _ in range(2):
        located(capsys, *words, "-o", tmp_path / "day" / "fixes.csv")
    rows = list(csv.DictReader((tmp_path / "day" / "fixes.csv").read_text().splitlines()))
    for fix, row, state in zip(fixes, rows, [HERE, HERE, THERE, THERE], strict=True):
        assert float(row["source_y"]) == fix["source_y"] == pytest.approx(state[1])
        assert float(row["error"]) == fix["error"] == pytest.approx(error_of(fix, state))
