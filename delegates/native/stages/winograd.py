"""Halves the multiplies of float convolutions that are three rows tall, by Winograd's F(4, 3) down the columns.

Four output rows come from six input rows. Those are mixed into six others (by depthwise convolutions), each of which
meets a filter one row tall; the six results are mixed into the four outputs. One dimension keeps the error within a
few times that of the plain sum, and needs no kernel of its own.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from ....kernels.arithmetic.window import WindowAxis
from ...ir.expr import Expr, fma, load, result, rewrite
from ...ir.memory import View, temporary
from ...ir.operations import Convolve, Filter, Map, Operation

_ROWS = 4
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


class Winograd:
    """Keeps the mixed filters for as long as the original lives."""

    def __init__(self) -> None:
        self._filters: WeakKeyDictionary[Filter, list[tuple[Filter, Filter]]] = WeakKeyDictionary()

    def rewrite(self, operations: Sequence[Operation]) -> Iterator[Operation]:
        for operation in operations:
            if isinstance(operation, Convolve) and _pays(operation):
                yield from self._parts(operation)
            else:
                yield operation

    def _parts(self, whole: Convolve) -> Iterator[Operation]:
        if whole.filter not in self._filters:
            self._filters[whole.filter] = _mixed_filters(whole.filter)
        (down, across), (batch, height, width, channels) = whole.window, whole.out.shape
        tiles, (_, _, source_width, depth) = -(-height // _ROWS), whole.source.shape
        plain, results = result("float32"), []
        for (first, step, factors), (mixer, filter) in zip(_MIX_INPUTS, self._filters[whole.filter], strict=True):
            mixed = temporary("float32", (batch, tiles, source_width, depth))
            rows = WindowAxis(down.size, len(factors), _ROWS, step, down.before - first, tiles)
            yield Convolve(
                whole.node,
                mixed,
                plain,
                whole.source,
                (rows, WindowAxis.pointwise(source_width)),
                mixer,
                is_depthwise=True,
            )
            results.append(temporary("float32", (batch, tiles, width, channels)))
            yield Convolve(whole.node, results[-1], plain, mixed, (WindowAxis.pointwise(tiles), across), filter)
        for row in range(_ROWS):
            count = len(range(row, height, _ROWS))
            own = partial(View.sliced, axis=1, start=row, count=count, step=_ROWS)
            total = _mixed_output(row, *(load(view.sliced(1, 0, count)) for view in results))
            yield Map(whole.node, own(whole.out), rewrite(whole.expr, partial(_for_rows, total, own)))


def _pays(operation: Convolve) -> bool:
    (down, across), source, (_, height, width, channels) = operation.window, operation.source, operation.out.shape
    is_plain = (
        source.type == "float32" and not operation.is_depthwise and (down.taps, down.stride, down.dilation) == (3, 1, 1)
    )
    is_large = (
        min(source.shape[3], channels) >= _FEWEST_CHANNELS and across.taps >= 3 and height * width >= _FEWEST_PIXELS
    )
    fills_tiles = -height % _ROWS <= height // 4
    return is_plain and is_large and fills_tiles and source.has_whole_rows


def _mixed_filters(filter: Filter) -> list[tuple[Filter, Filter]]:
    depth, pairs = filter.weights.shape[3], []
    for index, ((_, _, factors), taps) in enumerate(zip(_MIX_INPUTS, _MIX_TAPS, strict=True)):
        mixer = np.broadcast_to(np.array(factors, np.float32)[:, None, None], (depth, len(factors), 1, 1))
        weights = np.einsum("y,oyxi->oxi", taps, filter.weights).astype(np.float32)[:, None]
        pairs.append((Filter(mixer), Filter(weights, filter.bias if index == _WITH_BIAS else None)))
    return pairs


def _mixed_output(row: int, first: Expr, a: Expr, b: Expr, c: Expr, d: Expr, last: Expr) -> Expr:
    total = fma(c - d, 2.0**row, a - b) if row % 2 else fma(c + d, 2.0**row, a + b)
    return total + first if row == 0 else total + last if row == _ROWS - 1 else total


def _for_rows(total: Expr, own: "partial[View]", part: Expr) -> Expr:
    return total if part.op == "result" else load(own(part.value)) if part.op == "load" else part
