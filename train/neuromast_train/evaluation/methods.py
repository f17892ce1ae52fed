"""The methods to evaluate: the solvers, a bundle's networks, and the published baselines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from neuromast import Bundle, Fixes, Locator, NeuromastError, Rig
from neuromast.methods.none import NoMethod
from neuromast.methods.registry import NETWORKS, SOLVERS
from neuromast.recordings import Recording
from neuromast.rig.sources import dipole_strength
from neuromast.runtime.replay import replay

PAPER = "paper_"
"""Before `mlp` or `elm`, it asks for the published network where a bundle has its own."""
SURVEYED_RECORDINGS = 20
SEED = 0


@dataclass
class Lineup:
    locators: dict[str, Locator] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the reader should know of how the methods were chosen and set up."""


def choose_methods(
    opened: Rig | Bundle,
    names: Sequence[str],
    recordings: Sequence[Recording],
    spacing: float,
    say: Callable[[str], None],
) -> Lineup:
    """`all` stands for the solvers and networks that apply, and `published` for the baselines.

    `spacing` picks the paper's training set for the baselines that learn.
    """
    rig = opened.rig if isinstance(opened, Bundle) else opened
    networks = [n for n in opened.methods if n in NETWORKS] if isinstance(opened, Bundle) else []
    lineup, baselines = Lineup(), _Baselines(rig, recordings, spacing, say)

    def add(name: str) -> None:
        if name in lineup.locators:
            return
        if name in (*SOLVERS, *networks, "lstm", NoMethod.name):
            lineup.locators[name] = Locator(opened, name)
        else:
            locator = baselines.build(name.removeprefix(PAPER))
            label = name if name.startswith(PAPER) else locator.method.name
            lineup.locators[label] = locator

    for name in names or ["all"]:
        name = name if ":" in name else name.lower()
        if name not in ("all", "published"):
            add(name)
            continue
        members = [*SOLVERS, *networks] if name == "all" else _published(networks)
        refusals = {}
        for member in members:
            try:
                add(member)
            except NeuromastError as refusal:
                refusals[member] = refusal
        if len(refusals) == len(members) and name == "all" and NoMethod.is_default(rig):
            add(NoMethod.name)
        elif len(refusals) == len(members):
            raise refusals[members[name == "published"]]
        for member, reason in refusals.items():
            why = str(reason).removeprefix(f"{rig.origin}: ")
            lineup.notes.append(f"{member} does not apply to this rig: {why}.")
    lineup.notes += baselines.notes
    return lineup


def _published(networks: Sequence[str]) -> list[str]:
    from neuromast_train.baselines import PUBLISHED

    return [PAPER * (name in networks) + name for name in PUBLISHED]


class _Baselines:
    """Sets up the methods of Bot 2021. They are imported on demand, since that takes a second."""

    def __init__(
        self,
        rig: Rig,
        recordings: Sequence[Recording],
        spacing: float,
        say: Callable[[str], None],
    ) -> None:
        self._rig, self._recordings, self._spacing, self._say = rig, recordings, spacing, say
        self.notes: list[str] = []

    def build(self, name: str) -> Locator:
        from neuromast_train.baselines import PUBLISHED, Baseline
        from neuromast_train.study.conditions import conditions_of
        from neuromast_train.study.methods import find_competitors
        from neuromast_train.study.published import appendix_settings
        from neuromast_train.study.states import training_states
        from neuromast_train.study.windows import WindowSimulator

        if ":" not in name and name not in PUBLISHED:
            known = dict.fromkeys([*SOLVERS, *NETWORKS, *PUBLISHED, "all", "published"])
            raise NeuromastError(
                f"--method: there is no method {name!r}; choose from {', '.join(known)}, or give "
                "your own as FILE.py:CLASS"
            )
        (competitor,) = find_competitors([name])
        if not issubclass(competitor.kind, Baseline):
            return Locator(self._rig, competitor.build(self._rig, SEED, {}))
        rig = self._known_source(competitor.name)
        condition = replace(conditions_of("noise", rig)[0], spacing=self._spacing)
        method = competitor.build(rig, SEED, appendix_settings(competitor.name, condition))
        if isinstance(method, Baseline) and method.learns():
            states = training_states(rig, None, SEED, self._spacing)
            self._say(f"training {competitor.name} on {len(states):,} simulated sources")
            readings = WindowSimulator(rig).windows(states, (SEED, 1)).neuromast
            method.fit(readings * rig.gains, states)
            self._note(
                f"The published methods that learn were trained on {len(states):,} simulated "
                "sources, with the paper's settings for that many. They saw no recording."
            )
        self._note(
            "The published methods give no covariance or validity of their own. Both come from a "
            "full fit that starts at their estimate, so compare the errors of all estimates."
        )
        return Locator(rig, method)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _known_source(self, name: str) -> Rig:
        """The baselines assume the strength. Where the rig leaves it open, `mle` measures it."""
        rig, source = self._rig, self._rig.source
        if not source.vibrating or rig.dimensions != 2 or rig.pressure.any():
            held = " No bundle was given that holds one of its own." * (name in NETWORKS)
            raise NeuromastError(
                f"{rig.origin}: the published {name} needs a vibrating source, a plane region "
                f"and velocity sensors.{held}".removesuffix(".")
            )
        if source.strength is not None:
            return rig
        if not hasattr(self, "_surveyed"):
            self._surveyed = self._survey()
        return self._surveyed

    def _survey(self) -> Rig:
        rig, locator = self._rig, Locator(self._rig, "mle")
        some = self._recordings[:: 1 + (len(self._recordings) - 1) // SURVEYED_RECORDINGS]
        parts = [r.result.fixes for file in some for r in replay(locator, file, lambda _: None)]
        fixes = Fixes.join(parts)
        if not fixes.valid.any():
            raise NeuromastError(
                f"{rig.origin}: the published methods need the source's frequency, radius and "
                "amplitude, and mle found no source to measure them on; state them"
            )
        hertz = rig.source.frequency or float(np.median(fixes.frequency[fixes.valid]))
        strength = float(np.median(fixes.strength[fixes.valid]))
        # Only the product matters, and a short swing keeps the simulated tone pure.
        amplitude = rig.source.amplitude or 1e-4
        radius = rig.source.radius or float(
            np.cbrt(strength / dipole_strength(1, amplitude, hertz))
        )
        source = replace(rig.source, frequency=hertz, band=None, radius=radius, amplitude=amplitude)
        self._note(
            "The published methods assume a known source. They were given what the rig states, "
            f"and otherwise what mle measured: {source.strength:.3g} m⁴/s at {hertz:.4g} Hz."
        )
        return replace(rig, source=source)
