"""What the published methods share, and what a user's own method builds on."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes, Reason
from neuromast.frontend import amplitude_evidence
from neuromast.methods.integrity.assessment import Assessor
from neuromast.methods.mle import ModelMethod
from neuromast.methods.qm import CHECK_STEPS
from neuromast.rig import Rig

PAPER_AREA = 0.5


class Setting(NamedTuple):
    """A hyperparameter, which is a whole number if its default is. It must lie in low to high."""

    default: float
    low: float
    high: float
    log: bool = False
    """Search it on a logarithmic scale."""
    tuned: bool = True


def region_scale(rig: Rig) -> float:
    """The region's size against the paper's. Its lengths are multiplied by this on other rigs."""
    return round(float(np.sqrt(np.diff(rig.bounds, axis=0).prod() / PAPER_AREA)), 9)


def normalised(flow: Array) -> Array:
    """Each row over its largest absolute value."""
    return flow / np.abs(flow).max(axis=1, keepdims=True)


class Baseline(ModelMethod):
    """A method that maps flow amplitudes to x, y and azimuth in a plane.

    Write `predict`, and `learn` if it needs training. As for `qm`, a fix's covariance and validity
    come from a full fit that starts at the prediction, so a wrong one is not passed as valid.
    """

    hyperparameters: ClassVar[dict[str, Setting]] = {}

    def __init__(self, rig: Rig, seed: int = 0, **settings: float) -> None:
        if rig.dimensions != 2 or rig.source.strength is None:
            raise NeuromastError(
                f"{rig.origin}: {self.name} needs a plane region and a vibrating source with a "
                "stated frequency, radius and amplitude; use the method mle instead"
            )
        if rig.pressure.any():
            raise NeuromastError(
                f"{rig.origin}: {self.name} needs velocity sensors; use the method mle instead"
            )
        super().__init__(rig)
        self.settings = self.checked_settings(settings)
        self.rng = np.random.default_rng(seed)
        self.scale, self.strength = region_scale(rig), rig.source.strength
        self.centre = rig.positions[rig.enabled, :2].mean(axis=0)
        self.response = rig.subset(rig.enabled).response(2)
        self._ready = not self.learns()

    @classmethod
    def learns(cls) -> bool:
        return cls.learn is not Baseline.learn

    @classmethod
    def checked_settings(cls, given: Mapping[str, float]) -> dict[str, Any]:
        """Every hyperparameter: the given values, checked, and the defaults of the rest."""
        settings = {name: setting.default for name, setting in cls.hyperparameters.items()}
        for name, value in given.items():
            if name not in settings:
                known = ", ".join(settings) or "none"
                raise NeuromastError(f"{cls.name} has no hyperparameter {name!r}; it has {known}")
            default, low, high, *_ = cls.hyperparameters[name]
            whole = isinstance(default, int)
            if not low <= value <= high or (whole and value % 1):
                kind = "a whole number" if whole else "a number"
                raise NeuromastError(
                    f"{cls.name}.{name} must be {kind} from {low:g} to {high:g}, not {value:g}"
                )
            settings[name] = int(value) if whole else float(value)
        return settings

    def learn(self, flow: Array, states: Array) -> None:
        """Train on flow amplitudes (n, enabled channels) and their x, y and azimuth, (n, 3)."""

    def predict(self, flow: Array) -> Array:
        """x, y and azimuth, (n, 3), from finite flow amplitudes (n, enabled channels)."""
        raise NotImplementedError

    def fit(self, amplitudes: Array, states: Array) -> Self:
        """Train on amplitudes as `Locator.solve` takes them, and states x, y, z, azimuth."""
        count, channels = len(states), len(self.rig.channels)
        if np.shape(amplitudes) != (count, channels) or np.shape(states) != (count, 4):
            raise NeuromastError(
                f"{self.name} trains on amplitudes (n, {channels}) and states (n, 4), "
                f"not {np.shape(amplitudes)} and {np.shape(states)}"
            )
        flow = amplitude_evidence(self.rig, np.asarray(amplitudes)).values[:, self.rig.enabled]
        whole = np.isfinite(flow).all(axis=1) & np.isfinite(states).all(axis=1)
        if whole.sum() < 2:
            raise NeuromastError(f"{self.name} needs at least two training rows with no gaps")
        self.learn(flow[whole], np.asarray(states)[whole][:, [0, 1, 3]])
        self._ready = True
        return self

    def predict_evidence(self, evidence: Evidence) -> Array:
        """For a method that needs more of the evidence than its amplitudes."""
        return self.predict(evidence.values[:, self.rig.enabled])

    def fill(self, assessor: Assessor, evidence: Evidence, fixes: Fixes) -> None:
        if not self._ready:
            raise NeuromastError(f"{self.name} is not trained; call its fit(amplitudes, states)")
        whole = np.asarray(np.isfinite(evidence.values[:, self.rig.enabled]).all(axis=1))
        fixes.code[~whole & (fixes.code == 0)] = Reason.TOO_FEW_CHANNELS
        if not whole.any():
            return
        predicted, states = self.predict_evidence(evidence[whole]), np.full((3, len(whole)), np.nan)
        if np.shape(predicted) != (whole.sum(), 3):
            raise NeuromastError(
                f"{self.name}.predict must return x, y and azimuth, ({whole.sum()}, 3), "
                f"not {np.shape(predicted)}"
            )
        states[:, whole] = np.transpose(predicted)
        fitter = assessor.fitter
        problem = fitter.whiten(evidence)
        check = fitter.descend(problem, states[:2].astype(fitter.dtype), CHECK_STEPS)
        assessor.assess(fixes, evidence, problem, check, states[:2])
        fixes.azimuth[:] = assessor.azimuth(evidence, states[2] % (2 * np.pi))

    def moment(self, azimuth: Array) -> Array:
        return self.strength * np.array([np.cos(azimuth), np.sin(azimuth)])

    def oriented(self, states: Array, flow: Array) -> Array:
        """The states, each turned by π where the opposite motion explains the flow better."""
        expected = self.response.readings(states[:, :2].T, self.moment(states[:, 2])).T
        states[(expected * flow).sum(axis=1) < 0, 2] += np.pi
        return states
