"""One step of a network as a fully integer TFLite file: int16 activations and int8 weights.

The graph is written through LiteRT's schema rather than by TensorFlow's converter, which reorders
the tensors and gives a state different scales on its way in and out.

With int16 activations, CMSIS-NN takes only one scale for a whole kernel. Each column still keeps
the scale that it was trained with: in a hidden layer a multiplication restores it, and each output
has a product of its own.
"""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from neuromast.arrays import Array
from neuromast.networks.config import ModelConfig
from neuromast.networks.features import FEATURE_LIMIT
from neuromast_export.models.cmsis import MAX_CONCATENATED
from neuromast_train.networks.learning.layers import Layer, integer_kernel

UNIT_SCALE = 2.0**-15
"""Of a sigmoid or a tanh, as TFLite requires."""
GATE_SCALE = 2.0**-12
"""Of their inputs. Beyond ±8 both are flat."""
HEADROOM = 2.0
LEAST_COLUMN_RATIO = 1 / 16
"""Of a hidden column's scale to the largest. The product before it loses this much resolution."""
BUFFER_ALIGNMENT = 16
# The oldest versions that take int16, all of them known to tflite-runtime 2.14.
VERSIONS = {"FULLY_CONNECTED": 7, "CONCATENATION": 3, "LOGISTIC": 3, "TANH": 3, "MUL": 4, "ADD": 3}


class _AlignedBuffer(schema.BufferT):
    """The kernels read 64-bit biases in place, and the schema's own class aligns to 32 bits."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(BUFFER_ALIGNMENT, len(self.data))
        return super().Pack(builder)


class _Graph:
    """Tensors are known by their index."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]
        self.steps: list[Any] = []
        self.operators: list[str] = []

    def _tensor(self, shape: Sequence[int], kind: str, scale: float, buffer: int = 0) -> int:
        quantisation = schema.QuantizationParametersT(scale=[np.float32(scale)], zeroPoint=[0])
        code, name = getattr(schema.TensorType, kind.upper()), f"t{len(self.tensors)}"
        self.tensors.append(schema.TensorT(list(shape), code, buffer, name, quantisation))
        return len(self.tensors) - 1

    def activation(self, width: int, scale: float) -> int:
        return self._tensor((1, width), "int16", scale)

    def constant(self, values: Array, scale: float) -> int:
        self.buffers.append(_AlignedBuffer(np.frombuffer(values.tobytes(), np.uint8)))
        return self._tensor(values.shape, values.dtype.name, scale, len(self.buffers) - 1)

    def scale(self, tensor: int) -> float:
        return float(self.tensors[tensor].quantization.scale[0])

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

    def product(
        self, source: int, steps: Array, step: float, bias: Array, scale: float, relu: bool = False
    ) -> int:
        """`source @ (steps * step) + bias`, for a kernel of int8 steps."""
        bias_scale = step * self.scale(source)
        counts = np.rint(bias.astype(float) / bias_scale).astype("<i8")
        constants = [self.constant(steps.T, step), self.constant(counts, bias_scale)]
        options = schema.FullyConnectedOptionsT(schema.ActivationFunctionType.RELU if relu else 0)
        return self.apply("FULLY_CONNECTED", [source, *constants], scale, options, len(bias))

    def dense(self, source: int, kernel: Array, bias: Array, scale: float, relu: bool) -> int:
        """A hidden layer: a product in which all columns have the largest scale, then their own."""
        steps, scales = integer_kernel(kernel)
        step = float(scales.max())
        ratios = np.maximum(scales / step, LEAST_COLUMN_RATIO)
        steps = np.rint(steps * (scales / step / ratios)).astype(np.int8)
        stretched = self.product(source, steps, step, bias / ratios, scale / ratios.min(), relu)
        factors = self.constant(np.rint(ratios[None] * 32767).astype("<i2"), 1 / 32767)
        return self.apply("MUL", [stretched, factors], scale, schema.MulOptionsT())

    def readout(self, source: int, kernel: Array, bias: Array, scale: float) -> int:
        """The outputs, which are few, differ widely in size and need all 16 bits."""
        steps, scales = integer_kernel(kernel)
        columns = [
            self.product(source, steps[:, [k]], float(step), bias[[k]], scale)
            for k, step in enumerate(scales)
        ]
        return self.join(columns)

    def join(self, parts: list[int]) -> int:
        """Tensors of one scale, side by side."""
        if len(parts) > MAX_CONCATENATED:
            return self.join([self.join(parts[:MAX_CONCATENATED]), *parts[MAX_CONCATENATED:]])
        options, width = schema.ConcatenationOptionsT(axis=1), sum(map(self.width, parts))
        return self.apply("CONCATENATION", parts, self.scale(parts[0]), options, width)

    def squashed(self, operator: str, source: int, kernel: Array, bias: Array) -> int:
        return self.apply(
            operator, [self.dense(source, kernel, bias, GATE_SCALE, False)], UNIT_SCALE
        )

    def lstm(self, layer: Layer, source: int, output: int, cell: int) -> tuple[int, int]:
        """The next output and cell. `source` comes from a tanh, so it shares the output's scale."""
        scale, both = self.scale(cell), self.join([source, output])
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
    config: ModelConfig, layers: Sequence[Layer], peaks: Sequence[float]
) -> tuple[bytes, list[str]]:
    """The file's content and its operators. `peaks` are FloatNetwork's, from real inputs."""
    graph = _Graph()
    values = graph.activation(config.feature_count, FEATURE_LIMIT / 32767)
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
        elif layer is layers[-1]:
            values = graph.readout(values, layer.kernel, layer.bias, scale)
        else:
            values = graph.dense(values, layer.kernel, layer.bias, scale, layer.kind == "relu")
    return graph.pack(inputs, {"outputs": values, **state}), sorted(graph.operators)
