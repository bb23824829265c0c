"""The formula of each elementwise kernel that has one."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from ...kernels import Node
from ...kernels.arithmetic import binary
from ...kernels.arithmetic.rescaling import InputScaling, OutputScaling
from ...kernels.elementwise import Elementwise
from ...kernels.ops import basic_math, binary_math, cast, curves, logic, quantize, rectifiers, unary_math
from ..ir.expr import RANGES, Expr, Failure, call, check, clamp, fma, literal, maximum, minimum, parameter, select
from ..ir.integers import centred, quantized, rescale, round_half_away
from .rules import VALUE_TYPES

Formula = Callable[..., Expr]
"""From the inputs' values to the output's."""
_Table = dict[type, Formula]  # each takes the kernel, or its quantized rule, and then the inputs


def _gelu(kernel: curves.Gelu, x: Expr) -> Expr:
    if kernel.approximate:  # (1 + tanh(y)) / 2 is logistic(2y)
        return x * call("logistic", x * fma(x * x, 0.044715, 1.0) * math.sqrt(8 / math.pi))
    return x * 0.5 * call("erfc", x * -math.sqrt(0.5))


_ON_ANY_NUMBER: _Table = {
    binary_math.Maximum: lambda _, a, b: maximum(b, a),
    binary_math.Minimum: lambda _, a, b: minimum(b, a),
    logic.Equal: lambda _, a, b: a.equals(b),
    logic.NotEqual: lambda _, a, b: ~a.equals(b),
    logic.Less: lambda _, a, b: a < b,
    logic.LessEqual: lambda _, a, b: a <= b,
    logic.Greater: lambda _, a, b: a > b,
    logic.GreaterEqual: lambda _, a, b: a >= b,
}
_ON_32_BITS: _Table = _ON_ANY_NUMBER | {
    basic_math.Add: lambda kernel, a, b: clamp(a + b, *kernel.bounds),
    basic_math.Sub: lambda kernel, a, b: clamp(a - b, *kernel.bounds),
    basic_math.Mul: lambda kernel, a, b: clamp(a * b, *kernel.bounds),
    basic_math.SquaredDifference: lambda _, a, b: (a - b) * (a - b),
    basic_math.AddN: lambda _, *terms: reduce(Expr.__add__, terms),
    rectifiers.Relu: lambda kernel, x: clamp(x, *kernel.bounds),
    unary_math.Square: lambda _, x: x * x,
    unary_math.Abs: lambda _, x: abs(x),
    unary_math.Neg: lambda _, x: -x,
}
_ON_FLOATS: _Table = _ON_32_BITS | {
    basic_math.Div: lambda kernel, a, b: clamp(a / b, *kernel.bounds),
    rectifiers.LeakyRelu: lambda kernel, x: select(x > 0.0, x, x * parameter(kernel.alpha, x.type)),
    rectifiers.Prelu: lambda _, x, alpha: select(x >= 0.0, x, x * alpha),
    rectifiers.HardSwish: lambda _, x: x * minimum(maximum(fma(x, 1 / 6, 0.5), 0.0), 1.0),
    curves.Logistic: lambda _, x: call("logistic", x),
    curves.Tanh: lambda _, x: call("tanh", x),
    curves.Elu: lambda _, x: select(x < 0.0, call("expm1_of_negative", minimum(x, 0.0)), x),
    curves.Gelu: _gelu,
    unary_math.Exp: lambda _, x: call("exp", x),
    unary_math.Log: lambda _, x: call("log", x),
    unary_math.Sqrt: lambda _, x: Expr("sqrt", x.type, (x,)),
    unary_math.Rsqrt: lambda _, x: 1.0 / Expr("sqrt", x.type, (x,)),
    unary_math.Floor: lambda _, x: call("floor", x),
    unary_math.Ceil: lambda _, x: -call("floor", -x),
    unary_math.Round: lambda _, x: call("round", x),
}
_ON_BOOLS: _Table = {
    logic.LogicalNot: lambda _, x: ~x,
    logic.LogicalAnd: lambda _, a, b: a & b,
    logic.LogicalOr: lambda _, a, b: a | b,
}
_BY_TYPE = {"float32": _ON_FLOATS, "int32": _ON_32_BITS, "bool": _ON_BOOLS} | dict.fromkeys(RANGES, _ON_ANY_NUMBER)


def _scaled(scaling: InputScaling, raw: Expr) -> Expr:
    return rescale(centred(raw, scaling.zero_point) << scaling.left_shift, scaling.multiplier)


def to_output(scaling: OutputScaling, x: Expr) -> Expr:
    return quantized(rescale(x, scaling.multiplier), scaling.zero_point, scaling.bounds)


def _sum(rule: binary.QuantizedSum, a: Expr, b: Expr) -> Expr:
    first, second = _scaled(rule.first, a), _scaled(rule.second, b)
    return to_output(rule.output, first + second if rule.sign > 0 else first - second)


def _product(rule: binary.QuantizedProduct, a: Expr, b: Expr) -> Expr:
    return to_output(rule.output, centred(a, rule.first_zero_point) * centred(b, rule.second_zero_point))


def _squared_difference(rule: binary.QuantizedSquaredDifference, a: Expr, b: Expr) -> Expr:
    difference = _scaled(rule.first, a) - _scaled(rule.second, b)
    return to_output(rule.output, difference * difference)


def _prelu(rule: binary.QuantizedPrelu, raw: Expr, alpha: Expr) -> Expr:
    x = centred(raw, rule.input_zero_point)
    return select(
        x >= 0, to_output(rule.positive, x), to_output(rule.negative, x * centred(alpha, rule.alpha_zero_point))
    )


_QUANTIZED: _Table = {
    binary.QuantizedSum: _sum,
    binary.QuantizedProduct: _product,
    binary.QuantizedSquaredDifference: _squared_difference,
    binary.QuantizedPrelu: _prelu,
}


def _floor_division(node: Node, a: Expr, b: Expr) -> Expr:
    divisor = check(
        select(b.equals(0), literal(1, "int32"), b), ~b.equals(0), Failure(node, "the divisor holds a zero")
    )
    # Dividing by -1 is done apart, as the lowest int32 has no negative to convert back to.
    quotient = select(divisor.equals(-1), -a, a / select(divisor.equals(-1), literal(1, "int32"), divisor))
    rest = a - quotient * divisor
    floor = quotient - (~rest.equals(0) & ((rest ^ divisor) < 0)).to("int32")
    return floor if isinstance(node.kernel, binary_math.FloorDiv) else a - floor * divisor


def _cast(source: str, target: str) -> Formula | None:
    if source == target or (target == "int32" and source in RANGES):
        return lambda x: x
    if target == "float32" or (target == "int32" and source == "bool"):
        return lambda x: x.to(target)
    if target == "bool":
        return lambda x: ~x.equals(0)
    if (source, target) == ("float32", "int32"):  # saturates, and NaN becomes the highest value
        return lambda x: select(x < 2.0**31, maximum(select(x < 2.0**31, x, 0), -(2.0**31)).to(target), 2**31 - 1)
    return None


def _quantize(node: Node, kernel: quantize.Quantize) -> Formula | None:
    data, output, multiplier = node.input(0), node.output, kernel.multiplier
    fits = output.type in RANGES or (output.type == "int32" and multiplier is not None)
    if kernel.quantization.scales.size > 1 or not fits:
        return None
    if multiplier is None:
        scale = parameter(output.scale, "float32")
        return lambda x: quantized(round_half_away(x / scale), output.zero_point, kernel.bounds)
    scaling = OutputScaling(multiplier, output.zero_point, kernel.bounds)
    return (lambda x: to_output(scaling, centred(x, data.zero_point))) if data.type in RANGES else None


def formula_of(node: Node) -> Formula | None:
    kernel, data, output = node.kernel, node.input(0), node.output
    if any(tensor.type not in VALUE_TYPES for tensor in (*node.inputs, output)):
        return None
    if isinstance(kernel, logic.Select | logic.SelectV2):
        return select
    if isinstance(kernel, cast.Cast):
        return _cast(data.type, output.type)
    if isinstance(kernel, quantize.Quantize):
        return _quantize(node, kernel)
    if isinstance(kernel, quantize.Dequantize):
        is_simple = data.type in RANGES and data.scale > 0
        return (
            (lambda x: centred(x, data.zero_point).to("float32") * parameter(data.scale, "float32"))
            if is_simple
            else None
        )
    if isinstance(kernel, binary_math.FloorDiv | binary_math.FloorMod):
        return (lambda a, b: _floor_division(node, a, b)) if data.type == "int32" else None
    assert isinstance(kernel, Elementwise)
    owner: Any = kernel.quantized or kernel
    # Products of int16s can outgrow the 32 bits that formulas have.
    if kernel.quantized and data.type == "int16" and not isinstance(owner, binary.QuantizedSum):
        return None
    found = (_QUANTIZED if kernel.quantized else _BY_TYPE[data.type]).get(type(owner))
    return None if found is None else lambda *inputs: found(owner, *inputs)
