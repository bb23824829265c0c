"""The formula of each elementwise op that has one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

import numpy as np

from ...kernels import Node, Tensor
from ...kernels.arithmetic import binary
from ...kernels.arithmetic.binary import QuantizedSum
from ...kernels.arithmetic.fixed_point import INT32_MAX, Multiplier
from ...kernels.arithmetic.quantization import UNBOUNDED, InputScaling, OutputScaling
from ...kernels.arithmetic.unary import Rescaled
from ...kernels.parameters.elementwise import (
    DequantizeParameters,
    ElementwiseKind,
    ElementwiseParameters,
    QuantizeParameters,
    SelectParameters,
)
from ..ir.expr import RANGES, Expr, call, check, clamp, fma, literal, maximum, minimum, parameter, select, sqrt
from ..ir.integers import centred, quantized, rescale, round_half_away
from .binary_functions import atan2, float_floor_division, float_floor_remainder
from .rules import VALUE_TYPES
from .tracing import wrapped

Formula = Callable[..., Expr]
"""A function from the values of an op's inputs to the value of its output."""
AnyElementwise = ElementwiseParameters | QuantizeParameters | DequantizeParameters | SelectParameters
_Table = dict[ElementwiseKind, Formula]  # each takes the parameters, and then the inputs
_CHANGES = sorted(product(range(-2, 3), repeat=2), key=lambda pair: math.hypot(*pair))  # to the two factors
_MOST_EFFECT = 2 * 2 * 255  # of such a change on a total
_MOST_SHIFT = 30


def approximate_gelu(x: Expr) -> Expr:
    """(1 + tanh(y)) / 2 is logistic(2y)."""
    return x * call("logistic", x * fma(x * x, 0.044715, 1.0) * math.sqrt(8 / math.pi))


_ON_ANY_NUMBER: _Table = {
    "maximum": lambda _, a, b: maximum(b, a),
    "minimum": lambda _, a, b: minimum(b, a),
    "equal": lambda _, a, b: a.equals(b),
    "not_equal": lambda _, a, b: ~a.equals(b),
    "less": lambda _, a, b: a < b,
    "less_equal": lambda _, a, b: a <= b,
    "greater": lambda _, a, b: a > b,
    "greater_equal": lambda _, a, b: a >= b,
}
_ON_WIDE_NUMBERS: _Table = _ON_ANY_NUMBER | {
    "add": lambda parameters, a, b: clamp(a + b, *parameters.bounds),
    "sub": lambda parameters, a, b: clamp(a - b, *parameters.bounds),
    "mul": lambda parameters, a, b: clamp(a * b, *parameters.bounds),
    "squared_difference": lambda _, a, b: (a - b) * (a - b),
    "add_n": lambda _, *terms: reduce(Expr.__add__, terms),
    "relu": lambda parameters, x: clamp(x, *parameters.bounds),
    "square": lambda _, x: x * x,
    "abs": lambda _, x: abs(x),
    "neg": lambda _, x: -x,
}
_ON_FLOATS: _Table = _ON_WIDE_NUMBERS | {
    "div": lambda parameters, a, b: clamp(a / b, *parameters.bounds),
    "leaky_relu": lambda parameters, x: select(x > 0.0, x, x * parameter(parameters.alpha, x.type)),
    "prelu": lambda _, x, alpha: select(x >= 0.0, x, x * alpha),
    "hard_swish": lambda _, x: x * minimum(maximum(fma(x, 1 / 6, 0.5), 0.0), 1.0),
    "logistic": lambda _, x: call("logistic", x),
    "tanh": lambda _, x: call("tanh", x),
    "elu": lambda _, x: select(x < 0.0, call("expm1_of_negative", minimum(x, 0.0)), x),
    "gelu": lambda _, x: call("gelu", x),
    "approximate_gelu": lambda _, x: approximate_gelu(x),
    "sin": lambda _, x: call("sin", x),
    "cos": lambda _, x: call("cos", x),
    "exp": lambda _, x: call("exp", x),
    "log": lambda _, x: call("log", x),
    "sqrt": lambda _, x: sqrt(x),
    "rsqrt": lambda _, x: 1.0 / sqrt(x),
    "floor": lambda _, x: call("floor", x),
    "sign": lambda _, x: select(x > 0.0, literal(1, x.type), select(x < 0.0, literal(-1, x.type), abs(x))),
    "ceil": lambda _, x: -call("floor", -x),
    "round": lambda _, x: call("round", x),
    "atan2": lambda _, y, x: atan2(y, x),
    "floor_div": lambda _, a, b: float_floor_division(a, b),
    "floor_mod": lambda _, a, b: float_floor_remainder(a, b),
}
_ON_BOOLS: _Table = {
    "logical_not": lambda _, x: ~x,
    "logical_and": lambda _, a, b: a & b,
    "logical_or": lambda _, a, b: a | b,
    "equal": lambda _, a, b: ~(a ^ b),
    "not_equal": lambda _, a, b: a ^ b,
}


def _scaled(scaling: InputScaling, raw: Expr) -> Expr:
    return rescale(centred(raw, scaling.zero_point) << scaling.left_shift, scaling.multiplier)


def to_output(scaling: OutputScaling, x: Expr) -> Expr:
    return quantized(rescale(x, scaling.multiplier), scaling.zero_point, scaling.bounds)


def _sum(arithmetic: binary.QuantizedSum, a: Expr, b: Expr) -> Expr:
    first, second = _scaled(arithmetic.first, a), _scaled(arithmetic.second, b)
    return to_output(arithmetic.output, first + second if arithmetic.sign > 0 else first - second)


def _product(arithmetic: binary.QuantizedProduct, a: Expr, b: Expr) -> Expr:
    return to_output(
        arithmetic.output, centred(a, arithmetic.first_zero_point) * centred(b, arithmetic.second_zero_point)
    )


def _squared_difference(arithmetic: binary.QuantizedSquaredDifference, a: Expr, b: Expr) -> Expr:
    difference = _scaled(arithmetic.first, a) - _scaled(arithmetic.second, b)
    return to_output(arithmetic.output, difference * difference)


def _prelu(arithmetic: binary.QuantizedPrelu, raw: Expr, alpha: Expr) -> Expr:
    x = centred(raw, arithmetic.input_zero_point)
    return select(
        x >= 0,
        to_output(arithmetic.positive, x),
        to_output(arithmetic.negative, x * centred(alpha, arithmetic.alpha_zero_point)),
    )


# The commonest rules are written out here, in forms that fuse well. Each takes the rule, and then the inputs.
_QUANTIZED: dict[type, Formula] = {
    binary.QuantizedSum: _sum,
    binary.QuantizedProduct: _product,
    binary.QuantizedSquaredDifference: _squared_difference,
    binary.QuantizedPrelu: _prelu,
    Rescaled: lambda arithmetic, x: to_output(arithmetic.output, centred(x, arithmetic.input_zero_point)),
}


def _truncating_division(a: Expr, b: Expr) -> Expr:
    one = literal(1, b.type)
    divisor = check(select(b.equals(0), one, b), ~b.equals(0), "the divisor holds a zero")
    # Dividing by -1 is done apart, as the lowest integer has no negative.
    return select(divisor.equals(-1), -a, a / select(divisor.equals(-1), one, divisor))


def _floor_division(a: Expr, b: Expr) -> Expr:
    quotient = _truncating_division(a, b)
    rest = a - quotient * b
    return quotient - (~rest.equals(0) & ((rest ^ b) < 0)).to(a.type)


_ON_WIDE_INTEGERS: _Table = _ON_WIDE_NUMBERS | {
    "div": lambda parameters, a, b: clamp(_truncating_division(a, b), *parameters.bounds),
    "sign": lambda _, x: minimum(maximum(x, -1), 1),
    "floor_div": lambda _, a, b: _floor_division(a, b),
    "floor_mod": lambda _, a, b: a - _floor_division(a, b) * b,
}


def _on_narrow_integers(kind: ElementwiseKind, type: str) -> Formula:
    """The int32 formula, whose result wraps as the narrow type's does. The activation comes after that."""

    def formula(parameters: ElementwiseParameters, *inputs: Expr) -> Expr:
        wide = _ON_WIDE_INTEGERS[kind](parameters._replace(bounds=UNBOUNDED), *inputs)
        return clamp(wrapped(wide, type), *parameters.bounds)

    return formula


_BY_TYPE = {"float32": _ON_FLOATS, "int64": _ON_WIDE_INTEGERS, "int32": _ON_WIDE_INTEGERS, "bool": _ON_BOOLS}
_BY_TYPE |= {
    type: {kind: _on_narrow_integers(kind, type) for kind in _ON_WIDE_INTEGERS} | _ON_ANY_NUMBER for type in RANGES
}
_LIMITS = {"int32": 2**31, "int64": 2**63}


def _saturated(x: Expr, type: str) -> Expr:
    """A float as an integer. NaN becomes the highest value."""
    limit = _LIMITS[type]
    return select(x < limit, maximum(select(x < limit, x, 0), -limit).to(type), limit - 1)


def _cast(source: str, target: str) -> Formula:
    if source == target:
        return lambda x: x
    if target == "bool":
        return lambda x: ~x.equals(0)
    if source == "float32":
        if target in RANGES:
            return lambda x: clamp(_saturated(x, "int32"), *RANGES[target])
        return partial(_saturated, type=target)
    return partial(wrapped, type=target) if target in RANGES else lambda x: x.to(target)


def _quantize(node: Node, parameters: QuantizeParameters) -> Formula | None:
    data, output, rescaling = node.input(0), node.output, parameters.rescaling
    fits = output.type in RANGES or (output.type == "int32" and rescaling is not None)
    if parameters.quantization.scales.size > 1 or not fits:
        return None
    if rescaling is None:
        scale = parameter(output.scale, "float32")
        return lambda x: quantized(round_half_away(x / scale), output.zero_point, parameters.bounds)
    return (lambda x: to_output(rescaling, centred(x, data.zero_point))) if data.type in RANGES else None


def _dequantize(data: Tensor) -> Formula | None:
    if data.type in RANGES and data.scale > 0:
        return lambda x: centred(x, data.zero_point).to("float32") * parameter(data.scale, "float32")
    return None


def _function(node: Node, parameters: ElementwiseParameters) -> Formula | None:
    kind, arithmetic, input_type = parameters.kind, parameters.quantized, node.input(0).type
    if kind == "select":
        return select
    if kind == "cast":
        return _cast(input_type, node.output.type)
    if arithmetic is None:
        found = _BY_TYPE[input_type].get(kind) if kind else None
        return partial(found, parameters) if found else None
    if input_type == "int16" and isinstance(arithmetic, binary.QuantizedPrelu):
        return None  # it may have zero points, and then its products outgrow 32 bits
    found = _QUANTIZED.get(type(arithmetic))
    return partial(found, arithmetic) if found else None


def formula_of(node: Node, parameters: AnyElementwise) -> Formula | None:
    if any(tensor.type not in VALUE_TYPES for tensor in (*node.inputs, node.output)):
        return None
    match parameters:
        case SelectParameters():
            return select
        case QuantizeParameters():
            return _quantize(node, parameters)
        case DequantizeParameters():
            return _dequantize(node.input(0))
        case ElementwiseParameters():
            return _function(node, parameters)


@dataclass(frozen=True)
class LinearSum:
    """An 8-bit ADD or SUB as (a * first + b * second + addend) >> shift, on inputs minus their zero points.

    The NumPy kernel rounds three times, which costs far more. Rounding once nearly always gives the same result, and
    `linear_sum` searches for constants with which it does so for every pair of inputs.
    """

    arithmetic: QuantizedSum
    first: int
    second: int
    addend: int
    shift: int

    def __call__(self, a: Expr, b: Expr) -> Expr:
        arithmetic = self.arithmetic
        first = centred(a, arithmetic.first.zero_point) * parameter(self.first)
        second = centred(b, arithmetic.second.zero_point) * parameter(self.second)
        steps = (first + second + parameter(self.addend)) >> parameter(self.shift)
        return quantized(steps, arithmetic.output.zero_point, arithmetic.output.bounds)


def linear_sum(arithmetic: QuantizedSum, type: str) -> LinearSum | None:
    low, high = RANGES[type]
    raw = np.arange(low, high + 1)
    a, b = raw[:, None] - arithmetic.first.zero_point, raw - arithmetic.second.zero_point
    to_output = _as_float(arithmetic.output.multiplier)
    factors = [
        _as_float(each.multiplier) * 2**each.left_shift * to_output for each in (arithmetic.first, arithmetic.second)
    ]
    largest = factors[0] * abs(a).max() + factors[1] * abs(b).max() + 1
    shift = min(math.floor(math.log2((INT32_MAX - _MOST_EFFECT) / largest)), _MOST_SHIFT)
    if shift < 0:
        return None
    first, second = round(factors[0] * 2**shift), arithmetic.sign * round(factors[1] * 2**shift)

    # Each pair needs `least <= addend < least + 2**shift`. One whose answer is at a bound needs only half of that.
    wanted = arithmetic(raw[:, None], raw)
    least = ((wanted - arithmetic.output.zero_point).astype(np.int64) << shift) - (a * first + b * second)
    from_below, from_above = wanted > arithmetic.output.bounds.low, wanted < arithmetic.output.bounds.high
    if not (from_below.any() and from_above.any()):
        return None
    highest = np.nonzero(from_below & (least >= least.max(where=from_below, initial=least.min()) - 2 * _MOST_EFFECT))
    lowest = np.nonzero(from_above & (least <= least.min(where=from_above, initial=least.max()) + 2 * _MOST_EFFECT))
    for up_first, up_second in _CHANGES:
        floors, ceilings = (least[at] - a[at[0], 0] * up_first - b[at[1]] * up_second for at in (highest, lowest))
        addend = int(floors.max())
        if addend < ceilings.min() + 2**shift and 0 <= addend <= 2**shift:
            return LinearSum(arithmetic, first + up_first, second + up_second, addend, shift)
    return None


def _as_float(multiplier: Multiplier) -> float:
    return math.ldexp(multiplier.mantissa.item(), multiplier.exponent.item() - 31)
