"""SUM, MEAN, the extremes and their positions."""

from typing import Literal

import numpy as np

from ...kernels import Node
from ...kernels.arithmetic.fixed_point import INT32_MAX
from ...kernels.ops.along_axis import ArgExtreme
from ...kernels.ops.reduce import Extreme, Mean, ReduceMax, Sum
from ...kernels.types import EIGHT_BIT
from ..ir.expr import RANGES, Expr, clamp, load, maximum, minimum, parameter, select
from ..ir.integers import centred
from ..ir.memory import View
from .builder import Builder, along, spread
from .formulas import to_output
from .rules import rule

_NUMBERS = ("float32", "int32", *RANGES)
_POSITION_BITS = 23  # what is left of an int32 beside a byte of either sign


def _finish(builder: Builder, node: Node, totals: View, formula: Expr) -> None:
    builder.define(node.output, builder.compute(formula, totals.shape, node.output.type))


def _accepts_sum(node: Node, kernel: Sum) -> bool:
    type = node.output.type
    if kernel.quantized:
        fits = kernel.count * 256**node.output.dtype.itemsize < 2**31
        return type in RANGES and fits and int(kernel.quantized.output.multiplier.exponent) < 31
    return type == "float32" or (type == "int32" and not isinstance(kernel, Mean))


@rule(Sum, _accepts_sum)
def _(builder: Builder, node: Node, kernel: Sum) -> None:
    data = builder.view(node.input(0))
    totals = builder.reduce("add", load(data), data.shape, kernel.axes)
    value = load(totals)
    if total := kernel.quantized:
        value = centred(value, total.input_zero_point * total.count)
        if (shift := total.output.multiplier.exponent.item()) > 0:  # a sum that this would wrap must saturate
            value = clamp(value, -(INT32_MAX >> shift), INT32_MAX >> shift)
        value = to_output(total.output, value)
    elif isinstance(kernel, Mean):
        value /= parameter(kernel.count, "float32")
    _finish(builder, node, totals, value)


@rule(Extreme, lambda node, _: node.output.type in _NUMBERS)
def _(builder: Builder, node: Node, kernel: Extreme) -> None:
    data, finds_largest = builder.view(node.input(0)), isinstance(kernel, ReduceMax)
    extremes = builder.reduce("max" if finds_largest else "min", load(data), data.shape, kernel.axes)
    value = load(extremes)
    if data.type == "float32" and len(kernel.axes) < len(data.shape):
        value = (maximum if finds_largest else minimum)(value, parameter(kernel.initial, "float32"))
    elif data.type == "float32":  # the search starts from a value, so a tensor of nothing but NaN gives NaN
        has_number = builder.reduce("max", load(data).equals(load(data)).to("int32"), data.shape, kernel.axes)
        value = select(load(has_number) > 0, value, np.nan)
    _finish(builder, node, extremes, value)


@rule(ArgExtreme, lambda node, _: node.input(0).type in _NUMBERS)
def _(builder: Builder, node: Node, kernel: ArgExtreme) -> None:
    data = builder.view(node.input(0))
    shape, count = data.shape, data.shape[kernel.axis]
    positions = along(np.arange(count, dtype=np.int32), kernel.axis, shape)
    if data.type in EIGHT_BIT and count < 2**_POSITION_BITS:  # one pass, over keys that hold value and position
        keys = ((-load(data) if kernel.finds_largest else load(data)) << _POSITION_BITS) + positions
        first = builder.reduce("min", keys, shape, kernel.axes)
        return _finish(builder, node, first, load(first) & (2**_POSITION_BITS - 1))
    combine: Literal["min", "max"] = "max" if kernel.finds_largest else "min"
    extremes, none = builder.reduce(combine, load(data), shape, kernel.axes), parameter(count)
    first = builder.reduce(
        "min", select(load(data).equals(spread(extremes, shape)), positions, none), shape, kernel.axes
    )
    _finish(builder, node, first, select(load(first) < none, load(first), 0))  # only NaN matches nothing
