"""Turn a study's options into jobs: one for each method in each condition.

A state is a source's position and direction of motion. A condition is one point of the analysis:
a training set's spacing, a choice of sensor axes or a noise level. Errors are summarised over the
square cells of the region.
"""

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
"""In a table by method, the key for those that it does not name."""
STATES_PER_CELL = {EVERY_METHOD: np.inf, "cwt": 4}
"""How many test states are scored. All of them would take the wavelet method hours."""

# What `--quick` cuts down to, so that every method runs in minutes.
QUICK_STATES_PER_CELL = {EVERY_METHOD: 8, "cwt": 1, "lsq": 1}
QUICK_TRAINING_STATES = 8000
QUICK_CEILINGS = {
    "mlp": {"nodes": 64, "layers": 3, "batch": 128, "epochs": 25},
    "elm": {"nodes": 500},
    "cwt": {"positions": 400},
}

# Joined to the study's seed, these give each draw a random stream of its own.
ORDER_STREAM, QUICK_TRAINING_STREAM = 3, 4


@dataclass(frozen=True)
class Study:
    """The options of `neuromast study data`, `axes` or `noise`."""

    analysis: str
    rig: Rig
    methods: Sequence[str] = ()
    axes: Sequence[str] = ()
    states: Path | None = None
    """A folder with the paper's own states. None draws them."""
    quick: bool = False
    trials: int = 0
    """Of the hyperparameter search. With none, the published values stand."""
    seed: int = 0
    front_end: str | None = None
    """None gives the published methods the paper's front end, and the others ours."""
    settings: dict[str, dict[str, float]] = field(default_factory=dict)
    """The hyperparameters that the user fixed, by method."""
    per_cell: dict[str, float] = field(default_factory=dict)
    """The user's limits on test states a cell, by method."""


class Entry(NamedTuple):
    """A job, and the condition under which its result is reported."""

    condition: Condition
    job: Job


class StudyPlan:
    """The jobs of a study. Making it checks the options, so a mistake shows before any work."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.conditions = conditions_of(study.analysis, study.rig, study.axes)
        self.competitors = find_competitors(study.methods)
        self._check_options()

        self.cell = cell_size(study.rig)
        """A cell's side, in metres."""
        states = scoring_states(study.rig, study.states, study.seed)
        rng = np.random.default_rng((study.seed, ORDER_STREAM))
        self.original_rows, self._rank_in_cell = by_cell_turns(states, self.cell, rng)
        self.states = states[self.original_rows]
        """The test states: the first of every cell, then the second of every cell, and so on."""
        self._training_by_spacing: dict[float, Array] = {}

        self.entries: list[Entry] = []
        self.left_out: dict[str, list[str]] = {}
        """For each reason why a method cannot run, the methods and conditions that it stopped."""
        for condition in self.conditions:
            for competitor in self.competitors:
                self._add_entry(condition, competitor)
        if not self.entries:
            first_reason = next(iter(self.left_out))
            raise NeuromastError(first_reason)

    def training_states(self, spacing: float) -> Array:
        """The training set of this spacing, which all methods share."""
        if spacing not in self._training_by_spacing:
            study = self.study
            states = training_states(study.rig, study.states, study.seed, spacing)
            if study.quick:
                rng = np.random.default_rng((study.seed, QUICK_TRAINING_STREAM))
                states = rng.permutation(states)[:QUICK_TRAINING_STATES]
            self._training_by_spacing[spacing] = states
        return self._training_by_spacing[spacing]

    def test_states(self, method: str) -> Array:
        """The states that a method is scored on. Any limit of the user's beats the defaults."""
        defaults = QUICK_STATES_PER_CELL if self.study.quick else STATES_PER_CELL
        given = self.study.per_cell
        limits = given if EVERY_METHOD in given else defaults | given
        per_cell = limits.get(method, limits[EVERY_METHOD])
        return self.states[: np.searchsorted(self._rank_in_cell, per_cell)]

    def ceilings(self, method: str) -> dict[str, int]:
        """Upper limits on the hyperparameters that the user has not fixed."""
        return QUICK_CEILINGS.get(method, {}) if self.study.quick else {}

    def _check_options(self) -> None:
        study, names = self.study, [competitor.name for competitor in self.competitors]
        if unknown := {*study.settings, *study.per_cell} - {*names, EVERY_METHOD}:
            raise NeuromastError(
                f"{min(unknown)} is not among this study's methods, {', '.join(names)}"
            )
        for competitor in self.competitors:
            competitor.checked_settings(study.settings.get(competitor.name, {}))

    def _hyperparameters(self, condition: Condition, competitor: Competitor) -> dict[str, float]:
        """The paper's values, lowered to any ceilings, and then overridden by the user's."""
        name = competitor.name
        settings = competitor.checked_settings(appendix_settings(name, condition))
        for key, ceiling in self.ceilings(name).items():
            settings[key] = min(settings[key], ceiling)
        return competitor.checked_settings(settings | self.study.settings.get(name, {}))

    def _add_entry(self, condition: Condition, competitor: Competitor) -> None:
        """Add the job, or note in `left_out` why this method cannot run on this condition's rig."""
        study, name, rig = self.study, competitor.name, condition.rig
        settings = self._hyperparameters(condition, competitor)
        try:
            check_observability(rig)
            competitor.build(rig, study.seed, settings)
        except NeuromastError as error:
            self.left_out.setdefault(str(error), []).append(f"{name} at {condition.label}")
            return
        front_end = study.front_end or ("paper" if name in PUBLISHED else "neuromast")
        training = self.training_states(condition.spacing) if competitor.learns else None
        job = Job(
            competitor, rig, settings, front_end, study.seed, training, self.test_states(name)
        )
        self.entries.append(Entry(condition, job))
