"""The activations made of straight pieces: the RELU family, LEAKY_RELU, PRELU and HARD_SWISH."""

import numpy as np

from ...schema import Array
from ..arithmetic.binary import QuantizedPrelu
from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.quantization import Bounds, OutputScaling, clamp, quantized_bounds, real_bounds
from ..arithmetic.unary import QuantizedHardSwish, QuantizedLeakyRelu, Rescaled
from ..bases.elementwise import Elementwise
from ..checks import EIGHT_BIT, FLOATS, QUANTIZED, require, require_same_type, require_type
from ..node import Node
from ..parameters.elementwise import ElementwiseParameters, Rule
from ..registry import builtin


@builtin("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
class Relu(Elementwise):
    """Clamps each value: RELU to 0 and above, RELU6 to [0, 6], RELU_N1_TO_1 to [-1, 1], RELU_0_TO_1 to [0, 1]."""

    kind = "relu"
    types = (*FLOATS, "int32", "int64")
    quantized_types = QUANTIZED

    def configure(self, node: Node) -> None:
        self.bounds: Bounds = real_bounds(node.op)

    def formula(self, *arrays: Array) -> Array:
        (x,) = arrays
        return np.asarray(np.maximum(x, self.bounds.low)) if self.bounds.high == np.inf else clamp(x, self.bounds)

    def quantized_rule(self, node: Node) -> Rule:
        data, output = node.input(0), node.output
        if node.op == "RELU6" and node.rounding == "micro":  # it clamps, and never looks at the output's scale
            unscaled = OutputScaling(Multiplier.of(1), data.zero_point, quantized_bounds(node.op, data))
            return Rescaled(data.zero_point, unscaled)
        return Rescaled(data.zero_point, OutputScaling.of(data.scale / output.scale, output, node.op))

    def describe(self, node: Node) -> ElementwiseParameters:
        return self.common_parameters()._replace(bounds=self.bounds)


@builtin("LEAKY_RELU")
class LeakyRelu(Elementwise):
    """Multiplies negative values by the option `alpha`."""

    kind = "leaky_relu"
    quantized_types = QUANTIZED

    def configure(self, node: Node) -> None:
        self.alpha: float = node.options.alpha

    def formula(self, *arrays: Array) -> Array:
        (x,) = arrays
        return np.where(x > 0, x, x * self.alpha)

    def quantized_rule(self, node: Node) -> Rule:
        data, output = node.input(0), node.output
        require(np.isfinite(self.alpha), f"alpha is {self.alpha}, and should be finite")
        positive = OutputScaling.of(data.scale / output.scale, output)
        negative = Multiplier.of(data.scale * abs(self.alpha) / output.scale)
        return QuantizedLeakyRelu(data.zero_point, positive, negative, -1 if self.alpha < 0 else 1)

    def describe(self, node: Node) -> ElementwiseParameters:
        return self.common_parameters()._replace(alpha=self.alpha)


@builtin("PRELU")
class Prelu(Elementwise):
    """Multiplies negative values by a second tensor, which is broadcast to the first."""

    kind = "prelu"
    quantized_types = QUANTIZED

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        data, alpha = node.inputs
        require(node.output.shape == data.shape, f"alpha ({alpha}) should broadcast to the input ({data})")

    def check_types(self, node: Node) -> None:
        data, alpha = node.expect_inputs(2)
        require_type(data, self.types + self.quantized_types)
        require_type(alpha, ["int8", "int16"] if data.type == "int16" else [data.type], "alpha")
        require_same_type(data, node.output)

    def formula(self, *arrays: Array) -> Array:
        x, alpha = arrays
        return np.where(x >= 0, x, x * alpha)

    def quantized_rule(self, node: Node) -> Rule:
        (data, alpha), output = node.inputs, node.output
        positive = OutputScaling.of(data.scale / output.scale, output)
        negative = OutputScaling.of(data.scale * alpha.scale / output.scale, output)
        return QuantizedPrelu(data.zero_point, alpha.zero_point, positive, negative)


@builtin("HARD_SWISH")
class HardSwish(Elementwise):
    """x * relu6(x + 3) / 6."""

    kind = "hard_swish"
    quantized_types = EIGHT_BIT

    def formula(self, *arrays: Array) -> Array:
        (x,) = arrays
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)

    def quantized_rule(self, node: Node) -> Rule:
        return QuantizedHardSwish.of(node.input(0), node.output, np.float64 if node.rounding == "micro" else np.float32)
