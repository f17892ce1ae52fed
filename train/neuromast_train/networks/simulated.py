"""What a network learns from when there are no recordings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from neuromast.arrays import Array
from neuromast.frontend import amplitude_evidence
from neuromast.recordings import Run
from neuromast.rig import Rig
from neuromast_train.networks.clips import Clip, clip_of
from neuromast_train.networks.corpus import Corpus
from neuromast_train.simulator.tank import Tank
from neuromast_train.simulator.tank_manoeuvres import fringe_path
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes

SIMULATED_RUNS = 9000
SIMULATED_SAMPLES = 3e8
"""Samples times channels, past which a fast or large rig gets fewer runs."""
SIMULATED_STATES = 120_000
SCENES = {
    "usual": 0.44,
    "varied": 0.14,
    "manoeuvre": 0.15,
    "fringe": 0.05,
    "wild": 0.02,
    "outside": 0.2,
}
"""Shares of the training runs."""
TRIALS = {
    "varied": "objects of other sizes and speeds",
    "manoeuvre": "objects that stop and turn",
    "beside": "objects outside the region",
}
"""The scenes that set the thresholds. The last is an outside pass of the usual object."""
PASSING = "objects that the vehicle passes"
# Shares of each scene's runs: in another lab's tank, and on curved paths.
ELSEWHERE, CURVED = 0.25, {"usual": 0.06, "varied": 0.3, "wild": 0.3}
PASSED, PASSED_SCENES = 0.08, ("usual", "usual", "varied", "outside")
"""So many more runs are of objects that a vehicle passes at its cruising speed."""
UNSTATED = 0.85
"""The share of usual runs with another size or speed, where the rig does not state that."""
SIZES, SPEEDS = (0.65, 1.6), (0.6, 1.6)
WILD_SIZES, WILD_SPEEDS, OUTSIDE_SIZES = (0.5, 2.5), (0.3, 3.5), (0.8, 2.8)
JUDGED_WATER, HELD_WATER = 28, 7
"""Stretches of empty water, 20 crossings long: to set the bar for rare bursts, and to hold out."""
FAINT = 0.02
"""Noise left in the simulator's training runs, so that the front end sees no flat channel."""


def simulated_corpus(
    rig: Rig, seed: int, share: float = 1.0, progress: bool = False, under_way: bool = False
) -> Corpus:
    """`share` scales the amount of data."""
    rng = np.random.default_rng([seed, 1])
    if rig.source.vibrating:
        return _vibrating_corpus(rig, rng, max(2000, round(SIMULATED_STATES * share)))
    tank = Tank(rig)
    crossing = round(tank.scene.crossing * rig.sample_rate)
    affordable = SIMULATED_SAMPLES / (crossing * len(rig.channels))
    count = max(100, round(min(SIMULATED_RUNS * share, affordable)))

    def clips(
        scenes: Sequence[str], noise: float, streams: int = 0, cruising: bool = False
    ) -> list[Clip]:
        """A run of each scene, then streams in which wakes linger."""
        names = tqdm(
            [*scenes, *["stream"] * streams], "simulating", disable=not progress, leave=False
        )
        return [_clip(tank, name, noise, cruising, rng) for name in names]

    def water(pieces: int) -> list[Clip]:
        runs = (tank.record([], 20 * crossing, rng) for _ in range(pieces))
        return [clip_of(rig, run, simulated=True) for run in runs]

    held = max(20, count // 20)
    noise = Clip.join(water(count // 80 + 1)).values
    noise = np.nan_to_num(noise - np.nanmean(np.where(rig.enabled, noise, 0), axis=0))
    judged = round(np.clip(affordable / 100, HELD_WATER, JUDGED_WATER))
    validation, held_out = (
        clips(["usual"] * held, 1.0, held // 30) + water(pieces) for pieces in (judged, HELD_WATER)
    )
    scenes = rng.choice(list(SCENES), count, p=list(SCENES.values()))
    corpus = Corpus(
        clips(list(scenes), FAINT, count // 50), validation, held_out, "simulator", noise
    )
    corpus.trials = {label: clips([name] * held, 1.0) for name, label in TRIALS.items()}
    if under_way:
        passed = list(rng.choice(PASSED_SCENES, round(PASSED * count)))
        corpus.under_way = clips(passed, FAINT, cruising=True)
        corpus.trials[PASSING] = clips(["usual"] * held, 1.0, cruising=True)
    return corpus


def trains_under_way(rig: Rig, name: str) -> bool:
    """Pressure is left out. An `elm` is too small for both, and stays at rest unless told."""
    wanted = name != "elm" or rig.stated_background.still is False
    return wanted and len(rig.background) > 0 and not (rig.source.vibrating or rig.pressure.any())


def _clip(tank: Tank, scene: str, noise: float, cruising: bool, rng: np.random.Generator) -> Clip:
    """A large, far object looks much like a small, near one, and a fast one like a large one. So a
    network's ellipses hold only if it has met them all, whatever the rig states.
    """

    def factor(span: tuple[float, float], chance: float) -> float:
        return float(np.exp(rng.uniform(*np.log(span)))) if rng.random() < chance else 1.0

    source = tank.rig.source
    chance = {"usual": 0, "stream": 0, "beside": 0, "varied": 0.85, "wild": 1}.get(scene, 0.4)
    chances = (max(chance, UNSTATED * (key is None)) for key in (source.radius, source.speed))
    spans = {"wild": (WILD_SIZES, WILD_SPEEDS), "outside": (OUTSIDE_SIZES, SPEEDS)}
    size, speed = map(factor, spans.get(scene, (SIZES, SPEEDS)), chances)
    if rng.random() < ELSEWHERE and not tank.scene.ideal:
        tank = tank.elsewhere(rng)
    if cruising:
        tank = tank.cruising()
    swinging = speed != 1 and rng.random() < 0.4
    tank = tank.with_motion(rng.random() < CURVED.get(scene, 0), swinging, False)
    tank = tank.with_object(size, speed**0.5 if swinging else speed).with_noise(noise)
    return clip_of(tank.rig, _run(tank, scene, rng), simulated=True)


def _run(tank: Tank, scene: str, rng: np.random.Generator) -> Run:
    if scene == "stream":
        return tank.stream(round(5 * tank.scene.crossing * tank.rig.sample_rate), rng)
    if scene == "manoeuvre":
        return tank.manoeuvre(rng)
    if scene in ("outside", "beside"):
        return tank.outside_run(rng)
    return tank.run(rng, fringe_path(tank.rig, rng) if scene == "fringe" else None)


def _vibrating_corpus(rig: Rig, rng: np.random.Generator, count: int) -> Corpus:
    def clip(size: int, noise: np.random.Generator | None) -> Clip:
        states = random_states(rig, size, rng)
        values = amplitude_evidence(rig, vibrating_amplitudes(rig, states, noise)).values
        return replace(Clip.of_nothing(values), truth=states, empty=np.zeros(size, bool))

    def water(size: int) -> Array:
        nowhere = np.full((size, 4), 1e9)
        return amplitude_evidence(rig, vibrating_amplitudes(rig, nowhere, rng)).values

    held = max(1000, count // 20)
    validation, held_out = ([clip(held, rng), Clip.of_nothing(water(held))] for _ in range(2))
    noise = np.nan_to_num(water(count // 2)).astype(np.float32)
    return Corpus([clip(count, None)], validation, held_out, "simulator", noise)
