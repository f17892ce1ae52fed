import numpy as np
import pytest

from neuromast_train.networks.learning.backend import tf
from neuromast_train.networks.learning.keras_model import Gradients, keras_model, state_size
from neuromast_train.networks.learning.layers import FloatNetwork, random_layers

STEPS, STREAMS, WIDTH = 9, 4, 3
RECURRENT = [("tanh", 6), ("lstm", 5), ("relu", 7), ("linear", 2)]


def case(plan):
    rng = np.random.default_rng(0)
    layers = [
        layer._replace(bias=rng.normal(0, 0.5, layer.bias.shape).astype("f4"))
        for layer in random_layers(WIDTH, plan, rng)
    ]
    features = rng.normal(size=(STEPS, STREAMS, WIDTH)).astype("f4")
    return layers, features, rng.random((STEPS, STREAMS)) < 0.2


@pytest.mark.parametrize("plan", [RECURRENT, [("relu", 6), ("linear", 2)]])
def test_the_exported_network_is_the_one_that_keras_trains(plan):
    layers, features, restart = case(plan)
    model, state = keras_model(layers), np.zeros((STREAMS, 2, state_size(layers)), "f4")
    outputs = []
    for part in (slice(0, 4), slice(4, STEPS)):
        keep = 1 - restart[part].T[..., None].astype("f4")
        output, state, _ = model([features[part].swapaxes(0, 1), keep, np.asarray(state)])
        outputs.append(np.swapaxes(output, 0, 1))
    expected = FloatNetwork(layers).run(features, restart)
    np.testing.assert_allclose(np.concatenate(outputs), expected, atol=1e-5)


def test_each_layers_gradient_is_the_slope_of_the_exported_network():
    layers, features, restart = case(RECURRENT)
    gradients = Gradients(layers, lambda outputs, state: tf.reduce_sum(outputs**2))
    for number, gradient in enumerate(gradients(features, restart)[0]):
        losses, length = [], np.linalg.norm(gradient)
        for step in (-1e-3, 1e-3):
            moved = list(gradients.matrices)
            moved[number] = moved[number] + step * gradient / length
            losses.append((FloatNetwork(gradients.layers(moved)).run(features, restart) ** 2).sum())
        assert np.diff(losses)[0] / 2e-3 == pytest.approx(length, rel=0.03)
