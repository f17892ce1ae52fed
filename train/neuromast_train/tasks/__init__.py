"""Run a study's tasks on Dask, and keep each result so that the study can resume."""

from neuromast_train.tasks.runner import Runner, Task, run_tasks
from neuromast_train.tasks.store import Result, digest

__all__ = ["Result", "Runner", "Task", "digest", "run_tasks"]
