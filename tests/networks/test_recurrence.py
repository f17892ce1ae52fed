import numpy as np

from neuromast_train.networks.backend import keras, tf
from neuromast_train.networks.layers import Layer
from neuromast_train.networks.recurrence import recur


def test_the_written_out_gradient_is_that_of_keras_lstm_with_restarts():
    rng, (steps, batch_size, width, units) = np.random.default_rng(0), (9, 4, 3, 5)
    shapes = (
        (width + units, 4 * units),
        4 * units,
        (steps, batch_size, width),
        (2, batch_size, units),
    )
    kernel, bias, inputs, state = (tf.Variable(rng.normal(size=s).astype("f4")) for s in shapes)
    restart = rng.random((steps, batch_size)) < 0.2
    upstream = [rng.normal(size=s).astype("f4") for s in ((steps * batch_size, units), state.shape)]
    cell = keras.layers.LSTMCell(units)
    cell.build((batch_size, width))
    cell.set_weights([kernel[:width], kernel[width:], bias])

    def ours():
        return recur(
            Layer("lstm", kernel, bias), tf.reshape(inputs, (-1, width)), restart, state + 0
        )

    def theirs():
        outputs, now = [], tf.unstack(state)
        for step, carry in enumerate(1 - restart[..., None].astype("f4")):
            output, now = cell(inputs[step], [part * carry for part in now])
            outputs.append(output)
        return tf.concat(outputs, 0), tf.stack(now)

    def slopes(network, by):
        with tf.GradientTape() as tape:
            total = sum(
                tf.reduce_sum(a * gradient) for a, gradient in zip(network(), upstream, strict=True)
            )
        return np.concatenate([np.ravel(slope) for slope in tape.gradient(total, by)])

    expected = slopes(theirs, [*cell.trainable_weights, inputs])
    np.testing.assert_allclose(slopes(ours, [kernel, bias, inputs]), expected, atol=1e-4)
