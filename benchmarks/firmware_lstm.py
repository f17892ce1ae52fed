"""One LSTM step in C against LiteRT, on the same network, in one run and on one thread.

Usage: python benchmarks/firmware_lstm.py [BUNDLE TRAINED_MODEL]; by default those of `make export`.

No side pays for Python. C steps in a loop of its own. LiteRT's `invoke` is timed with its inputs
already in place, less the time that the same call takes on a model of one trivial operator.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from neuromast.networks.config import ModelConfig
from neuromast_export.firmware.native import NativeLibrary
from neuromast_train.networks import Trained, load_trained
from neuromast_train.networks.learning.backend import keras, tf

STEPS = 5000
ROUNDS = 15


def float_model(trained: Trained) -> bytes:
    """One step in float32, through TensorFlow's converter."""
    units = next(layer.units for layer in trained.layers if layer.kind == "lstm")

    def step(values: Any, hidden: Any, cell: Any) -> tuple[Any, Any, Any]:
        for layer in trained.layers:
            if layer.kind != "lstm":
                values = keras.activations.get(layer.kind)(values @ layer.kernel + layer.bias)
                continue
            gates = tf.concat([values, hidden], 1) @ layer.kernel + layer.bias
            write, keep, candidate, read = tf.split(gates, 4, axis=1)
            cell = tf.sigmoid(keep) * cell + tf.sigmoid(write) * tf.tanh(candidate)
            values = hidden = tf.sigmoid(read) * tf.tanh(cell)
        return values, hidden, cell

    return convert(step, trained.config.feature_count, units, units)


def convert(function: Callable[..., Any], *widths: int) -> bytes:
    traced = tf.function(function, autograph=False).get_concrete_function(
        *(tf.TensorSpec((1, width)) for width in widths)
    )
    return tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module()).convert()


def invoker(content: bytes) -> Callable[[], None]:
    interpreter, rng = Interpreter(model_content=content, num_threads=1), np.random.default_rng(0)
    interpreter.allocate_tensors()
    for tensor in interpreter.get_input_details():
        values = rng.uniform(-0.5, 0.5, tensor["shape"]) / (tensor["quantization"][0] or 1)
        interpreter.set_tensor(tensor["index"], values.astype(tensor["dtype"]))

    def run() -> None:
        for _ in range(STEPS):
            interpreter.invoke()

    return run


def stepper(bundle: Path, trained: Trained) -> Callable[[], None]:
    config: ModelConfig = trained.config
    library = NativeLibrary(bundle / "c")
    state, outputs = library.new_link(), np.empty((STEPS, config.output_count), np.float32)
    features = (
        np.random.default_rng(0).uniform(-0.5, 0.5, (STEPS, config.feature_count)).astype("f4")
    )
    library.functions.host_init(state, b"lstm")

    def run() -> None:
        library.functions.host_steps(state, features.ctypes, STEPS, outputs.ctypes)

    run()
    apart = np.abs(outputs - trained.forward(features))[:, : config.dimensions] * config.half_length
    print(f"C against the float network, on random input: {np.median(apart) * 1e3:.2f} mm (median)")
    return run


def main(bundle: Path, model: Path) -> None:
    trained = load_trained(model)
    jobs = {
        "C": stepper(bundle, trained),
        "LiteRT, 16x8": invoker((bundle / "models" / "lstm.tflite").read_bytes()),
        "LiteRT, float": invoker(float_model(trained)),
        "call overhead": invoker(convert(tf.abs, 1)),
    }
    micros: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            micros[name].append((time.process_time() - start) / STEPS * 1e6)
    overhead, ours = np.array(micros.pop("call overhead")), np.array(micros.pop("C"))
    print(f"C: {np.median(ours):.2f} µs a step. LiteRT's call: {np.median(overhead):.2f} µs")
    for name, times in micros.items():
        net = times - overhead
        print(f"{name}: {np.median(net):.2f} µs without its call, {np.median(net / ours):.1f}× C's")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:] or ("build/tank", "build/trained/tank-lstm")))
