"""MAX_POOL_2D and AVERAGE_POOL_2D, REDUCE_WINDOW, and MediaPipe's MaxPoolingWithArgmax2D and MaxUnpooling2D."""

import itertools
import math
from functools import reduce
from typing import Literal

import numpy as np

from ...kernels import Node
from ...kernels.arithmetic.window import Window
from ...kernels.checks import STRAY_INDEX
from ...kernels.parameters.images import INDEX_NUDGE, ArgmaxPoolParameters, PoolParameters, UnpoolParameters
from ...kernels.parameters.movement import ReduceWindowParameters
from ..ir.expr import RANGES, Expr, apply, check, clamp, literal, load, parameter, select
from ..ir.memory import View, constant, scratch
from .builder import Builder, broadcast
from .movement import pad, spread
from .rules import VALUE_TYPES, rule
from .tracing import Traced, traced

_MOST_UNROLLED_TAPS = 9
_MOST_TAPS = 2**16  # so that sums of int16 fit int32
_MOST_ARGMAX_TAPS = 16  # they are unrolled
_MOST_REDUCED_TAPS = 32  # so are these
_MOST_PADDED_VALUES = 2**26


def has_small_padding(window: Window) -> bool:
    """Padding takes memory here, so a window that is far larger than its input runs on NumPy instead."""
    return all(max(axis.before, axis.after) <= axis.size + 64 for axis in window)


def _accepts(node: Node, parameters: PoolParameters) -> bool:
    taps = math.prod(axis.taps for axis in parameters.window)
    return node.output.type in ("float32", *RANGES) and has_small_padding(parameters.window) and taps < _MOST_TAPS


def _pooled(builder: Builder, node: Node, window: Window, combine: Literal["add", "max"], neutral: float) -> Expr:
    source, (down, across), shape = builder.view(node.input(0)), window, node.output.shape
    fill = literal(neutral, load(source).type)
    if any(axis.is_padded for axis in window):
        padded = scratch(source.type, (shape[0], *(a.before + a.size + a.after for a in window), shape[3]))
        pad(builder, source, padded, (0, down.before, across.before, 0), fill)
        source = padded
    if down.taps * across.taps <= _MOST_UNROLLED_TAPS:
        rows = [source.sliced(1, y, down.outputs, down.stride) for y in range(down.taps)]
        taps = [load(row.sliced(2, x, across.outputs, across.stride)) for row in rows for x in range(across.taps)]
        start = [fill] if combine == "max" and fill.type == "float32" else []  # so that NaN is passed over
        return reduce(lambda total, tap: apply(combine, total, tap), start + taps)
    batch, row, pixel, channel = source.strides
    windows: View = source.restrided(
        (*shape[:3], down.taps, across.taps, shape[3]),
        (batch, row * down.stride, pixel * across.stride, row, pixel, channel),
    )
    return load(builder.reshaped(builder.reduce(combine, load(windows), windows.shape, (3, 4)), shape))


@rule(PoolParameters, lambda node, parameters: parameters.kind == "max" and _accepts(node, parameters))
def _lower_max_pool(builder: Builder, node: Node, parameters: PoolParameters) -> None:
    lowest, _ = RANGES.get(node.output.type, (-math.inf, math.inf))
    largest = _pooled(builder, node, parameters.window, "max", lowest)
    builder.write(builder.destination(node.output), clamp(largest, *parameters.bounds))


@rule(PoolParameters, lambda node, parameters: parameters.kind == "average" and _accepts(node, parameters))
def _lower_average_pool(builder: Builder, node: Node, parameters: PoolParameters) -> None:
    total = _pooled(builder, node, parameters.window, "add", 0)
    if any(axis.is_padded for axis in parameters.window):
        count = broadcast(constant(parameters.cell_counts().astype(np.dtype(total.type))), node.output.shape)
    else:
        count = parameter(math.prod(axis.taps for axis in parameters.window), total.type)
    if total.type == "int32":
        total += select(total < 0, -(count >> 1), count >> 1)
    builder.write(builder.destination(node.output), clamp(total / count, *parameters.bounds))


def _accepts_argmax(node: Node, parameters: ArgmaxPoolParameters) -> bool:
    is_inside = not any(axis.before or axis.after for axis in parameters.window)
    return is_inside and math.prod(axis.taps for axis in parameters.window) <= _MOST_ARGMAX_TAPS


@rule(ArgmaxPoolParameters, _accepts_argmax)
def _lower_max_pool_with_argmax(builder: Builder, node: Node, parameters: ArgmaxPoolParameters) -> None:
    source, (output, indices), (down, across) = builder.view(node.input(0)), node.outputs, parameters.window
    largest, choice = literal(-math.inf, source.type), literal(INDEX_NUDGE, indices.type)
    for position, (y, x) in enumerate(itertools.product(range(down.taps), range(across.taps))):
        tap = load(source.sliced(1, y, down.outputs, down.stride).sliced(2, x, across.outputs, across.stride))
        choice = select(tap > largest, literal(position + INDEX_NUDGE, indices.type), choice)
        largest = select(tap > largest, tap, largest)
    builder.write(builder.destination(output), clamp(largest, *parameters.bounds))
    builder.write(builder.destination(indices), choice)


@rule(UnpoolParameters, lambda _, parameters: all(axis.stride == axis.taps for axis in parameters.window))
def _lower_max_unpooling(builder: Builder, node: Node, parameters: UnpoolParameters) -> None:
    (data, indices), (down, across) = map(builder.view, node.inputs), parameters.window
    count, (batch, height, width, channels) = down.taps * across.taps, data.shape
    given = load(indices)
    is_valid = (given >= 0) & (given < parameter(count, given.type))
    failure = f"{STRAY_INDEX} for an axis of size {count}"
    choices = builder.compute(check(select(is_valid, given, 0).to("int32"), is_valid, failure), indices.shape)
    shape = (batch, height, down.taps, width, across.taps, channels)
    own = constant(np.arange(count, dtype=np.int32).reshape(down.taps, 1, across.taps, 1))

    def fill(out: View) -> None:
        choice, value = (broadcast(view.with_axis(2).with_axis(4), shape) for view in (choices, data))
        builder.write(out, select(choice.equals(broadcast(own, shape)), value, 0))

    builder.output(node.output, shape, fill)


def _accepts_reduced_window(node: Node, parameters: ReduceWindowParameters) -> bool:
    has_few_taps = math.prod(axis.taps for axis in parameters.window) <= _MOST_REDUCED_TAPS
    return (
        node.output.type in VALUE_TYPES and has_few_taps and math.prod(parameters.padded_shape) <= _MOST_PADDED_VALUES
    )


@rule(ReduceWindowParameters, _accepts_reduced_window)
def _lower_reduce_window(builder: Builder, node: Node, parameters: ReduceWindowParameters) -> None:
    (data, initial), shape, type = map(builder.view, node.inputs[:2]), node.output.shape, node.output.type
    spread(builder, data, padded := scratch(type, parameters.padded_shape), parameters.spread, initial)
    taps = [padded]
    for k, axis in enumerate(parameters.window):
        starts = range(0, axis.extent, axis.dilation)
        taps = [view.sliced(k, start, axis.outputs, axis.stride) for view in taps for start in starts]

    def combined(a: Expr, b: Expr) -> Expr:
        return traced(parameters.combine, Traced(builder, a, shape), Traced(builder, b, shape)).stored_as(type)

    values = [*map(load, taps), broadcast(builder.reshaped(initial, ()), shape)]
    builder.write(builder.destination(node.output), reduce(combined, values))
