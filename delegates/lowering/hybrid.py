"""How a hybrid (dynamic-range) op quantizes its float input, as `kernels/arithmetic/products.py` defines it."""

import math
from dataclasses import replace
from typing import NamedTuple

from ...kernels.arithmetic.window import WindowAxis
from ..ir.expr import Expr, literal, load, maximum, minimum, select
from ..ir.integers import nearest_integer, round_half_away
from ..ir.memory import View, scratch
from .builder import Builder, broadcast
from .movement import pad

Window = tuple[WindowAxis, WindowAxis]


class Source(NamedTuple):
    """A convolution's input. That of a hybrid op is quantized: real = (values - zero_points) * scales."""

    values: View
    scales: View | None = None
    zero_points: View | None = None


def as_centred(builder: Builder, data: View, axes: tuple[int, ...], asymmetric: bool) -> Source:
    """As int16, less the zero points, so that padding is plain zero. Values along `axes` share a scale."""
    steps, scales, _ = (_asymmetric if asymmetric else _symmetric)(builder, data, axes)
    return Source(builder.compute(steps, data.shape, "int16"), scales)


def as_bytes(builder: Builder, data: View, axes: tuple[int, ...], asymmetric: bool) -> Source:
    """As int8, which many CPUs multiply twice as fast. The ops that read one input share the work."""

    def quantize() -> Source:
        steps, scales, zero_points = (_asymmetric if asymmetric else _symmetric)(builder, data, axes)
        raw = steps if zero_points is None else steps + broadcast(zero_points, data.shape)
        return Source(builder.compute(raw, data.shape, "int8"), scales, zero_points)

    return builder.once(("quantized", data, axes, asymmetric), quantize)


def with_padding(builder: Builder, source: Source, window: Window) -> tuple[Source, Window]:
    """A window pads with a constant, so a zero point that is only known at run time is written around the image."""
    if source.zero_points is None or not any(axis.is_padded for axis in window):
        return source, window
    down, across = (replace(axis, size=axis.before + axis.size + axis.after, before=0) for axis in window)
    batch, _, _, channels = source.values.shape
    padded = scratch("int8", (batch, down.size, across.size, channels))
    pad(builder, source.values, padded, (0, window[0].before, window[1].before, 0), fill=source.zero_points)
    return source._replace(values=padded), (down, across)


def _nearest(x: Expr, low: Expr, high: Expr) -> Expr:
    """The bound comes first, to drop the NaN that 0 * infinity gives in a row too small to have a scale."""
    return nearest_integer(minimum(high, maximum(low, x)))


def _nan_as_infinity(x: Expr, axes: tuple[int, ...]) -> Expr:
    """So that a NaN spoils the scale of its row. That of an image ignores it, as most outputs never read that pixel."""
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
    lowest = builder.reduce("min", load(data), data.shape, axes)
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
