"""One task of a study: train a method, and let it predict some states."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neuromast.arrays import Array
from neuromast.frontend import amplitude_evidence
from neuromast.rig import Rig
from neuromast_train.baselines import Baseline, Lcmv
from neuromast_train.baselines.front_end import WindowEvidence
from neuromast_train.study.methods import Competitor
from neuromast_train.study.windows import BLOCK, WindowSimulator
from neuromast_train.tasks import Result, Runner, digest

FRONT_ENDS = ("paper", "neuromast")
TRAINING_NOISE, TEST_NOISE = 1, 2
BATCH = 4 * BLOCK
# States per task, for the methods that are slow to predict. The networks train once, in one task.
TASK_STATES = {"cwt": BLOCK, "lsq": 8 * BLOCK, **dict.fromkeys(("nr", "lcmv", "knn"), 32 * BLOCK)}
# Each task carries its training states, so their number is bounded.
MOST_PARTS = 48


@dataclass(frozen=True)
class Job:
    """Everything that determines the predictions, so equal jobs are run once."""

    competitor: Competitor
    rig: Rig
    settings: dict[str, float]
    front_end: str
    seed: int
    training: Array | None
    states: Array
    first: int = 0
    """Where `states` begin in the whole list, which seeds their noise."""

    def parts(self) -> dict[str, "Job"]:
        """The job as tasks, by key. How it is split never depends on the workers."""
        count = len(self.states)
        size = TASK_STATES.get(self.competitor.name, count)
        size *= -(-count // (size * MOST_PARTS))
        jobs = [
            replace(self, states=self.states[k : k + size], first=k) for k in range(0, count, size)
        ]
        return {f"{self.competitor.name}-{digest(job)[:16]}": job for job in jobs}

    def __call__(self) -> Result:
        """Predicted x, y, z, azimuth, and the CPU seconds of training and of prediction."""
        method = self.competitor.build(self.rig, self.seed, self.settings)
        simulator, seconds = WindowSimulator(self.rig), np.zeros(2)
        if isinstance(method, Baseline) and self.training is not None:
            windows = simulator.windows(self.training, (self.seed, TRAINING_NOISE))
            began = time.process_time()
            method.fit(getattr(windows, self.front_end), self.training)
            seconds[0] = time.process_time() - began
        predictions = []
        for k in range(0, len(self.states), BATCH):
            states, seed = self.states[k : k + BATCH], (self.seed, TEST_NOISE)
            windows = simulator.windows(states, seed, self.first + k, isinstance(method, Lcmv))
            evidence = amplitude_evidence(self.rig, getattr(windows, self.front_end))
            began = time.process_time()
            fixes = method.estimate(WindowEvidence(**vars(evidence), covariance=windows.covariance))
            seconds[1] += time.process_time() - began
            predictions.append(np.column_stack([fixes.position, fixes.azimuth]))
        return {"predicted": np.concatenate(predictions), "seconds": seconds}


def _joined(parts: list[Result]) -> Result:
    """The result of a whole job. Every part trains alike, so that time counts once."""
    seconds = np.array([part["seconds"] for part in parts])
    return {
        "predicted": np.concatenate([part["predicted"] for part in parts]),
        "seconds": np.array([seconds[:, 0].mean(), seconds[:, 1].sum()]),
    }


def run_jobs(runner: Runner, jobs: Sequence[Job], title: str) -> list[Result]:
    parts = [job.parts() for job in jobs]
    # The networks' single tasks are the longest, so they go first.
    ordered = sorted(parts, key=lambda each: next(iter(each))[:4] not in ("mlp-", "elm-"))
    results = runner.run({key: job for each in ordered for key, job in each.items()}, title)
    return [_joined([results[key] for key in each]) for each in parts]
