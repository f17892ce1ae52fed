"""Check a TFLite file against the conditions of TFLite Micro's CMSIS-NN kernels.

Cortex-M builds use those kernels. The host's reference kernels accept more, so running the file
here does not show whether it runs there. The conditions are those of kernels/cmsis_nn/ in TFLite
Micro, for int16 activations.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

MAX_CONCATENATED = 10
MAX_MULTIPLIER = 2.0**7
"""Of the rescaling after a product, with a 64-bit sum."""
_OPERATORS = {
    getattr(schema.BuiltinOperator, name): name
    for name in ("FULLY_CONNECTED", "MUL", "ADD", "CONCATENATION", "LOGISTIC", "TANH")
}


def rejection_reasons(content: bytes) -> list[str]:
    """Each reason why those kernels would refuse this file or misread it, once."""
    model = schema.ModelT.InitFromPackedBuf(content)
    graph, found = model.subgraphs[0], []
    for step in graph.operators:
        name = _OPERATORS.get(model.operatorCodes[step.opcodeIndex].builtinCode)
        inputs = [graph.tensors[index] for index in step.inputs]
        output = graph.tensors[step.outputs[0]]
        if name is None:
            found.append("it has an operator that has not been checked for them")
            continue
        activations = [output, *(inputs[:1] if name == "FULLY_CONNECTED" else inputs)]
        if any(tensor.type != schema.TensorType.INT16 for tensor in activations):
            found.append(f"{name} has activations that are not int16")
        elif any(np.any(tensor.quantization.zeroPoint) for tensor in (output, *inputs)):
            found.append(f"{name} has a zero point other than 0")
        elif name == "FULLY_CONNECTED":
            found += _product_rejections(model, inputs, output)
        elif name == "CONCATENATION" and len(inputs) > MAX_CONCATENATED:
            found.append(f"{name} has more than {MAX_CONCATENATED} inputs")
    return list(dict.fromkeys(found))


def _product_rejections(model: Any, inputs: list[Any], output: Any) -> Iterator[str]:
    source, kernel, bias = inputs
    per_tensor = kernel.type == schema.TensorType.INT8 and len(kernel.quantization.scale) == 1
    if not per_tensor:
        yield "FULLY_CONNECTED needs int8 weights with one scale, not one per channel"
    if bias.type != schema.TensorType.INT64:
        yield "FULLY_CONNECTED needs 64-bit biases"
    elif per_tensor:
        scales = [float(tensor.quantization.scale[0]) for tensor in (source, kernel, output)]
        multiplier = scales[0] * scales[1] / scales[2]
        weights = model.buffers[kernel.buffer].data.view(np.int8).reshape(kernel.shape)
        biases = np.frombuffer(model.buffers[bias.buffer].data.tobytes(), "<i8")
        largest_sum = (np.abs(weights, dtype=float).sum(axis=1) * 2**15 + np.abs(biases)).max()
        # The kernel narrows the rescaled sum to 32 bits, one of them for rounding, and then clips.
        if multiplier >= MAX_MULTIPLIER or largest_sum * multiplier >= 2**30:
            yield "FULLY_CONNECTED could overflow while it rescales"
