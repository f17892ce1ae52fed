"""A trained network as C tables, and its TFLite file as an array for TFLite Micro."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.networks.outputs import valid_bounds
from neuromast.networks.residual import mean_rate
from neuromast.networks.zero import STILL_TIME
from neuromast.rig import Rig
from neuromast_export.firmware.source import BANNER, GeneratedC, braces, initialiser, real
from neuromast_train.networks import Trained
from neuromast_train.networks.learning.layers import Layer, integer_kernel

KINDS = {"linear": "NM_LINEAR", "relu": "NM_RELU", "tanh": "NM_TANH", "lstm": "NM_GATED"}
# The kernel takes inputs in whole vectors of this many.
STRIDE = 16
CONFIG_ARRAYS = (
    "baseline",
    "scale",
    "noise",
    "rates",
    "fluctuation_noise",
    "background",
    "background_kept",
    "currents",
    "centre",
)


def add_networks(
    source: GeneratedC, rig: Rig, methods: Sequence[str], models: Mapping[str, Trained]
) -> None:
    layers = [layer for model in models.values() for layer in model.layers]
    configs = [model.config for model in models.values()]
    source.define(
        True,
        most_units=max([1] + [layer.units for layer in layers if layer.kind == "lstm"]),
        most_memories=max(1, *(len(config.rates) for config in configs)),
        most_signals=max(config.signal_count for config in configs),
        most_patterns=max(1, *(len(config.background) for config in configs)),
        most_width=max(_padded(max(layer.kernel.shape), STRIDE) for layer in layers),
    )
    source.define(
        has_model_check=any(len(config.model_gains) for config in configs),
        layer_stride=STRIDE,
    )
    source.begin("nm_tables.c")
    pointers = [f"&nm_{name}_network" if name in models else "NULL" for name in methods]
    source.constant(f"const nm_network *const nm_networks[{len(methods)}]", braces(pointers))
    for name, model in models.items():
        source.begin(f"nm_{name}_weights.c")
        _add_network(source, rig, name, model)


def _add_network(source: GeneratedC, rig: Rig, name: str, model: Trained) -> None:
    config = model.config

    def array(part: str, values: Array, dtype: str = "float32") -> str:
        if not values.size:
            return "NULL"
        return source.array(f"{name}_{part}", values.ravel(), dtype, "static")

    def layer_entry(number: int, layer: Layer) -> str:
        steps, scales = integer_kernel(layer.kernel)
        inputs, outputs = steps.shape
        more = outputs % 2
        rows = np.pad(steps.T, ((0, more), (0, _padded(inputs, STRIDE) - inputs)))
        most_count = min(2**15 - 2, (2**31 - 1) // (1 + np.abs(rows, dtype=int).sum(1).max()) - 1)
        weights, pairs = f"nm_{name}_weights{number}", 256 * rows[1::2].astype(int) + rows[::2]
        declaration = f"NM_WORD_ALIGNED static const int16_t {weights}[{pairs.size}]"
        source.constant(declaration, initialiser(pairs.ravel()), declare=False)
        factors = np.pad(np.column_stack([scales, layer.bias]), ((0, more), (0, 0)))
        parts = weights, array(f"factors{number}", factors)
        sizes = map(str, (inputs, outputs, *rows.shape[::-1]))
        return braces([KINDS[layer.kind], *sizes, real(most_count), *parts])

    layers = [layer_entry(*numbered) for numbered in enumerate(model.layers)]
    source.constant("static const nm_layer layers[]", braces(layers), declare=False)
    lowest, highest = valid_bounds(rig, config)
    members: dict[str, Any] = {
        "channel_count": len(config.channels),
        "signal_count": config.signal_count,
        "most_missing": config.most_missing,
        "depth": len(config.rates),
        "layer_count": len(layers),
        "pattern_count": len(config.background),
        "current_count": len(config.currents),
        "basis_count": len(config.source_bases),
        "normalised": int(config.normalised),
        "bumps": braces(map(str, config.bumps.tolist() or [0])),
        "still_fixes": round(STILL_TIME * config.pace),
        "debounce_fixes": config.debounce_fixes,
        "residual_rate": real(mean_rate(config)),
        "layers": "layers",
        "channels": array("channels", config.channels, "uint16"),
        "source_bases": array("source_bases", config.source_bases, "int8"),
        "model_weights": array("model_weights", _model_weights(rig, config)),
        "lowest": array("lowest", lowest),
        "highest": array("highest", highest),
        **{key: array(key, getattr(config, key)) for key in CONFIG_ARRAYS},
        **{f.name: real(getattr(config, f.name)) for f in fields(config) if f.type is float},
    }
    entries = (f".{key} = {value}" for key, value in members.items())
    source.constant(f"const nm_network nm_{name}_network", braces(entries))


def _model_weights(rig: Rig, config: ModelConfig) -> Array:
    """From C's sensor model, which holds the rig's weights, to noise units, but for a factor."""
    if not len(config.model_gains):
        return config.model_gains
    weights = config.model_gains / (
        config.scale * config.noise * rig.channel_weights[config.channels]
    )
    row = np.zeros(_padded(len(rig.channels), 4))
    row[config.channels] = weights / np.abs(weights).max()
    return row


def _padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def write_micro_array(model_file: Path, figures: Mapping[str, Any], folder: Path) -> None:
    """NAME_model.c and .h: the file's bytes, its operators and the arena that it ran in."""
    name, content = model_file.stem, model_file.read_bytes()
    macro, operators = f"NM_{name.upper()}", figures["operators"]
    adds = "".join(f" \\\n    (resolver).Add{o.title().replace('_', '')}();" for o in operators)
    arena = "/* The arena was not measured: this host has no TFLite Micro. */"
    if figures.get("arena_bytes"):
        arena = f"#define {macro}_ARENA_BYTES {figures['arena_bytes']}"
    folder.mkdir(exist_ok=True)
    (folder / f"{name}_model.h").write_text(
        f"{BANNER}#ifndef {macro}_MODEL_H\n#define {macro}_MODEL_H\n\n"
        f"#define {macro}_MODEL_BYTES {len(content)}\n{arena}\n"
        f"#define {macro}_OPERATOR_COUNT {len(operators)}\n"
        f"#define {macro}_ADD_OPERATORS(resolver) do {{{adds} \\\n}} while (0)\n\n"
        '#ifdef __cplusplus\nextern "C"\n#else\nextern\n#endif\n'
        f"const unsigned char nm_{name}_model[{macro}_MODEL_BYTES];\n\n#endif\n"
    )
    rows = (content[k : k + 24] for k in range(0, len(content), 24))
    (folder / f"{name}_model.c").write_text(
        f'{BANNER}#include "{name}_model.h"\n\n__attribute__((aligned(16)))\n'
        f"const unsigned char nm_{name}_model[{macro}_MODEL_BYTES] = {{\n"
        + "".join(",".join(map(str, row)) + ",\n" for row in rows)
        + "};\n"
    )
