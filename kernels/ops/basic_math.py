"""ADD, SUB, MUL, DIV, SQUARED_DIFFERENCE and ADD_N."""

from functools import reduce
from typing import ClassVar

import numpy as np

from ...schema import Array
from ..arithmetic.binary import (
    NarrowingProduct,
    PowerOfTwoSum,
    QuantizedProduct,
    QuantizedQuotient,
    QuantizedSquaredDifference,
    QuantizedSum,
    common_scale,
    truncating_divide,
)
from ..arithmetic.quantization import (
    UNBOUNDED,
    Bounds,
    OutputScaling,
    clamp,
    power_of_two,
    quantized_bounds,
    real_bounds,
    require_symmetric,
    type_bounds,
)
from ..bases.elementwise import REALS, Elementwise, is_quantized
from ..checks import COMPLEX, EIGHT_BIT, INTEGERS, QUANTIZED, require, require_same_type, require_type
from ..node import Node
from ..parameters.elementwise import ElementwiseKind, ElementwiseParameters, Rule
from ..registry import builtin
from ..tensor import Tensor

_LARGEST = {"float32": float(np.finfo(np.float32).max), "float16": float(np.finfo(np.float16).max)}


def _plain_bounds(activation: str, output: Tensor) -> Bounds:
    """The activation's range, limited to the type's range. As in LiteRT, infinity becomes the largest finite value."""
    if output.type in _LARGEST:
        limits = Bounds(-_LARGEST[output.type], _LARGEST[output.type])
    else:
        limits = type_bounds(output) if output.type in INTEGERS else UNBOUNDED
    low, high = real_bounds(activation)
    return Bounds(max(low, limits.low), min(high, limits.high))


def _require_shrinking(output: OutputScaling) -> None:
    require(output.multiplier.exponent <= 0, "the output's scale is too small for the inputs', so it would overflow")


class FusedArithmetic(Elementwise):
    """Arithmetic on two inputs, then an activation. `bounds` is unused if the node is quantized."""

    arity = 2
    types = REALS + COMPLEX
    quantized_types = QUANTIZED

    def configure(self, node: Node) -> None:
        self.activation: str = node.options.fused_activation_function
        self.bounds = _plain_bounds(self.activation, node.output)
        require(node.output.type not in COMPLEX or self.activation == "NONE", "complex numbers take no activation")

    def operation(self, a: Array, b: Array) -> Array:
        raise NotImplementedError

    def formula(self, *arrays: Array) -> Array:
        result = self.operation(*arrays)
        return result if self.bounds == UNBOUNDED else clamp(result, self.bounds)

    def describe(self, node: Node) -> ElementwiseParameters:
        return self.common_parameters()._replace(bounds=self.bounds)


@builtin("ADD")
class Add(FusedArithmetic):
    """Adds two tensors, with broadcasting and a fused activation."""

    kind: ClassVar[ElementwiseKind] = "add"
    sign: ClassVar[int] = 1

    def operation(self, a: Array, b: Array) -> Array:
        return np.asarray(a + b if self.sign > 0 else a - b)

    def quantized_rule(self, node: Node) -> Rule:
        require_symmetric(*node.inputs, node.output)
        is_wide = node.output.type == "int16"
        if is_wide and node.options.pot_scale_int16 and node.rounding != "micro" and (rule := self._by_shifting(node)):
            return rule
        first, second, scale = common_scale(node.input(0), node.input(1), left_shift=15 if is_wide else 20)
        output = OutputScaling.of(scale / node.output.scale, node.output, self.activation)
        if self.sign > 0:  # LiteRT accepts these scales for SUB, but aborts for ADD.
            _require_shrinking(output)
        return QuantizedSum(first, second, self.sign, output)

    def _by_shifting(self, node: Node) -> PowerOfTwoSum | None:
        """Shifting works only if the output has the larger input scale. Otherwise the general rule runs."""
        first, second, output = (power_of_two(tensor.scale) for tensor in (*node.inputs, node.output))
        if first is None or second is None or output != max(first, second):
            return None
        first_shift, second_shift = (min(output - exponent, 31) for exponent in (first, second))
        return PowerOfTwoSum(first_shift, second_shift, self.sign, quantized_bounds(self.activation, node.output))


@builtin("SUB")
class Sub(Add):
    """Subtracts the second tensor from the first, with broadcasting and a fused activation."""

    kind = "sub"
    sign = -1


@builtin("MUL")
class Mul(FusedArithmetic):
    """Multiplies two tensors, with broadcasting and a fused activation."""

    kind = "mul"

    def check_types(self, node: Node) -> None:
        first, second = node.expect_inputs(2)
        if not (first.type == second.type == "int16" and node.output.type in EIGHT_BIT and is_quantized(node.output)):
            super().check_types(node)

    def operation(self, a: Array, b: Array) -> Array:
        return np.asarray(a * b)

    def quantized_rule(self, node: Node) -> Rule:
        (first, second), output = node.inputs, node.output
        if output.type != first.type:
            return NarrowingProduct(output.zero_point, quantized_bounds(self.activation, output))
        require_symmetric(first, second, output)
        scaling = OutputScaling.of(first.scale * second.scale / output.scale, output, self.activation)
        return QuantizedProduct(first.zero_point, second.zero_point, scaling)


@builtin("DIV")
class Div(FusedArithmetic):
    """Divides the first tensor by the second, with broadcasting and a fused activation. Integers round toward zero."""

    kind = "div"

    def configure(self, node: Node) -> None:
        super().configure(node)
        self.zero = node.input(1).zero_point if node.output.type in QUANTIZED else 0

    def check_values(self, *arrays: Array) -> None:
        require(self.dtype.kind not in "iu" or not (arrays[1] == self.zero).any(), "the divisor holds a zero")

    def operation(self, a: Array, b: Array) -> Array:
        return truncating_divide(a, b)

    def quantized_rule(self, node: Node) -> Rule:
        (first, second), output = node.inputs, node.output
        scaling = OutputScaling.of(first.scale / (second.scale * output.scale), output, self.activation)
        return QuantizedQuotient(first.zero_point, second.zero_point, scaling)


@builtin("SQUARED_DIFFERENCE")
class SquaredDifference(Elementwise):
    """(a - b) squared, with broadcasting."""

    kind = "squared_difference"
    arity = 2
    types = REALS
    quantized_types = QUANTIZED

    def formula(self, *arrays: Array) -> Array:
        return np.asarray(np.square(arrays[0] - arrays[1]))

    def quantized_rule(self, node: Node) -> Rule:
        require_symmetric(*node.inputs)
        left_shift = 0 if node.output.type == "int16" else 7
        first, second, scale = common_scale(node.input(0), node.input(1), left_shift)
        output = OutputScaling.of(scale * scale / node.output.scale, node.output)
        if node.rounding != "micro":
            _require_shrinking(output)
        return QuantizedSquaredDifference(first, second, output)


@builtin("ADD_N")
class AddN(Elementwise):
    """Adds any number of tensors of one shape."""

    kind = "add_n"
    types = REALS + COMPLEX
    quantized_types = EIGHT_BIT

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        shapes = [list(tensor.shape) for tensor in node.inputs]
        require(all(shape == shapes[0] for shape in shapes), f"its inputs should have one shape, and have {shapes}")

    def check_types(self, node: Node) -> None:
        require_same_type(node.input(0), *node.expect_inputs(len(node.slots)), node.output)
        require_type(node.output, self.types)
        require(node.output.type != "int16" or not is_quantized(*node.inputs), "quantized inputs should have 8 bits")

    def formula(self, *arrays: Array) -> Array:
        return reduce(np.add, arrays)

    def quantized_rule(self, node: Node) -> Rule:
        """This follows TensorFlow Lite Micro, because LiteRT has no quantized form of the op."""
        coarsest = max(node.inputs, key=lambda tensor: tensor.scale)
        scalings = [common_scale(tensor, coarsest, left_shift=20) for tensor in node.inputs]
        output = OutputScaling.of(scalings[0][2] / node.output.scale, node.output)
        _require_shrinking(output)
        return lambda *raws: output(sum(scaling(raw) for (scaling, _, _), raw in zip(scalings, raws, strict=True)))
