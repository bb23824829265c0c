"""SUM, MEAN, the extremes and their positions."""

from typing import Literal

import numpy as np

from ...kernels import Node
from ...kernels.arithmetic.fixed_point import INT32_MAX
from ...kernels.checks import EIGHT_BIT
from ...kernels.parameters.reduce import ArgExtremeParameters, ExtremeParameters, SumParameters
from ..ir.expr import RANGES, Expr, clamp, load, maximum, minimum, parameter, select
from ..ir.integers import centred
from ..ir.memory import View
from .builder import Builder, broadcast, positions
from .formulas import to_output
from .rules import VALUE_TYPES, rule

_NUMBERS = ("float32", "int64", "int32", *RANGES)
_POSITION_BITS = 23  # what is left of an int32 beside a byte of either sign


def _finish(builder: Builder, node: Node, totals: View, formula: Expr) -> None:
    builder.define(node.output, builder.compute(formula, totals.shape, node.output.type))


def _accepts_sum(node: Node, parameters: SumParameters) -> bool:
    type = node.output.type
    if parameters.quantized:
        fits = parameters.terms * 256**node.output.dtype.itemsize < 2**31
        return type in RANGES and fits and int(parameters.quantized.output.multiplier.exponent) < 31
    return type == "float32" or (type in ("int32", "int64") and not parameters.is_mean)


@rule(SumParameters, _accepts_sum)
def _lower_sum(builder: Builder, node: Node, parameters: SumParameters) -> None:
    data = builder.view(node.input(0))
    totals = builder.reduce("add", load(data), data.shape, parameters.axes)
    value = load(totals)
    if total := parameters.quantized:
        value = centred(value, total.input_zero_point * total.count)
        if (shift := total.output.multiplier.exponent.item()) > 0:  # a sum that this would wrap must saturate
            value = clamp(value, -(INT32_MAX >> shift), INT32_MAX >> shift)
        value = to_output(total.output, value)
    elif parameters.is_mean:
        value /= parameter(parameters.terms, "float32")
    _finish(builder, node, totals, value)


@rule(ExtremeParameters, lambda node, _: node.output.type in VALUE_TYPES)
def _lower_extreme(builder: Builder, node: Node, parameters: ExtremeParameters) -> None:
    data, finds_largest = builder.view(node.input(0)), parameters.finds_largest
    term = load(data).to("int32") if data.type == "bool" else load(data)
    extremes = builder.reduce("max" if finds_largest else "min", term, data.shape, parameters.axes)
    value = load(extremes) > 0 if data.type == "bool" else load(extremes)
    if data.type == "float32" and len(parameters.axes) < len(data.shape):
        value = (maximum if finds_largest else minimum)(value, parameter(parameters.initial, "float32"))
    elif data.type == "float32":  # the search starts from a value, so a tensor of nothing but NaN gives NaN
        has_number = builder.reduce("max", load(data).equals(load(data)).to("int32"), data.shape, parameters.axes)
        value = select(load(has_number) > 0, value, np.nan)
    _finish(builder, node, extremes, value)


@rule(ArgExtremeParameters, lambda node, _: node.input(0).type in _NUMBERS)
def _lower_arg_extreme(builder: Builder, node: Node, parameters: ArgExtremeParameters) -> None:
    data = builder.view(node.input(0))
    shape, count, axes = data.shape, data.shape[parameters.axis], [parameters.axis]
    position = positions(parameters.axis, shape)
    if data.type in EIGHT_BIT and count < 2**_POSITION_BITS:  # one pass, over keys that hold value and position
        keys = ((-load(data) if parameters.finds_largest else load(data)) << _POSITION_BITS) + position
        first = builder.reduce("min", keys, shape, axes)
        return _finish(builder, node, first, load(first) & (2**_POSITION_BITS - 1))
    combine: Literal["min", "max"] = "max" if parameters.finds_largest else "min"
    extremes, none = builder.reduce(combine, load(data), shape, axes), parameter(count)
    first = builder.reduce("min", select(load(data).equals(broadcast(extremes, shape)), position, none), shape, axes)
    _finish(builder, node, first, select(load(first) < none, load(first), 0))  # only NaN matches nothing
