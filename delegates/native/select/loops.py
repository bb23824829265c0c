"""Chooses the loop nest for a Map, an Update, a Scan or a Reduce."""

import math
from functools import lru_cache
from typing import NamedTuple

from ....schema import Shape
from ...ir.expr import with_views
from ...ir.flat import Bindings, FlatFormula
from ...ir.memory import ITEM_SIZE, View, power_of_two_at_most
from ...ir.operations import Computation, Reduce, Scan, Update
from ..launch import Launch, Operand, Split
from ..microkernels.loops import LoopOperand, LoopsSpec, Reduction, Spacing, TransposingSpec
from ..microkernels.scan import ScanSpec
from ..targets import Target

_SHORTEST_ROW = 32  # below this, a loop in the kernel is cheaper than a line in the table
_LONG = 1024  # the size that is assumed for an axis whose size varies
_LANES_IF_VARYING = 16
_NARROWEST_TILE, _WIDEST_TILE, _MOST_INTERLEAVED = 4, 16, 4
_INSTRUCTIONS = {"literal": 0, "parameter": 0, "result": 0, "bits": 0, "high_mul": 8, "call": 20, "div": 8, "sqrt": 8}
_SPACING: dict[int, Spacing] = {0: "same", 1: "adjacent"}


class _Axis(NamedTuple):
    size: int
    strides: Shape  # for each view
    is_reduced: bool
    is_fixed: bool  # whether its size stays the same when the input is resized

    @property
    def is_size_in_code(self) -> bool:
        return self.is_fixed and self.size < _LONG


class _Traits(NamedTuple):
    """What the choice of vectors needs to know about a formula."""

    instructions: int
    tables: int
    is_narrow: bool
    offsets: tuple[frozenset[int], ...]  # for each load at a computed offset, the views that the offset comes from


@lru_cache(maxsize=1024)
def _traits(*formulas: FlatFormula) -> _Traits:
    steps, offsets = [step for formula in formulas for step in formula], []
    for formula in formulas:
        reads: list[frozenset[int]] = []
        for step in formula:
            reads.append(frozenset().union(*(reads[k] for k in step.args), [step.value] if step.op == "load" else []))
            offsets += [reads[step.args[0]]] if step.op == "load" and step.args else []
    is_narrow = any(ITEM_SIZE[step.stored] < 4 for step in steps if step.op in ("load", "clamp") and step.stored)
    tables = sum(step.op == "table" for step in steps)
    return _Traits(sum(_INSTRUCTIONS.get(step.op, 1) for step in steps), tables, is_narrow, tuple(offsets))


def loops_launch(operation: Computation, target: Target, shapes_vary: bool, batch_varies: bool) -> Launch:
    bindings, out = Bindings(), operation.out
    formula = bindings.flatten(operation.expr)
    shape, term = (
        (operation.shape, bindings.flatten(operation.term)) if isinstance(operation, Reduce) else (out.shape, ())
    )
    offset = _flat_offset(operation, bindings) if isinstance(operation, Update) else ()
    views = [out, *bindings.views]
    fixed_axes = 0 if operation.is_minor else 1 if shapes_vary else len(shape)
    nest = _best_nest(
        shape,
        views,
        _traits(formula, term),
        target,
        shapes_vary=shapes_vary,
        fixed_axes=fixed_axes,
        is_reduction=bool(term),
    )
    innermost, kept, reduced = nest.loops()
    if batch_varies and nest.inner == 0 and math.prod(shape[: nest.row_axes]) == 1 and not nest.tile:
        innermost = innermost._replace(is_fixed=False)  # it includes the batch, so other sizes can share the code
    sizes: list[int] = []
    for axis in (innermost, *kept, *reduced):
        sizes += [axis.size, *(step * view.buffer.item_size for step, view in zip(axis.strides, views, strict=True))]
    spacings: list[Spacing] = [_SPACING.get(stride, "strided") for stride in innermost.strides]
    reduction = None
    if isinstance(operation, Reduce):
        reduction = Reduction(operation.combine, term, loops=len(reduced), across_lanes=innermost.is_reduced)
    spec = LoopsSpec(
        operands=tuple([LoopOperand(view.type, spacing) for view, spacing in zip(views, spacings, strict=True)]),
        lanes=nest.lanes,
        inner_count=innermost.size if innermost.is_size_in_code else None,
        kept_loops=len(kept),
        formula=formula,
        reduction=reduction,
        offset=offset,
    )
    batch, height = (1, 1, *shape[: nest.row_axes])[-2:]
    return Launch(
        node=operation.node,
        spec=TransposingSpec(**vars(spec), tile_height=nest.tile.height) if nest.tile else spec,
        sizes=sizes,
        bindings=bindings,
        out=_operand(out, nest.row_axes, is_moved=bool(offset)),
        inputs=[
            _operand(view, nest.row_axes, is_moved=k in bindings.gathered) for k, view in enumerate(bindings.views)
        ],
        batch=batch,
        height=height,
        cycles=nest.cost * math.prod(shape),
        split=_split(nest, innermost, kept),
    )


def scan_launch(operation: Scan, target: Target) -> Launch:
    bindings, out = Bindings(), operation.out
    formula = bindings.flatten(operation.expr)
    is_moved = not (operation.offset.op == "literal" and operation.offset.value == 0)
    offset = bindings.flatten(operation.offset) if is_moved else ()
    views, (lines, steps, width) = [out, *bindings.views], out.shape
    lanes = min(power_of_two_at_most(width), target.lanes)
    rest, sizes = width % lanes, []
    for axis, count in ((2, width - rest), (0, lines), (1, steps)):
        sizes += [count, *(view.strides[axis] * view.buffer.item_size for view in views)]
    before = out._replace(offset=out.offset - out.strides[1])
    is_carried = width == lanes and not is_moved and before in bindings.views
    spec = ScanSpec(
        operands=tuple([LoopOperand(view.type, _SPACING.get(view.strides[2], "strided")) for view in views]),
        lanes=lanes,
        inner_count=lanes if width < 2 * lanes else None,
        kept_loops=2,
        formula=formula,
        offset=offset,
        rest=rest,
        carried=bindings.views.index(before) if is_carried else None,
    )
    return Launch(
        node=operation.node,
        spec=spec,
        sizes=sizes,
        bindings=bindings,
        out=Operand.of_whole(out),
        inputs=list(map(Operand.of_whole, bindings.views)),
        cycles=lines * steps * (width // lanes + rest) * len(formula),
    )


class _Nest(NamedTuple):
    cost: float  # in cycles for each element
    lanes: int
    inner: int  # which of the axes the lanes run along
    axes: list[_Axis]
    row_axes: int  # how many axes before these the table runs over
    tile: "_Tile | None" = None

    def loops(self) -> tuple[_Axis, list[_Axis], list[_Axis]]:
        """The innermost, the others that are kept, and the others that are reduced."""
        others = self.axes[: self.inner] + self.axes[self.inner + 1 :]
        kept = [axis for axis in others if not axis.is_reduced]
        if tile := self.tile:
            kept.sort(key=lambda axis: axis == tile.along_output)
        return self.axes[self.inner], kept, [axis for axis in others if axis.is_reduced]


def _best_nest(
    shape: Shape,
    views: list[View],
    traits: _Traits,
    target: Target,
    *,
    shapes_vary: bool,
    fixed_axes: int,
    is_reduction: bool,
) -> _Nest:
    """The sizes of the last `fixed_axes` axes may be written into the code."""

    def plain(row_axes: int) -> _Nest:
        axes = _merged_axes(shape, views, row_axes, fixed_axes)
        cost, lanes, inner = min((*_best_lanes(axis, traits, target), k) for k, axis in enumerate(axes))
        return _Nest(cost, lanes, inner, axes, row_axes)

    by_rows = plain(_row_axes(shape, views[0].shape, even_if_short=shapes_vary))
    if shapes_vary or traits.offsets or all(stride in (0, 1) for stride in by_rows.axes[by_rows.inner].strides):
        return by_rows
    whole = plain(row_axes=0)  # the values that are adjacent may lie across the rows
    if is_reduction:
        return whole if whole.cost < by_rows.cost / 2 else by_rows
    for nest in (by_rows, whole):
        if tile := _transposing_tile(nest.axes, views, target):
            cost = (traits.instructions + 4) / tile.lanes / 2
            return nest._replace(cost=cost, lanes=tile.lanes, inner=nest.axes.index(tile.along_inputs), tile=tile)
    return by_rows


def _split(nest: _Nest, innermost: _Axis, kept: list[_Axis]) -> Split | None:
    if kept:
        least = nest.tile.height if nest.tile and len(kept) == 1 else 1
        return Split(size=len(innermost.strides) + 1, least=least, steps=list(kept[0].strides))
    if innermost.is_size_in_code or innermost.is_reduced:
        return None
    return Split(size=0, least=nest.lanes, steps=list(innermost.strides))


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
    lanes = min(target.bits // 8 // item, _WIDEST_TILE, power_of_two_at_most(along_inputs.size))
    if along_inputs.strides[0] == along_output.size <= _MOST_INTERLEAVED and along_output.size < lanes:
        return _Tile(along_inputs, along_output, lanes, height=along_output.size)
    lanes = min(lanes, power_of_two_at_most(along_output.size))
    return _Tile(along_inputs, along_output, lanes, height=lanes) if lanes >= _NARROWEST_TILE else None


def _flat_offset(update: Update, bindings: Bindings) -> FlatFormula:
    return bindings.flatten(with_views(update.offset, lambda view: view.broadcast(update.out.shape)))


def _row_axes(shape: Shape, out_shape: Shape, even_if_short: bool) -> int:
    """How many leading axes the table runs over: all but the last two of an image, or else none."""
    leading = len(shape) - 2
    if leading not in (1, 2) or shape[:leading] != out_shape[:leading]:
        return 0
    return leading if even_if_short or shape[-2] * shape[-1] >= _SHORTEST_ROW else 0


def _merged_axes(shape: Shape, views: list[View], first: int, fixed_axes: int) -> list[_Axis]:
    """The axes from `first` on, with those that every view crosses in one stride joined."""
    axes: list[_Axis] = []
    for index in range(first, len(shape)):
        if (size := shape[index]) == 1:
            continue
        strides = tuple([view.strides[index] for view in views])
        axis = _Axis(size, strides, views[0].shape[index] == 1, index >= len(shape) - fixed_axes)
        if axes and axes[-1].strides == tuple([size * stride for stride in strides]):
            outer = axes.pop()
            axis = _Axis(outer.size * size, strides, axis.is_reduced, outer.is_fixed and axis.is_fixed)
        axes.append(axis)
    return axes or [_Axis(1, (0,) * len(views), False, True)]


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
        iteration = work + traits.tables * target.lookup_instructions + 3 * scattered * lanes + 3
        setup = 6 + 2 * views + (8 + 3 * lanes.bit_length()) * is_reduced
        costs.append(((-(-size // lanes) * iteration + setup) / size / 3, lanes))
    return min(costs)


def _operand(view: View, row_axes: int, is_moved: bool) -> Operand:
    """A view that is moved by a computed offset may reach anywhere."""
    if not row_axes:
        return Operand.of_whole(view)
    operand = Operand.of_image(view if row_axes == 2 else view.with_axis(0))
    return operand._replace(span=None) if is_moved else operand
