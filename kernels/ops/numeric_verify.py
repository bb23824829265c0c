"""NumericVerify, which the converter's quantization debugger puts after each layer."""

import numpy as np

from ..arithmetic.quantization import dequantize
from ..checks import QUANTIZED, number_option, require, require_quantized, require_type
from ..errors import KernelError
from ..node import Kernel, Node
from ..registry import custom

_LEAST_TOLERANCE = 0.1  # in steps; LiteRT takes a smaller one to mean "only measure"


@custom("NumericVerify")
class NumericVerify(Kernel):
    """Gives a quantized tensor's error against its float original, and can fail if that is over a tolerance."""

    def prepare(self, node: Node) -> None:
        data, original = node.expect_inputs(2)
        require_type(data, (*QUANTIZED, "float16"))
        for tensor in (original, node.output):
            require_type(tensor, ["float32"], "the original or the output")
        require(data.size == original.size, f"it compares {data} with {original}")
        self.quantization = None if data.type == "float16" else data.quantization
        if data.type != "float16":
            require_quantized(data)
        steps = float(number_option(node.options, "tolerance", 0))
        is_strict = node.options.get("log_if_failed") and steps >= _LEAST_TOLERANCE
        self.limit = np.float32(steps) * np.float32(data.scale) if is_strict else None
        node.output.resize(data.shape)

    def eval(self, node: Node) -> None:
        (data, original), errors = node.inputs, node.output.array
        real = dequantize(data.array, self.quantization) if self.quantization else data.array
        errors[...] = real - original.array.reshape(data.shape)
        if self.limit is not None and not (largest := np.abs(errors).max(initial=0)) <= self.limit:  # NaN fails too
            raise KernelError(f"a value is {largest:g} from its original; the most is {self.limit:g}")
