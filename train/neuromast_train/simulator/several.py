"""Several sources at once. Their flows add, and each has its own truth."""

from collections.abc import Sequence

import numpy as np

from neuromast.arrays import Array
from neuromast.recordings import Run
from neuromast.rig import Rig
from neuromast_train.simulator.sensors import simulated_noise, to_samples
from neuromast_train.simulator.tank.runs import PAUSE, REST, Tank
from neuromast_train.simulator.vibrating import Sphere, random_states, vibrating_flow

APART = 0.15
"""Random sources keep this share of the region's length between them, where it has room."""
DRAWS = 100


def state_apart(rig: Rig, others: Sequence[Array], rng: np.random.Generator) -> Array:
    """A random state, x, y, z and azimuth, that keeps clear of the others."""
    states = random_states(rig, DRAWS if others else 1, rng, margin=0.02)
    if not others:
        return states[0]
    room = np.linalg.norm(states[:, None, :3] - np.array(others)[:, :3], axis=2).min(axis=1)
    return states[np.minimum(room, APART * np.ptp(rig.bounds, axis=0).max()).argmax()]


def vibrating_together(
    rig: Rig,
    states: Sequence[Array],
    spheres: Sequence[Sphere],
    rng: np.random.Generator,
    first_index: int = 0,
) -> Run:
    """Noisy samples for spheres that each have a state per sample, (n, 4)."""
    flow = rng.standard_normal((len(states[0]), len(rig.channels))) * simulated_noise(rig)
    for own, sphere in zip(states, spheres, strict=True):
        flow += vibrating_flow(rig, own, sphere, first_index)
    return _with_truth(to_samples(rig, flow), states)


def moving_together(tank: Tank, sources: int, length: int | None, rng: np.random.Generator) -> Run:
    """Objects that pass at the same time, each once or, with a `length` in samples, in turns.

    They do not feel each other, and their paths may cross.
    """
    crossing = tank.scene.crossing * tank.rig.sample_rate
    rest, passages = round(REST * crossing), []
    for source in range(sources):
        start = round(rng.uniform(0.3, 2) * rest)
        while length is None or start < length:
            passage = tank.passage(rng)
            passages.append((source, start, passage))
            start += len(passage) + round(rng.uniform(*PAUSE) * crossing)
            if length is None:
                break
    count = length or rest + max(start + len(passage) for _, start, passage in passages)
    samples, each = tank.record_each([entry[1:] for entry in passages], count, rng)
    truth = np.full((sources, count, 4), np.nan)
    for (source, start, _), own in zip(passages, each, strict=True):
        truth[source, start : start + len(own)] = own
    return _with_truth(samples, list(truth))


def _with_truth(samples: Array, truths: Sequence[Array]) -> Run:
    return Run(samples, truths[0], np.column_stack(truths[1:]) if len(truths) > 1 else None)
