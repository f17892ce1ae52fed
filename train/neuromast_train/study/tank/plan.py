"""The tank study's tasks. A key is experiment/method/setting/fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from neuromast.rig import Rig
from neuromast_train.baselines.wolf import COMPARED_NODES, PAPER_ELM, PAPER_LSTM, Recipe
from neuromast_train.simulator.tank.runs import PAPER_PATHS, PAPER_REPEATS
from neuromast_train.study.tank import trials
from neuromast_train.study.tank.data import FOLDS, DataSet
from neuromast_train.tasks import Result

EXPERIMENTS = ("comparison", "paths", "noise", "sweep")
WINDOWING: dict[str, tuple[Any, ...]] = {
    "window": (1, 2, 4, 8, 15, 30),
    "stride": (1, 2, 4, 8, 15, 30),
    "downsampling": (4, 8, 16),
    "normalisation": (1, 2, 3, 4, 5),
    "activation": ("relu", "sigmoid", "tanh"),
}
SWEEPS: dict[Recipe, dict[str, tuple[Any, ...]]] = {
    # Table 1.
    Recipe("lstm", 50, "relu", 30, 1, 8, decay=1e-6, dropout=0.2): {
        "nodes": (10, 20, 50, 100, 200),
        "learning_rate": (0.1, 0.05, 1e-2, 1e-3, 1e-4),
        "decay": (0.0, 1e-12, 1e-9, 1e-6, 1e-3),
        "dropout": (0.0, 0.1, 0.2, 0.35, 0.5),
        **WINDOWING,
    },
    # Table 2, less its 20,000 and 30,000 nodes, which would pass a worker's 4 GB.
    Recipe("elm", 5000, "sigmoid", 30, 1, 8, batch=0): {
        "nodes": (1000, 2000, 5000, 10_000),
        **WINDOWING,
    },
}


@dataclass(frozen=True)
class Size:
    paths: int = PAPER_PATHS
    repeats: int = PAPER_REPEATS
    noise_repeats: int = 60
    folds: int = FOLDS
    epochs: int = PAPER_LSTM.epochs
    sweep_epochs: int = 20
    lstm_sweep_stride: int = 1
    """Every so many of table 1's options are tried."""
    elm_share: float = 1.0
    """Of each ELM's nodes."""
    effort: float = 1.0
    path_runs: int = 200
    sweep_repeats: int = 1
    """Each path once each way. The paper's six times would make the sweep take hours."""
    experiments: tuple[str, ...] = EXPERIMENTS


FULL = Size()
QUICK = Size(
    paths=60,
    repeats=1,
    noise_repeats=10,
    folds=1,
    epochs=8,
    sweep_epochs=3,
    lstm_sweep_stride=6,
    elm_share=0.04,
    effort=0.08,
    path_runs=20,
)
COMPARED_ELM = replace(PAPER_ELM, nodes=COMPARED_NODES, batch=0)
"""One initial batch gives the same weights as sequential updates, three times sooner."""


def tasks_for(rig: Rig, size: Size, seed: int) -> dict[str, Callable[[], Result]]:
    def sized(recipe: Recipe, epochs: int) -> Recipe:
        share = size.elm_share if recipe.model == "elm" else 1
        return replace(recipe, nodes=round(recipe.nodes * share), epochs=epochs)

    # Downsampling as the rig does, 16-fold in the paper's tank, gives all methods the same steps.
    lstm = replace(sized(PAPER_LSTM, size.epochs), downsampling=rig.window_samples)
    elm = replace(COMPARED_ELM, downsampling=rig.window_samples)
    main = DataSet(rig, seed, size.paths, size.repeats)
    noisy = DataSet(rig, seed, 2, size.noise_repeats, noisy=True)
    swept = replace(main, repeats=size.sweep_repeats)
    tasks: dict[str, Callable[[], Result]] = {}
    for fold in range(size.folds):
        for experiment, data in (("comparison", main), ("noise", noisy)):
            for recipe in (lstm, sized(elm, 0)):
                key = f"{experiment}/paper-{recipe.model}//{fold}"
                tasks[key] = partial(trials.paper_trial, data, fold, recipe)
            for name in ("lstm", "elm"):
                trial = partial(trials.network_trial, data, fold, name, size.effort, lstm)
                tasks[f"{experiment}/{name}//{fold}"] = trial
        for name in ("mle", "track"):
            tasks[f"comparison/{name}//{fold}"] = partial(
                trials.solver_trial, main, fold, name, lstm
            )
    for name in ("lstm", "elm", "mle", "track"):
        trial = partial(trials.paths_trial, rig, seed, name, size.effort, size.path_runs)
        tasks[f"paths/{name}//0"] = trial
    for default, table in SWEEPS.items():
        stride = size.lstm_sweep_stride if default.model == "lstm" else 1
        settings = {"default": default}
        for parameter, options in table.items():
            others = [option for option in options if option != getattr(default, parameter)]
            settings |= {
                f"{parameter}={o}": replace(default, **{parameter: o}) for o in others[::stride]
            }
        for setting, recipe in settings.items():
            # The table's factors are for 16 samples a fix.
            factor = max(1, round(recipe.downsampling * rig.window_samples / 16))
            recipe = replace(sized(recipe, size.sweep_epochs), downsampling=factor)
            tasks[f"sweep/paper-{default.model}/{setting}/0"] = partial(
                trials.paper_trial, swept, 0, recipe
            )
    return {key: task for key, task in tasks.items() if key.split("/")[0] in size.experiments}
