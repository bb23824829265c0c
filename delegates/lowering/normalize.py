"""SOFTMAX on floats and integers, and L2_NORMALIZATION, LOCAL_RESPONSE_NORMALIZATION and LOG_SOFTMAX on floats."""

import numpy as np

from ...kernels import Node
from ...kernels.arithmetic.fixed_point import INT32_MAX, INT32_MIN
from ...kernels.arithmetic.transcendental import FORTY_EIGHT_SEVENTEENTHS, THIRTY_TWO_SEVENTEENTHS
from ...kernels.checks import EIGHT_BIT
from ...kernels.parameters import Parameters
from ...kernels.parameters.reduce import (
    SUM_BITS,
    L2NormalizationParameters,
    LocalResponseParameters,
    LogSoftmaxParameters,
    SoftmaxParameters,
)
from ...schema import Array, Shape
from ..ir.expr import RANGES, Expr, apply, call, clamp, literal, load, maximum, minimum, parameter, result, select, sqrt
from ..ir.integers import high_mul, rescale, rounding_shift
from ..ir.memory import View, constant, scratch
from ..ir.operations import Softmax
from .builder import Builder, broadcast, looked_up
from .elementwise import is_small_exponent, power
from .movement import pad
from .rules import rule

_LONGEST_INTEGER_ROW = INT32_MAX >> SUM_BITS
_LONGEST_INT16_ROW = 2**15


def _is_float(node: Node, parameters: Parameters) -> bool:
    return node.output.type == "float32"


@rule(L2NormalizationParameters, _is_float)
def _lower_l2_normalization(builder: Builder, node: Node, parameters: L2NormalizationParameters) -> None:
    x, shape = load(builder.view(node.input(0))), node.output.shape
    squares = builder.reduce("add", x * x, shape, axes=[len(shape) - 1])
    norms = builder.compute(maximum(sqrt(load(squares)), parameters.smallest_norm), squares.shape)
    builder.write(builder.destination(node.output), x / broadcast(norms, shape))


@rule(LogSoftmaxParameters, _is_float)
def _lower_log_softmax(builder: Builder, node: Node, parameters: LogSoftmaxParameters) -> None:
    x, shape, last = load(builder.view(node.input(0))), node.output.shape, [node.output.rank - 1]
    below = x - broadcast(builder.reduce("max", x, shape, last), shape)
    totals = builder.reduce("add", call("exp_of_negative", below), shape, last)
    logarithms = builder.compute(call("log", load(totals)), totals.shape)
    builder.write(builder.destination(node.output), below - broadcast(logarithms, shape))


@rule(
    LocalResponseParameters, lambda node, parameters: _is_float(node, parameters) and is_small_exponent(parameters.beta)
)
def _lower_local_response_normalization(builder: Builder, node: Node, parameters: LocalResponseParameters) -> None:
    data, radius = builder.view(node.input(0)), parameters.radius
    *leading, channels = shape = data.shape
    padded = scratch(data.type, (*leading, channels + 2 * radius))
    pad(builder, data, padded, [0] * len(leading) + [radius], literal(0, data.type))
    windows = padded.restrided((*leading, 2 * radius + 1, channels), (*padded.strides[:-1], 1, 1))
    squares = builder.reduce("add", load(windows) * load(windows), windows.shape, axes=[len(leading)])
    base = load(builder.reshaped(squares, shape)) * parameter(parameters.alpha, data.type)
    builder.write(
        builder.destination(node.output),
        load(data) * power(base + parameter(parameters.bias, data.type), -parameters.beta),
    )


def _accepts_softmax(node: Node, parameters: SoftmaxParameters) -> bool:
    data = node.input(0)
    if data.type == "float32":
        return parameters.beta >= 0
    if data.type == "int16":
        return data.shape[-1] <= _LONGEST_INT16_ROW
    return data.type in EIGHT_BIT and data.shape[-1] <= _LONGEST_INTEGER_ROW


def _reciprocal(total: Expr) -> Expr:
    """`one_over_one_plus` of the bits below the total's highest."""
    half = total << (apply("clz", total) - 1)
    estimate = high_mul(half, -THIRTY_TWO_SEVENTEENTHS) + FORTY_EIGHT_SEVENTEENTHS
    for _ in range(3):
        estimate += high_mul(estimate, 2**29 - high_mul(half, estimate)) << 2
    return select(estimate < 2**30, estimate << 1, INT32_MAX)


@rule(SoftmaxParameters, _accepts_softmax)
def _lower_softmax(builder: Builder, node: Node, parameters: SoftmaxParameters) -> None:
    data, out = builder.view(node.input(0)), builder.destination(node.output)
    shape, last = data.shape, [len(data.shape) - 1]
    if data.type == "float32":
        return builder.operations.append(
            Softmax(builder.path, out, result("float32"), source=data, beta=parameters.beta)
        )
    largest = broadcast(builder.reduce("max", load(data), shape, last), shape)
    if parameters.exponentials is None:
        return _on_16_bits(builder, parameters, load(data) - largest, out)
    by_distance = constant(parameters.exponentials.astype(np.int32))
    # `& 255` changes nothing, unless another thread writes the input while it is being read.
    exponentials = load(builder.compute(looked_up(by_distance, (largest - load(data)) & 255, shape), shape))
    totals = builder.reduce("add", rounding_shift(exponentials, 31 - SUM_BITS), shape, last)
    shares = high_mul(broadcast(builder.compute(_reciprocal(load(totals)), totals.shape), shape), exponentials)
    whole_bits = 31 - SUM_BITS - apply("clz", broadcast(totals, shape))
    steps = ((shares >> minimum(whole_bits + (30 - 8 * out.buffer.item_size), 31)) + 1) >> 1
    low, high = RANGES[out.type]
    builder.write(out, clamp(steps + low, low, high))


def _on_16_bits(builder: Builder, parameters: SoftmaxParameters, below: Expr, out: View) -> None:
    _, _, multiplier, exp_table, reciprocal_table = parameters
    assert multiplier is not None and exp_table is not None and reciprocal_table is not None
    shape, furthest = out.shape, parameter(INT32_MIN >> max(int(multiplier.exponent), 0))
    positions = clamp(rescale(maximum(below, furthest), multiplier) + 32767, *RANGES["int16"])
    exponentials = load(builder.compute(_interpolated(exp_table, positions, shape), shape))
    totals = builder.reduce("add", exponentials, shape, axes=[len(shape) - 1])
    fractions = (((load(totals) << (apply("clz", load(totals)) - 1)) >> 13) + 1) >> 1
    fractions = clamp(fractions + (-(2**16) - 2**15), *RANGES["int16"])
    reciprocals = builder.compute(_interpolated(reciprocal_table, fractions, totals.shape), totals.shape)
    shares = (
        ((exponentials * broadcast(reciprocals, shape)) >> (30 - apply("clz", broadcast(totals, shape)))) + 1
    ) >> 1
    builder.write(out, clamp(shares, 0, RANGES["int16"][1]))


def _interpolated(table: Array, values: Expr, shape: Shape) -> Expr:
    """As `lookup16`, in a table that never falls or rises by more than an int16."""
    entries, piece = constant(table), (values >> 7) + len(table) // 2
    start = looked_up(entries, piece, shape)
    return start + (((looked_up(entries, piece + 1, shape) - start) * (values & 127) + 64) >> 7)
