"""Rigs and C libraries for the firmware's tests."""

import json
from functools import cache

import numpy as np

from neuromast.methods.fit.tuning import tuned_table
from neuromast.networks.config import ModelConfig
from neuromast.rig import parse_rig
from neuromast_export.firmware.golden import tolerance
from neuromast_export.firmware.library import write_library
from neuromast_export.models.tflite import tflite_model
from neuromast_train.networks import Trained
from neuromast_train.networks.data.clips import Clip
from neuromast_train.networks.learning.layers import random_layers
from neuromast_train.scoring import position_error

SOURCE = 'kind = "vibrating"\nwindow = 0.5\nfrequency = 45.0\n'
KNOWN = SOURCE + "radius = 0.02\namplitude = 0.001\nphase = 0.4\n"
PLANE = "x = [-0.2, 0.2]\ny = [0.04, 0.2]"


@cache
def line_rig(top="", source=KNOWN, sensor="", region=PLANE, tables="", rate=256, fixes=2):
    """Six two-axis sensors, slow enough for an emulated UART."""
    sensors = "".join(
        f'[[sensor]]\nname = "s{k}"\nposition = [{x:.2f}, 0.0]\naxes = "xy"\n{sensor}\n'
        for k, x in enumerate(np.linspace(-0.15, 0.15, 6))
    )
    head = f"sample_rate = {rate}\nfix_rate = {fixes}\n{top}\n"
    return parse_rig(f"{head}[region]\n{region}\n[source]\n{source}\n{sensors}{tables}\n", "line")


def prepare(rig, folder):
    """A bundle as far as it is when the firmware is written."""
    folder.mkdir(exist_ok=True)
    if rig.source.vibrating or not rig.pressure.any():
        tuned_table(rig).save(folder / "search_table.npz")
    return folder


def write_c(rig, folder, models=()):
    prepare(rig, folder)
    for model in models:
        (folder / "models").mkdir(exist_ok=True)
        content, _ = tflite_model(model.config, model.layers, [8.0] * len(model.layers))
        (folder / "models" / f"{model.name}.tflite").write_bytes(content)
        (folder / "models" / f"{model.name}.json").write_text(json.dumps(model.config.as_json()))
    write_library(rig, folder, {model.name: model for model in models})
    return folder / "c"


def random_network(rig, name, plan, scale):
    """Random weights, with limits that about half of all inputs pass."""
    rng, channels = np.random.default_rng(0), np.flatnonzero(rig.enabled)
    count, vibrating = len(channels), rig.source.vibrating
    config = ModelConfig(
        name=name,
        vibrating=vibrating,
        channels=channels,
        most_missing=2,
        baseline=rng.normal(0, 0.1 * scale, count),
        scale=scale * rng.uniform(0.5, 2, count),
        rates=np.array([] if vibrating else [1.0, 0.3]),
        noise=np.full(count, 0.5),
        centre=rig.bounds.mean(axis=0),
        half_length=0.3,
        sigma=0.02,
        least_score=-0.1,
    )
    layers = random_layers(config.feature_count, [*plan, ("linear", config.output_count)], rng)
    held_out = [Clip.of_nothing(rng.normal(0, scale, (40, len(rig.channels))))]
    return Trained(None, {}, config, layers, held_out)


def agreeing(ours, theirs, network=False):
    """The share of fixes that are alike, among those that either side calls valid."""
    np.testing.assert_allclose(theirs.time, ours.time * (theirs.time.any()), atol=1e-9)
    close = position_error(theirs.position, ours.position) <= tolerance(ours, network)
    either = ours.valid | theirs.valid
    assert either.any()
    return (close & (ours.code == theirs.code))[either].mean()
