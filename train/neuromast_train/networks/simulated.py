"""What a network learns from when there are no recordings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from neuromast.arrays import Array
from neuromast.frontend import amplitude_evidence
from neuromast.rig import Rig
from neuromast_train.networks.clips import Clip, clip_of
from neuromast_train.networks.corpus import Corpus
from neuromast_train.simulator.tank import Tank
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes

SIMULATED_RUNS = 6000
SIMULATED_SAMPLES = 3e8
"""Samples times channels, past which a fast or large rig gets fewer runs."""
SIMULATED_STATES = 120_000
# Shares of the runs: on curved paths, and in another lab's tank,
CURVED, ELSEWHERE = 0.12, 0.15
# and at other speeds or sizes. Where the rig states them, only training strays from them.
UNSTATED, STRAYING = 0.85, (0.1, 0.04)
JUDGED_WATER, HELD_WATER = 28, 7
"""Stretches of empty water, 20 crossings long: to set the bar for rare bursts, and to hold out."""
FAINT = 0.02
"""Noise left in the simulator's training runs, so that the front end sees no flat channel."""


def simulated_corpus(rig: Rig, seed: int, share: float = 1.0, progress: bool = False) -> Corpus:
    """`share` scales the amount of data."""
    rng = np.random.default_rng([seed, 1])
    if rig.source.vibrating:
        return _vibrating_corpus(rig, rng, max(2000, round(SIMULATED_STATES * share)))
    tank = Tank(rig)
    crossing = round(tank.scene.crossing * rig.sample_rate)
    affordable = SIMULATED_SAMPLES / (crossing * len(rig.channels))
    count = max(100, round(min(SIMULATED_RUNS * share, affordable)))

    def clips(runs: int, noise: float, straying: Sequence[float] = (0, 0)) -> list[Clip]:
        """Runs, then streams in which wakes linger, for an eighth as long again."""
        numbers = tqdm(range(runs + runs // 30), "simulating", disable=not progress, leave=False)
        chosen = ((number, _varied(tank, rng, straying).with_noise(noise)) for number in numbers)
        made = (t.run(rng) if n < runs else t.stream(5 * crossing, rng) for n, t in chosen)
        return [clip_of(rig, run, simulated=True) for run in made]

    def water(pieces: int) -> list[Clip]:
        runs = (tank.record([], 20 * crossing, rng) for _ in range(pieces))
        return [clip_of(rig, run, simulated=True) for run in runs]

    held = max(20, count // 20)
    noise = Clip.join(water(count // 80 + 1)).values
    noise = np.nan_to_num(noise - np.nanmean(np.where(rig.enabled, noise, 0), axis=0))
    judged = round(np.clip(affordable / 100, HELD_WATER, JUDGED_WATER))
    validation, held_out = (clips(held, 1.0) + water(pieces) for pieces in (judged, HELD_WATER))
    return Corpus(clips(count, FAINT, STRAYING), validation, held_out, "simulator", noise)


def _varied(tank: Tank, rng: np.random.Generator, straying: Sequence[float]) -> Tank:
    """The scene of one run. A large, far object looks much like a small, near one, and a fast one
    like a large one. So a network's ellipses hold only if it has met all that the rig leaves open.
    """
    source = tank.rig.source
    chances = np.where([source.speed is None, source.radius is None], UNSTATED, straying)
    elsewhere, *motion = rng.random(4) < [ELSEWHERE * (not tank.scene.ideal), CURVED, *chances]
    return (tank.elsewhere(rng) if elsewhere else tank).with_motion(*motion)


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
