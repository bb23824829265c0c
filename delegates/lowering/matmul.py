"""FULLY_CONNECTED and BATCH_MATMUL. With constant weights, each is a pointwise convolution."""

import math
from dataclasses import replace

from ...kernels import Node
from ...kernels.arithmetic.linear import FloatArithmetic, IntegerArithmetic
from ...kernels.checks import EIGHT_BIT
from ...kernels.parameters.weighted import BatchMatMulParameters, FullyConnectedParameters, WeightedParameters
from ..ir.expr import result
from ..ir.memory import View
from ..ir.operations import MatMul
from .builder import Builder
from .rules import rule
from .weighted import (
    convolve,
    dense_source_of,
    has_constant_filter,
    has_plain_arithmetic,
    integer_formula,
    pointwise,
    scaling_of,
    weights_of,
)

_SHORTEST_LINE = 16  # shorter runs of rows are joined, as they would not fill the tiles


def _multiply_rows(builder: Builder, node: Node, parameters: WeightedParameters, data: View, matrix: View) -> None:
    """`matrix` is [units, depth]."""
    depth = matrix.shape[1]
    rows = data.size // depth
    line = data.shape[-2] if len(data.shape) > 2 and data.shape[-1] == depth else rows
    leading = (1, rows // line, line) if line >= _SHORTEST_LINE else (1, 1, rows)
    source = dense_source_of(builder, parameters, builder.reshaped(data, (*leading, depth)), scale_axes=(3,))

    def fill(out: View) -> None:
        convolve(builder, parameters, out, source, pointwise(out), matrix.with_axis(1).with_axis(1))

    builder.output(node.output, (*leading, parameters.units), fill)


@rule(FullyConnectedParameters, lambda node, parameters: has_constant_filter(parameters) and not parameters.is_shuffled)
def _lower_fully_connected(builder: Builder, node: Node, parameters: FullyConnectedParameters) -> None:
    _multiply_rows(builder, node, parameters, builder.view(parameters.data), weights_of(builder, parameters))


def _has_one_matrix(parameters: BatchMatMulParameters) -> bool:
    return has_constant_filter(parameters) and math.prod(parameters.weights.shape[:-2]) == 1


def _accepts(node: Node, parameters: BatchMatMulParameters) -> bool:
    types = {parameters.data.type, parameters.weights.type}
    is_uniform = types == {"float32"} if isinstance(parameters.arithmetic, FloatArithmetic) else types <= {*EIGHT_BIT}
    return _has_one_matrix(parameters) or (is_uniform and has_plain_arithmetic(parameters))


def _last_two_swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transposed([*range(rank - 2), rank - 1, rank - 2])


@rule(BatchMatMulParameters, _accepts)
def _lower_batch_matmul(builder: Builder, node: Node, parameters: BatchMatMulParameters) -> None:
    data, arithmetic = builder.view(parameters.data), parameters.arithmetic
    data = _last_two_swapped(data) if parameters.adj_x else data
    if _has_one_matrix(parameters):
        matrix = builder.reshaped(weights_of(builder, parameters), parameters.weights.shape[-2:])
        return _multiply_rows(
            builder, node, parameters, data, matrix if parameters.adj_y else _last_two_swapped(matrix)
        )
    weights = (
        _last_two_swapped(builder.view(parameters.weights)) if parameters.adj_y else builder.view(parameters.weights)
    )
    batch = (math.prod(parameters.batch[:-1]), math.prod(parameters.batch[-1:]))
    left, right = (
        builder.reshaped(v.broadcast(parameters.batch + v.shape[-2:]), batch + v.shape[-2:]) for v in (data, weights)
    )

    def fill(out: View) -> None:
        product = MatMul(builder.path, out, result("float32"), left, right)
        if isinstance(arithmetic, IntegerArithmetic):
            zero_points = arithmetic.input_zero_point, arithmetic.weight_zero_point
            product = replace(
                product, expr=integer_formula(arithmetic), zero_points=zero_points, scaling=scaling_of(arithmetic)
            )
        builder.operations.append(product)

    builder.output(node.output, (*batch, parameters.rows, parameters.units), fill)
