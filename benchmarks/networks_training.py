"""The memory of the paper's largest ELM, and our optimiser against Adam. All data are simulated."""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from neuromast.arrays import Array
from neuromast.rig import load_preset
from neuromast_train.baselines import wolf
from neuromast_train.networks.data.batches import replay
from neuromast_train.networks.data.sampler import sampler_for
from neuromast_train.networks.data.simulated import simulated_corpus
from neuromast_train.networks.learning import rounds
from neuromast_train.networks.learning.optimiser import WARM_UP, Soap
from neuromast_train.networks.learning.oselm import BLOCK, RandomLayer, SequentialLeastSquares
from neuromast_train.networks.preprocessing import draft_config
from neuromast_train.networks.store import Checkpoint
from neuromast_train.simulator.tank.runs import moving_runs

COMPARED_STEPS = 2000


def memory() -> None:
    """The paper's 30,000 nodes. Memory does not depend on the number of windows, so few will do."""
    rig, recipe = load_preset("tank"), wolf.PAPER_ELM
    windows = wolf.cut_windows(rig, moving_runs(rig, 25, 0), recipe)
    inputs, truth = windows.inputs.reshape(len(windows.truth), -1), windows.truth
    layer = RandomLayer(inputs.shape[1], recipe.nodes, recipe.activation, np.random.default_rng(0))
    solver = SequentialLeastSquares(recipe.nodes, rig.dimensions, wolf.ELM_RIDGE)
    solver.gather(layer(inputs[:BLOCK]), truth[:BLOCK])
    for at in range(BLOCK, len(inputs), recipe.batch):
        solver.update(layer(inputs[at : at + recipe.batch]), truth[at : at + recipe.batch])
    miss = np.abs(layer.predict(inputs, solver.weights) - truth).max()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{len(inputs)} windows fitted to {miss:.1e} m, in {peak:.1f} GB at the peak")


class Adam:
    """Keras's AdamW behind the interface of `Soap`, with its schedule and a clipped gradient."""

    def __init__(self, matrices: list[Array], steps: int, rate: float, decay: float) -> None:
        from neuromast_train.networks.learning.backend import keras, tf

        self.matrices, self.state = matrices, {"step": np.array(0)}
        warm_up = round(WARM_UP * steps)
        schedule = keras.optimizers.schedules.CosineDecay(
            0.0, steps - warm_up, 0.01, warmup_target=rate, warmup_steps=warm_up
        )
        adam = keras.optimizers.AdamW(schedule, decay, beta_2=0.98, global_clipnorm=1.0)
        self._variables = [keras.Variable(matrix) for matrix in matrices]
        adam.build(self._variables)
        self._apply = tf.function(lambda gradients: adam.apply(gradients, self._variables))

    def step(self, gradients: list[Array]) -> None:
        self._apply(gradients)
        for matrix, variable in zip(self.matrices, self._variables, strict=True):
            matrix[:] = variable.numpy()


def optimiser() -> None:
    """The tank's `lstm` with SOAP, and with Adam at several rates and with more steps."""
    rig = load_preset("tank")
    corpus = simulated_corpus(rig, 0, 0.25)
    config = draft_config(rig, "lstm", corpus)
    sampler, validation = sampler_for(rig, config, corpus), replay(config, corpus.validation)
    plan, steps = rounds.PLANS["lstm"], COMPARED_STEPS
    trials = [(Soap, plan.rate, steps), *((Adam, rate, steps) for rate in (0.003, 0.01, 0.02))]
    for kind, rate, count in [*trials, (Adam, 0.01, 3 * steps)]:
        began = time.process_time()
        with (
            tempfile.TemporaryDirectory() as folder,
            patch.object(rounds, "Soap", kind),
            patch.dict(rounds.PLANS, lstm=replace(plan, rate=rate)),
            threadpool_limits(1),
        ):
            checkpoint = Checkpoint(Path(folder), "")
            _, curve = rounds.train_in_rounds(sampler, validation, count, 0, checkpoint)
        print(
            f"{kind.__name__} at {rate}, {count} steps: {100 * min(e for _, e in curve):.2f} cm "
            f"in {time.process_time() - began:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    experiments = {each.__name__: each for each in (memory, optimiser)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    experiments[parser.parse_args().experiment]()
