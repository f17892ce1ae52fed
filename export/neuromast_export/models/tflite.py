"""One step of a network as a fully integer TFLite file: int16 activations and int8 weights.

The graph is written through LiteRT's schema rather than by TensorFlow's converter, which reorders
the tensors and gives a state different scales on its way in and out.
"""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from neuromast.arrays import Array
from neuromast.networks.card import Card
from neuromast_train.networks.layers import Layer, integer_kernel

UNIT_SCALE = 2.0**-15
"""Of a sigmoid or a tanh, as TFLite requires."""
GATE_SCALE = 2.0**-12
"""Of their inputs. Beyond ±8 both are flat."""
HEADROOM = 2.0
INT32_LIMIT = 2**31 - 1
# The oldest versions that take int16, all of them known to tflite-runtime 2.14.
VERSIONS = {"FULLY_CONNECTED": 7, "CONCATENATION": 3, "LOGISTIC": 3, "TANH": 3, "MUL": 4, "ADD": 3}


class _Graph:
    """Tensors are known by their index."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]
        self.steps: list[Any] = []
        self.operators: list[str] = []

    def _tensor(self, shape: Sequence[int], kind: str, scales: Array, **more: Any) -> int:
        zeros = np.zeros(len(scales), np.int64)
        quantisation = schema.QuantizationParametersT(scale=scales.astype("f4"), zeroPoint=zeros)
        code = getattr(schema.TensorType, kind.upper())
        self.tensors.append(schema.TensorT(list(shape), code, quantization=quantisation, **more))
        return len(self.tensors) - 1

    def activation(self, width: int, scale: float) -> int:
        name = f"t{len(self.tensors)}"
        return self._tensor((1, width), "int16", np.array([scale]), name=name)

    def constant(self, values: Array, scales: Array) -> int:
        self.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        place = {"buffer": len(self.buffers) - 1, "name": f"t{len(self.tensors)}"}
        return self._tensor(values.shape, values.dtype.name, scales, **place)

    def width(self, tensor: int) -> int:
        return self.tensors[tensor].shape[1]

    def apply(
        self, operator: str, inputs: list[int], scale: float, options: Any = None, width: int = 0
    ) -> int:
        if operator not in self.operators:
            self.operators.append(operator)
        output = self.activation(width or self.width(inputs[0]), scale)
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        number = self.operators.index(operator)
        self.steps.append(schema.OperatorT(number, inputs, [output], kind, options))
        return output

    def dense(self, source: int, kernel: Array, bias: Array, scale: float, relu: bool) -> int:
        steps, scales = integer_kernel(kernel)
        bias_scales = scales * self.tensors[source].quantization.scale[0]
        counts = np.clip(np.rint(bias.astype(float) / bias_scales), -INT32_LIMIT, INT32_LIMIT)
        constants = [
            self.constant(steps.T, scales),
            self.constant(counts.astype("<i4"), bias_scales),
        ]
        options = schema.FullyConnectedOptionsT(schema.ActivationFunctionType.RELU if relu else 0)
        return self.apply("FULLY_CONNECTED", [source, *constants], scale, options, len(bias))

    def squashed(self, operator: str, source: int, kernel: Array, bias: Array) -> int:
        return self.apply(
            operator, [self.dense(source, kernel, bias, GATE_SCALE, False)], UNIT_SCALE
        )

    def lstm(self, layer: Layer, source: int, output: int, cell: int) -> tuple[int, int]:
        """The next output and cell. `source` comes from a tanh, so it shares the output's scale."""
        scale, width = self.tensors[cell].quantization.scale[0], len(layer.kernel)
        joining = schema.ConcatenationOptionsT(axis=1)
        both = self.apply("CONCATENATION", [source, output], UNIT_SCALE, joining, width)
        operators = ("LOGISTIC", "LOGISTIC", "TANH", "LOGISTIC")
        blocks = zip(operators, np.hsplit(layer.kernel, 4), np.split(layer.bias, 4), strict=True)
        write, keep, candidate, read = (
            self.squashed(name, both, *parts) for name, *parts in blocks
        )
        pairs = ([keep, cell], [write, candidate])
        terms = [self.apply("MUL", pair, scale, schema.MulOptionsT()) for pair in pairs]
        cell = self.apply("ADD", terms, scale, schema.AddOptionsT(potScaleInt16=False))
        shown = self.apply("TANH", [cell], UNIT_SCALE)
        return self.apply("MUL", [read, shown], UNIT_SCALE, schema.MulOptionsT()), cell

    def pack(self, inputs: dict[str, int], outputs: dict[str, int]) -> bytes:
        for name, tensor in (inputs | outputs).items():
            self.tensors[tensor].name = name
        codes = []
        for name in self.operators:
            code = getattr(schema.BuiltinOperator, name)
            codes.append(schema.OperatorCodeT(code, None, VERSIONS[name], code))
        ends = inputs, outputs
        graph = schema.SubGraphT(
            self.tensors, *(list(e.values()) for e in ends), self.steps, "step"
        )
        maps = ([schema.TensorMapT(*pair) for pair in end.items()] for end in ends)
        model = schema.ModelT(3, codes, [graph], "neuromast", self.buffers)
        model.signatureDefs = [schema.SignatureDefT(*maps, "serving_default", 0)]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def tflite_model(
    card: Card, layers: Sequence[Layer], peaks: Sequence[float]
) -> tuple[bytes, list[str]]:
    """The file's content and its operators. `peaks` are FloatNetwork's, from real inputs."""
    graph = _Graph()
    values = graph.activation(card.feature_count, card.feature_limit / 32767)
    inputs, state = {"features": values}, {}
    for layer, peak in zip(layers, peaks, strict=True):
        scale = HEADROOM * max(peak, 1.0) / 32767
        if layer.kind == "lstm":
            inputs["hidden"] = graph.activation(layer.units, UNIT_SCALE)
            inputs["cell"] = graph.activation(layer.units, 2 ** np.ceil(np.log2(scale)))
            values, cell = graph.lstm(layer, values, inputs["hidden"], inputs["cell"])
            state = {"next_hidden": values, "next_cell": cell}
        elif layer.kind == "tanh":
            values = graph.squashed("TANH", values, layer.kernel, layer.bias)
        else:
            values = graph.dense(values, layer.kernel, layer.bias, scale, layer.kind == "relu")
    return graph.pack(inputs, {"outputs": values, **state}), sorted(graph.operators)
