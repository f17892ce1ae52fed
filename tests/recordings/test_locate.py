import csv
import json
import re

import numpy as np
import pytest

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
