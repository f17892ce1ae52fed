"""The experiments of Wolf 2019, on the simulator."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from neuromast.errors import NeuromastError
from neuromast.rig import Rig, load_preset
from neuromast.writing import check_folder, replacing_folder
from neuromast_train.simulator.tank.scene import Scene
from neuromast_train.study.tank.plan import EXPERIMENTS, FULL, QUICK, tasks_for
from neuromast_train.study.tank.report import write_report
from neuromast_train.study.tank.results import outcomes
from neuromast_train.tables import write_csv
from neuromast_train.tasks import run_tasks

RESULTS, REPORT, TASKS = "results.csv", "report.html", "tasks"
LEAST_CROSSING_FIXES = 40


def run_tank_study(
    rig: Rig | None,
    folder: Path,
    quick: bool = False,
    scheduler: str | None = None,
    workers: int | None = None,
    seed: int = 0,
    experiments: Sequence[str] = (),
    folds: int | None = None,
) -> None:
    """Write results.csv and report.html. An interrupted study resumes from the folder.

    So does one that is given more `experiments` or `folds`. The default is all of them.
    """
    for name in set(experiments) - set(EXPERIMENTS):
        raise NeuromastError(
            f"--experiments: there is no {name!r}; choose {', '.join(EXPERIMENTS)}"
        )
    if folds is not None and not 1 <= folds <= FULL.folds:
        raise NeuromastError(f"--folds must be from 1 to {FULL.folds}, not {folds}")
    rig = rig or load_preset("tank")
    if Scene.of(rig).crossing * rig.fix_rate < LEAST_CROSSING_FIXES:
        raise NeuromastError(
            f"{rig.origin}: the study needs {LEAST_CROSSING_FIXES} fixes or more while the "
            "sphere crosses the region; raise fix_rate, or lower simulation.speed"
        )
    check_folder(folder, (RESULTS, REPORT))
    size = QUICK if quick else FULL
    size = replace(size, experiments=tuple(experiments) or EXPERIMENTS, folds=folds or size.folds)
    found = outcomes(run_tasks(tasks_for(rig, size, seed), folder / TASKS, scheduler, workers))
    with replacing_folder(folder, (RESULTS, REPORT)) as draft:
        write_csv(draft / RESULTS, [outcome.row() for outcome in found])
        write_report(draft / REPORT, rig, size, found)
