"""A network's layers as a Keras model, and its automatic gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast_train.networks.learning.backend import keras, tf
from neuromast_train.networks.learning.layers import Layer, rounded

Loss = Callable[..., Any]
"""From the outputs, the last state and the batch's further arrays."""


class RestartingLstmCell(keras.layers.LSTMCell):
    """An LSTM cell with one more input, which is 1 to keep its state and 0 to clear it."""

    def build(self, input_shape: tuple[int, int]) -> None:
        super().build((input_shape[0], input_shape[1] - 1))

    def call(self, inputs: Any, states: Any, training: bool = False) -> Any:
        return super().call(inputs[:, :-1], [inputs[:, -1:] * state for state in states])


def keras_model(layers: Sequence[Layer]) -> Any:
    """It maps features (batch, steps, inputs), keep (batch, steps, 1) and a state to the outputs
    and the last state. A state is (batch, 2, cells): the LSTM's output and its cells."""
    first, cells = layers[0], state_size(layers)
    width = len(first.kernel) - (cells if first.kind == "lstm" else 0)
    inputs = [keras.Input(shape) for shape in ((None, width), (None, 1), (2, cells))]
    values, keep, state = inputs
    for layer in layers:
        if layer.kind == "lstm":
            cell = RestartingLstmCell(layer.units)
            values, *last = keras.layers.RNN(cell, return_sequences=True, return_state=True)(
                keras.ops.concatenate([values, keep], -1), initial_state=[state[:, 0], state[:, 1]]
            )
            state = keras.ops.stack(last, 1)
        else:
            values = keras.layers.Dense(layer.units, layer.kind)(values)
    # A model must use each of its inputs, and one with no LSTM has no other use for `keep`.
    model = keras.Model(inputs, [values, state, keep])
    model.set_weights(_weights(layers))
    return model


def state_size(layers: Sequence[Layer]) -> int:
    return sum(layer.units for layer in layers if layer.kind == "lstm")


def _weights(layers: Sequence[Layer]) -> list[Any]:
    """In Keras's order, which keeps an LSTM's recurrent kernel apart."""
    weights = []
    for layer in layers:
        if layer.kind == "lstm":
            weights += [layer.kernel[: -layer.units], layer.kernel[-layer.units :], layer.bias]
        else:
            weights += [layer.kernel, layer.bias]
    return weights


class Gradients:
    """The compiled gradient of a loss, by `matrices`: one a layer, with its bias as the last row.

    Its arrays have time as the first axis and the stream as the second, as a `Batch` has.
    """

    def __init__(self, layers: Sequence[Layer], loss: Loss) -> None:
        self._kinds = [layer.kind for layer in layers]
        self.matrices = [np.vstack([layer.kernel, layer.bias]) for layer in layers]
        model = keras_model(layers)
        seeds = [variable.value for variable in model.non_trainable_variables]

        def differentiate(matrices: list[Any], state: Any, *arrays: Any) -> tuple[Any, Any]:
            features, restart, *others = (keras.ops.swapaxes(array, 0, 1) for array in arrays)
            inputs = [features, 1 - tf.cast(restart, tf.float32)[..., None], state]
            with tf.GradientTape() as tape:
                tape.watch(matrices)
                weights = _weights(self.layers(matrices))
                (outputs, state, _), _ = model.stateless_call(weights, seeds, inputs)
                value = loss(outputs, state, *others)
            return tape.gradient(value, matrices), state

        self._compiled = tf.function(differentiate, jit_compile=True, autograph=False)

    def layers(self, matrices: Sequence[Any]) -> list[Layer]:
        return [Layer(kind, m[:-1], m[-1]) for kind, m in zip(self._kinds, matrices, strict=True)]

    def __call__(
        self, features: Array, restart: Array, *others: Array, state: Any = None, int8: bool = False
    ) -> tuple[list[Array], Any]:
        """The gradients and the last state. With `int8`, the network is as it will be exported."""
        matrices = self.matrices
        if int8:
            matrices = [np.vstack([rounded(matrix[:-1]), matrix[-1]]) for matrix in matrices]
        if state is None:
            state = np.zeros((features.shape[1], 2, state_size(self.layers(matrices))), np.float32)
        gradients, state = self._compiled(matrices, state, features, restart, *others)
        return [gradient.numpy() for gradient in gradients], state
