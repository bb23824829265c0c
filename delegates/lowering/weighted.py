"""Each kind of arithmetic of convolutions and matrix products, as a source, a filter and a formula."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...kernels.arithmetic.fixed_point import Multiplier
from ...kernels.arithmetic.linear import BlockwiseArithmetic, FloatArithmetic, HybridArithmetic, IntegerArithmetic
from ...kernels.arithmetic.window import WindowAxis
from ...kernels.parameters.weighted import WeightedParameters, bias_values, weight_values
from ...schema import Array
from ..ir.expr import RANGES, Expr, clamp, load, maximum, minimum, result, select
from ..ir.integers import quantized, round_half_away
from ..ir.memory import View, constant
from ..ir.operations import Convolve, Filter, Scaling
from .builder import Builder, spread


def has_plain_arithmetic(parameters: WeightedParameters) -> bool:
    """Float32, or integer sums that fit 32 bits."""
    arithmetic = parameters.arithmetic
    if isinstance(arithmetic, IntegerArithmetic):
        is_centred = parameters.data.type != "int16" or arithmetic.input_zero_point == 0
        is_narrow = arithmetic.accumulator == "int32" and parameters.weights.dtype.itemsize == 1
        return is_narrow and is_centred and (arithmetic.output_zero_point == 0 or arithmetic.bounds.high < 256)
    return parameters.data.type == "float32" and not (isinstance(arithmetic, HybridArithmetic) and arithmetic.function)


def has_constant_filter(parameters: WeightedParameters) -> bool:
    return has_plain_arithmetic(parameters) and all(t.is_constant for t in (parameters.weights, parameters.bias) if t)


def scaling_of(arithmetic: IntegerArithmetic) -> Scaling:
    scalings: dict[str, Scaling] = {"multiplier": arithmetic.multiplier, "float64": arithmetic.factors}
    return scalings.get(arithmetic.requantization)


def integer_formula(arithmetic: IntegerArithmetic) -> Expr:
    if arithmetic.requantization == "none":
        return result("int32")
    return quantized(result("int32", RANGES["int16"]), arithmetic.output_zero_point, arithmetic.bounds)


def pointwise(source: View) -> tuple[WindowAxis, WindowAxis]:
    height, width = source.shape[1:3]
    return WindowAxis.pointwise(height), WindowAxis.pointwise(width)


class Source(NamedTuple):
    """A convolution's input. That of a hybrid op is quantized, and has the scales that undo it."""

    values: View
    scales: View | None = None


def source_of(builder: Builder, parameters: WeightedParameters, data: View, row_axes: tuple[int, ...]) -> Source:
    """A hybrid op gives one scale to each stretch along `row_axes`."""
    arithmetic = parameters.arithmetic
    if isinstance(arithmetic, FloatArithmetic | IntegerArithmetic):
        return Source(data)
    is_asymmetric = isinstance(arithmetic, BlockwiseArithmetic) or arithmetic.asymmetric
    steps, scales = (asymmetric_steps if is_asymmetric else symmetric_steps)(builder, data, row_axes)
    if isinstance(arithmetic, BlockwiseArithmetic):
        return Source(builder.compute(steps.to("float32"), data.shape), scales)
    return Source(builder.compute(steps, data.shape, "int16"), scales)


def symmetric_steps(builder: Builder, data: View, axes: tuple[int, ...]) -> tuple[Expr, View]:
    found = builder.reduce("max", abs(load(data)), data.shape, axes)
    largest = builder.compute(select(load(found) > 0.0, load(found), 127.0), found.shape)
    steps = clamp(round_half_away(load(data) * (127.0 / spread(largest, data.shape))), -127, 127)
    return steps, builder.compute(load(largest) / 127.0, found.shape)


def asymmetric_steps(builder: Builder, data: View, axes: tuple[int, ...]) -> tuple[Expr, View]:
    lowest, highest = (builder.reduce(end, load(data), data.shape, axes) for end in ("min", "max"))
    low, high = minimum(load(lowest), 0.0), maximum(load(highest), 0.0)
    scale = select(low < high, (high - low).to("float64") / 255.0, 1.0)
    below, above = low.to("float64") / scale, high.to("float64") / scale
    offset = round_half_away(select(128.0 - below < above + 127.0, -128.0 - below, 127.0 - above))
    scales = builder.compute(scale.to("float32"), lowest.shape)
    zero_point = spread(builder.compute(clamp(offset, -128, 127), lowest.shape), data.shape)
    steps = round_half_away(load(data) * (1.0 / spread(scales, data.shape)))
    return minimum(maximum(steps, -128 - zero_point), 127 - zero_point), scales


def convolve(
    builder: Builder,
    parameters: WeightedParameters,
    out: View,
    source: Source,
    window: tuple[WindowAxis, WindowAxis],
    arrange: Callable[[Array], Array],
    *,
    part: Hashable = None,
    units: slice = slice(None),
    is_depthwise: bool = False,
) -> None:
    """`arrange` turns the weight tensor into a filter's weights. A node with several filters names each as a `part`."""
    arithmetic = parameters.arithmetic
    constants = parameters.weights, parameters.bias
    filter = builder.memo.get((builder.node, part), constants, lambda: _filter(parameters, arrange, units))
    zero_point = arithmetic.input_zero_point if isinstance(arithmetic, IntegerArithmetic) else 0
    if isinstance(arithmetic, IntegerArithmetic):
        formula = integer_formula(arithmetic)
    else:
        real = (
            _unscaled(parameters, spread(source.scales, out.shape), out, units) if source.scales else result("float32")
        )
        formula = clamp(real, *arithmetic.bounds)
    builder.operations.append(
        Convolve(builder.node, out, formula, source.values, window, filter, zero_point, is_depthwise)
    )


def _of_units(values: Array, units: slice) -> Array:
    return values if values.size == 1 else values[units]


def _unscaled(parameters: WeightedParameters, input_scale: Expr, out: View, units: slice) -> Expr:
    arithmetic, bias = parameters.arithmetic, bias_values(parameters.bias)
    if isinstance(arithmetic, HybridArithmetic):
        total, scale = (
            result("int32").to("float32"),
            spread(constant(_of_units(arithmetic.weight_scales, units)), out.shape),
        )
        real = total * scale * input_scale if arithmetic.weight_scale_first else total * (input_scale * scale)
    else:
        real = result("float32") * input_scale
    return real if bias is None else real + spread(constant(bias[units].astype(np.float32)), out.shape)


def _filter(parameters: WeightedParameters, arrange: Callable[[Array], Array], units: slice) -> Filter:
    arithmetic, bias = parameters.arithmetic, bias_values(parameters.bias)
    weights = weight_values(parameters.data, parameters.weights.array)
    if isinstance(arithmetic, BlockwiseArithmetic):
        return Filter(arrange(arithmetic.real_weights(parameters.weights.array, slice(None)))[units])
    weights, bias = arrange(weights)[units], None if bias is None else bias[units]
    if isinstance(arithmetic, HybridArithmetic):
        return Filter(weights)
    if isinstance(arithmetic, FloatArithmetic):
        return Filter(weights.astype(np.float32, copy=False), None if bias is None else bias.astype(np.float32))
    mantissa, exponent = arithmetic.multiplier.mantissa, arithmetic.multiplier.exponent
    own = replace(
        arithmetic,
        multiplier=Multiplier(_of_units(mantissa, units), _of_units(exponent, units)),
        factors=_of_units(arithmetic.factors, units),
    )
    is_rectified = arithmetic.bounds.low >= arithmetic.output_zero_point
    bias = None if bias is None else bias.astype(np.int32)
    return Filter(weights, bias, arithmetic.weight_zero_point, scaling_of(own), is_rectified)
