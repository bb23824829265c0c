"""Ops that only move values. Most become views, and so cost nothing."""

import math
from collections.abc import Callable, Sequence

from ...kernels import Node
from ...kernels.parameters import Parameters
from ...kernels.parameters.movement import (
    BlockBatchParameters,
    DiagonalParameters,
    FillParameters,
    JoinParameters,
    MirrorPadParameters,
    PadParameters,
    ReshapeParameters,
    SpreadParameters,
    ViewParameters,
)
from ...schema import Shape
from ..ir.expr import Expr, literal, load, parameter, select, table
from ..ir.memory import View, scratch
from .builder import Builder, Padded, Tabled, broadcast, positions
from .rules import VALUE_TYPES, is_repeat, part_views, rule


def _moves_plain_values(node: Node, parameters: Parameters) -> bool:
    return all(output.type in VALUE_TYPES for output in node.outputs)


def _moves_any_values(node: Node, parameters: Parameters) -> bool:
    return all(output.type in (*VALUE_TYPES, "complex64") for output in node.outputs)


# The shape input is left out of the operands: for a scalar it is an empty tensor, which no rule would accept.
@rule(ReshapeParameters, _moves_any_values, operands=lambda node: (node.input(0), node.output))
def _lower_reshape(builder: Builder, node: Node, parameters: ReshapeParameters) -> None:
    data, output = node.input(0), node.output
    builder.define(output, builder.view(data))
    if (tabled := builder.tabled.get(data)) and (source := tabled.source.reshaped(output.shape)):
        builder.tabled[output] = Tabled(source, tabled.entries)


@rule(ViewParameters, _moves_any_values)
def _lower_views(builder: Builder, node: Node, parameters: ViewParameters) -> None:
    source = builder.view(node.input(parameters.data_slot))
    for view, output in zip(parameters.views, node.outputs, strict=True):
        shape, strides, offset = view
        if output.type == "complex64":
            shape, strides, offset = (*shape, 2), (*(2 * stride for stride in strides), 1), 2 * offset
        if (seen := source.picked(shape, strides, offset)) is None:
            source = builder.dense(source)
            seen = source.restrided(shape, strides, offset)
        builder.define(output, seen)


@rule(FillParameters, _moves_plain_values, operands=lambda node: (node.input(1), node.output))
def _lower_fill(builder: Builder, node: Node, parameters: FillParameters) -> None:
    builder.define(node.output, builder.reshaped(builder.view(node.input(1)), ()).broadcast(parameters.shape))


@rule(JoinParameters, _moves_plain_values)
def _lower_join(builder: Builder, node: Node, parameters: JoinParameters) -> None:
    if is_repeat(node, parameters):
        once, axis = builder.view(node.input(0)), parameters.axis
        repeated = once.with_axis(axis).broadcast((*once.shape[:axis], len(node.inputs), *once.shape[axis:]))
        joined = builder.once(("repeated", repeated), lambda: builder.reshaped(repeated, node.output.shape))
        return builder.define(node.output, joined)
    views = part_views(node, parameters, builder.destination(node.output))
    for part, view, entries in zip(node.inputs, views, parameters.tables, strict=True):
        if builder.destinations.get(part) != view:
            values = load(builder.view(part))
            builder.write(view, values if entries is None else table(values, entries))


def pad(builder: Builder, source: View, out: View, before: Sequence[int], fill: View | Expr) -> None:
    """Copies the source into `out`, and fills the rest. `fill` is a number, or a view of one."""
    for axis, (start, size) in enumerate(zip(before, source.shape, strict=True)):
        for first, count in ((0, start), (start + size, out.shape[axis] - start - size)):
            if count:
                margin = out.sliced(axis, first, count)
                builder.write(margin, fill if isinstance(fill, Expr) else broadcast(fill, margin.shape))
        out = out.sliced(axis, start, size)
    builder.write(out, load(source))


@rule(PadParameters, _moves_plain_values)
def _lower_pad(builder: Builder, node: Node, parameters: PadParameters) -> None:
    source, value = builder.view(node.input(0)), node.optional(2)
    before = [count for count, _ in parameters.paddings]
    assert not isinstance(parameters.zero, bytes)
    fill = builder.reshaped(builder.view(value), ()) if value else parameter(parameters.zero, load(source).type)
    pad(builder, source, builder.destination(node.output), before, fill)
    is_zero = value is None or (value.is_constant and value.array.item() == parameters.zero)
    if is_zero and len(before) == 4 and not any((*parameters.paddings[0], *parameters.paddings[3])):
        builder.padded[node.output] = Padded(source, (before[1], before[2]))


def _part(view: View, slices: Sequence[slice]) -> View:
    for axis, part in enumerate(slices):
        picked = range(view.shape[axis])[part]
        view = view.sliced(axis, picked.start, len(picked), picked.step)
    return view


def spread(builder: Builder, source: View, out: View, parameters: SpreadParameters, fill: View) -> None:
    """Copies the source into part of `out`, and puts the one value of `fill` everywhere else."""
    builder.write(out, broadcast(builder.reshaped(fill, ()), out.shape))
    if (part := _part(source, parameters.source)).size:
        builder.write(_part(out, parameters.target), load(part))


@rule(SpreadParameters, _moves_plain_values)
def _lower_spread(builder: Builder, node: Node, parameters: SpreadParameters) -> None:
    source, fill = builder.view(node.input(0)), builder.view(node.inputs[-1])
    spread(builder, source, builder.destination(node.output), parameters, fill)


@rule(DiagonalParameters, _moves_plain_values)
def _lower_diagonal(builder: Builder, node: Node, parameters: DiagonalParameters) -> None:
    diagonals = builder.view(node.inputs[-1])
    shape, rows, columns = node.output.shape, node.output.rank - 2, node.output.rank - 1
    on = broadcast(diagonals.with_axis(columns if shape[rows] <= shape[columns] else rows), shape)
    off = load(builder.view(node.input(0))) if parameters.has_matrices else literal(0, on.type)
    is_on = positions(rows, shape).equals(positions(columns, shape))
    builder.write(builder.destination(node.output), select(is_on, on, off))


def rearrange(builder: Builder, node: Node, move: Callable[[View, View], None]) -> None:
    """Lowers an op that only moves the values of input 0, by calling `move(source, out)`.

    If the values were dequantized from bytes, the bytes are moved too. A QUANTIZE that follows can then read those,
    and the move of the floats becomes dead code.
    """
    data, output = node.input(0), node.output
    move(builder.view(data), builder.destination(output))
    if data.dtype.itemsize > 1 and (tabled := builder.tabled.get(data)):
        move(tabled.source, moved := scratch(tabled.source.type, output.shape))
        builder.tabled[output] = Tabled(moved, tabled.entries)


@rule(MirrorPadParameters, _moves_plain_values)
def _lower_mirror_pad(builder: Builder, node: Node, parameters: MirrorPadParameters) -> None:
    def move(source: View, out: View) -> None:
        """Writes the middle first. Then, from the last axis to the first, each margin mirrors what is written."""
        middles = [out]
        for axis, (before, _) in enumerate(parameters.paddings):
            middles.append(middles[-1].sliced(axis, before, source.shape[axis]))
        builder.write(middles[-1], load(source))
        for axis, (before, after) in reversed(list(enumerate(parameters.paddings))):
            for start, count in ((0, before), (before + source.shape[axis], after)):
                if count:
                    mirrored = middles[axis + 1].sliced(axis, int(parameters.indices[axis][start]), count, -1)
                    builder.write(middles[axis].sliced(axis, start, count), load(mirrored))

    rearrange(builder, node, move)


def _accepts_blocks(node: Node, parameters: BlockBatchParameters) -> bool:
    return node.output.type in VALUE_TYPES and all(min(pair) >= 0 for pair in parameters.margins)


def _spatial(builder: Builder, parameters: BlockBatchParameters, type: str, batched: Shape) -> tuple[View, View]:
    """New memory for the spatial tensor with its margins, and a view on it whose C order is the batched tensor's."""
    count, batch = len(parameters.blocks), batched[0] // math.prod(parameters.blocks)
    axes, rest = list(zip(batched[1:], parameters.blocks, strict=False)), batched[1 + count :]
    whole = scratch(type, (batch, *map(math.prod, axes), *rest))
    split = builder.reshaped(whole, (batch, *(size for axis in axes for size in axis), math.prod(rest)))
    within, between = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    return whole, split.transposed((*within, 0, *between, 2 * count + 1))


@rule(BlockBatchParameters, lambda node, parameters: parameters.to_batch and _accepts_blocks(node, parameters))
def _lower_space_to_batch(builder: Builder, node: Node, parameters: BlockBatchParameters) -> None:
    source = builder.view(node.input(0))
    whole, batched = _spatial(builder, parameters, source.type, node.output.shape)
    before = [0, *(count for count, _ in parameters.margins)]
    assert not isinstance(parameters.zero, bytes)
    fill = parameter(parameters.zero, load(source).type)
    pad(builder, source, whole, before + [0] * (len(source.shape) - len(before)), fill)
    builder.define(node.output, batched)


@rule(BlockBatchParameters, lambda node, parameters: not parameters.to_batch and _accepts_blocks(node, parameters))
def _lower_batch_to_space(builder: Builder, node: Node, parameters: BlockBatchParameters) -> None:
    source = builder.view(node.input(0))
    whole, batched = _spatial(builder, parameters, source.type, source.shape)
    builder.write(batched, load(builder.reshaped(source, batched.shape)))
    for axis, (before, _) in enumerate(parameters.margins, start=1):
        whole = whole.sliced(axis, before, node.output.shape[axis])
    builder.define(node.output, whole)
