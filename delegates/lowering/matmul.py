"""FULLY_CONNECTED and BATCH_MATMUL. With constant weights, each is a pointwise convolution."""

import math
from collections.abc import Callable

import numpy as np

from ...kernels import Node
from ...kernels.arithmetic.linear import FloatArithmetic, IntegerArithmetic
from ...kernels.ops.batch_matmul import BatchMatMul
from ...kernels.ops.fully_connected import FullyConnected
from ...kernels.ops.weighted_sum import WeightedSum
from ...kernels.types import EIGHT_BIT
from ...schema import Array
from ..ir.expr import result
from ..ir.memory import View
from ..ir.operations import MatMul
from .builder import Builder
from .rules import rule
from .weighted import (
    convolve,
    has_constant_filter,
    has_plain_arithmetic,
    integer_formula,
    pointwise,
    scaling_of,
    source_of,
)

_SHORTEST_LINE = 16  # shorter runs of rows are joined, as they would not fill the tiles


def _multiply_rows(
    builder: Builder, node: Node, kernel: WeightedSum, data: View, depth: int, as_matrix: Callable[[Array], Array]
) -> None:
    rows = data.size // depth
    line = data.shape[-2] if len(data.shape) > 2 and data.shape[-1] == depth else rows
    leading = (1, rows // line, line) if line >= _SHORTEST_LINE else (1, 1, rows)
    source = source_of(builder, kernel, builder.reshaped(data, (*leading, depth)), row_axes=(3,))

    def fill(out: View) -> None:
        convolve(builder, kernel, out, source, pointwise(out), lambda w: as_matrix(w)[:, None, None])

    builder.output(node.output, (*leading, kernel.units), fill)


@rule(FullyConnected, lambda node, kernel: has_constant_filter(kernel) and not kernel.is_shuffled)
def _(builder: Builder, node: Node, kernel: FullyConnected) -> None:
    _multiply_rows(builder, node, kernel, builder.view(kernel.data), kernel.depth, np.asarray)


def _has_one_matrix(kernel: BatchMatMul) -> bool:
    return has_constant_filter(kernel) and math.prod(kernel.weights.shape[:-2]) == 1


def _accepts(node: Node, kernel: BatchMatMul) -> bool:
    types = {kernel.data.type, kernel.weights.type}
    is_uniform = types == {"float32"} if isinstance(kernel.arithmetic, FloatArithmetic) else types <= {*EIGHT_BIT}
    return _has_one_matrix(kernel) or (is_uniform and has_plain_arithmetic(kernel))


def _last_two_swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transposed([*range(rank - 2), rank - 1, rank - 2])


@rule(BatchMatMul, _accepts)
def _(builder: Builder, node: Node, kernel: BatchMatMul) -> None:
    data, arithmetic = builder.view(kernel.data), kernel.arithmetic
    data = _last_two_swapped(data) if kernel.adj_x else data
    if _has_one_matrix(kernel):
        return _multiply_rows(builder, node, kernel, data, kernel.depth, kernel.as_matrix)
    weights = _last_two_swapped(builder.view(kernel.weights)) if kernel.adj_y else builder.view(kernel.weights)
    batch = (math.prod(kernel.batch[:-1]), math.prod(kernel.batch[-1:]))
    left, right = (
        builder.reshaped(v.broadcast(kernel.batch + v.shape[-2:]), batch + v.shape[-2:]) for v in (data, weights)
    )

    def fill(out: View) -> None:
        product = MatMul(node, out, result("float32"), left, right)
        if isinstance(arithmetic, IntegerArithmetic):
            product.expr, product.scaling = integer_formula(arithmetic), scaling_of(arithmetic)
            product.zero_points = arithmetic.input_zero_point, arithmetic.weight_zero_point
        builder.operations.append(product)

    builder.output(node.output, (*batch, kernel.rows, kernel.units), fill)
