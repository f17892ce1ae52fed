import csv
from dataclasses import replace

import numpy as np
import pytest

from neuromast.cli.main import main
from neuromast.errors import NeuromastError
from neuromast_train.study import tank as tank_study
from neuromast_train.study.tank import plan
from neuromast_train.study.tank.data import DataSet
from support import preset_with


def test_the_full_plan_has_the_papers_folds_and_settings(tank):
    keys = plan.tasks_for(tank, plan.FULL, 0).keys()
    assert {f"comparison/paper-lstm//{fold}" for fold in range(5)} <= keys
    assert {"sweep/paper-lstm/dropout=0.5/0", "sweep/paper-elm/normalisation=5/0"} <= keys
    assert sum(key.startswith("sweep/paper-lstm") for key in keys) == 35


def test_each_fold_tests_on_paths_of_its_own(tank):
    def ends(runs):
        return {round(float(np.nanmax(run.truth[:, 1])), 4) for run in runs}

    folds = [DataSet(tank, 1, 10, 1).fold(number)[:3] for number in (0, 4)]
    for train, validation, test in folds:
        assert [len(train), len(validation), len(test)] == [16, 2, 2]
        assert not ends(train) & ends(validation + test)
    assert not ends(folds[0][2]) & ends(folds[1][2])


@pytest.mark.slow
def test_the_study_writes_its_table_and_report(tank, tmp_path, monkeypatch):
    """Only the quicker tasks are run."""
    results = {}

    def run_here(tasks, *_):
        wanted = ("comparison/paper-", "comparison/mle", "noise/paper-elm", "paths/mle")
        sweeps = ("sweep/paper-elm/default", "sweep/paper-elm/window=1/")
        results.update(
            {key: task() for key, task in tasks.items() if key.startswith(wanted + sweeps)}
        )
        return results

    monkeypatch.setattr(tank_study, "run_tasks", run_here)
    monkeypatch.setattr(
        tank_study, "QUICK", replace(plan.QUICK, paths=20, elm_share=0.01, path_runs=1)
    )
    tank_study.run_tank_study(None, tmp_path, quick=True)
    with (tmp_path / "results.csv").open() as file:
        rows = {(r["experiment"], r["method"], r["setting"]): r for r in csv.DictReader(file)}
    assert rows["comparison", "paper-elm", ""]["fixes"] == rows["comparison", "mle", ""]["fixes"]
    quiet, loud = (float(rows["noise", "paper-elm", level]["mean_error_cm"]) for level in "04")
    assert quiet < loud
    curve = results["comparison/paper-lstm//0"]["curve"]
    assert len(curve) == plan.QUICK.epochs
    # Guessing the region's centre would be 14 cm off.
    assert curve[-1] < min(0.8 * curve[0], 0.05), "the paper's LSTM learns"
    assert (tmp_path / "report.html").read_text().count("<img") == 6


def test_a_rig_too_slow_for_the_papers_windows_is_refused(tmp_path):
    with pytest.raises(NeuromastError, match="raise fix_rate"):
        tank_study.run_tank_study(preset_with("tank", fix_rate=2.0), tmp_path)


def test_a_study_can_be_run_in_parts(tmp_path, monkeypatch, capsys):
    asked = []

    def run_here(tasks, *_):
        asked.extend(tasks)
        return {key: task() for key, task in tasks.items() if "paper-elm" in key}

    monkeypatch.setattr(tank_study, "run_tasks", run_here)
    monkeypatch.setattr(tank_study, "QUICK", replace(plan.QUICK, elm_share=0.01))
    words = ["study", "tank", "--quick", "-o", str(tmp_path)]
    assert main([*words, "--experiments", "Noise", "--folds", "2"]) == 0
    assert {(key.split("/")[0], key[-1]) for key in asked} == {("noise", "0"), ("noise", "1")}
    assert (tmp_path / "report.html").read_text().count("<img") == 1
    for wrong, complaint in (("--experiments=table3", "choose comp"), ("--folds=6", "1 to 5")):
        assert main([*words, wrong]) == 1
        assert complaint in capsys.readouterr().err
