"""The two recipes of Wolf 2019, sections 3.2.1 and 3.3, as baselines. They cannot run onboard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.run import Run
from neuromast.rig import Rig
from neuromast_train.networks.learning.oselm import BLOCK, RandomLayer, SequentialLeastSquares

LOOKS_AHEAD = "it subtracts each recording's median, which takes in samples that are yet to come"
TINY = 1e-30
NORMALISATIONS: dict[int, Callable[[Array], Array]] = {
    1: lambda x: x,
    2: lambda x: x / (np.abs(x).max(axis=0) + TINY),
    3: lambda x: x / (np.abs(x).max(axis=1, keepdims=True) + TINY),
    4: lambda x: (x - x.mean(axis=0)) / (x.std(axis=0) + TINY),
    5: lambda x: (x - x.mean(axis=1, keepdims=True)) / (x.std(axis=1, keepdims=True) + TINY),
}
"""None; unit peak per sensor, and per time step; z-score per sensor, and per time step."""
PATIENCE = 10
LSTM_BATCH = 64
ELM_RIDGE = 1e-3
"""Stands in for the pseudo-inverse's smallest norm."""


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's final LSTM."""

    model: str = "lstm"
    nodes: int = 100
    activation: str = "tanh"
    window: int = 15
    stride: int = 2
    downsampling: int = 16
    normalisation: int = 4
    learning_rate: float = 0.05
    decay: float = 1e-9
    dropout: float = 0.0
    epochs: int = 200
    """At most: training stops once the validation error has stopped falling."""
    batch: int = 64
    """Windows per sequential update of the ELM. With 0, all of them form the initial batch."""


PAPER_LSTM = Recipe()
PAPER_ELM = Recipe("elm", 30_000, "relu", stride=1)
COMPARED_NODES = 10_000
"""Enough to compare with, in a ninth of the memory of the paper's ELM."""


@dataclass
class LabelledWindows:
    inputs: Array
    """(n, window, channels)."""
    truth: Array
    """Position at each window's last sample, (n, dimensions)."""
    run: Array
    end: Array
    """Index of that sample in its run."""


def steady_section(truth: Array) -> slice:
    """The labelled samples between the plotter's ramp-up and its ramp-down."""
    speed = np.linalg.norm(np.diff(truth[:, :2], axis=0), axis=1)
    if np.isnan(speed).all():
        return slice(0, 0)
    steady = np.flatnonzero(speed >= 0.98 * np.nanmedian(speed))
    return slice(steady[0], steady[-1] + 2)


def cut_windows(rig: Rig, runs: Sequence[Run], recipe: Recipe, stride: int = 1) -> LabelledWindows:
    """Each run's steady section: centred, downsampled, normalised and cut into windows."""
    factor, parts = recipe.downsampling, []
    for number, run in enumerate(runs):
        assert run.truth is not None
        section = steady_section(run.truth)
        first, last = -(-section.start // factor), section.stop // factor
        if last - first < recipe.window:
            continue
        samples = run.samples[first * factor : last * factor, rig.enabled]
        # In mm/s, so that the recipe without normalisation has inputs of a usable size.
        flow = 1e3 * (samples - np.median(samples, axis=0)) / rig.gains[rig.enabled]
        steps = NORMALISATIONS[recipe.normalisation](flow.reshape(last - first, factor, -1).mean(1))
        ends = np.arange(recipe.window, len(steps) + 1, stride)
        inputs = steps.astype(np.float32)[ends[:, None] + np.arange(-recipe.window, 0)]
        samples_at = (first + ends) * factor - 1
        truth = run.truth[samples_at, : rig.dimensions]
        whole = np.isfinite(inputs).all(axis=(1, 2)) & np.isfinite(truth).all(axis=1)
        parts.append([a[whole] for a in (inputs, truth, np.full(len(ends), number), samples_at)])
    if not sum(len(part[0]) for part in parts):
        raise NeuromastError(
            f"{rig.origin}: no run holds {recipe.window * factor} whole, labelled samples at a "
            "steady speed, which the paper's recipe needs for one window; give longer runs"
        )
    return LabelledWindows(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass
class FittedRecipe:
    predict: Callable[[Array], Array]
    """Positions in metres for windows."""
    weights: dict[str, Array]
    curve: list[float]
    """Mean validation error in metres after each epoch."""


def fit_recipe(
    rig: Rig,
    recipe: Recipe,
    train: LabelledWindows,
    validation: LabelledWindows,
    seed: int,
    progress: bool = False,
) -> FittedRecipe:
    centre, half = rig.bounds.mean(axis=0), np.ptp(rig.bounds, axis=0).max() / 2
    targets = ((train.truth - centre) / half).astype(np.float32)

    def error(predict: Callable[[Array], Array]) -> float:
        miss = predict(validation.inputs) * half + centre - validation.truth
        return float(np.linalg.norm(miss, axis=1).mean())

    fit = _fit_lstm if recipe.model == "lstm" else _fit_elm
    scaled = fit(recipe, train.inputs, targets, error, seed, progress)
    return FittedRecipe(lambda x: scaled.predict(x) * half + centre, scaled.weights, scaled.curve)


def _fit_lstm(
    recipe: Recipe, inputs: Array, targets: Array, error: Callable, seed: int, progress: bool
) -> FittedRecipe:
    from neuromast_train.networks.learning.backend import keras, tf

    keras.utils.set_random_seed(seed)
    lstm = keras.layers.LSTM(recipe.nodes, recipe.activation, dropout=recipe.dropout)
    model = keras.Sequential(
        [keras.Input(inputs.shape[1:]), lstm, keras.layers.Dense(targets.shape[1])]
    )
    # Keras of the paper's day began Adagrad's sums at zero and clipped the whole gradient's norm.
    rate = keras.optimizers.schedules.InverseTimeDecay(recipe.learning_rate, 1, recipe.decay)
    optimiser = keras.optimizers.Adagrad(rate, initial_accumulator_value=0.0, global_clipnorm=1.0)
    batch = min(LSTM_BATCH, len(inputs))
    model.compile(optimiser, "mse", jit_compile=True, steps_per_execution=32)
    forward = tf.function(model, input_signature=[tf.TensorSpec((None, *inputs.shape[1:]))])

    def predict(windows: Array) -> Array:
        blocks = np.array_split(windows, len(windows) // BLOCK + 1)
        return np.concatenate([forward(block).numpy() for block in blocks])

    rng, curve = np.random.default_rng(seed), []
    best: Any = model.get_weights()
    for epoch in tqdm(
        range(recipe.epochs), "paper's lstm", disable=not progress or None, unit="epoch"
    ):
        order = rng.permutation(len(inputs))[: len(inputs) // batch * batch]
        model.fit(inputs[order], targets[order], batch_size=batch, shuffle=False, verbose=0)
        curve.append(error(predict))
        best_epoch = int(np.argmin(np.nan_to_num(curve, nan=np.inf)))
        if best_epoch == epoch:
            best = model.get_weights()
        elif epoch - best_epoch >= PATIENCE:
            break
    model.set_weights(best)
    names = ("lstm_kernel", "lstm_recurrent", "lstm_bias", "output_kernel", "output_bias")
    return FittedRecipe(predict, dict(zip(names, best, strict=True)), curve)


def _fit_elm(
    recipe: Recipe, inputs: Array, targets: Array, error: Callable, seed: int, progress: bool
) -> FittedRecipe:
    rng, flat = np.random.default_rng(seed), inputs.reshape(len(inputs), -1)
    layer = RandomLayer(flat.shape[1], recipe.nodes, recipe.activation, rng)
    solver = SequentialLeastSquares(recipe.nodes, targets.shape[1], ELM_RIDGE)
    initial = round(1.5 * recipe.nodes) if recipe.batch else len(flat)
    first, later = np.split(rng.permutation(len(flat)), [initial])
    work = [(solver.gather, first[at : at + BLOCK]) for at in range(0, len(first), BLOCK)]
    starts = range(0, len(later), recipe.batch or 1)
    work += [(solver.update, later[at : at + recipe.batch]) for at in starts]
    for learn, rows in tqdm(work, "paper's elm", disable=not progress or None, unit="batch"):
        learn(layer(flat[rows]), targets[rows])
    output = solver.weights

    def predict(windows: Array) -> Array:
        return layer.predict(windows.reshape(len(windows), -1), output)

    weights = {"hidden_kernel": layer.kernel, "hidden_bias": layer.bias, "output_kernel": output}
    return FittedRecipe(predict, weights, [error(predict)])
