"""Builds the `Convolve` for a convolution or matrix product in float, integer, 16x8 or hybrid arithmetic.

A hybrid (dynamic-range) op first quantizes its float input, exactly as its NumPy kernel does.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from ...kernels.arithmetic.fixed_point import INT32_MAX, Multiplier
from ...kernels.arithmetic.linear import BlockwiseArithmetic, FloatArithmetic, HybridArithmetic, IntegerArithmetic
from ...kernels.arithmetic.window import WindowAxis
from ...kernels.parameters.weighted import WeightedParameters
from ...schema import Array, Shape
from ..ir.expr import RANGES, Expr, clamp, literal, load, maximum, minimum, parameter, result, select
from ..ir.integers import nearest_integer, quantized, round_half_away
from ..ir.memory import Constant, View, constant, derived, scratch
from ..ir.operations import Convolve, Filter, Scaling
from ..weights.filters import weight_sums_of
from ..weights.functions import as_type, dequantized_by_block
from .builder import Builder, broadcast
from .constants import as_signed, before_widening
from .movement import pad

Window = tuple[WindowAxis, WindowAxis]
_MOST_TERMS_IN_32_BITS = INT32_MAX // (2**15 * 128)
_MOST_TERMS = INT32_MAX // (255 * 128)


class Source(NamedTuple):
    """A convolution's input. That of a hybrid op is quantized: real = (values - zero_points) * scales."""

    values: View
    scales: View | None = None
    zero_points: View | None = None


def as_centred(builder: Builder, data: View, axes: tuple[int, ...], asymmetric: bool) -> Source:
    """Quantizes to int16 and subtracts the zero points, so padding is zero. Values along `axes` share a scale."""
    steps, scales, _ = (_asymmetric if asymmetric else _symmetric)(builder, data, axes)
    return Source(builder.compute(steps, data.shape, "int16"), scales)


def as_bytes(builder: Builder, data: View, axes: tuple[int, ...], asymmetric: bool) -> Source:
    """Quantizes to int8, which many CPUs multiply twice as fast. Ops that read the same input share the result."""

    def quantize() -> Source:
        steps, scales, zero_points = (_asymmetric if asymmetric else _symmetric)(builder, data, axes)
        raw = steps if zero_points is None else steps + broadcast(zero_points, data.shape)
        return Source(builder.compute(raw, data.shape, "int8"), scales, zero_points)

    return builder.once(("quantized", data, axes, asymmetric), quantize)


def with_padding(builder: Builder, source: Source, window: Window) -> tuple[Source, Window]:
    """Writes the padding out if the zero point is known only at run time, since a window pads with a constant."""
    if source.zero_points is None or not any(axis.is_padded for axis in window):
        return source, window
    down, across = (replace(axis, size=axis.before + axis.size + axis.after, before=0) for axis in window)
    batch, _, _, channels = source.values.shape
    padded = scratch("int8", (batch, down.size, across.size, channels))
    pad(builder, source.values, padded, (0, window[0].before, window[1].before, 0), fill=source.zero_points)
    return source._replace(values=padded), (down, across)


def _nearest(x: Expr, low: Expr, high: Expr) -> Expr:
    """Clamps and rounds. The bound is the first argument, which drops the NaN from 0 * infinity in a tiny row."""
    return nearest_integer(minimum(high, maximum(low, x)))


def _nan_as_infinity(x: Expr, axes: tuple[int, ...]) -> Expr:
    """Makes a NaN affect its row's scale. An image's scale ignores NaN, as most outputs never read that pixel."""
    return minimum(literal(math.inf, "float32"), x) if len(axes) == 1 else x


def _nan_unless_finite(scale: Expr) -> Expr:
    return select(scale < math.inf, scale, math.nan)


def _symmetric(builder: Builder, data: View, axes: tuple[int, ...]) -> tuple[Expr, View, View | None]:
    found = builder.reduce("max", _nan_as_infinity(abs(load(data)), axes), data.shape, axes)
    largest = builder.compute(select(load(found) > 0.0, load(found), 127.0), found.shape)
    real = load(data) * (127.0 / broadcast(largest, data.shape))
    steps = _nearest(real, literal(-127, "float32"), literal(127, "float32"))
    return steps, builder.compute(_nan_unless_finite(load(largest) / 127.0), found.shape), None


def _asymmetric(builder: Builder, data: View, axes: tuple[int, ...]) -> tuple[Expr, View, View | None]:
    finds_range = builder.may_approximate and axes == (len(data.shape) - 1,)
    lowest = builder.reduce("min", load(data), data.shape, axes, finds_range=finds_range)
    highest = builder.reduce("max", _nan_as_infinity(load(data), axes), data.shape, axes)
    low, high = minimum(load(lowest), 0.0), maximum(load(highest), 0.0)
    scale = select(low < high, (high - low).to("float64") / 255.0, 1.0)
    below, above = low.to("float64") / scale, high.to("float64") / scale
    offset = round_half_away(select(128.0 - below < above + 127.0, -128.0 - below, 127.0 - above))
    scales = builder.compute(_nan_unless_finite(scale.to("float32")), lowest.shape)
    zero_points = builder.compute(minimum(maximum(offset, -128), 127), lowest.shape)
    zero_point = broadcast(zero_points, data.shape).to("float32")
    real = load(data) * (1.0 / broadcast(scales, data.shape))
    return _nearest(real, -128.0 - zero_point, 127.0 - zero_point), scales, zero_points


def has_plain_arithmetic(parameters: WeightedParameters) -> bool:
    """Whether the op sums in float32, or in integers that fit 32 bits."""
    arithmetic = parameters.arithmetic
    if isinstance(arithmetic, IntegerArithmetic):
        is_centred = parameters.data.type != "int16" or arithmetic.input_zero_point == 0
        is_narrow = arithmetic.accumulator == "int32" and parameters.weights.dtype.itemsize == 1
        return is_narrow and is_centred and (arithmetic.output_zero_point == 0 or arithmetic.bounds.high < 256)
    return parameters.data.type == "float32" and not (isinstance(arithmetic, HybridArithmetic) and arithmetic.function)


def has_constant_filter(parameters: WeightedParameters) -> bool:
    is_constant = all(tensor.is_constant for tensor in (parameters.weights, parameters.bias) if tensor)
    return is_constant and (has_plain_arithmetic(parameters) or has_wide_sums(parameters))


def scaling_of(arithmetic: IntegerArithmetic, units: slice = slice(None)) -> Scaling:
    if arithmetic.requantization == "multiplier":
        multiplier = arithmetic.multiplier
        return Multiplier(_of_units(multiplier.mantissa, units), _of_units(multiplier.exponent, units))
    return _of_units(arithmetic.factors, units) if arithmetic.requantization == "float64" else None


def _of_units(values: Array, units: slice) -> Array:
    return values if values.size == 1 else values[units]


def integer_formula(arithmetic: IntegerArithmetic) -> Expr:
    if arithmetic.requantization == "none":
        return result("int32")
    return quantized(result("int32", RANGES["int16"]), arithmetic.output_zero_point, arithmetic.bounds)


def pointwise(source: View) -> tuple[WindowAxis, WindowAxis]:
    height, width = source.shape[1:3]
    return WindowAxis.pointwise(height), WindowAxis.pointwise(width)


def source_of(builder: Builder, parameters: WeightedParameters, data: View, scale_axes: tuple[int, ...]) -> Source:
    """The input, for any convolution. A hybrid op quantizes it, and values along `scale_axes` share a scale."""
    arithmetic = parameters.arithmetic
    if isinstance(arithmetic, HybridArithmetic):
        return as_centred(builder, data, scale_axes, arithmetic.asymmetric)
    return dense_source_of(builder, parameters, data, scale_axes)


def dense_source_of(
    builder: Builder, parameters: WeightedParameters, data: View, scale_axes: tuple[int, ...]
) -> Source:
    """As `source_of`, for dense convolutions only. It may keep zero points, so a window needs `with_padding`."""
    arithmetic = parameters.arithmetic
    if isinstance(arithmetic, FloatArithmetic | IntegerArithmetic):
        return Source(data)
    if isinstance(arithmetic, HybridArithmetic):
        return as_bytes(builder, data, scale_axes, arithmetic.asymmetric)
    if arithmetic.zero_points is None:
        return as_bytes(builder, data, scale_axes, asymmetric=True)
    steps = as_centred(builder, data, scale_axes, asymmetric=True)
    return steps._replace(values=builder.compute(load(steps.values).to("float32"), data.shape))


def convolve(
    builder: Builder,
    parameters: WeightedParameters,
    out: View,
    source: Source,
    window: tuple[WindowAxis, WindowAxis],
    weights: View,
    *,
    first_unit: int = 0,
    is_depthwise: bool = False,
) -> None:
    """`weights` is a view on `weights_of`, in a filter's order. `out` has the channels from `first_unit` on."""
    arithmetic, units = parameters.arithmetic, slice(first_unit, first_unit + out.shape[3])
    weights, bias = weights.sliced(0, first_unit, out.shape[3]), _bias_of(builder, parameters)
    bias = bias and bias.sliced(0, first_unit, out.shape[3])
    zero_point, filter = 0, Filter(weights)
    if isinstance(arithmetic, IntegerArithmetic) and arithmetic.accumulator == "int64":
        plain = Convolve(builder.path, out, result("int32"), source.values, window, filter, is_depthwise=is_depthwise)
        return convolve_wide(builder, plain, bias, arithmetic, units)
    if isinstance(arithmetic, IntegerArithmetic):
        zero_point, formula = arithmetic.input_zero_point, integer_formula(arithmetic)
        is_rectified = arithmetic.bounds.low >= arithmetic.output_zero_point
        filter = Filter(
            weights,
            bias,
            weight_zero_point=arithmetic.weight_zero_point,
            scaling=scaling_of(arithmetic, units),
            is_rectified=is_rectified,
        )
    elif source.scales is None:
        filter, formula = Filter(weights, bias), clamp(result("float32"), *arithmetic.bounds)
    else:
        if isinstance(arithmetic, BlockwiseArithmetic) and arithmetic.zero_points is None:
            filter = Filter(weights, block_scales=builder.constant(arithmetic.scales))
        real = _real_sums(builder, parameters, source, filter, out.shape, units)
        formula = clamp(real if bias is None else real + broadcast(bias, out.shape), *arithmetic.bounds)
    builder.operations.append(
        Convolve(
            builder.path, out, formula, source.values, window, filter, zero_point=zero_point, is_depthwise=is_depthwise
        )
    )


def weights_of(builder: Builder, parameters: WeightedParameters) -> View:
    """The constant weights, converted to the type that the product uses, in the tensor's own shape."""
    arithmetic, view = parameters.arithmetic, builder.view(parameters.weights)
    stored = view.as_constant()
    if isinstance(arithmetic, BlockwiseArithmetic) and arithmetic.zero_points is not None:
        blocks = (builder.constant(values).as_constant() for values in (arithmetic.scales, arithmetic.zero_points))
        return constant(derived(dequantized_by_block, "float32", stored.shape, stored, *blocks))
    if isinstance(arithmetic, FloatArithmetic):
        return _view_of(before_widening(as_type(stored, "float32")), view)
    return _view_of(as_signed(stored) if isinstance(arithmetic, HybridArithmetic) else stored, view)


def _view_of(recipe: Constant, source: View) -> View:
    """`recipe` is made from `source`, and is usually the same."""
    return source if recipe is source.buffer.constant else constant(recipe)


def _bias_of(builder: Builder, parameters: WeightedParameters) -> View | None:
    if parameters.bias is None:
        return None
    type = parameters.arithmetic.accumulator if isinstance(parameters.arithmetic, IntegerArithmetic) else "float32"
    view = builder.view(parameters.bias)
    return builder.reshaped(_view_of(as_type(view.as_constant(), type), view), (parameters.units,))


def _real_sums(
    builder: Builder, parameters: WeightedParameters, source: Source, filter: Filter, shape: Shape, units: slice
) -> Expr:
    """The sums of a hybrid op, with its input's quantization undone."""
    arithmetic = parameters.arithmetic
    assert source.scales is not None
    total = result("int32" if isinstance(arithmetic, HybridArithmetic) else "float32")
    input_scale = broadcast(source.scales, shape)
    if source.zero_points is not None:
        total -= broadcast(source.zero_points, shape).to(total.type) * broadcast(
            constant(weight_sums_of(filter)), shape
        )
    if not isinstance(arithmetic, HybridArithmetic):
        return total * input_scale
    total, scale = total.to("float32"), broadcast(builder.constant(_of_units(arithmetic.weight_scales, units)), shape)
    return total * scale * input_scale if arithmetic.weight_scale_first else total * (input_scale * scale)


def has_wide_sums(parameters: WeightedParameters) -> bool:
    arithmetic = parameters.arithmetic
    return (
        isinstance(arithmetic, IntegerArithmetic)
        and arithmetic.accumulator == "int64"
        and arithmetic.requantization in ("wide_multiplier", "float64")
        and (arithmetic.input_zero_point, arithmetic.weight_zero_point) == (0, 0)
        and (parameters.data.type, parameters.weights.dtype.name) == ("int16", "int8")
        and parameters.weights.size // parameters.units <= _MOST_TERMS
        and RANGES["int16"][0] <= arithmetic.bounds.low <= arithmetic.bounds.high <= RANGES["int16"][1]
    )


def convolve_wide(
    builder: Builder, plain: Convolve, bias: View | None, arithmetic: IntegerArithmetic, units: slice
) -> None:
    """Adds the operations that do what `plain` does, with sums of 64 bits, and then add the bias and requantize."""
    source, shape = plain.source, plain.out.shape

    def sums_of(values: View) -> Expr:
        builder.operations.append(replace(plain, out=(sums := scratch("int32", shape)), source=values))
        return load(sums).to("int64")

    def by_unit(values: Array) -> Expr:
        return broadcast(constant(values if values.size == 1 else values[units]), shape)

    if math.prod(plain.filter.weights.shape[1:]) <= _MOST_TERMS_IN_32_BITS:
        total = sums_of(source)
    else:  # the sums of each byte of the source do fit 32 bits
        high = builder.compute(load(source) >> 8, source.shape, "int8")
        low = builder.compute(load(source) & 255, source.shape, "uint8")
        total = (sums_of(high) << 8) + sums_of(low)
    if bias:
        total += broadcast(bias, shape)
    if arithmetic.requantization == "float64":
        steps = round_half_away(total.to("float64") * by_unit(arithmetic.factors))
    else:  # as `Multiplier.apply_wide`
        bits = by_unit(15 - arithmetic.multiplier.exponent)
        steps = (total * by_unit(arithmetic.multiplier.mantissa16) + (literal(1, "int64") << (bits - 1))) >> bits
    shifted = steps + parameter(arithmetic.output_zero_point, steps.type)
    builder.write(plain.out, clamp(shifted, *arithmetic.bounds).to("int32"))
