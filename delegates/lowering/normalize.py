"""SOFTMAX, LOG_SOFTMAX, L2_NORMALIZATION and LOCAL_RESPONSE_NORMALIZATION."""

import numpy as np

from ...kernels import Node
from ...kernels.arithmetic.fixed_point import INT32_MAX
from ...kernels.arithmetic.transcendental import FORTY_EIGHT_SEVENTEENTHS, THIRTY_TWO_SEVENTEENTHS
from ...kernels.parameters import Parameters
from ...kernels.parameters.reduce import (
    SUM_BITS,
    L2NormalizationParameters,
    LocalResponseParameters,
    LogSoftmaxParameters,
    SoftmaxParameters,
)
from ..ir.expr import RANGES, Expr, apply, call, clamp, literal, load, maximum, minimum, parameter, result, select, sqrt
from ..ir.integers import high_mul, rounding_shift
from ..ir.memory import constant, scratch
from ..ir.operations import Softmax
from .builder import Builder, broadcast, looked_up
from .elementwise import is_small_exponent, power
from .movement import pad
from .rules import rule
from .tracing import Traced, traced, write_traced

_LONGEST_INT32_ROW = INT32_MAX >> SUM_BITS
_OnRows = SoftmaxParameters | LogSoftmaxParameters | L2NormalizationParameters


def _is_float(node: Node, parameters: Parameters) -> bool:
    return node.output.type == "float32"


def _is_quantized(node: Node, parameters: _OnRows) -> bool:
    return parameters.quantized is not None


def _lower_quantized_rows(builder: Builder, node: Node, parameters: _OnRows) -> None:
    assert parameters.quantized is not None
    values = traced(parameters.quantized, Traced.of(builder, builder.view(node.input(0))))
    write_traced(builder, builder.destination(node.output), values)


rule(LogSoftmaxParameters, _is_quantized)(_lower_quantized_rows)
rule(L2NormalizationParameters, _is_quantized)(_lower_quantized_rows)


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


@rule(SoftmaxParameters, lambda node, parameters: _is_float(node, parameters) and parameters.beta >= 0)
def _lower_float_softmax(builder: Builder, node: Node, parameters: SoftmaxParameters) -> None:
    data, out = builder.view(node.input(0)), builder.destination(node.output)
    builder.operations.append(Softmax(builder.path, out, result("float32"), source=data, beta=parameters.beta))


def _reciprocal(total: Expr) -> Expr:
    """`one_over_one_plus` of the bits below the total's highest."""
    half = total << (apply("clz", total) - 1)
    estimate = high_mul(half, -THIRTY_TWO_SEVENTEENTHS) + FORTY_EIGHT_SEVENTEENTHS
    for _ in range(3):
        estimate += high_mul(estimate, 2**29 - high_mul(half, estimate)) << 2
    return select(estimate < 2**30, estimate << 1, INT32_MAX)


@rule(SoftmaxParameters, _is_quantized)
def _lower_quantized_softmax(builder: Builder, node: Node, parameters: SoftmaxParameters) -> None:
    """Most classifiers end in short rows of 8 bits, so those have a form of their own, which stays within int32."""
    if parameters.exponentials is None or node.output.shape[-1] > _LONGEST_INT32_ROW:
        return _lower_quantized_rows(builder, node, parameters)
    data, out = builder.view(node.input(0)), builder.destination(node.output)
    shape, last = data.shape, [len(data.shape) - 1]
    largest = broadcast(builder.reduce("max", load(data), shape, last), shape)
    by_distance = constant(parameters.exponentials.astype(np.int32))
    # `& 255` changes nothing, unless another thread writes the input while it is being read.
    exponentials = load(builder.compute(looked_up(by_distance, (largest - load(data)) & 255, shape), shape))
    totals = builder.reduce("add", rounding_shift(exponentials, 31 - SUM_BITS), shape, last)
    shares = high_mul(broadcast(builder.compute(_reciprocal(load(totals)), totals.shape), shape), exponentials)
    whole_bits = 31 - SUM_BITS - apply("clz", broadcast(totals, shape))
    steps = ((shares >> minimum(whole_bits + (30 - 8 * out.buffer.item_size), 31)) + 1) >> 1
    low, high = RANGES[out.type]
    builder.write(out, clamp(steps + low, low, high))
