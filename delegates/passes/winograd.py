"""Halves the multiplies of float convolutions that are three rows tall, by Winograd's F(4, 3) down the columns.

Four output rows come from six input rows. Those are mixed into six others (by depthwise convolutions), each of which
meets a filter one row tall; the six results are mixed into the four outputs. One dimension keeps the error within a
few times that of the plain sum, and needs no kernel of its own.

The method is a shortcut: it mixes in pixels that an output does not read, and relies on them to cancel. NaN and
infinity do not cancel, and an outlier leaves a large rounding error. A guard therefore checks the input. If the check
fails, the run stops with `SHORTCUT_REFUSED`, and the back end runs the partition again from a plan without shortcuts.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from operator import add

import numpy as np

from ...kernels import NodePath
from ...kernels.arithmetic.window import WindowAxis
from ..ir.expr import Expr, check, fma, load, maximum, minimum, parameter, result, select, sqrt, with_result, with_views
from ..ir.memory import View, constant, derived, scratch
from ..ir.operations import Computation, Convolve, Filter, Function, Map, Reduce, buffers_written, rewrite_computations
from ..protocol import SHORTCUT_REFUSED
from ..weights.functions import mixed_rows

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
_LARGEST_RATIO = 64  # of the norm of the pixels that are mixed to that of the pixels that an output reads
_FEW_CHANNELS = 32  # with no more, summing the squares takes a noticeable share of the time


def use_winograd(function: Function) -> Function:
    def rewritten(operation: Computation) -> Iterable[Computation]:
        if isinstance(operation, Convolve) and _is_worthwhile(operation):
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


def _is_worthwhile(operation: Convolve) -> bool:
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


def rewrite_while_repeatable(function: Function, rewrite: Callable[[Computation], Iterable[Computation]]) -> Function:
    """As `rewrite_computations`, but only up to the first change of state, which a second run would make again."""
    changes = (k for k, each in enumerate(function.body) if any(b.kind == "state" for b in buffers_written(each)))
    stop = next(changes, len(function.body))
    repeatable = rewrite_computations(Function(function.name, function.body[:stop]), rewrite)
    return function._replace(body=repeatable.body + function.body[stop:])


def guarded(whole: Convolve, shortcut: Iterable[Computation], reach: tuple[int, int]) -> Iterator[Computation]:
    """The operations of a shortcut for this convolution, with a guard around them.

    `reach` says by how many rows and columns the pixels that are mixed into an output can lie outside its window.
    Along an axis with any reach, no window may lie wholly in the padding.
    """
    node, value, (batch, height, width, channels) = whole.node, load(whole.source), whole.source.shape
    energies = scratch("float32", (batch, height, width, 1))  # each pixel's sum of squares
    # This comes first, while the source is in cache. The rest needs all of its rows, so it waits until the end.
    sums = Reduce(node, energies, result("float32"), combine="add", shape=whole.source.shape, term=value * value)
    yield replace(sums, is_minor=channels > _FEW_CHANNELS)
    yield from shortcut
    # An image's rows lie end to end here. A block that runs on into the next row only makes the guard stricter.
    pixels = energies.restrided((batch, height * width), (height * width, 1))
    yield (floor := _energy_floor(node, pixels))

    # Each block of pixels is compared with the weakest patch in it. A patch is the least that a window there reads.
    patch = [_patch_size(axis) if far else 1 for axis, far in zip(whole.window, reach, strict=True)]
    block = [min(size + far, axis.size) for size, far, axis in zip(patch, reach, whole.window, strict=True)]
    out = scratch("float32", (batch, (height - block[0] + 1) * width - block[1] + 1))

    def energy(top: int, left: int, size: list[int]) -> Expr:
        places = product(range(top, top + size[0]), range(left, left + size[1]))
        return reduce(add, (load(pixels.sliced(1, y * width + x, out.shape[1])) for y, x in places))

    corners = product(range(block[0] - patch[0] + 1), range(block[1] - patch[1] + 1))
    weakest = reduce(minimum, (energy(top, left, patch) for top, left in corners))
    total, limit = energy(0, 0, block), maximum(weakest, load(floor.out.broadcast(out.shape))) * _LARGEST_RATIO**2
    yield Map(node, out, check(total, total < limit, SHORTCUT_REFUSED), is_minor=True)  # NaN and infinity fail too


def _patch_size(axis: WindowAxis) -> int:
    """Two pixels if every window has that many, so that a border of zeros is judged together with its neighbours."""
    return min(2, axis.taps - max(axis.before, axis.after), axis.size)


def _energy_floor(node: NodePath, energies: View) -> Reduce:
    """A lower bound on energies, so that a pixel near zero does not make its ordinary neighbours look like outliers.

    It is at most 1. It comes from the harmonic mean of an image's norms, which even many outliers hardly raise.
    """
    (batch, count), energy = energies.shape, load(energies)
    reciprocal = select(energy > 0.0, 1.0 / sqrt(energy), 1.0)
    norm = minimum(parameter(count, "float32") / result("float32"), 1.0)
    out = scratch("float32", (batch, 1))
    return Reduce(node, out, norm * norm, combine="add", shape=energies.shape, term=reciprocal, is_minor=True)
