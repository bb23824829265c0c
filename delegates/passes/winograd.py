"""Halves the multiplies of float convolutions that are three rows tall, by Winograd's F(4, 3) down the columns.

Four output rows come from six input rows. Those are mixed into six others (by depthwise convolutions), each of which
meets a filter one row tall; the six results are mixed into the four outputs. One dimension keeps the error within a
few times that of the plain sum, and needs no kernel of its own.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from ...kernels.arithmetic.window import WindowAxis
from ..ir.constants import derived
from ..ir.expr import Expr, fma, load, parameter, result, with_result, with_views
from ..ir.function import Function
from ..ir.memory import View, constant, scratch
from ..ir.operations import Computation, Convolve, Filter, Map
from ..weights.makers import mixed_rows
from .guards import guarded, rewrite_while_repeatable

_ROWS = 4
_REACH = 2  # the rows that are mixed into an output lie up to this far outside its window
_MIX_INPUTS = (  # the first row, the step between rows, and their factors
    (0, 2, (4, -5, 1)),
    (1, 1, (-4, -4, 1, 1)),
    (1, 1, (4, -4, -1, 1)),
    (1, 1, (-2, -1, 2, 1)),
    (1, 1, (2, -1, -2, 1)),
    (1, 2, (4, -5, 1)),
)
_MIX_TAPS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_WITH_BIAS = 1  # the one result that every output row takes as it is
_FEWEST_CHANNELS = 16  # in and out; with fewer, the mixing costs what it saves
_FEWEST_PIXELS = 48  # the filters are twice as large, so each must serve enough pixels


def use_winograd(function: Function) -> Function:
    def rewritten(operation: Computation) -> Iterable[Computation]:
        if isinstance(operation, Convolve) and _pays(operation):
            return guarded(operation, _parts(operation), reach=(_REACH, 0))
        return [operation]

    return rewrite_while_repeatable(function, rewritten)


def _parts(whole: Convolve) -> Iterator[Computation]:
    (down, across), (batch, height, width, channels) = whole.window, whole.out.shape
    tiles, (_, _, source_width, depth) = -(-height // _ROWS), whole.source.shape
    plain, results = result("float32"), []
    for index, (first, step, factors) in enumerate(_MIX_INPUTS):
        mixed = scratch("float32", (batch, tiles, source_width, depth))
        window = WindowAxis(
            size=down.size, taps=len(factors), stride=_ROWS, dilation=step, before=down.before - first, outputs=tiles
        )
        mixer = constant(np.array(factors, np.float32)[:, None, None]).broadcast((depth, len(factors), 1, 1))
        yield Convolve(
            whole.node,
            mixed,
            plain,
            whole.source,
            (window, WindowAxis.pointwise(source_width)),
            Filter(mixer),
            is_depthwise=True,
        )
        results.append(scratch("float32", (batch, tiles, width, channels)))
        filter = _mixed_filter(whole.filter, index)
        yield Convolve(whole.node, results[-1], plain, mixed, (WindowAxis.pointwise(tiles), across), filter)
    for row in range(_ROWS):
        count = len(range(row, height, _ROWS))
        own = partial(View.sliced, axis=1, start=row, count=count, step=_ROWS)
        total = _mixed_output(row, *(load(view.sliced(1, 0, count)) for view in results))
        yield Map(whole.node, own(whole.out), with_result(with_views(whole.expr, own), total))


def _pays(operation: Convolve) -> bool:
    (down, across), source, (_, height, width, channels) = operation.window, operation.source, operation.out.shape
    is_plain = (
        source.type == "float32" and not operation.is_depthwise and (down.taps, down.stride, down.dilation) == (3, 1, 1)
    )
    is_large = (
        min(source.shape[3] * across.taps // 3, channels) >= _FEWEST_CHANNELS
        and across.taps >= 3
        and height * width >= _FEWEST_PIXELS
    )
    fills_tiles = -height % _ROWS <= height // 4
    sees_pixels = max(down.before, down.after) < down.taps  # the guard cannot judge a window of nothing but padding
    return is_plain and is_large and fills_tiles and sees_pixels and source.has_whole_rows


def _mixed_filter(filter: Filter, index: int) -> Filter:
    outputs, _, width, depth = filter.weights.shape
    shape, factors = (outputs, 1, width, depth), tuple(_MIX_TAPS[index].tolist())
    weights = derived(mixed_rows, "float32", shape, filter.weights.as_constant(), factors=factors)
    return Filter(constant(weights), filter.bias if index == _WITH_BIAS else None)


def _mixed_output(row: int, first: Expr, a: Expr, b: Expr, c: Expr, d: Expr, last: Expr) -> Expr:
    """The factors are parameters, so that the four rows need only two kernels."""
    sign, scale = parameter((-1) ** row, "float32"), parameter(2**row, "float32")
    total = fma(fma(d, sign, c), scale, fma(b, sign, a))
    return total + first if row == 0 else total + last if row == _ROWS - 1 else total
