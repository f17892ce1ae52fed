"""Step a fully integer TFLite file, with LiteRT or its forerunner and never with TensorFlow."""

import copy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.networks.config import ModelConfig

# 32-bit Raspberry Pi OS has only the older package.
PACKAGE = next(filter(find_spec, ("ai_edge_litert", "tflite_runtime")), "ai_edge_litert")


class LiteNetwork:
    """Input 0 is the features and output 0 the outputs, as int16.

    Each further output is state, which returns unchanged as the input of the same number.
    """

    def __init__(self, interpreter: Any) -> None:
        interpreter.allocate_tensors()
        self._interpreter = interpreter
        self.inputs, self.outputs = (
            interpreter.get_input_details(),
            interpreter.get_output_details(),
        )
        self._zeros = [np.zeros(tensor["shape"], np.int16) for tensor in self.inputs[1:]]
        self._state = self._zeros

    @classmethod
    def open(cls, file: Path, config: ModelConfig) -> Self:
        if not find_spec(PACKAGE):
            raise NeuromastError(
                f"{file}: needs {PACKAGE}, which is not installed (it exists for Python 3.11 to "
                "3.14, on a 32-bit system for 3.11, and not for an Intel Mac); install it, or use "
                "--method mle"
            )
        if PACKAGE == "tflite_runtime" and np.lib.NumpyVersion(np.__version__).major > 1:
            raise NeuromastError(
                f"{file}: tflite-runtime does not work with NumPy {np.__version__}; "
                "run pip install 'numpy<2', or use --method mle"
            )
        lite = import_module(f"{PACKAGE}.interpreter")
        # The default delegate has nothing for int16, and would only announce itself.
        plain = lite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            content = file.read_bytes()
            network = cls(
                lite.Interpreter(model_content=content, experimental_op_resolver_type=plain)
            )
            widths = network.inputs[0]["shape"][-1], network.outputs[0]["shape"][-1]
        except (ValueError, RuntimeError, IndexError):
            widths = (0, 0)
        if widths != (config.feature_count, config.output_count):
            raise NeuromastError(
                f"{file}: damaged, or not its JSON file's model; export the bundle anew"
            )
        return network

    def fresh(self) -> "LiteNetwork":
        other = copy.copy(self)
        other._state = self._zeros
        return other

    def run(self, features: Array, restart: Array) -> Array:
        counts = np.rint(features / self.inputs[0]["quantization"][0])
        counts = np.clip(counts, -32767, 32767).astype(np.int16)[:, None]
        outputs = np.empty((len(counts), self.outputs[0]["shape"][-1]))
        for row, anew in enumerate(restart):
            state = self._zeros if anew else self._state
            outputs[row], *self._state = self._step([counts[row], *state])
        return outputs * self.outputs[0]["quantization"][0]

    def _step(self, values: list[Array]) -> list[Array]:
        interpreter = self._interpreter
        for tensor, value in zip(self.inputs, values, strict=True):
            interpreter.set_tensor(tensor["index"], value)
        interpreter.invoke()
        return [interpreter.get_tensor(tensor["index"]) for tensor in self.outputs]
