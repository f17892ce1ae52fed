"""An LSTM layer over time in TensorFlow, with its gradient written out.

The automatic one keeps every intermediate and sums the kernel's gradient step by step, which takes
twice as long.
"""

from typing import Any

from neuromast_train.networks.backend import tf
from neuromast_train.networks.layers import Layer, gates_of, lstm_cell, split_lstm


def recur(layer: Layer, inputs: Any, restart: Any, state: Any) -> tuple[Any, Any]:
    """Outputs for inputs (steps × batch_size, width), and the last state, (2, batch_size, units).

    No gradient reaches `state`.
    """
    carried = 1 - tf.cast(restart, tf.float32)[..., None]

    @tf.custom_gradient
    def scan(driven: Any, recurrent: Any) -> Any:
        def step(before: tuple[Any, ...], now: tuple[Any, Any]) -> tuple[Any, ...]:
            (output, cell, _), (gates, carry) = before, now
            squashed = tf.tanh(gates + (output * carry) @ recurrent)
            return *lstm_cell(squashed, cell * carry, tf), squashed

        history = tf.scan(step, (driven, carried), (state[0], state[1], driven[0]))
        return (history[0], history[1][-1]), lambda *upstream: _backwards(
            recurrent, carried, state, history, *upstream
        )

    driven, recurrent = split_lstm(layer, inputs)
    outputs, cell = scan(tf.reshape(driven, (*restart.shape, -1)), recurrent)
    return tf.reshape(outputs, (-1, layer.units)), tf.stack([outputs[-1], cell])


def _backwards(
    recurrent: Any, carried: Any, state: Any, history: Any, by_outputs: Any, by_last_cell: Any
) -> tuple[Any, Any]:
    """The gradients by the gates' inputs and by the recurrent kernel."""
    outputs, cells, squashed = history
    outputs_before, cells_before = (
        carried * tf.concat([state[k][None], values[:-1]], 0)
        for k, values in enumerate((outputs, cells))
    )
    write, keep, candidate, read = gates_of(squashed)
    shown, transposed = tf.tanh(cells), tf.transpose(recurrent)
    slopes = (1 - squashed**2) * tf.concat([candidate / 2, cells_before / 2, write, shown / 2], -1)

    def step(after: tuple[Any, ...], now: tuple[Any, ...]) -> tuple[Any, ...]:
        by_output, through_cell, slope, kept, carry = now
        by_output += after[0]
        by_cell = after[1] + by_output * through_cell
        by_gates = slope * tf.concat([by_cell, by_cell, by_cell, by_output], -1)
        return by_gates @ transposed * carry, by_cell * kept, by_gates

    terms = by_outputs, read * (1 - shown**2), slopes, keep * carried, carried
    last = tf.zeros_like(by_last_cell), by_last_cell, slopes[0]
    by_gates = tf.scan(step, terms, last, reverse=True)[2]
    return by_gates, tf.einsum("slu,slg->ug", outputs_before, by_gates)
