"""The scenarios that every target plays, from the simulator or from held-out recordings."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.stats import qmc

from neuromast import Bundle, Locator, Rig
from neuromast.arrays import Array
from neuromast.frontend.health import masked_median
from neuromast.link import wire
from neuromast.methods.registry import NETWORKS
from neuromast.recordings import Run
from neuromast_export.bundle.scores import scoring_sphere
from neuromast_train.networks.data.clips import beyond_region
from neuromast_train.networks.data.held_out import Stretch, bundled_file, read_stretches
from neuromast_train.simulator.tank import TankOptions, moving_runs
from neuromast_train.simulator.tank.scene import Scene
from neuromast_train.simulator.vibrating import Sphere, vibrating_amplitudes, vibrating_run

CANDIDATES = 64
PASSAGES_TRIED = 3
MARGIN = 0.03
# Where a rig states no noise, a moving source's typical flow is this far above that of one fix.
ASSUMED_SNR = 30.0
# The stream that a reset cuts short has run for this many fixes.
FIXES_BEFORE_RESET = 1000
LOST_FIXES = 3
# Of a recording, the fixes in each scenario but the sweep.
RECORDED_FIXES = {"vibrating": 3, "moving": 160}
# Even a rig that takes many samples for a fix, or few, gets scenarios of a bearable length.
MOST_VALUES = 2**24
MOST_FIXES = 2000


@dataclass
class Leg:
    """One session of a sensor node."""

    samples: Array
    truth: Array
    """A row per sample; NaN where there is no source."""
    first_index: int = 0
    dropped: range = range(0)
    corrupted: range = range(0)
    """Like `dropped`, numbers of frames."""

    def lost(self, rig: Rig) -> Array:
        """Which samples never reach the target."""
        frames = np.arange(len(self.samples)) // wire.samples_per_frame(rig)
        return np.isin(frames, [*self.dropped, *self.corrupted])


@dataclass
class Scenario:
    name: str
    legs: list[Leg]
    empty: bool = False
    dead: list[int] = field(default_factory=list)
    """Channels that every fix must leave out."""
    recorded: bool = False


def make_scenarios(bundle: Bundle, method: str, size: int, seed: int) -> list[Scenario]:
    """`size` is the number of sources in the sweep, or of passages or recorded stretches."""
    rig, network = bundle.rig, method in NETWORKS
    scene: _Vibrating | _Moving | _Recorded
    if stretches := read_stretches(bundled_file(bundle.path, method)):
        scene = _Recorded(rig, stretches, seed)
    else:
        scene = (_Vibrating if rig.source.vibrating else _Moving)(bundle, network, seed)
    working = [sensor for sensor in rig.sensors if sensor.enabled]
    dead = working[len(working) // 3].channels
    maimed = scene.clear()
    maimed.samples[:, dead] = 0
    scenarios = [
        Scenario("sweep", scene.sweep(size)),
        Scenario("empty water", [scene.empty()], empty=True),
        Scenario("dead sensor", [maimed], dead=dead),
        Scenario("damaged frames", [scene.damaged()]),
        Scenario("reset", [scene.cut_short(), scene.clear()]),
    ]
    if isinstance(scene, _Moving) and len(rig.background) and not rig.stated_background.still:
        scenarios.append(Scenario("under way", scene.under_way()))
    return [replace(scenario, recorded=bool(stretches)) for scenario in scenarios]


def other_rig(rig: Rig) -> Rig:
    """The rig with its first channel a centimetre aside."""
    first, *rest = rig.channels
    x, y, z = first.position
    return replace(rig, channels=(replace(first, position=(x + 0.01, y, z)), *rest))


def _leg(run: Run, first_index: int = 0) -> Leg:
    assert run.truth is not None
    return Leg(run.samples.astype(np.float32), run.truth, first_index)


def _part(leg: Leg, start: float, end: float) -> Leg:
    rows = slice(int(start * len(leg.samples)), math.ceil(end * len(leg.samples)))
    return Leg(leg.samples[rows], leg.truth[rows])


def _mid_run(rig: Rig) -> int:
    return min(int(rig.fix_spans(np.array(FIXES_BEFORE_RESET))[0]), 2**31)


def _damage(leg: Leg, rig: Rig, start: int, end: int) -> Leg:
    """Lose the whole frames between two samples: two by corruption, the others unsent."""
    step = wire.samples_per_frame(rig)
    frames = range(max(1, -(-start // step)), end // step)
    return replace(leg, corrupted=frames[:2], dropped=frames[2:])


def _damage_midway(leg: Leg, rig: Rig) -> Leg:
    start = len(leg.samples) // 3
    span = max(LOST_FIXES * rig.window_samples, 4 * wire.samples_per_frame(rig))
    return _damage(leg, rig, start, min(start + span, 2 * start))


class _Vibrating:
    def __init__(self, bundle: Bundle, network: bool, seed: int) -> None:
        self._rig = rig = bundle.rig
        self._rng = np.random.default_rng(seed)
        self._points = qmc.Halton(rig.dimensions + 1, seed=seed)
        states = self._states(CANDIDATES)
        # A network knows the strengths that it was trained on.
        self._sphere = Sphere.of(rig) if network else scoring_sphere(rig, states)
        locator = Locator(bundle, "mle" if "mle" in bundle.methods else None)
        fixes = locator.solve(vibrating_amplitudes(rig, states, self._rng, self._sphere))
        ranked = np.lexsort((np.trace(fixes.covariance, axis1=1, axis2=2), ~fixes.valid))
        self._clear = states[ranked[fixes.valid.sum() // 10]]

    def _states(self, count: int) -> Array:
        rig, shares, states = self._rig, self._points.random(count), np.zeros((count, 4))
        low, high = rig.bounds
        states[:, : len(low)] = low + (MARGIN + (1 - 2 * MARGIN) * shares[:, :-1]) * (high - low)
        states[:, 3] = 2 * np.pi * shares[:, -1]
        cramped = ~rig.has_room(states[:, :3])
        states[cramped, : len(low)] = rig.random_places(cramped.sum(), self._rng, MARGIN)
        return states

    def _run(self, state: Array | None, count: int, first_index: int = 0) -> Leg:
        run = vibrating_run(self._rig, state, count, self._rng, self._sphere, first_index)
        return _leg(run, first_index)

    def sweep(self, size: int) -> list[Leg]:
        """One stream, in which the source jumps as soon as a whole window has seen it."""
        rig = self._rig
        hops = math.ceil(rig.window_samples / rig.samples_per_fix)
        values = hops * rig.samples_per_fix * len(rig.channels)
        size = max(1, min(size, int(MOST_VALUES / values), MOST_FIXES // hops))
        starts, ends = rig.fix_spans(np.arange(size) * hops)
        states = np.vstack([self._clear, self._states(size - 1)])
        held = states.repeat(np.diff(starts, append=ends[-1]), axis=0)
        return [self._run(held, len(held))]

    def clear(self) -> Leg:
        return self._run(self._clear, self._rig.window_samples)

    def empty(self) -> Leg:
        return self._run(None, self._rig.window_samples)

    def damaged(self) -> Leg:
        """Most of the first windows is lost. The next must still have the phase right."""
        rig = self._rig
        number = math.ceil(
            max(rig.window_samples, 5 * wire.samples_per_frame(rig)) / rig.samples_per_fix
        )
        start, end = map(int, rig.fix_spans(np.array(number)))
        return _damage(self._run(self._clear, end), rig, 0, start)

    def cut_short(self) -> Leg:
        return self._run(self._states(1)[0], self._rig.window_samples // 8, _mid_run(self._rig))


class _Moving:
    """The solvers get the potential flow that they assume, and the networks the untidy tank."""

    def __init__(self, bundle: Bundle, network: bool, seed: int) -> None:
        self._rig, self._options = bundle.rig, TankOptions(ideal=not network)
        self._rng, rig = np.random.default_rng(seed), bundle.rig
        if rig.sample_noise is None and not network:
            noise = Scene.of(rig).levels * math.sqrt(rig.window_samples) / ASSUMED_SNR
            self._rig = rig.with_channels(noise=noise * np.abs(rig.gains))

    def _passage(self, empty: bool = False, under_way: bool = False) -> Leg:
        # Under way, an error in a gain lets more of the own flow through than any source gives.
        ideal = self._options.ideal or under_way
        options = replace(self._options, empty=empty, under_way=under_way, ideal=ideal)
        run = moving_runs(self._rig, 1, int(self._rng.integers(2**32)), options)[0]
        leg, rig = _leg(run), self._rig
        most = min(MOST_VALUES // len(rig.channels), round(MOST_FIXES * rig.samples_per_fix))
        truth = np.where(beyond_region(rig, leg.truth)[:, None] > 0, np.nan, leg.truth)
        return Leg(leg.samples[:most], truth[:most])

    def _closest(self, under_way: bool = False) -> Leg:
        def distance(leg: Leg) -> float:
            apart = leg.truth[np.isfinite(leg.truth[:, 0]), None, :3] - self._rig.positions
            return np.linalg.norm(apart, axis=2).min(axis=1).mean() if len(apart) else np.inf

        return min((self._passage(False, under_way) for _ in range(PASSAGES_TRIED)), key=distance)

    def sweep(self, size: int) -> list[Leg]:
        return [self._closest(), *(self._passage() for _ in range(size - 1))]

    def clear(self) -> Leg:
        return _part(self._closest(), 0.1, 0.6)

    def under_way(self) -> list[Leg]:
        return [self._closest(under_way=True)]

    def empty(self) -> Leg:
        return _part(self._passage(empty=True), 0, 0.5)

    def damaged(self) -> Leg:
        return _damage_midway(self.clear(), self._rig)

    def cut_short(self) -> Leg:
        return replace(_part(self._passage(), 0.4, 0.6), first_index=_mid_run(self._rig))


def _medians(samples: Array) -> Array:
    """Of each channel. One that is missing throughout gives infinity, which reads as missing."""
    return masked_median(samples.T, np.isfinite(samples.T))[:, 0]


class _Recorded:
    """A network that learnt from recordings need not know the simulator's water."""

    def __init__(self, rig: Rig, stretches: list[Stretch], seed: int) -> None:
        self._rig, self._rng = rig, np.random.default_rng(seed)
        legs = [Leg(s.samples.astype(np.float32), s.truth, s.first_index) for s in stretches]
        self._legs = [legs[k] for k in self._rng.permutation(len(legs))]
        self._longest = max(self._legs, key=lambda leg: np.isfinite(leg.truth[:, 0]).sum())
        hops = RECORDED_FIXES[rig.source.kind] * rig.samples_per_fix
        self._length = rig.window_samples + round(hops)

    def sweep(self, size: int) -> list[Leg]:
        most = self._rig.window_samples + round(MOST_FIXES * self._rig.samples_per_fix / size)
        return [self._start(leg, most) for leg in self._legs[:size]]

    def _start(self, leg: Leg, count: int) -> Leg:
        return Leg(leg.samples[:count].copy(), leg.truth[:count], leg.first_index)

    def clear(self) -> Leg:
        return self._start(self._longest, self._length)

    def empty(self) -> Leg:
        """No row is known to be empty, so this is white noise as weak as the recordings' least."""
        steps = [_medians(np.abs(np.diff(leg.samples, axis=0))) for leg in self._legs]
        level, channels = _medians(self._longest.samples), len(self._rig.channels)
        noise = np.min(steps, axis=0) * self._rng.standard_normal((self._length, channels))
        return Leg((level + noise).astype(np.float32), np.full((self._length, 4), np.nan))

    def damaged(self) -> Leg:
        return _damage_midway(self.clear(), self._rig)

    def cut_short(self) -> Leg:
        return replace(_part(self.clear(), 0.4, 0.6), first_index=_mid_run(self._rig))
