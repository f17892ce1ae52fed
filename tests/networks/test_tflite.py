"""The TFLite file itself: its arithmetic, and what CMSIS-NN asks of it."""

from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from neuromast import NeuromastError
from neuromast.networks import interpreter
from neuromast_export.models.cmsis import rejection_reasons
from neuromast_export.models.tflite import tflite_model
from neuromast_train.networks.learning.layers import FloatNetwork, random_layers, rounded_layers
from support import ROOT

FIRST_FORMAT = ROOT / "tests" / "bundle" / "format1" / "bundle" / "models" / "lstm.tflite"


@pytest.mark.parametrize("hidden", [[("relu", 40)], [("tanh", 24), ("lstm", 16), ("relu", 20)]])
def test_columns_of_very_different_sizes_keep_their_precision(hidden):
    rng = np.random.default_rng(1)
    layers = [
        layer._replace(
            kernel=layer.kernel * 10 ** rng.uniform(-1.1, 0.3, len(layer.bias)).astype("f4"),
            bias=layer.bias + rng.normal(0, 0.1, len(layer.bias)).astype("f4"),
        )
        for layer in random_layers(12, [*hidden, ("linear", 23)], rng)
    ]
    features, restart = rng.normal(size=(50, 12)), np.zeros(50, bool)
    exact = FloatNetwork(rounded_layers(layers))
    expected = exact.run(features, restart)
    config = SimpleNamespace(feature_count=12, feature_limit=8.0)
    content, _ = tflite_model(config, layers, exact.peaks)
    found = interpreter.LiteNetwork(Interpreter(model_content=content)).run(features, restart)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert rejection_reasons(content) == []


def test_the_check_names_what_cmsis_nn_would_refuse():
    found = " ".join(rejection_reasons(FIRST_FORMAT.read_bytes()))
    assert "one per channel" in found and "64-bit biases" in found
    (layer,) = random_layers(12, [("linear", 2)], np.random.default_rng(0))
    config = SimpleNamespace(feature_count=12, feature_limit=8.0)
    content, _ = tflite_model(config, [layer._replace(kernel=layer.kernel * 1e6)], [1.0])
    assert "overflow" in rejection_reasons(content)[0]


def test_the_old_interpreter_beside_numpy_2_gets_one_line(monkeypatch):
    monkeypatch.setattr(interpreter, "PACKAGE", "tflite_runtime")
    monkeypatch.setattr(interpreter, "find_spec", bool)
    monkeypatch.setattr(np, "__version__", "2.1.0")
    with pytest.raises(NeuromastError, match=r"NumPy 2\.1\.0; run pip install 'numpy<2'"):
        interpreter.LiteNetwork.open(FIRST_FORMAT, None)
