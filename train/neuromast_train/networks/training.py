"""From data to a model folder."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from neuromast.errors import NeuromastError
from neuromast.methods.registry import NETWORKS
from neuromast.recordings import Run, load_runs
from neuromast.rig import Rig
from neuromast_train.networks import store
from neuromast_train.networks.data.batches import replay
from neuromast_train.networks.data.clips import Clip, at_most, is_empty_water
from neuromast_train.networks.data.corpus import Corpus, recorded_corpus
from neuromast_train.networks.data.sampler import sampler_for
from neuromast_train.networks.data.simulated import simulated_corpus
from neuromast_train.networks.data.trials import trial_scenes
from neuromast_train.networks.data.turning import turned_clips
from neuromast_train.networks.learning.elm import train_elm
from neuromast_train.networks.learning.layers import FloatNetwork, rounded_layers
from neuromast_train.networks.learning.rounds import PLANS, steps_for, train_in_rounds
from neuromast_train.networks.model_check import with_model_check
from neuromast_train.networks.preprocessing import draft_config
from neuromast_train.networks.report import write_report
from neuromast_train.networks.scores import fixes_for, score
from neuromast_train.networks.store import Checkpoint, Trained
from neuromast_train.networks.thresholds import with_thresholds
from neuromast_train.networks.warm_start import adapted_layers, starting_model

Recording = Run | str | os.PathLike[str]
DRAWN_WATER, HELD_WATER = 72_000, 4000
"""Fixes of each kind of drawn water that set the thresholds, and of quiet water that is held out.
False fixes come in bursts, so they need many clips."""
ELM_DATA_SHARE = 0.4
EXAMPLE_STATES = 60
MOST_CHANNELS = 192
WATCHED_ROWS = 8000
"""Of the validation data, for the learning curve. Slow objects get more."""
FITTED_ROWS = 30_000
"""Of the training data, for the sensor model's gains."""


def train_network(
    rig: Rig,
    name: str,
    folder: Path | str,
    recordings: Sequence[Recording] = (),
    seed: int = 0,
    *,
    effort: float = 1.0,
    start: Path | str | None = None,
    progress: bool = False,
) -> Trained:
    """Train on the recordings, or on the simulator if none has a source, and write the folder.

    `effort` scales the training steps and the simulated data. `start` is a model to go on from.
    An interrupted call resumes when it is repeated.
    """
    if name not in NETWORKS:
        raise NeuromastError(f"there is no network {name!r}; choose {', '.join(NETWORKS)}")
    if name not in rig.source.networks:
        raise NeuromastError(
            f"{rig.origin}: the source vibrates, and lstm is for moving ones; choose mlp or elm"
        )
    if rig.enabled.sum() > MOST_CHANNELS:
        raise NeuromastError(
            f"{rig.origin}: has {rig.enabled.sum()} channels, and a network takes {MOST_CHANNELS} "
            "at most; disable some sensors, or use mle"
        )
    earlier = starting_model(Path(start), name) if start else None
    runs = read_runs(rig, recordings)
    water = [run for run in runs if is_empty_water(run)]
    if len(water) < len(runs):
        corpus = recorded_corpus(rig, [run for run in runs if not is_empty_water(run)], seed)
    else:
        store.claim_folder(Path(folder))
        share = effort * (ELM_DATA_SHARE if name == "elm" else 1)
        corpus = simulated_corpus(rig, seed, share, progress, name)
    corpus.add_water(rig, water)
    return train_on(rig, name, Path(folder), corpus, seed, effort, earlier, progress)


def read_runs(rig: Rig, recordings: Sequence[Recording]) -> list[Run]:
    runs = []
    for recording in recordings:
        runs += (
            [recording]
            if isinstance(recording, Run)
            else load_runs(recording, rig, one_source=True)
        )
    return runs


def train_on(
    rig: Rig,
    name: str,
    folder: Path,
    corpus: Corpus,
    seed: int = 0,
    effort: float = 1.0,
    earlier: Trained | None = None,
    progress: bool = False,
) -> Trained:
    config, start = draft_config(rig, name, corpus), None
    if earlier:
        # A model from any release keeps the memories that its first layer reads.
        config = replace(config, rates=config.rates[: len(earlier.config.rates)])
        start = adapted_layers(earlier, config)
    store.claim_folder(folder)
    watched = at_most(corpus.validation, round(WATCHED_ROWS * min(4, config.pace)))
    # The simulator's training data have no noise yet.
    recorded = corpus.source == "recordings"
    known = corpus.train if recorded else corpus.validation
    # The matrices are small, so more threads only slow them, and would change the rounding.
    with threadpool_limits(1):
        config = with_model_check(
            rig, config, replay(config, at_most(known, FITTED_ROWS)), recorded
        )
        if config.vibrating and recorded and len(config.model_gains):
            rng = np.random.default_rng([seed, 11])
            parts = Clip.join(corpus.train), Clip.join(corpus.validation)
            variants, turned = (turned_clips(rig, config, part, rng) for part in parts)
            corpus = replace(corpus, variants=variants, trials={"turned": turned})
        sampler, validation = sampler_for(rig, config, corpus), replay(config, watched)
        if not (validation.presence > 0).any() or not sampler.labels:
            raise NeuromastError(
                f"{rig.origin}: too few fixes with truth have all their channels; disable the "
                "faulty sensors in the rig, or record more"
            )
        key = hashlib.sha256(f"{config.as_json()} {seed} {effort} {PLANS.get(name)}".encode())
        for array in (*(c.truth for c in corpus.train), *(x.kernel for x in start or ())):
            key.update(np.ascontiguousarray(array).data)
        checkpoint = Checkpoint(folder, key.hexdigest())
        if name == "elm":
            layers, curve = train_elm(sampler, validation, seed, checkpoint, effort, progress)
        else:
            steps = steps_for(sampler, effort, recorded)
            layers, curve = train_in_rounds(
                sampler, validation, steps, seed, checkpoint, start, progress
            )

        share, held_out = np.clip(effort, 0.25, 1), corpus.held_out
        if not any(clip.empty.all() for clip in held_out):
            held_out = held_out + sampler.water.clips(round(share * HELD_WATER), [seed, 8])
        scenes = trial_scenes(sampler, corpus, round(share * DRAWN_WATER), seed)
        batches = {scene: replay(config, clips) for scene, clips in scenes.items()}
        config, notes = with_thresholds(rig, config, rounded_layers(layers), batches)
        trained = Trained(folder, {}, config, layers, held_out, corpus.held_samples)
        fixes = fixes_for(trained.method(rig), held_out)
        probe = FloatNetwork(layers)
        probe.run(validation.features, validation.restart)
    description = {
        "name": name,
        "causal": True,
        "trained_on": corpus.source,
        "seed": seed,
        "effort": effort,
        "held_out": score(fixes, held_out, rig),
        "notes": corpus.notes + notes,
        "curve": curve,
        "curve_unit": "rows" if name == "elm" else "steps",
        "peaks": probe.peaks,
        "rig": store.rig_traits(rig),
    }
    trained = replace(trained, description=description)
    position = np.where(fixes.valid[:, None], fixes.position, np.nan)
    example = slice(EXAMPLE_STATES if config.vibrating else len(held_out[0]))
    with store.replacing_model(folder) as draft:
        store.save_trained(rig, trained, draft)
        write_report(draft, rig, description, Clip.join(held_out).truth, position, example)
    return trained
