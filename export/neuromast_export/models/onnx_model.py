"""One step of a network as float ONNX, with the same inputs and outputs as the TFLite file."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast_train.networks.learning.layers import Layer

OPSET, IR_VERSION = 17, 8
GATE_ORDER = [0, 3, 1, 2]
"""ONNX has input, output, forget, cell where Keras has input, forget, cell, output."""


def onnx_model(config: ModelConfig, layers: Sequence[Layer]) -> bytes:
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def constant(values: Array) -> str:
        name = f"weights{len(constants)}"
        constants.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def apply(operator: str, *inputs: str, name: str = "") -> str:
        nodes.append(helper.make_node(operator, inputs, [name or f"step{len(nodes)}"]))
        return nodes[-1].output[0]

    values, widths = "features", {"features": config.feature_count}
    for layer in layers:
        if layer.kind == "lstm":
            constants.append(numpy_helper.from_array(np.array([0]), "first_axis"))
            units = layer.units
            columns = np.arange(4 * units).reshape(4, -1)[GATE_ORDER].ravel()
            kernel, bias = layer.kernel.T[None, columns], layer.bias[columns]
            weights = kernel[..., :-units], kernel[..., -units:], np.r_[bias, 0 * bias][None]
            first, *state = (
                apply("Unsqueeze", x, "first_axis") for x in (values, "hidden", "cell")
            )
            inputs = [first, *map(constant, weights), "", *state]
            nodes.append(helper.make_node("LSTM", inputs, ["", "h", "c"], hidden_size=units))
            values = apply("Squeeze", "h", "first_axis", name="next_hidden")
            apply("Squeeze", "c", "first_axis", name="next_cell")
            widths |= {"hidden": units, "cell": units}
        else:
            values = apply("Gemm", values, constant(layer.kernel), constant(layer.bias))
            if layer.kind != "linear":
                values = apply(layer.kind.capitalize(), values)
    nodes[-1].output[0] = "outputs"
    results = {"outputs": config.output_count}
    results |= {f"next_{name}": width for name, width in widths.items() if name != "features"}
    takes, gives = (
        [
            helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, ["batch", w])
            for k, w in end.items()
        ]
        for end in (widths, results)
    )
    model = helper.make_model(
        helper.make_graph(nodes, config.name, takes, gives, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="neuromast",
    )
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


class OnnxNetwork:
    """Steps an exported file in onnxruntime."""

    def __init__(self, file: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self._names = [tensor.name for tensor in self._session.get_inputs()]
        self._zeros = [
            np.zeros((1, t.shape[1]), np.float32) for t in self._session.get_inputs()[1:]
        ]
        self._state = self._zeros

    def fresh(self) -> "OnnxNetwork":
        other = copy.copy(self)
        other._state = self._zeros
        return other

    def run(self, features: Array, restart: Array) -> Array:
        rows = []
        for row, anew in zip(features.astype(np.float32)[:, None], restart, strict=True):
            feeds = zip(self._names, [row, *(self._zeros if anew else self._state)], strict=True)
            outputs, *self._state = self._session.run(None, dict(feeds))
            rows.append(outputs)
        return np.concatenate(rows).astype(float)
