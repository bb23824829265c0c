"""SOFTMAX, on floats and on 8 bits."""

import numpy as np

from ...kernels import Node
from ...kernels.arithmetic.fixed_point import INT32_MAX
from ...kernels.arithmetic.transcendental import FORTY_EIGHT_SEVENTEENTHS, THIRTY_TWO_SEVENTEENTHS
from ...kernels.parameters.normalize import SUM_BITS, SoftmaxParameters
from ...kernels.types import EIGHT_BIT
from ..ir.expr import RANGES, Expr, apply, clamp, load, minimum, result, select
from ..ir.integers import high_mul, rounding_shift
from ..ir.memory import constant
from ..ir.operations import Softmax
from .builder import Builder, spread
from .rules import rule

_LONGEST_INTEGER_ROW = INT32_MAX >> SUM_BITS


def _accepts(node: Node, parameters: SoftmaxParameters) -> bool:
    data = node.input(0)
    if data.type == "float32":
        return parameters.beta >= 0
    return data.type in EIGHT_BIT and data.shape[-1] <= _LONGEST_INTEGER_ROW


def _reciprocal(total: Expr) -> Expr:
    """`one_over_one_plus` of the bits below the total's highest."""
    half = total << (apply("clz", total) - 1)
    estimate = high_mul(half, -THIRTY_TWO_SEVENTEENTHS) + FORTY_EIGHT_SEVENTEENTHS
    for _ in range(3):
        estimate += high_mul(estimate, 2**29 - high_mul(half, estimate)) << 2
    return select(estimate < 2**30, estimate << 1, INT32_MAX)


@rule(SoftmaxParameters, _accepts)
def _lower_softmax(builder: Builder, node: Node, parameters: SoftmaxParameters) -> None:
    data, out = builder.view(node.input(0)), builder.destination(node.output)
    shape, last = data.shape, [len(data.shape) - 1]
    if parameters.exponentials is None:
        return builder.operations.append(Softmax(builder.path, out, result("float32"), data, parameters.beta))
    largest = spread(builder.reduce("max", load(data), shape, last), shape)
    by_distance = constant(parameters.exponentials.astype(np.int32)).restrided(shape, [0] * len(shape))
    # The mask changes nothing, unless another thread writes the input while it is being read.
    exponentials = load(builder.compute(load(by_distance, (largest - load(data)) & 255), shape))
    totals = builder.reduce("add", rounding_shift(exponentials, 31 - SUM_BITS), shape, last)
    shares = high_mul(spread(builder.compute(_reciprocal(load(totals)), totals.shape), shape), exponentials)
    whole_bits = 31 - SUM_BITS - apply("clz", spread(totals, shape))
    steps = ((shares >> minimum(whole_bits + (30 - 8 * out.buffer.item_size), 31)) + 1) >> 1
    low, high = RANGES[out.type]
    builder.write(out, clamp(steps + low, low, high))
