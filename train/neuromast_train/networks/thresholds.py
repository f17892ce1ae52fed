"""Set a model's thresholds and the size of its ellipses, each a quantile of unseen data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import minimum_filter1d

from neuromast.arrays import Array
from neuromast.networks import outputs
from neuromast.networks.config import ModelConfig
from neuromast.networks.features import loudness
from neuromast.networks.residual import ResidualCheck
from neuromast.rig import Rig
from neuromast_train.networks.data.batches import Batch
from neuromast_train.networks.data.trials import USUAL, WATER
from neuromast_train.networks.learning.layers import FloatNetwork, Layer
from neuromast_train.networks.learning.rounds import SCORE_GAIN
from neuromast_train.networks.preprocessing import STEPS_PER_LENGTH
from neuromast_train.scoring import CHI_SQUARED_95, MOST_WRONG, WRONG_SIGMAS, is_wrong, mahalanobis

FALSE_ALARMS, FALSE_FIXES = 5e-4, 2.5e-3
"""The share of fixes that may be valid with no source: in empty water, and in any other scene.
A rarer share would rest on a single burst."""
SOUND_SHARE = 0.99
"""Of the fixes with a source that pass the physical check, and of empty water that is quiet."""
DOUBTED_SHARE, ODDS = 0.3, np.log([3, 9]) / SCORE_GAIN
"""The usual scene's fixes with the lowest scores are refused: all whose odds are under 3 to 1, and
none over 9 to 1. They hold most of the gross errors, which a few recordings show only by chance."""
IN_ELLIPSE = (0.96, 0.93)
"""In the usual scene, and in each hard one."""
WRONG_FIXES = MOST_WRONG / 2
"""Half of what is allowed, since an unseen scene is as often worse than these as better."""
HEAVIEST_TAIL = 2.0
"""How far the worst fixes may widen the ellipses beyond that. In a few recordings those are one
burst, whose size is a matter of chance."""
LINGERING = 10
"""For so many fixes at the usual pace, a fix is right where its object stopped."""


@dataclass
class Trial:
    """A network's estimates for one scene's rows, one stream after another."""

    estimate: outputs.Estimate
    loudness: Array
    under_way: Array
    residual: Array
    presence: Array
    miss: Array
    """From the true position, or from where the object has just stopped. NaN if there is none."""

    @classmethod
    def of(cls, rig: Rig, config: ModelConfig, found: Array, batch: Batch) -> "Trial":
        def by_stream(array: Array) -> Array:
            return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])

        estimate = outputs.decode(config, found)
        residual = np.zeros(batch.restart.shape)
        if len(config.model_gains):
            residual = ResidualCheck(rig, config)(batch.inputs, estimate, batch.restart)
        estimate = outputs.Estimate(*map(by_stream, estimate))
        presence, restart = by_stream(batch.presence), by_stream(batch.restart)
        rows = np.arange(len(presence))
        last = np.maximum.accumulate(np.where((presence > 0) | restart, rows, 0))
        truth = config.centre + config.half_length * by_stream(batch.target)[last, :-2]
        truth[(rows - last > LINGERING * config.pace) | (presence[last] <= 0)] = np.nan
        level = by_stream(loudness(config, batch.features))
        under_way, miss = by_stream(batch.inputs.under_way), estimate.position - truth
        return cls(estimate, level, under_way, by_stream(residual), presence, miss)

    def passing_scores(self, rig: Rig, config: ModelConfig) -> Array:
        """The highest threshold on the score at which each row would be valid."""
        lenient = replace(config, least_score=-np.inf, least_score_under_way=-np.inf)
        code = outputs.rejection_reasons(
            rig, lenient, self.estimate, self.loudness, self.under_way, self.residual
        )
        scores, count = np.where(code == 0, self.estimate.score, -np.inf), config.debounce_fixes
        return minimum_filter1d(scores, count, origin=(count - 1) // 2)

    @property
    def is_under_way(self) -> bool:
        return bool(self.under_way.mean() > 0.5)

    @property
    def squared_sigmas(self) -> Array:
        return mahalanobis(self.miss, self.estimate.covariance)

    @property
    def false(self) -> Array:
        """Rows with no source, in which a valid fix would be wrong."""
        wrong = is_wrong(self.squared_sigmas, np.linalg.norm(self.miss, axis=1))
        return (self.presence < 0) & (wrong | np.isnan(self.miss[:, 0]))


def with_thresholds(
    rig: Rig, config: ModelConfig, layers: Sequence[Layer], scenes: Mapping[str, Batch]
) -> tuple[ModelConfig, list[str]]:
    """The finished config, and a note on each scene that it could not be made safe in.

    The ellipses decide which fixes are wrong, and the thresholds which fixes the ellipses must
    hold, so each is set twice in turn.
    """
    found = {name: FloatNetwork(layers).run(b.features, b.restart) for name, b in scenes.items()}

    def tried() -> dict[str, Trial]:
        return {name: Trial.of(rig, config, found[name], batch) for name, batch in scenes.items()}

    trials = tried()
    passing = {name: _sound(trial) for name, trial in trials.items()}
    for _ in range(2):
        config = replace(config, sigma=config.sigma * _widening(config, trials, passing))
        trials = tried()
        residuals = np.concatenate([trial.residual[_sound(trial)] for trial in trials.values()])
        config = replace(config, most_residual=_quantile(residuals, SOUND_SHARE))
        scores = {name: trial.passing_scores(rig, config) for name, trial in trials.items()}
        config, unsafe = _with_least_scores(config, trials, scores)
        for name, trial in trials.items():
            least = config.least_score_under_way if trial.is_under_way else config.least_score
            passing[name] = (trial.presence > 0) & (scores[name] >= least)
    notes = [
        f"With {name}, too many fixes are valid though there is no source, even with half of the "
        "sound fixes refused. Train longer, or keep the region nearer the array."
        for name in unsafe
    ]
    quiet = _quantile(trials[WATER].loudness[trials[WATER].presence < 0], SOUND_SHARE)
    return replace(config, quiet_limit=quiet), notes


def _with_least_scores(
    config: ModelConfig, trials: Mapping[str, Trial], scores: Mapping[str, Array]
) -> tuple[ModelConfig, list[str]]:
    """Also the scenes that would need more than half of the sound fixes refused."""
    usual = trials[USUAL]
    lowest = np.clip(_quantile(usual.estimate.score[usual.presence > 0], DOUBTED_SHARE), *ODDS)
    highest = _quantile(usual.estimate.score[_sound(usual)], 0.5)
    at_rest, under_way, unsafe = float(lowest), float(lowest), []
    # A vibrating source's empty water is refused by its power, whatever the score.
    for name, trial in () if config.vibrating else trials.items():
        false = np.where(trial.false, scores[name], -np.inf)[trial.presence != 0]
        needed = _quantile(false, 1 - (FALSE_ALARMS if name == WATER else FALSE_FIXES))
        under_way = max(under_way, needed)
        at_rest = at_rest if trial.is_under_way else max(at_rest, needed)
        unsafe += [name] * (needed > highest)
    at_rest, under_way = min(at_rest, highest), min(under_way, highest)
    return replace(config, least_score=at_rest, least_score_under_way=under_way), unsafe


def _sound(trial: Trial) -> Array:
    """Rows with a source that the network believes in, or the better half of them."""
    there, score = trial.presence > 0, trial.estimate.score
    return there & (score >= min(0, _quantile(score[there], 0.5)))


def _widening(config: ModelConfig, trials: Mapping[str, Trial], rows: Mapping[str, Array]) -> float:
    """The factor with which the ellipses hold in these rows of every scene, and few are wrong."""
    squares = {name: trial.squared_sigmas[rows[name]] for name, trial in trials.items()}
    holding = max(_quantile(each, IN_ELLIPSE[name != USUAL]) for name, each in squares.items())
    holding = (holding / CHI_SQUARED_95[config.dimensions]) ** 0.5 or 1.0
    tail = max(_quantile(each, 1 - WRONG_FIXES) for each in squares.values()) ** 0.5 / WRONG_SIGMAS
    # The errors of one crossing are alike, and their size differs about as much as it is large
    # from one crossing to the next. So the margin is two standard errors of their mean.
    rows_each = 1 if config.vibrating else STEPS_PER_LENGTH * config.pace
    margin = 1 + 2 / max(len(squares[USUAL]) / rows_each, 1) ** 0.5
    return max(margin * holding, min(tail, HEAVIEST_TAIL * holding))


def _quantile(values: Array, share: float) -> float:
    return float(np.quantile(values, share, method="higher")) if len(values) else 0.0
