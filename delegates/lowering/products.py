"""What recurrent layers share: rows of values times the constant matrices of several gates at once."""

from collections.abc import Sequence

import numpy as np

from ...kernels import Node, Tensor
from ...kernels.arithmetic.activation import real_bounds
from ...kernels.arithmetic.recurrent import row_scales
from ..ir.expr import Expr, call, clamp, load, result
from ..ir.memory import View, constant, temporary
from ..ir.operations import Convolve, Filter
from .builder import Builder, spread
from .weighted import asymmetric_steps, pointwise, symmetric_steps


def has_constant_weights(node: Node, *states: Tensor) -> bool:
    """Whether only input 0 and these states change, each in memory of its own."""
    data, others = node.input(0), [tensor for tensor in node.inputs[1:] if not tensor.is_constant]
    return not data.spec.is_variable and len(others) == len(set(states)) == len(states)


def activated(x: Expr, activation: str) -> Expr:
    return call("tanh", x) if activation == "TANH" else clamp(x, *real_bounds(activation))


def real_product(builder: Builder, rows: View, weights: Sequence[Tensor], asymmetric: bool) -> View:
    """From [1, 1, rows, depth] to [1, 1, rows, units]. The weights are all float32, or all hybrid."""
    filter = _filter(builder, weights, [])
    if weights[0].type == "float32":
        return _multiply(builder, rows, filter, result("float32"))
    steps, input_scales = (asymmetric_steps if asymmetric else symmetric_steps)(builder, rows, (3,))
    shape = (*rows.shape[:3], len(filter.weights))
    weight_scales = constant(np.concatenate([row_scales(tensor) for tensor in weights]))
    real = result("int32").to("float32") * (spread(input_scales, shape) * spread(weight_scales, shape))
    return _multiply(builder, builder.compute(steps, rows.shape, "int16"), filter, real)


def integer_product(
    builder: Builder, rows: View, zero_point: int, weights: Sequence[Tensor], biases: Sequence[Tensor] = ()
) -> View:
    """As `real_product`, for int8 weights. The sums are int32."""
    if (tensor := rows.buffer.tensor) and tensor.spec.is_variable:
        # Back ends convert each source once, and a later node may find other values in a variable.
        rows = builder.compute(load(rows), rows.shape, rows.type)
    return _multiply(builder, rows, _filter(builder, weights, biases), result("int32"), zero_point)


def _filter(builder: Builder, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Filter:
    def stack() -> Filter:
        matrix = np.concatenate([tensor.array for tensor in weights])[:, None, None]
        bias = np.concatenate([tensor.array for tensor in biases]) if biases else None
        return Filter(matrix.view(np.int8) if matrix.dtype == np.uint8 else matrix, bias)

    return builder.memo.get((builder.node, *weights, *biases), [*weights, *biases], stack)


def _multiply(builder: Builder, rows: View, filter: Filter, formula: Expr, zero_point: int = 0) -> View:
    out = temporary(formula.type, (*rows.shape[:3], len(filter.weights)))
    builder.operations.append(Convolve(builder.node, out, formula, rows, pointwise(out), filter, zero_point))
    return out
