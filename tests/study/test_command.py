import csv
import re

import numpy as np
import pytest
from distributed import LocalCluster
from scipy.io import savemat

from neuromast.cli.main import main
from neuromast.rig import preset_text
from neuromast_train.scoring import area_under
from neuromast_train.simulator.vibrating import random_states
from neuromast_train.study import run
from support import ROOT

EXAMPLE = f"{ROOT / 'examples' / 'centroid.py'}:Centroid"


@pytest.fixture(scope="module")
def states(dipole, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("states"), np.random.default_rng(0)
    for name, count in (("test_sources", 600), ("train_sources_res0.01", 300)):
        savemat(
            folder / f"{name}.mat", {"sources": random_states(dipole, count, rng)[:, [0, 1, 3]]}
        )
    return folder


@pytest.fixture(scope="module")
def scheduler():
    """Its worker shares this process, which saves loading the libraries again."""
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(run, "write_report", lambda file, *_: file.touch())


def study(*words):
    return main(["study", *map(str, words)])


def rows_of(folder):
    with (folder / "results.csv").open() as stream:
        return {(row["method"], row["condition"]): row for row in csv.DictReader(stream)}


@pytest.mark.slow
def test_every_method_runs_and_is_reported(states, scheduler, tmp_path, capsys):
    rig = tmp_path / "<b>.toml"
    rig.write_text(preset_text("dipole"))
    few = tmp_path / "few"
    few.mkdir()
    table = np.random.default_rng(0).uniform([-0.2, 0.1, 0], [0.2, 0.2, 6], (30, 3))
    savemat(few / "test_sources.mat", {"sources": table})
    (few / "train_sources_res0.01.mat").symlink_to(states / "train_sources_res0.01.mat")
    folder = tmp_path / "out"
    options = ("--rig", rig, "--states", few, "--scheduler", scheduler, "-o", folder)
    assert study("axes", "--axes", "x+y", "--quick", *options) == 0
    rows = rows_of(folder)
    assert {method for method, _ in rows} == {
        *("rnd", "lcmv", "knn", "cwt", "elm", "mlp", "gn", "nr", "lsq", "qm", "mle", "cramer_rao")
    }
    with np.load(folder / "predictions.npz") as predictions:
        saved = predictions["qm x+y"]
    assert np.allclose(saved[:, :3], table)
    area = area_under(table, np.linalg.norm(saved[:, :2] - saved[:, 3:5], axis=1))
    assert 0 < float(rows["qm", "x+y"]["area_1cm"]) == pytest.approx(area)
    assert f"{area:.3f}" in capsys.readouterr().out
    page = (folder / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 11
    assert "<b>" not in page
    assert "different hardware" in page


@pytest.mark.slow
def test_results_survive_interruption_and_ignore_the_workers(
    states, scheduler, tmp_path, no_report
):
    words = ("axes", "--axes", "x+y,x", "--methods", f"qm,gn,rnd,{EXAMPLE}", "--states", states)
    one, two = tmp_path / "one", tmp_path / "two"
    assert study(*words, "--scheduler", scheduler, "-o", one) == 0
    assert study(*words, "--workers", 2, "-o", two) == 0
    table = (one / "results.csv").read_text()
    assert table == (two / "results.csv").read_text()
    rows = rows_of(one)
    assert ("qm", "x") not in rows
    assert float(rows["centroid", "x"]["error_median"]) < float(rows["rnd", "x"]["error_median"])

    lost, *kept = sorted((two / "tasks").iterdir())
    written = [file.stat().st_mtime_ns for file in kept]
    lost.unlink()
    (two / "results.csv").unlink()
    assert study(*words, "--scheduler", scheduler, "-o", two) == 0
    assert table == (two / "results.csv").read_text()
    assert written == [file.stat().st_mtime_ns for file in kept]
    for other in ((*words, "--seed", 1), (*words, "--quick"), ("noise", *words[1:]), ("tank",)):
        assert study(*other, "-o", two) == 1
    assert table == (two / "results.csv").read_text()


def test_tuning_finds_a_better_setting(states, scheduler, tmp_path, no_report):
    file = tmp_path / "mine.py"
    file.write_text(
        "from neuromast_train.baselines import Knn, Setting\n"
        "class Mine(Knn):\n"
        "    name = 'mine'\n"
        "    hyperparameters = {'neighbours': Setting(200, 1, 200, log=True)}\n"
    )
    words = ("axes", "--axes", "x+y", "--methods", f"{file}:Mine", "--states", states)
    medians = []
    for extra in ((), ("--tune", "--trials", 4)):
        assert study(*words, *extra, "--scheduler", scheduler, "-o", tmp_path / "out") == 0
        row = rows_of(tmp_path / "out")["mine", "x+y"]
        medians.append(float(row["error_median"]))
    assert int(row["hyperparameters"].removeprefix("neighbours=")) < 100
    assert medians[1] < 0.7 * medians[0]
    assert len(list((tmp_path / "out" / "tasks").iterdir())) > 15


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("axes --methods qn", "no method 'qn'"),
        ("axes --methods missing.py:Mine", "cannot be loaded"),
        ("axes --methods json:JSONDecoder", "derives from Method"),
        ("axes --methods qm --axes x", "qm needs two-axis"),
        ("axes --axes z", "no setting 'z'"),
        ("axes --set knn.neighbours", "write it as"),
        ("axes --set knn.neighbours=nan", "from 1 to 20"),
        ("axes --methods qm --set knn.neighbours=2", "not among"),
        ("axes --per-cell 0", "write it as"),
        ("axes --trials 3", "goes with --tune"),
        ("axes --methods qm --axes x+y --workers 0", "--workers must be"),
        ("data --methods knn", r"res0\.09\.mat: missing"),
        ("tank", "--states is no option"),
        ("axes --folds 2", "--folds is no option of `study axes`"),
    ],
)
def test_bad_options_get_one_message_and_write_nothing(states, tmp_path, capsys, words, message):
    assert study(*words.split(), "--states", states, "-o", tmp_path / "out") == 1
    assert re.fullmatch(f"neuromast: .*{message}.*\n", capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


def test_a_users_own_file_is_not_replaced(states, tmp_path, capsys):
    (tmp_path / "results.csv").write_text("mine")
    assert study("noise", "--methods", "qm", "--states", states, "-o", tmp_path) == 1
    assert "is not from `neuromast study`" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
