"""A trained model's folder: JSON and plain arrays, with a version and no pickle."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError, refuse_newer
from neuromast.networks.config import ModelConfig
from neuromast.networks.method import NetworkMethod
from neuromast.rig import Rig
from neuromast.writing import atomic, check_folder, refuse_to_replace, replacing_folder, write_text
from neuromast_train.networks.data.clips import Clip
from neuromast_train.networks.data.held_out import (
    MODEL_VALUES,
    Stretch,
    read_stretches,
    stretch_arrays,
)
from neuromast_train.networks.learning.layers import FloatNetwork, Layer

FORMAT, FORMAT_VERSION = "neuromast-model", 3
DESCRIPTION, WEIGHTS, HELD_OUT = "model.json", "weights.npz", "held_out.npz"
HELD_SAMPLES, REPORT = "held_samples.npz", "report.html"
PLOTS = ("error_map.png", "sample_path.png", "learning_curve.png")
FILES = (DESCRIPTION, WEIGHTS, HELD_OUT, HELD_SAMPLES, REPORT, *PLOTS)
_DAMAGE = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, FileNotFoundError)


@dataclass
class Trained:
    """A float model. `description` is its model.json."""

    folder: Path
    description: dict[str, Any]
    config: ModelConfig
    layers: list[Layer]
    held_out: list[Clip]
    """Evidence and truth of the paths that training never saw."""
    held_samples: list[Stretch] = field(default_factory=list)
    """Their samples, if they were recorded."""

    @property
    def name(self) -> str:
        return self.config.name

    def forward(self, features: Array) -> Array:
        """The float network's outputs for one stream of features, (n, features), from rest."""
        return FloatNetwork(self.layers).run(features, np.zeros(len(features), bool))

    def method(self, rig: Rig) -> NetworkMethod:
        """The float model, for `Locator(rig, method)`."""
        return NetworkMethod(rig, self.config, FloatNetwork(self.layers))

    def check_rig(self, rig: Rig) -> None:
        for key, value in rig_traits(rig).items():
            # What an older release did not record was zero in its rigs.
            now = np.array(value)
            then = np.array(self.description["rig"].get(key, np.zeros_like(now)))
            same = then.shape == now.shape and (
                np.allclose(then, now, rtol=1e-6, atol=1e-12 if key != "axes" else 1e-6)
                if now.dtype.kind == "f"
                else (then == now).all()
            )
            if not same:
                raise NeuromastError(
                    f"{self.folder}: was trained for another rig, which differs from {rig.origin} "
                    f"in its {key}; train it again for this rig"
                )


def rig_traits(rig: Rig) -> dict[str, Any]:
    """What a network's inputs and outputs depend on."""
    return {
        "source kind": rig.source.kind,
        "channel names": rig.channel_names,
        "sample rate": rig.sample_rate,
        "samples per fix": rig.window_samples,
        "region": rig.bounds.tolist(),
        "positions": rig.positions.tolist(),
        "axes": rig.axes.tolist(),
        "gains": rig.gains.tolist(),
        "offsets": rig.offsets.tolist(),
        "enabled channels": rig.enabled.tolist(),
        "reference ports": [
            np.subtract(c.reference or c.position, c.position).tolist() for c in rig.channels
        ],
        "lags": rig.lags.tolist(),
        "delays": rig.delays.tolist(),
        "surroundings": repr(rig.surroundings) if rig.surroundings else "",
        "density": rig.density if rig.pressure.any() else 0.0,
    }


def claim_folder(folder: Path) -> None:
    """Make sure that training here overwrites nothing but an earlier, unchanged model."""
    check_folder(folder, FILES)
    if not (folder / DESCRIPTION).exists():
        for file in (folder / name for name in FILES if (folder / name).exists()):
            refuse_to_replace(file, "exists already, and is not part of a trained model")


@contextmanager
def replacing_model(folder: Path) -> Iterator[Path]:
    """An empty folder for a model and its report. An earlier model stays until both are whole."""
    with replacing_folder(folder, FILES) as draft:
        yield draft
    _checkpoint_file(folder).unlink(missing_ok=True)


def save_model(folder: Path, description: dict[str, Any], **files: Mapping[str, Any]) -> None:
    """Write the description, and each set of arrays as NAME.npz, into a `replacing_model` draft."""
    for name, arrays in files.items():
        np.savez(folder / f"{name}.npz", **arrays)
    whole = {"format": FORMAT, "format_version": FORMAT_VERSION, **description}
    write_text(folder / DESCRIPTION, json.dumps(whole, indent=1))


def save_trained(rig: Rig, trained: Trained, folder: Path) -> None:
    weights: dict[str, Array] = {}
    for number, layer in enumerate(trained.layers):
        weights |= {f"kernel{number}": layer.kernel, f"bias{number}": layer.bias}
    files = {"weights": weights, "held_out": _clip_arrays(trained.held_out)}
    if trained.held_samples:
        files["held_samples"] = stretch_arrays(rig, trained.held_samples, MODEL_VALUES)
    parts = {"layers": [layer.kind for layer in trained.layers], "config": trained.config.as_json()}
    save_model(folder, trained.description | parts, **files)


def load_trained(folder: Path | str) -> Trained:
    """Open a model that can run onboard. Any other is refused, with the reason."""
    folder = Path(folder)
    file = folder / DESCRIPTION
    if not file.is_file():
        raise NeuromastError(f"{file}: missing, so this is no model; `neuromast train` makes one")
    try:
        description = json.loads(file.read_bytes())
        _check_usable(file, description)
        stored = description["card" if description["format_version"] < 3 else "config"]
        config, kinds = ModelConfig.from_json(stored), description["layers"]
        with np.load(file := folder / WEIGHTS) as stored:
            layers = [
                Layer(kind, stored[f"kernel{k}"], stored[f"bias{k}"])
                for k, kind in enumerate(kinds)
            ]
        with np.load(file := folder / HELD_OUT) as stored:
            edges, whole = stored["edges"], Clip(**{k: stored[k] for k in stored if k != "edges"})
        held_out = [whole[start:end] for start, end in pairwise(edges)]
        samples = read_stretches(file := folder / HELD_SAMPLES)
        trained, file = Trained(folder, description, config, layers, held_out, samples), folder
        if not np.isfinite(trained.forward(np.zeros((1, config.feature_count)))).all():
            raise ValueError
    except NeuromastError:
        raise
    except _DAMAGE:
        raise NeuromastError(f"{file}: damaged; copy the model again, or train it anew") from None
    return trained


def _check_usable(file: Path, description: dict[str, Any]) -> None:
    refuse_newer(file, description["format_version"], FORMAT_VERSION)
    if description.get("unfinished"):
        raise NeuromastError(f"{file}: training has not finished; run `neuromast train` again")
    if not description["causal"]:
        raise NeuromastError(
            f"{file}: its preprocessing is not causal, so it cannot run on a vehicle: "
            f"{description['looks_ahead']}; train without --recipe paper"
        )


class Checkpoint:
    """The state of an unfinished training. It serves only a training with the same `key`."""

    def __init__(self, folder: Path, key: str) -> None:
        self._file, self._key = _checkpoint_file(folder), key

    def save(self, arrays: Mapping[str, Array]) -> None:
        stored: dict[str, Any] = {"key": np.array(self._key), **arrays}
        with atomic(self._file) as draft:
            np.savez(draft, **stored)

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Fill the arrays in place, or leave them be if there is nothing to resume."""
        try:
            with np.load(self._file) as stored:
                found = (
                    {name: stored[name] for name in arrays} if stored["key"] == self._key else {}
                )
        except _DAMAGE:
            return
        for name, value in found.items():
            arrays[name][...] = value


def _clip_arrays(clips: Sequence[Clip]) -> dict[str, Array]:
    arrays = {name: a for name, a in vars(Clip.join(clips)).items() if a is not None}
    return arrays | {"edges": np.cumsum([0, *map(len, clips)])}


def _checkpoint_file(folder: Path) -> Path:
    """Hidden beside the folder, which holds a whole model or nothing."""
    place = folder.resolve()
    return place.with_name(f".{place.name}.checkpoint.npz")
