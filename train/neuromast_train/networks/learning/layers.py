"""A network's layers, their float forward pass, and their int8 form."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from neuromast.arrays import Array

Kind = Literal["linear", "relu", "tanh", "lstm"]


class Layer(NamedTuple):
    """`kernel` is (inputs, outputs).

    An LSTM's has the rows of its input and then those of its last output, and four blocks of
    columns, in Keras's order: the input gate, the forget gate, the candidate and the output gate.
    """

    kind: Kind
    kernel: Any
    bias: Any

    @property
    def units(self) -> int:
        return self.bias.shape[0] // (4 if self.kind == "lstm" else 1)


def random_layers(
    inputs: int, plan: Sequence[tuple[Kind, int]], rng: np.random.Generator
) -> list[Layer]:
    layers = []
    for kind, units in plan:
        shape = (inputs + units, 4 * units) if kind == "lstm" else (inputs, units)
        gain = {"relu": 1.4, "linear": 0.1}.get(kind, 1.0)
        bias = np.zeros(shape[1], np.float32)
        if kind == "lstm":
            bias[units : 2 * units] = 1
        kernel = rng.normal(0, gain / np.sqrt(shape[0]), shape).astype(np.float32)
        layers.append(Layer(kind, kernel, bias))
        inputs = units
    return layers


def dense(layer: Layer, inputs: Array) -> Array:
    total = inputs @ layer.kernel + layer.bias
    if layer.kind == "linear":
        return total
    return np.tanh(total) if layer.kind == "tanh" else np.maximum(total, 0.0)


class FloatNetwork:
    """The layers in NumPy float32, over one stream or several side by side.

    Export and the ELM use it, and so need no TensorFlow.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self._state: tuple[Any, Any] | None = None
        self.peaks = [0.0] * len(layers)
        """The largest magnitude so far in each layer's output or, for an LSTM, in its cells."""

    def fresh(self) -> "FloatNetwork":
        return FloatNetwork(self.layers)

    def run(self, features: Array, restart: Array) -> Array:
        """Outputs for features (n, ..., inputs). The state is cleared where `restart` is set."""
        values = features.astype(np.float32)
        for number, layer in enumerate(self.layers):
            if layer.kind == "lstm":
                values, widest = self._recur(layer, values, restart)
            else:
                values = widest = dense(layer, values)
            self.peaks[number] = max(self.peaks[number], float(np.abs(widest).max()))
        return values.astype(np.float64)

    def _recur(self, layer: Layer, inputs: Array, restart: Array) -> tuple[Array, Array]:
        # A sigmoid is (1 + tanh(x / 2)) / 2, so one tanh serves all four gates.
        slopes = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), layer.units)
        kernel, recurrent = np.split(layer.kernel * slopes, [-layer.units])
        driven = inputs @ kernel + layer.bias * slopes
        outputs, cells = np.zeros((2, *inputs.shape[:-1], layer.units), np.float32)
        output, cell = self._state or (outputs[0], cells[0])
        for step, kept in enumerate(~restart[..., None]):
            gates = np.tanh(driven[step] + (output * kept) @ recurrent) * slopes + (1 - slopes)
            write, keep, candidate, read = np.split(gates, 4, axis=-1)
            cells[step] = cell = keep * cell * kept + write * candidate
            outputs[step] = output = read * np.tanh(cell)
        self._state = output, cell
        return outputs, cells


def integer_kernel(kernel: Array) -> tuple[Array, Array]:
    """A kernel as int8, and the float32 scale of each column."""
    largest = np.abs(kernel).max(axis=0)
    # A column of zeros would leave its bias with no scale.
    scales = (np.maximum(largest, 1e-3 * largest.max() + 1e-12) / 127).astype(np.float32)
    return np.rint(kernel / scales).astype(np.int8), scales


def rounded(kernel: Array) -> Array:
    """The float kernel that the int8 one stands for."""
    steps, scales = integer_kernel(kernel)
    return steps * scales


def rounded_layers(layers: Sequence[Layer]) -> list[Layer]:
    return [layer._replace(kernel=rounded(layer.kernel)) for layer in layers]
