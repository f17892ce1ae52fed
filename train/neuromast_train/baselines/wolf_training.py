"""Train one of the paper's recipes into a model folder, for comparison. Export refuses it."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.rig import Rig
from neuromast_train.baselines import wolf
from neuromast_train.networks import store
from neuromast_train.networks.data.clips import clip_of
from neuromast_train.networks.data.corpus import LEAST_GROUPS, path_groups, split_groups
from neuromast_train.networks.report import write_report
from neuromast_train.networks.training import Recording, read_runs
from neuromast_train.simulator.tank.runs import PAPER_PATHS, repeated_runs

RECIPES = {"lstm": wolf.PAPER_LSTM, "elm": replace(wolf.PAPER_ELM, nodes=wolf.COMPARED_NODES)}


def train_paper_recipe(
    rig: Rig,
    name: str,
    folder: Path,
    recordings: Sequence[Recording] = (),
    seed: int = 0,
    *,
    effort: float = 1.0,
    progress: bool = False,
) -> dict[str, Any]:
    """Returns the description. `effort` scales the epochs, the ELM's nodes and the paths."""
    if name not in RECIPES or rig.source.vibrating:
        raise NeuromastError(
            f"{rig.origin}: the paper has only lstm and elm, for a moving source; drop --recipe"
        )
    recipe = RECIPES[name]
    recipe = replace(recipe, epochs=max(1, round(recipe.epochs * effort)))
    if name == "elm":
        recipe = replace(
            recipe, nodes=int(np.clip(recipe.nodes * effort, 10, wolf.PAPER_ELM.nodes))
        )
    paths = max(LEAST_GROUPS, round(PAPER_PATHS * min(1.0, effort)))
    runs = read_runs(rig, recordings) if recordings else repeated_runs(rig, paths, seed)[0]
    runs = [run for run in runs if run.truth is not None]
    pairs = [(run, clip) for run in runs if (clip := clip_of(rig, run)).labelled.any()]
    groups = path_groups(rig, [clip for _, clip in pairs])
    if groups.max(initial=0) < 2:
        raise NeuromastError("the paper's recipes need runs along three paths or more; record more")
    train, validation, test = (
        wolf.cut_windows(rig, [pairs[number][0] for number in part], recipe, stride)
        for part, stride in zip(split_groups(groups, seed), (recipe.stride, 1, 1), strict=True)
    )
    store.claim_folder(folder)
    fitted = wolf.fit_recipe(rig, recipe, train, validation, seed, progress)
    position = fitted.predict(test.inputs)
    errors = np.linalg.norm(position - test.truth, axis=1)
    figures = {"mean_error": float(errors.mean()), "median_error": float(np.median(errors))}
    description = {
        "name": name,
        "causal": False,
        "looks_ahead": wolf.LOOKS_AHEAD,
        "recipe": asdict(recipe),
        "trained_on": "recordings" if recordings else "simulator",
        "held_out": {"fixes": len(errors), **figures},
        "notes": [f"This recipe cannot be exported: {wolf.LOOKS_AHEAD}."],
        "curve": list(enumerate(fitted.curve, 1)),
        "curve_unit": "epochs",
    }
    with store.replacing_model(folder) as draft:
        store.save_model(draft, description, weights=fitted.weights)
        write_report(draft, rig, description, test.truth, position, test.run == test.run[0])
    return description
