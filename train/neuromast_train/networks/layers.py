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


def dense(layer: Layer, inputs: Any, xp: Any = np) -> Any:
    """`xp` is NumPy or TensorFlow, so that training and scoring share one definition."""
    total = inputs @ layer.kernel + layer.bias
    if layer.kind == "linear":
        return total
    return xp.tanh(total) if layer.kind == "tanh" else xp.maximum(total, 0.0)


def split_lstm(layer: Layer, inputs: Any) -> tuple[Any, Any]:
    """What the inputs give the gates, and the kernel of the last output.

    A sigmoid is (1 + tanh(x / 2)) / 2. Both are scaled so that one tanh serves all four gates.
    """
    slopes = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), layer.units)
    kernel, width = layer.kernel * slopes, inputs.shape[-1]
    return inputs @ kernel[:width] + layer.bias * slopes, kernel[width:]


def gates_of(squashed: Any) -> tuple[Any, Any, Any, Any]:
    """The input gate, forget gate, candidate and output gate, from that tanh."""
    units = squashed.shape[-1] // 4
    write, keep, candidate, read = (squashed[..., k * units : (k + 1) * units] for k in range(4))
    return 0.5 + 0.5 * write, 0.5 + 0.5 * keep, candidate, 0.5 + 0.5 * read


def lstm_cell(squashed: Any, cell: Any, xp: Any = np) -> tuple[Any, Any]:
    """The next output and cell state."""
    write, keep, candidate, read = gates_of(squashed)
    cell = keep * cell + write * candidate
    return read * xp.tanh(cell), cell


class FloatNetwork:
    """The layers in NumPy float32, over one stream or several side by side."""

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
        gates, recurrent = split_lstm(layer, inputs)
        outputs, cells = np.zeros((2, *inputs.shape[:-1], layer.units), np.float32)
        output, cell = self._state or (outputs[0], cells[0])
        for step, keep in enumerate(~restart[..., None]):
            squashed = np.tanh(gates[step] + (output * keep) @ recurrent)
            outputs[step], cells[step] = output, cell = lstm_cell(squashed, cell * keep)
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
