"""Run one analysis into a folder."""

import json
from pathlib import Path

from neuromast.errors import NeuromastError, refuse_newer
from neuromast.writing import atomic, check_folder, replacing_folder
from neuromast_train.study import RECORD
from neuromast_train.study.conditions import study_rig
from neuromast_train.study.jobs import run_jobs
from neuromast_train.study.plan import StudyPlan
from neuromast_train.study.report import write_report
from neuromast_train.study.results import Score, score, write_tables
from neuromast_train.study.tuning import tuned_entries
from neuromast_train.tasks import Runner, digest

VERSION = 1
OUTPUTS = ("results.csv", "times.csv", "predictions.npz", "report.html")


def run_study(
    plan: StudyPlan, folder: Path, scheduler: str | None = None, workers: int | None = None
) -> list[Score]:
    """Tasks that the folder already holds are not run again."""
    with Runner(folder / "tasks", scheduler, workers) as runner:
        _claim(folder, plan)
        entries = tuned_entries(plan, runner) if plan.study.trials else plan.entries
        results = run_jobs(runner, [entry.job for entry in entries], plan.study.analysis)
    scores = score(plan, entries, results)
    with replacing_folder(folder, OUTPUTS) as draft:
        write_tables(draft, plan, scores)
        write_report(draft / "report.html", plan, scores)
    return scores


def _claim(folder: Path, plan: StudyPlan) -> None:
    """Make sure that all we will replace in the folder is an earlier output of the same study."""
    study, file = plan.study, folder / RECORD
    record = {
        "analysis": study.analysis,
        "--rig": digest(study_rig(study.rig)),
        "--seed": study.seed,
        "--states": digest(plan.states),
        "--quick": study.quick,
    }
    check_folder(folder, OUTPUTS)
    if not file.exists():
        if (folder / "tasks").exists():
            raise NeuromastError(f"{folder / 'tasks'}: is not this study's; choose another folder")
        with atomic(file) as draft:
            draft.write_text(json.dumps({"format_version": VERSION, **record}, indent=1) + "\n")
        return
    try:
        saved = json.loads(file.read_bytes())
        version = int(saved["format_version"])
    except (ValueError, KeyError, TypeError):
        raise NeuromastError(f"{file}: is not a study's record; choose another folder") from None
    refuse_newer(file, version, VERSION)
    for key in filter(lambda key: saved.get(key) != record[key], record):
        raise NeuromastError(
            f"{folder}: holds a study with another {key}; repeat the command that made it, "
            "or choose another folder"
        )
