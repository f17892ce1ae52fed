"""An evaluation's figures, by method and by recording, and the tables that hold them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from neuromast import Rig
from neuromast.fixes import REASON_TEXT, Reason
from neuromast_train.evaluation.intervals import Groups, confidence_intervals, groups_of
from neuromast_train.evaluation.limit import Limit
from neuromast_train.evaluation.own_velocity import OwnTrial
from neuromast_train.evaluation.trials import MethodTrial
from neuromast_train.tables import write_csv

COLUMNS = {
    "valid_share": "valid",
    "coverage": "in_ellipse",
    "false_alarm_share": "false_share",
    "found_share": "found",
}
"""The tables' names for figures that a manifest calls otherwise."""
RECORDING_FIGURES = (
    *("fixes", "valid_share", "median_error", "coverage", "wrong"),
    *("empty_fixes", "false_fixes", "ghosts", "median_error_all"),
)


@dataclass
class MethodResult:
    name: str
    trial: MethodTrial
    limit: Limit | None
    slots: int

    @cached_property
    def figures(self) -> dict[str, Any]:
        limit = float(np.median(self.limit.error)) if self.limit else None
        return self.trial.outcomes.figures() | {"limit_median_error": limit}

    @property
    def several(self) -> bool:
        """Whether there were several slots or several sources."""
        return self.slots > 1 or bool((self.trial.outcomes.served < 1).any())

    @cached_property
    def groups(self) -> Groups:
        return groups_of(self.trial)

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return confidence_intervals(self.trial.outcomes, self.groups.numbers)

    @cached_property
    def reasons(self) -> Counter[str]:
        """How often each reason made a fix invalid while there was a source."""
        outcomes = self.trial.outcomes
        counts = np.bincount(outcomes.code[outcomes.labelled & ~outcomes.outside])
        return Counter(
            {str(REASON_TEXT[Reason(c)]): int(n) for c, n in enumerate(counts) if c and n}
        )

    @cached_property
    def by_recording(self) -> dict[int, dict[str, Any]]:
        """The figures of each recording, by its place in the list."""
        numbers, outcomes = self.trial.recording, self.trial.outcomes
        edges = [*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(numbers)]
        return {int(numbers[a]): outcomes[a:b].figures() for a, b in pairwise(edges)}


@dataclass
class Evaluation:
    rig: Rig
    files: Sequence[Path]
    methods: list[MethodResult]
    notes: list[str]
    failures: list[str]
    """The message of each recording that was left out."""
    noise_ratio: float | None
    """The measured noise over the stated, where both are known."""
    mistakes: list[str]
    """What is amiss in the rig or the truth, whatever the method."""
    own: OwnTrial | None = None
    """With this and no true source, `methods` is empty."""


def write_own_results(evaluation: Evaluation, own: OwnTrial, file: Path) -> None:
    """A row for all recordings, and one for each."""
    parts = {"all": own} | {
        str(evaluation.files[n]): own.of_recording(n) for n in np.unique(own.recording)
    }
    write_csv(file, [{"file": name} | part.figures() for name, part in parts.items()])


def write_results(evaluation: Evaluation, file: Path) -> None:
    """A row per method. Each figure that has an interval is followed by its ends."""

    def row(method: MethodResult) -> Iterator[tuple[str, Any]]:
        yield "method", method.name
        estimated = method.trial.outcomes[:0].samples()
        for name, value in method.figures.items():
            yield (column := COLUMNS.get(name, name)), value
            if name in estimated:
                low, high = method.intervals.get(name, (None, None))
                yield from ((f"{column}_low", low), (f"{column}_high", high))
        keywords: Counter[str] = Counter()
        for text, count in method.reasons.items():
            keywords[text.partition(":")[0]] += count
        yield "invalid_reasons", " ".join(f"{word}:{n}" for word, n in keywords.most_common())

    write_csv(file, [dict(row(method)) for method in evaluation.methods])


def write_recording_results(evaluation: Evaluation, file: Path) -> None:
    """A row per method and recording."""
    rows = [
        {"method": method.name, "file": str(evaluation.files[number])}
        | {COLUMNS.get(name, name): figures[name] for name in RECORDING_FIGURES}
        for method in evaluation.methods
        for number, figures in method.by_recording.items()
    ]
    write_csv(file, rows)
