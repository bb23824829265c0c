"""FULLY_CONNECTED and BATCH_MATMUL. With constant weights, each is a pointwise convolution."""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np

from ...kernels import Node
from ...kernels.arithmetic import quantization
from ...kernels.arithmetic.fixed_point import INT32_MAX
from ...kernels.arithmetic.linear import FloatArithmetic, HybridArithmetic, IntegerArithmetic
from ...kernels.checks import EIGHT_BIT
from ...kernels.parameters.weighted import BatchMatMulParameters, FullyConnectedParameters, WeightedParameters
from ...schema import Shape
from ..ir.expr import RANGES, Expr, clamp, load, result
from ..ir.integers import centred, quantized, rescale, round_half_away
from ..ir.memory import View, scratch
from ..ir.operations import MatMul
from .builder import Builder, broadcast
from .rules import rule
from .tracing import Traced, traced, write_traced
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
_FEW_ROWS = 8  # up to this many rows read the weights in place, which saves transposing them
_MOST_MATRICES = 64  # each is an operation
_MOST_BYTE_PRODUCTS = INT32_MAX // 255**2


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


def _has_hybrid_matrices(parameters: BatchMatMulParameters) -> bool:
    is_hybrid = isinstance(parameters.arithmetic, HybridArithmetic) and has_constant_filter(parameters)
    return is_hybrid and math.prod(parameters.batch) <= _MOST_MATRICES


def _has_int16_data(parameters: BatchMatMulParameters) -> bool:
    """Whether the product can be put together from products of bytes."""
    is_wide = isinstance(parameters.arithmetic, IntegerArithmetic) and parameters.data.type == "int16"
    return is_wide and parameters.weights.type in RANGES and parameters.depth <= _MOST_BYTE_PRODUCTS


def _accepts_batch_matmul(node: Node, parameters: BatchMatMulParameters) -> bool:
    if _has_one_matrix(parameters) or _has_hybrid_matrices(parameters) or _has_int16_data(parameters):
        return True
    types = {parameters.data.type, parameters.weights.type}
    is_uniform = types == {"float32"} if isinstance(parameters.arithmetic, FloatArithmetic) else types <= {*EIGHT_BIT}
    return is_uniform and has_plain_arithmetic(parameters)


def _last_two_swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transposed([*range(rank - 2), rank - 1, rank - 2])


@rule(BatchMatMulParameters, _accepts_batch_matmul)
def _lower_batch_matmul(builder: Builder, node: Node, parameters: BatchMatMulParameters) -> None:
    data, arithmetic = builder.view(parameters.data), parameters.arithmetic
    data = _last_two_swapped(data) if parameters.adj_x else data
    if _has_one_matrix(parameters):
        matrix = builder.reshaped(weights_of(builder, parameters), parameters.weights.shape[-2:])
        return _multiply_rows(
            builder, node, parameters, data, matrix if parameters.adj_y else _last_two_swapped(matrix)
        )
    if _has_hybrid_matrices(parameters):
        return _multiply_by_each_matrix(builder, node, parameters, data)
    weights = (
        _last_two_swapped(builder.view(parameters.weights)) if parameters.adj_y else builder.view(parameters.weights)
    )
    batch = (math.prod(parameters.batch[:-1]), math.prod(parameters.batch[-1:]))
    left, right = (
        builder.reshaped(v.broadcast(parameters.batch + v.shape[-2:]), batch + v.shape[-2:]) for v in (data, weights)
    )

    def fill(out: View) -> None:
        if isinstance(arithmetic, IntegerArithmetic) and left.type == "int16":
            return _multiply_by_bytes(builder, arithmetic, left, right, out)
        product = MatMul(builder.path, out, result("float32"), left, right)
        if isinstance(arithmetic, IntegerArithmetic):
            zero_points = arithmetic.input_zero_point, arithmetic.weight_zero_point
            product = replace(
                product, expr=integer_formula(arithmetic), zero_points=zero_points, scaling=scaling_of(arithmetic)
            )
        builder.operations.append(product)

    builder.output(node.output, (*batch, parameters.rows, parameters.units), fill)


def _multiply_by_each_matrix(builder: Builder, node: Node, parameters: BatchMatMulParameters, data: View) -> None:
    """Each constant matrix of a stack becomes the filter of its own convolution."""
    weights, batch = weights_of(builder, parameters), parameters.batch
    weights = weights if parameters.adj_y else _last_two_swapped(weights)

    def matrix_at(stack: View, index: Shape) -> View:
        stack = stack.broadcast(batch + stack.shape[-2:])
        return stack.restrided(stack.shape[-2:], stack.strides[-2:], sum(map(int.__mul__, index, stack.strides)))

    def fill(whole: View) -> None:
        for index in np.ndindex(batch):
            rows, out = (matrix_at(stack, index).with_axis(0).with_axis(0) for stack in (data, whole))
            source = dense_source_of(builder, parameters, rows, scale_axes=(3,))
            matrix = matrix_at(weights, index).with_axis(1).with_axis(1)
            convolve(builder, parameters, out, source, pointwise(out), matrix)

    builder.output(node.output, node.output.shape, fill)


def _bytes_of(builder: Builder, view: View, zero_point: int) -> list[tuple[View, int, int]]:
    """For each byte of the values: a view of it, its share of the zero point, and its position in bits."""
    if view.type in EIGHT_BIT:
        return [(view, zero_point, 0)]
    high = builder.compute(load(view) >> 8, view.shape, "int8")
    low = builder.compute((load(view) & 255) - 128, view.shape, "int8")  # signed too, so that one kernel serves both
    return [(high, zero_point >> 8, 8), (low, (zero_point & 255) - 128, 0)]


def _multiply_by_bytes(builder: Builder, arithmetic: IntegerArithmetic, left: View, right: View, out: View) -> None:
    """Sums of int16 products outgrow 32 bits, but those of their bytes do not."""
    largest, parts = left.shape[3] * 255**2, []
    for (first, first_zero, first_bits), (second, second_zero, second_bits) in itertools.product(
        _bytes_of(builder, left, arithmetic.input_zero_point), _bytes_of(builder, right, arithmetic.weight_zero_point)
    ):
        sums = scratch("int32", out.shape)
        builder.operations.append(MatMul(builder.path, sums, result("int32"), first, second, (first_zero, second_zero)))
        parts.append(Traced(builder, load(sums), out.shape, range=(-largest, largest)) << (first_bits + second_bits))
    steps = traced(arithmetic.steps, sum(parts[1:], parts[0]).astype(arithmetic.accumulator))
    write_traced(builder, out, traced(partial(quantization.clamp, bounds=arithmetic.bounds), steps))


def has_computed_filter(parameters: WeightedParameters) -> bool:
    data, weights, bias, arithmetic = parameters.data, parameters.weights, parameters.bias, parameters.arithmetic
    if all(tensor.is_constant for tensor in (weights, bias) if tensor):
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
        x, w = broadcast(data.with_axis(1), shape), broadcast(weights, shape)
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
        steps = round_half_away(total.to("float64") * broadcast(builder.constant(arithmetic.factors), shape))
    else:
        steps = rescale(total, arithmetic.multiplier)
    return quantized(steps, arithmetic.output_zero_point, arithmetic.bounds)


def multiply_by_computed_filter(builder: Builder, node: Node, parameters: WeightedParameters, data: View) -> None:
    """`data` is [rows, depth], and the weights have the units on their first axis."""
    arithmetic, shape = parameters.arithmetic, (data.shape[0], parameters.units)
    weights = builder.reshaped(builder.view(parameters.weights), (parameters.units, data.shape[1]))
    zero_points = (0, 0)
    if isinstance(arithmetic, IntegerArithmetic):
        zero_points = arithmetic.input_zero_point, arithmetic.weight_zero_point
    total = load(_sums(builder, data, weights, zero_points))
    if parameters.bias:
        total += broadcast(builder.reshaped(builder.view(parameters.bias), shape[1:]), shape)
    if isinstance(arithmetic, IntegerArithmetic):
        value = _requantized(builder, total, arithmetic, shape)
    else:
        value = clamp(total, *arithmetic.bounds)
    builder.output(node.output, shape, lambda out: builder.write(out, value))


@rule(FullyConnectedParameters, lambda node, parameters: has_computed_filter(parameters) and not parameters.is_shuffled)
def _lower_with_computed_weights(builder: Builder, node: Node, parameters: FullyConnectedParameters) -> None:
    data = builder.reshaped(builder.view(parameters.data), (parameters.rows, parameters.depth))
    multiply_by_computed_filter(builder, node, parameters, data)
