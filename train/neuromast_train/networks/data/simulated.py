"""What a network learns from when no recording has a source in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from neuromast.arrays import Array
from neuromast.frontend import amplitude_evidence
from neuromast.recordings import Run
from neuromast.rig import Rig
from neuromast_train.networks.data.clips import Clip, clip_of, noiseless_clip
from neuromast_train.networks.data.corpus import Corpus
from neuromast_train.simulator.tank import Tank, TankOptions, moving_runs
from neuromast_train.simulator.tank.manoeuvres import fringe_path
from neuromast_train.simulator.tank.scene import states_under_way
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes

SIMULATED_RUNS = 9000
SIMULATED_SAMPLES = 3e8
"""Samples times channels, past which a fast or large rig gets fewer runs."""
SIMULATED_STATES = 120_000
# Shares of the runs. docs/training.md says what happens in each scene.
AT_REST = {
    "crossing": 0.28,
    "arrival": 0.12,
    "shuttle": 0.09,
    "varied": 0.10,
    "manoeuvre": 0.10,
    "loop": 0.05,
    "fringe": 0.03,
    "wild": 0.02,
    "outside": 0.21,
}
FOR_ELM = AT_REST | {"crossing": 0.18, "manoeuvre": 0.13, "loop": 0.12}
"""With its short memory, an `elm` easily takes a body that moves sideways for one elsewhere."""
UNDER_WAY = {"crossing": 0.4, "varied": 0.15, "manoeuvre": 0.25, "outside": 0.2}
PAST_PRESSURE = {"traffic": 0.7, "outside": 0.3}
"""Behind the high-pass filter, a body that keeps station is not felt."""
BODIES = {"sphere": 0.35, "bluff": 0.1, "streamlined": 0.25, "swimmer": 0.06, "potential": 0.24}
SWIMMERS = {"sphere": 0.12, "bluff": 0.08, "streamlined": 0.1, "swimmer": 0.2, "potential": 0.5}
"""What passes a vehicle is seldom towed."""
PARALLEL = 0.5
CURVED = {"crossing": 0.06, "varied": 0.3, "wild": 0.3}
UNDER_WAY_SHARE, CRUISING_SHARE, PRESSURE_SHARE = 0.1, 0.5, 0.15
"""Of the runs at rest: where the array may be under way, always is, and then feels pressure."""
STATED_PASSES = 60
PASSES = 5
"""Bodies in one run of traffic."""
TRIALS = {
    "varied": "objects of other sizes and speeds",
    "manoeuvre": "objects that stop and turn",
    "loop": "objects that circle",
    "shuttle": "objects in stirred water",
    "outside": "objects outside the region",
}
SEVERITIES = (-0.8, 1.3)
"""Of the sensors' errors, drawn for each run. Below zero the sensors are as the rig states."""
GAIN_SEVERITIES = (0.3, 3.0)
"""The same for a vehicle's pressure sensors, on a logarithmic scale: gains off by 0.06 to 0.6%."""
UNSTATED = 0.85
"""The share of runs with another size or speed, where the rig does not state that."""
SIZES, SPEEDS = (0.65, 1.6), (0.6, 1.6)
SPANS = {"wild": ((0.5, 2.5), (0.3, 3.5)), "outside": ((0.8, 2.8), SPEEDS)}
WATER_ROWS, JUDGED_WATER, HELD_WATER = 1500, 28, 7
"""Stretches of empty water: to set the threshold for rare bursts, and to hold out."""


def trains_under_way(rig: Rig, name: str) -> bool:
    """Unless the rig states it, pressure is left out, and so is an `elm`, which is too small."""
    optional = name != "elm" and len(rig.background) > 0 and not rig.pressure.any()
    return not rig.source.vibrating and (states_under_way(rig) or optional)


def simulated_corpus(
    rig: Rig, seed: int, share: float = 1.0, progress: bool = False, name: str = "lstm"
) -> Corpus:
    """`share` scales the amount of data, and `name` is the network's."""
    rng = np.random.default_rng([seed, 1])
    if rig.source.vibrating:
        return _vibrating_corpus(rig, rng, max(2000, round(SIMULATED_STATES * share)))
    under_way, at_rest = trains_under_way(rig, name), FOR_ELM if name == "elm" else AT_REST
    cruising = under_way and bool(rig.stated_background.speed or rig.pressure.any())
    scenes = Scenes(rig, cruising, rng, progress)
    affordable = SIMULATED_SAMPLES / (scenes.crossing * rig.sample_rate * len(rig.channels))
    mix, amount = at_rest, 1.0
    if cruising:
        mix, amount = (
            (PAST_PRESSURE, PRESSURE_SHARE) if rig.pressure.any() else (UNDER_WAY, CRUISING_SHARE)
        )
    count = round(min(SIMULATED_RUNS * share, affordable) * amount)
    count, held = max(count, 100), max(count // 25, 20)
    usual = [next(iter(mix))] * held
    judged = round(np.clip(affordable * share / 100, HELD_WATER, JUDGED_WATER))
    corpus = Corpus(
        train=scenes.clean(mix, count, cruising),
        validation=scenes.measured(usual, cruising) + scenes.water(judged),
        held_out=scenes.measured(usual, cruising) + scenes.water(HELD_WATER),
        source="simulator",
        noise=[
            clip.values for clip in scenes.water(max(count // 16, 120 * cruising), WATER_ROWS // 5)
        ],
    )
    for scene, label in TRIALS.items():
        if scene in mix:
            # Objects outside set the threshold, and their false fixes come in rare bursts.
            corpus.trials[label] = scenes.measured(
                [scene] * held * (3 if scene == "outside" else 1), cruising
            )
    if under_way and not cruising:
        corpus.under_way = scenes.clean(UNDER_WAY, round(UNDER_WAY_SHARE * count), True)
        corpus.trials_under_way = scenes.measured(scenes.draw(UNDER_WAY, held), True)
    return corpus


def stated_trial(rig: Rig) -> list[Clip]:
    """Passes under way, with the vehicle's whole flow, if the rig states that it is under way."""
    if rig.source.vibrating or not states_under_way(rig):
        return []
    runs = moving_runs(rig, STATED_PASSES, 2**32 - 1, TankOptions(under_way=True, body="potential"))
    return [clip_of(rig, run, simulated=True) for run in runs]


class Scenes:
    """Clips of the simulator's scenes, each with a body and sensors of its own."""

    def __init__(self, rig: Rig, cruising: bool, rng: np.random.Generator, progress: bool) -> None:
        self._rig, self._rng, self._progress = rig, rng, progress
        # Velocity sensors lose the vehicle's flow exactly, but its pressure must be learnt.
        self._feels_vehicle = cruising and bool(rig.pressure.any())
        self._tanks = {cruising: Tank(rig, TankOptions(under_way=cruising, own_flow=False))}
        self._cruising, self.crossing = cruising, self._tanks[cruising].scene.crossing

    def draw(self, shares: Mapping[str, float], count: int) -> list[str]:
        return self._rng.choice(list(shares), count, p=list(shares.values())).tolist()

    def clean(self, shares: Mapping[str, float], count: int, under_way: bool) -> list[Clip]:
        """With no noise and none of the vehicle's flow, which training adds afresh each time."""
        scenes = tqdm(self.draw(shares, count), "simulating", disable=not self._progress or None)
        runs = (self._run(self._tank(under_way, False).with_noise(0), name) for name in scenes)
        return [noiseless_clip(self._rig, run) for run in runs]

    def measured(self, scenes: Sequence[str], under_way: bool) -> list[Clip]:
        runs = (self._run(self._tank(under_way, self._feels_vehicle), name) for name in scenes)
        return [clip_of(self._rig, run, simulated=True) for run in runs]

    def water(self, count: int, rows: int = WATER_ROWS) -> list[Clip]:
        length = round(rows * self._rig.samples_per_fix)
        tanks = (self._tank(self._cruising, self._feels_vehicle) for _ in range(count))
        return [clip_of(self._rig, t.record([], length, self._rng), simulated=True) for t in tanks]

    def _tank(self, under_way: bool, own_flow: bool) -> Tank:
        if under_way not in self._tanks:
            self._tanks[under_way] = Tank(self._rig, TankOptions(under_way=True, own_flow=False))
        severity = self._rng.uniform(*SEVERITIES)
        if own_flow:
            severity = np.exp(self._rng.uniform(*np.log(GAIN_SEVERITIES)))
        return (
            self._tanks[under_way].with_options(own_flow=own_flow).with_sensors(severity, self._rng)
        )

    def _with_body(self, tank: Tank, scene: str) -> Tank:
        rng, source = self._rng, self._rig.source
        chance = 1.0 if scene in ("varied", "wild") else 0.6 * (scene == "outside")
        size, speed = (
            np.exp(rng.uniform(*np.log(span)))
            if rng.random() < max(chance, UNSTATED * (key is None))
            else 1.0
            for span, key in zip(
                SPANS.get(scene, (SIZES, SPEEDS)), (source.radius, source.speed), strict=True
            )
        )
        swinging = speed != 1 and rng.random() < 0.4
        curved, (body,) = (
            rng.random() < CURVED.get(scene, 0),
            self.draw(SWIMMERS if self._cruising else BODIES, 1),
        )
        tank = tank.with_options(
            curved=curved, varying_speed=swinging, body=body, parallel=PARALLEL
        )
        return tank.with_object(size, speed**0.5 if swinging else speed)

    def _run(self, tank: Tank, scene: str) -> Run:
        rng = self._rng
        if scene == "traffic":
            passages = [self._with_body(tank, scene).passage(rng) for _ in range(PASSES)]
            return tank.in_turn(passages, rng.random(PASSES) ** 3, rng)
        tank = self._with_body(tank, scene)
        special = {
            "arrival": tank.arrival,
            "manoeuvre": tank.manoeuvre,
            "loop": lambda rng: tank.manoeuvre(rng, looping=True),
            "outside": tank.outside_run,
            "shuttle": lambda rng: tank.shuttle(2, rng),
            "fringe": lambda rng: tank.run(rng, fringe_path(tank.rig, rng)),
        }
        return special.get(scene, tank.run)(rng)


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
    return Corpus([clip(count, None)], validation, held_out, "simulator", [water(count // 2)])
