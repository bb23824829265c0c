"""Fills vector registers where an image has fewer channels than they have lanes, by taking several pixels at once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...kernels.arithmetic.fixed_point import Multiplier
from ...schema import Array
from ..ir.expr import load, loads_in, result, with_views
from ..ir.memory import View, constant, derived, scratch
from ..ir.operations import Computation, Convolve, Filter, Function, Map, Reduce, rewrite_computations
from ..weights.functions import staggered

_EPILOGUE_STEPS = 8  # what scaling and storing a register costs, in multiply-adds
_LEAST_GAIN = 1.3
_FEWEST_ROWS = 8
_FEWEST_PIXELS = 16  # in a row
_LONGEST_ROW = 2**13


def group_pixels(function: Function, lanes: int) -> Function:
    """Neighbouring outputs of a convolution become more channels of one, with a wider filter."""

    def grouped(operation: Computation) -> list[Computation]:
        if isinstance(operation, Convolve) and (pixels := _best_group(operation, lanes)) > 1:
            return [_in_groups(operation, pixels)]
        return [operation]

    return rewrite_computations(function, grouped)


def _best_group(operation: Convolve, lanes: int) -> int:
    """How many pixels to take at once."""
    (down, across), out, depth = operation.window, operation.out, operation.source.shape[3]
    _, _, width, channels = out.shape
    is_plain = not operation.is_depthwise and across.dilation == 1 and not loads_in(operation.expr)
    is_float = operation.source.type == "float32"
    # Floats with still fewer channels have a microkernel of their own.
    can_gain = 4 * channels > lanes + 4 if is_float else operation.filter.scaling is not None
    if not (is_plain and can_gain) or out.strides[2] != channels or width < _FEWEST_PIXELS:
        return 1

    def cost(pixels: int) -> float:
        steps = down.taps * (across.taps + (pixels - 1) * across.stride) * depth / (1 if is_float else 4)
        return (steps + _EPILOGUE_STEPS) / pixels * (_LEAST_GAIN if pixels > 1 else 1)

    return min((pixels for pixels in range(1, lanes // channels + 1) if width % pixels == 0), key=cost, default=1)


def _in_groups(operation: Convolve, pixels: int) -> Convolve:
    (down, across), filter, (*leading, width, channels) = operation.window, operation.filter, operation.out.shape
    wide = replace(
        across, taps=across.taps + (pixels - 1) * across.stride, stride=pixels * across.stride, outputs=width // pixels
    )
    weights = derived(
        staggered,
        filter.weights.type,
        (pixels * channels, down.taps, wide.taps, filter.weights.shape[3]),
        filter.weights.as_constant(),
        step=across.stride,
        fill=filter.weight_zero_point,
    )

    out = operation.out.reshaped((*leading, wide.outputs, pixels * channels))
    assert out is not None
    staggered_pixels = pixels if operation.source.type == "float32" else 0
    filter = replace(repeated_filter(filter, pixels), weights=constant(weights), staggered_pixels=staggered_pixels)
    return replace(operation, out=out, window=(down, wide), filter=filter)


def repeated_filter(filter: Filter, times: int) -> Filter:
    """The filter with all its outputs repeated `times` times."""

    def each(values: Array) -> Array:
        return values if values.size == 1 else np.tile(values, times)

    scaling = filter.scaling
    if isinstance(scaling, Multiplier):
        scaling = Multiplier(each(scaling.mantissa), each(scaling.exponent))
    elif scaling is not None:
        scaling = each(scaling)
    bias = filter.bias and repeated(filter.bias, times)
    return replace(filter, weights=repeated(filter.weights, times), bias=bias, scaling=scaling)


def repeated(values: View, times: int) -> View:
    """A constant, several times over along its first axis."""
    whole = constant(values.with_axis(0).broadcast((times, *values.shape)).as_constant())
    joined = whole.reshaped((times * values.shape[0], *values.shape[1:]))
    assert joined is not None
    return joined


def join_rows(function: Function, lanes: int) -> Function:
    """Values for each channel are repeated along a row, so that a formula runs along whole rows as one vector."""
    return rewrite_computations(function, lambda operation: _along_whole_rows(operation, lanes))


def _is_one_run(view: View) -> bool:
    """Whether one stride walks through all the channels of all the pixels in a row."""
    return view.strides[2] == view.shape[3] * view.strides[3]


def _along_whole_rows(operation: Computation, lanes: int) -> Iterator[Computation]:
    if isinstance(operation, Reduce) and operation.out.shape[1:] == (1, 1, *operation.shape[3:]):
        shape, formula, others = operation.shape, operation.term, []
    else:
        shape, formula, others = operation.out.shape, operation.expr, [operation.out]
    is_image = len(shape) == 4 and shape[1] >= _FEWEST_ROWS and shape[2] >= _FEWEST_PIXELS
    is_narrow = is_image and 1 < shape[3] < lanes and shape[2] * shape[3] <= _LONGEST_ROW
    if not (is_narrow and (isinstance(operation, Map) or not others)) or any(part.args for part in loads_in(formula)):
        yield operation
        return
    views = dict.fromkeys(part.value for part in loads_in(formula))
    by_channel = [view for view in views if not _is_one_run(view)]
    if any(any(view.strides[1:3]) for view in by_channel) or not all(map(_is_one_run, others)):
        yield operation
        return
    rows: dict[View, View] = {}
    for view in by_channel:
        row = view.sliced(1, 0, 1).sliced(0, 0, shape[0] if view.strides[0] else 1)
        copy = constant(row.as_constant()) if view.buffer.constant else scratch(row.type, row.shape)
        if not view.buffer.constant:
            yield Map(operation.node, copy, load(row))
        rows[view] = copy.broadcast(shape)
    formula = with_views(formula, lambda view: rows.get(view, view))
    if not isinstance(operation, Reduce):
        yield replace(operation, expr=formula)
        return
    columns = scratch(formula.type, (shape[0], 1, *shape[2:]))
    yield replace(operation, out=columns, expr=result(formula.type), term=formula)
    yield replace(operation, shape=columns.shape, term=load(columns))
