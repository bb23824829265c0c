"""FULLY_CONNECTED whose weights or bias are not constant, and so cannot be packed."""

from ...kernels import Node
from ...kernels.arithmetic.linear import FloatArithmetic, IntegerArithmetic
from ...kernels.checks import EIGHT_BIT
from ...kernels.parameters.weighted import FullyConnectedParameters
from ..ir.expr import Expr, clamp, load, result
from ..ir.integers import centred, quantized, rescale, round_half_away
from ..ir.memory import View, scratch
from ..ir.operations import MatMul
from .builder import Builder
from .loads import spread
from .rules import rule

_FEW_ROWS = 8  # these read the weights as they lie, as a matrix product would first have to transpose them


def _accepts(node: Node, parameters: FullyConnectedParameters) -> bool:
    data, weights, bias, arithmetic = parameters.data, parameters.weights, parameters.bias, parameters.arithmetic
    if all(tensor.is_constant for tensor in (weights, bias) if tensor) or parameters.is_shuffled:
        return False
    if not isinstance(arithmetic, IntegerArithmetic):
        return isinstance(arithmetic, FloatArithmetic) and all(t.type == "float32" for t in (data, weights, bias) if t)
    has_bytes = {data.type, weights.type} <= {*EIGHT_BIT} and (bias is None or bias.type == "int32")
    has_one_multiplier = arithmetic.requantization == "multiplier" and arithmetic.factors.size == 1
    return has_bytes and (arithmetic.requantization == "float64" or has_one_multiplier)


def _sums(builder: Builder, data: View, weights: View, zero_points: tuple[int, int]) -> View:
    """[rows, depth] and [units, depth] give [rows, units]."""
    rows, units, depth = shape = (data.shape[0], *weights.shape)
    if rows <= _FEW_ROWS:
        x, w = spread(data.with_axis(1), shape), spread(weights, shape)
        term = x * w if x.type == "float32" else centred(x, zero_points[0]) * centred(w, zero_points[1])
        return builder.reshaped(builder.reduce("add", term, shape, axes=[2]), (rows, units))
    if rows * (depth + units) < units * depth:  # it is less work to transpose the data and the sums
        return _product(builder, weights, data, zero_points[::-1]).transposed((1, 0))
    return _product(builder, data, weights, zero_points)


def _product(builder: Builder, first: View, second: View, zero_points: tuple[int, int]) -> View:
    shape = first.shape[0], second.shape[0]
    left, right = (view.with_axis(0).with_axis(0) for view in (first, second.transposed((1, 0))))
    sums = scratch(load(first).type, (1, 1, *shape))
    builder.operations.append(MatMul(builder.path, sums, result(sums.type), left, right, zero_points))
    return builder.reshaped(sums, shape)


def _requantized(builder: Builder, total: Expr, arithmetic: IntegerArithmetic, shape: tuple[int, int]) -> Expr:
    if arithmetic.requantization == "float64":
        steps = round_half_away(total.to("float64") * spread(builder.constant(arithmetic.factors), shape))
    else:
        steps = rescale(total, arithmetic.multiplier)
    return quantized(steps, arithmetic.output_zero_point, arithmetic.bounds)


@rule(FullyConnectedParameters, _accepts)
def _lower_fully_connected(builder: Builder, node: Node, parameters: FullyConnectedParameters) -> None:
    arithmetic, shape = parameters.arithmetic, (parameters.rows, parameters.units)
    data = builder.reshaped(builder.view(parameters.data), (parameters.rows, parameters.depth))
    zero_points = (0, 0)
    if isinstance(arithmetic, IntegerArithmetic):
        zero_points = arithmetic.input_zero_point, arithmetic.weight_zero_point
    total = load(_sums(builder, data, builder.view(parameters.weights), zero_points))
    if parameters.bias:
        total += spread(builder.reshaped(builder.view(parameters.bias), shape[1:]), shape)
    if isinstance(arithmetic, IntegerArithmetic):
        value = _requantized(builder, total, arithmetic, shape)
    else:
        value = clamp(total, *arithmetic.bounds)
    builder.output(node.output, shape, lambda out: builder.write(out, value))
