"""Chooses the loop nest for a Map, an Update or a Reduce."""

import math
from functools import lru_cache
from typing import NamedTuple

from ....schema import Shape
from ...ir.constants import ITEM_SIZE
from ...ir.expr import with_views
from ...ir.listing import Bindings, Listing
from ...ir.memory import View
from ...ir.operations import Computation, Reduce, Update
from ..launch import Launch, Operand, Split
from ..microkernels.loops import LoopOperand, LoopsSpec, Reduction, Spacing
from ..microkernels.transposing import TransposingSpec
from ..targets import Target

_SHORTEST_ROW = 32  # below this, a loop in the kernel is cheaper than a line in the table
_LONG = 1024  # what a size that keeps changing is taken to be
_LANES_IF_VARYING = 16
_NARROWEST_TILE, _WIDEST_TILE, _MOST_INTERLEAVED = 4, 16, 4
_INSTRUCTIONS = {"literal": 0, "parameter": 0, "result": 0, "bits": 0, "high_mul": 8, "call": 20, "div": 8, "sqrt": 8}
_SPACING: dict[int, Spacing] = {0: "same", 1: "adjacent"}


class _Axis(NamedTuple):
    size: int
    strides: Shape  # for each view
    is_reduced: bool
    is_fixed: bool  # whether its size stays the same when the input is resized


class _Traits(NamedTuple):
    """What the choice of vectors needs to know about a formula."""

    instructions: int
    tables: int
    is_narrow: bool
    offsets: tuple[frozenset[int], ...]  # for each load at a computed offset, the views that the offset comes from


@lru_cache(maxsize=1024)
def _traits(*listings: Listing) -> _Traits:
    steps, offsets = [step for listing in listings for step in listing], []
    for listing in listings:
        reads: list[frozenset[int]] = []
        for step in listing:
            reads.append(frozenset().union(*(reads[k] for k in step.args), [step.value] if step.op == "load" else []))
            offsets += [reads[step.args[0]]] if step.op == "load" and step.args else []
    is_narrow = any(ITEM_SIZE[step.stored] < 4 for step in steps if step.op in ("load", "clamp") and step.stored)
    tables = sum(step.op == "table" for step in steps)
    return _Traits(sum(_INSTRUCTIONS.get(step.op, 1) for step in steps), tables, is_narrow, tuple(offsets))


def loops_launch(operation: Computation, target: Target, shapes_vary: bool) -> Launch:
    bindings, out = Bindings(), operation.out
    shape, formula = (
        operation.shape if isinstance(operation, Reduce) else out.shape,
        bindings.list_steps(operation.expr),
    )
    term = bindings.list_steps(operation.term) if isinstance(operation, Reduce) else ()
    offset = _offset_listing(operation, bindings) if isinstance(operation, Update) else ()
    views = [out, *bindings.views]
    row_axes = _row_axes(shape, out.shape, even_if_short=shapes_vary)
    axes = _merged_axes(shape, views, row_axes, shapes_vary)
    traits = _traits(formula, term)
    cost, lanes, inner = _innermost(axes, traits, target)
    if term and row_axes and not shapes_vary and any(stride not in (0, 1) for stride in axes[inner].strides):
        whole = _merged_axes(shape, views, 0, shapes_vary=False)  # the adjacent values may lie across the rows
        if (choice := _innermost(whole, traits, target))[0] < cost / 2:
            (cost, lanes, inner), axes, row_axes = choice, whole, 0
    tile = None
    if not (term or shapes_vary or traits.offsets) and any(stride not in (0, 1) for stride in axes[inner].strides):
        tile = _transposing_tile(axes, views, target)
        if not tile and (tile := _transposing_tile(whole := _merged_axes(shape, views, 0, False), views, target)):
            axes, row_axes = whole, 0
    if tile:
        cost, lanes, inner = (traits.instructions + 4) / tile.lanes / 2, tile.lanes, axes.index(tile.along_inputs)
    innermost = axes.pop(inner)
    kept, reduced = [a for a in axes if not a.is_reduced], [a for a in axes if a.is_reduced]
    if tile:
        kept.sort(key=lambda axis: axis == tile.along_output)
    sizes: list[int] = []
    for axis in (innermost, *kept, *reduced):
        sizes += [axis.size, *(step * view.buffer.item_size for step, view in zip(axis.strides, views, strict=True))]
    is_baked, reduction, split = innermost.is_fixed and innermost.size < _LONG, None, None
    if isinstance(operation, Reduce):
        reduction = Reduction(operation.combine, term, loops=len(reduced), across_lanes=innermost.is_reduced)
    if kept:
        split = Split(
            size=len(views) + 1, least=tile.height if tile and len(kept) == 1 else 1, steps=list(kept[0].strides)
        )
    elif not (is_baked or innermost.is_reduced):
        split = Split(size=0, least=lanes, steps=list(innermost.strides))
    spacings: list[Spacing] = [_SPACING.get(stride, "strided") for stride in innermost.strides]
    kernel = LoopsSpec(
        operands=tuple([LoopOperand(view.type, spacing) for view, spacing in zip(views, spacings, strict=True)]),
        lanes=lanes,
        inner_count=innermost.size if is_baked else None,
        kept_loops=len(kept),
        formula=formula,
        reduction=reduction,
        offset=offset,
    )
    if tile:
        kernel = TransposingSpec(**vars(kernel), tile_height=tile.height)
    batch, height = (1, 1, *shape[:row_axes])[-2:]
    return Launch(
        node=operation.node,
        kernel=kernel,
        sizes=sizes,
        bindings=bindings,
        out=_operand(out, row_axes, is_moved=bool(offset)),
        inputs=[_operand(view, row_axes, is_moved=k in bindings.gathered) for k, view in enumerate(bindings.views)],
        batch=batch,
        height=height,
        cycles=cost * math.prod(shape),
        split=split,
    )


class _Tile(NamedTuple):
    along_inputs: _Axis
    along_output: _Axis
    lanes: int
    height: int


def _transposing_tile(axes: list[_Axis], views: list[View], target: Target) -> _Tile | None:
    """For a Map whose inputs are adjacent along another axis than its output."""
    along_output = next((axis for axis in axes if axis.strides[0] == 1), None)
    along_inputs = next(
        (axis for axis in axes if axis is not along_output and max(axis.strides[1:], default=0) == 1), None
    )
    if not (along_output and along_inputs) or min(along_inputs.strides) < 0:
        return None
    item = views[0].buffer.item_size
    lanes = min(target.bits // 8 // item, _WIDEST_TILE, 1 << along_inputs.size.bit_length() - 1)
    if along_inputs.strides[0] == along_output.size <= _MOST_INTERLEAVED and along_output.size < lanes:
        return _Tile(along_inputs, along_output, lanes, height=along_output.size)
    lanes = min(lanes, 1 << along_output.size.bit_length() - 1)
    return _Tile(along_inputs, along_output, lanes, height=lanes) if lanes >= _NARROWEST_TILE else None


def _offset_listing(update: Update, bindings: Bindings) -> Listing:
    return bindings.list_steps(with_views(update.offset, lambda view: view.broadcast(update.out.shape)))


def _row_axes(shape: Shape, out_shape: Shape, even_if_short: bool) -> int:
    """How many leading axes the table runs over: all but the last two of an image, or else none."""
    leading = len(shape) - 2
    if leading not in (1, 2) or shape[:leading] != out_shape[:leading]:
        return 0
    return leading if even_if_short or shape[-2] * shape[-1] >= _SHORTEST_ROW else 0


def _merged_axes(shape: Shape, views: list[View], first: int, shapes_vary: bool) -> list[_Axis]:
    """The axes from `first` on, with those that every view crosses in one stride joined."""
    axes: list[_Axis] = []
    for index in range(first, len(shape)):
        if (size := shape[index]) == 1:
            continue
        strides = tuple([view.strides[index] for view in views])
        axis = _Axis(size, strides, views[0].shape[index] == 1, not shapes_vary or index == len(shape) - 1)
        if axes and axes[-1].strides == tuple([size * stride for stride in strides]):
            outer = axes.pop()
            axis = _Axis(outer.size * size, strides, axis.is_reduced, outer.is_fixed and axis.is_fixed)
        axes.append(axis)
    return axes or [_Axis(1, (0,) * len(views), False, True)]


def _innermost(axes: list[_Axis], traits: _Traits, target: Target) -> tuple[float, int, int]:
    """The cycles for each element, the lanes, and the index of the axis that is best."""
    return min((*_best_lanes(axis, traits, target), k) for k, axis in enumerate(axes))


def _best_lanes(axis: _Axis, traits: _Traits, target: Target) -> tuple[float, int]:
    """The cycles for each element if this axis is the innermost, and the lanes that achieve it."""
    scattered = len(axis.strides) - axis.strides.count(0) - axis.strides.count(1)
    scattered += sum(any(axis.strides[view + 1] for view in views) for views in traits.offsets)
    # Narrow vectors suit more sizes, and each other width would be a new kernel to compile.
    size, most = (axis.size, 4 * target.lanes) if axis.is_fixed else (_LONG, _LANES_IF_VARYING)
    most = min(most, axis.size)
    return _cheapest(size, most, len(axis.strides), scattered, axis.is_reduced, traits, target)


@lru_cache(maxsize=4096)
def _cheapest(
    size: int, most: int, views: int, scattered: int, is_reduced: bool, traits: _Traits, target: Target
) -> tuple[float, int]:
    per_register = target.lanes
    # Wider vectors fill registers of narrow values, and give a reduction several sums to work on at once.
    registers = 4 if traits.tables else 1 if scattered else 4 if traits.instructions <= 3 else 2
    costs = []
    for lanes in (1 << bits for bits in range(min(most, registers * per_register).bit_length())):
        used = -(-lanes // per_register)
        work = (traits.instructions + 1) * (max(used, 2) * 0.4 if traits.is_narrow else used)
        turn = work + traits.tables * target.lookup_instructions + 3 * scattered * lanes + 3
        setup = 6 + 2 * views + (8 + 3 * lanes.bit_length()) * is_reduced
        costs.append(((-(-size // lanes) * turn + setup) / size / 3, lanes))
    return min(costs)


def _operand(view: View, row_axes: int, is_moved: bool) -> Operand:
    """A view that is moved by a computed offset may reach anywhere."""
    if not row_axes:
        return Operand.of_whole(view)
    operand = Operand.of_image(view if row_axes == 2 else view.with_axis(0))
    return operand._replace(span=None) if is_moved else operand
