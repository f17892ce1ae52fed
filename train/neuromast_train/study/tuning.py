"""Search the hyperparameters with Optuna, on the paper's E_norm (section 2.4).

Trials are asked for in fixed rounds from seeded samplers, and every fold is a task. So the search
does not depend on the workers, and an interrupted one replays from its saved folds.
"""

from dataclasses import replace

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from neuromast.arrays import Array
from neuromast.rig import Rig
from neuromast_train.scoring import azimuth_error
from neuromast_train.study.jobs import Job, run_jobs
from neuromast_train.study.plan import Entry, StudyPlan
from neuromast_train.tasks import Runner

FOLDS = 5
ROUND = 3


def normalised_error(rig: Rig, predicted: Array, truth: Array) -> float:
    """The mean of E_norm: each error as a share of its range. No estimate counts as the worst."""
    shares = np.abs(predicted - truth)[:, :2] / np.diff(rig.bounds, axis=0)
    error = shares.sum(axis=1) + azimuth_error(predicted[:, 3], truth[:, 3]) / (2 * np.pi)
    return float(np.where(np.isfinite(error), error, 2.5).mean())


def folds_of(job: Job, states: Array) -> list[Job]:
    """Five splits of the training states, or one pass over them for a method that learns nothing.

    A method that is scored on a subset is validated on as few.
    """
    states = np.random.default_rng((job.seed, 5)).permutation(states)
    if job.training is None:
        return [replace(job, states=states[: len(job.states)])]
    fold, most = np.arange(len(states)) % FOLDS, -(-len(job.states) // FOLDS)
    return [
        replace(job, training=states[fold != k], states=states[fold == k][:most])
        for k in range(FOLDS)
    ]


class Search:
    """The search for one method in one condition. Its first trial is the untuned setting."""

    def __init__(self, job: Job, states: Array, space: dict[str, BaseDistribution], trials: int):
        self.job, self.space, self.folds = job, space, folds_of(job, states)
        sampler = optuna.samplers.TPESampler(seed=job.seed, n_startup_trials=max(2, trials // 5))
        self.study = optuna.create_study(sampler=sampler)
        self.study.enqueue_trial({name: job.settings[name] for name in space})
        self._asked: list[optuna.Trial] = []

    def ask(self, count: int) -> list[Job]:
        self._asked = [self.study.ask(self.space) for _ in range(count)]
        settings = [self.job.settings | trial.params for trial in self._asked]
        return [replace(fold, settings=each) for each in settings for fold in self.folds]

    def tell(self, errors: list[float]) -> None:
        for trial, folds in zip(
            self._asked, np.reshape(errors, (-1, len(self.folds))), strict=True
        ):
            self.study.tell(trial, folds.mean())


def tuned_entries(plan: StudyPlan, runner: Runner) -> list[Entry]:
    """The plan's entries with the best hyperparameters. Those that the user set stay."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    trials, searches = plan.study.trials, {}
    for place, (condition, job) in enumerate(plan.entries):
        if space := _space(plan, job):
            searches[place] = Search(job, plan.training_states(condition.spacing), space, trials)
    for done in range(0, trials, ROUND):
        asked = [search.ask(min(ROUND, trials - done)) for search in searches.values()]
        title = f"tuning, trial {done + 1} of {trials}"
        results = iter(run_jobs(runner, [job for jobs in asked for job in jobs], title))
        for search, jobs in zip(searches.values(), asked, strict=True):
            search.tell(
                [normalised_error(j.rig, next(results)["predicted"], j.states) for j in jobs]
            )
    entries = list(plan.entries)
    for place, search in searches.items():
        job = replace(search.job, settings=search.job.settings | search.study.best_params)
        entries[place] = entries[place]._replace(job=job)
    return entries


def _space(plan: StudyPlan, job: Job) -> dict[str, BaseDistribution]:
    method, space = job.competitor.name, dict[str, BaseDistribution]()
    for name, (default, low, high, log, tuned) in job.competitor.hyperparameters.items():
        if tuned and name not in plan.study.settings.get(method, {}):
            high = plan.ceilings(method).get(name, high)
            if isinstance(default, int):
                space[name] = IntDistribution(int(low), int(high), log)
            else:
                space[name] = FloatDistribution(low, high, log)
    return space
