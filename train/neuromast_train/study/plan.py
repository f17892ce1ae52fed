"""From what the user asks for to a job per method and condition."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.methods.fit.observability import check_observability
from neuromast.rig import Rig
from neuromast_train.baselines import PUBLISHED
from neuromast_train.study.conditions import Condition, conditions_of
from neuromast_train.study.jobs import Job
from neuromast_train.study.methods import Competitor, find_competitors
from neuromast_train.study.published import appendix_settings
from neuromast_train.study.states import by_cell_turns, cell_size, scoring_states, training_states

EVERY_METHOD = ""
# Test states per cell. All of them would take the wavelet method hours.
PER_CELL = {EVERY_METHOD: np.inf, "cwt": 4}
QUICK_PER_CELL = {EVERY_METHOD: 8, "cwt": 1, "lsq": 1}
QUICK_TRAINING = 8000
QUICK_MOST = {
    "mlp": {"nodes": 64, "layers": 3, "batch": 128, "epochs": 25},
    "elm": {"nodes": 500},
    "cwt": {"positions": 400},
}


@dataclass(frozen=True)
class Study:
    """The options of `neuromast study data`, `axes` or `noise`."""

    analysis: str
    rig: Rig
    methods: Sequence[str] = ()
    axes: Sequence[str] = ()
    states: Path | None = None
    quick: bool = False
    trials: int = 0
    """Of the hyperparameter search. With none, the published values stand."""
    seed: int = 0
    front_end: str | None = None
    settings: dict[str, dict[str, float]] = field(default_factory=dict)
    per_cell: dict[str, float] = field(default_factory=dict)


class Entry(NamedTuple):
    condition: Condition
    job: Job


class StudyPlan:
    """Checks all that can be checked before any work starts."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.conditions = conditions_of(study.analysis, study.rig, study.axes)
        self.competitors = find_competitors(study.methods)
        names = [competitor.name for competitor in self.competitors]
        for name in {*study.settings, *study.per_cell} - {*names, EVERY_METHOD}:
            raise NeuromastError(f"{name} is not among this study's methods, {', '.join(names)}")
        for competitor in self.competitors:
            competitor.checked_settings(study.settings.get(competitor.name, {}))
        self.cell = cell_size(study.rig)
        states = scoring_states(study.rig, study.states, study.seed)
        rng = np.random.default_rng((study.seed, 3))
        self.rows, self._turns = by_cell_turns(states, self.cell, rng)
        self.states = states[self.rows]
        """The test states, in an order whose every start is an even subset."""
        self._training: dict[float, Array] = {}
        self.entries: list[Entry] = []
        self.left_out: dict[str, list[str]] = {}
        """Why a method cannot run, and in which conditions."""
        for condition in self.conditions:
            for competitor in self.competitors:
                self._enter(condition, competitor)
        if not self.entries:
            raise NeuromastError(next(iter(self.left_out)))

    def training(self, spacing: float) -> Array:
        if spacing not in self._training:
            study = self.study
            states = training_states(study.rig, study.states, study.seed, spacing)
            if study.quick:
                states = np.random.default_rng((study.seed, 4)).permutation(states)[:QUICK_TRAINING]
            self._training[spacing] = states
        return self._training[spacing]

    def subset(self, method: str) -> Array:
        """The test states that one method is scored on."""
        limits = [self.study.per_cell, QUICK_PER_CELL if self.study.quick else PER_CELL]
        most = next(each[key] for each in limits for key in (method, EVERY_METHOD) if key in each)
        return self.states[: np.searchsorted(self._turns, most)]

    def ceilings(self, method: str) -> dict[str, int]:
        return QUICK_MOST.get(method, {}) if self.study.quick else {}

    def _enter(self, condition: Condition, competitor: Competitor) -> None:
        study, name, rig = self.study, competitor.name, condition.rig
        settings = competitor.checked_settings(appendix_settings(name, condition))
        settings |= {key: min(settings[key], most) for key, most in self.ceilings(name).items()}
        settings = competitor.checked_settings(settings | study.settings.get(name, {}))
        try:
            check_observability(rig)
            competitor.build(rig, study.seed, settings)
        except NeuromastError as error:
            self.left_out.setdefault(str(error), []).append(f"{name} at {condition.label}")
            return
        front_end = study.front_end or ("paper" if name in PUBLISHED else "neuromast")
        training = self.training(condition.spacing) if competitor.learns else None
        job = Job(competitor, rig, settings, front_end, study.seed, training, self.subset(name))
        self.entries.append(Entry(condition, job))
