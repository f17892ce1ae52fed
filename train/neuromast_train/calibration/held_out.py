"""Locate each place's recording with a rig that was calibrated without it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from neuromast import Locator, NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.methods.fit.search import SearchTable
from neuromast.methods.fit.tuning import tuned_table
from neuromast.methods.mle import Mle
from neuromast.recordings import Run
from neuromast_train.calibration.readings import Place
from neuromast_train.scoring import Outcomes

FOLDS = 6
# Samples times channels that one pass may take over all places, and fixes at one place.
MOST_VALUES = 4e6
MOST_FIXES = 300


class Located(NamedTuple):
    outcomes: Outcomes
    place: Array
    """The index of each fix's place."""


def table_for(rig: Rig) -> SearchTable | None:
    """None for a rig that the solvers refuse."""
    with suppress(NeuromastError):
        return tuned_table(rig)
    return None


def locate_places(
    runs: Sequence[Run],
    places: Sequence[Place],
    folds: Sequence[tuple[Rig, Array]],
    table: SearchTable,
) -> Located:
    """Each fold is a rig and the indices of the places that it locates."""
    parts, indices = [], []
    for rig, chosen in folds:
        locator = Locator(rig, Mle(rig, table))
        each = MOST_VALUES / len(places) / len(rig.channels) / rig.samples_per_fix
        most = int(np.clip(each, 1, MOST_FIXES))
        for index in chosen:
            place = places[index]
            first = place.fixes[max(0, (len(place.fixes) - most) // 2)]
            kept = (place.fixes >= first) & (place.fixes < first + most)
            starts, ends = rig.fix_spans(place.fixes[kept])
            samples = runs[place.run].samples[starts[0] : ends[-1] + 1]
            fixes = locator.stream(int(starts[0])).push(samples)
            # A stream that starts anew may round its last window past the samples given.
            numbers = place.fixes[kept] - first
            truth, numbers = (a[numbers < len(fixes)] for a in (place.truth[kept], numbers))
            parts.append(Outcomes.of(fixes[numbers], truth, rig.dimensions))
            indices.append(np.full(len(numbers), index))
    return Located(Outcomes.join(parts), np.concatenate(indices))
