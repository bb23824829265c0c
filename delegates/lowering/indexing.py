"""Ops that read or write at computed positions. Indices are data, so each is checked or clamped before use."""

from functools import reduce

import numpy as np

from ...kernels import Node
from ...kernels.parameters import Parameters
from ...kernels.parameters.movement import (
    EmbeddingParameters,
    GatherNdParameters,
    GatherParameters,
    GatherWindowsParameters,
    IndexedWindows,
    OneHotParameters,
    UpdateSliceParameters,
)
from ...kernels.parameters.state import SetItemParameters, UnusedParameters
from ...schema import Array, Shape
from ..ir.expr import Expr, as_index, clamp, literal, load, parameter, select
from ..ir.memory import View, constant
from ..weights.filters import packed_form
from ..weights.functions import as_type
from .builder import Builder, broadcast, checked_offset, positions
from .constants import as_signed
from .rules import INDEX_TYPES, VALUE_TYPES, rule


def _accepts_gather(node: Node, parameters: Parameters) -> bool:
    return node.output.type in VALUE_TYPES and node.input(1).type in INDEX_TYPES


@rule(GatherParameters, _accepts_gather)
def _lower_gather(builder: Builder, node: Node, parameters: GatherParameters) -> None:
    data, indices = map(builder.view, node.inputs)
    axis, batch, shape = parameters.axis, parameters.batch_dims, node.output.shape
    index = int(node.input(1).array.item()) if node.input(1).is_constant and indices.size == 1 else -1
    if 0 <= index < data.shape[axis]:  # as a slice, it lets later passes see which rows are read
        builder.define(node.output, data.sliced(axis, index, 1))
        return
    inner, picked = data.strides[axis + 1 :], indices.strides[batch:]
    index_strides = (*indices.strides[:batch], *[0] * (axis - batch), *picked, *[0] * len(inner))
    offset = checked_offset(load(indices.restrided(shape, index_strides)), data.shape[axis], data.strides[axis])
    rows = data.restrided(shape, (*data.strides[:axis], *[0] * len(picked), *inner))
    builder.write(builder.destination(node.output), load(rows, offset))


@rule(GatherNdParameters, _accepts_gather)
def _lower_gather_nd(builder: Builder, node: Node, parameters: GatherNdParameters) -> None:
    data, indices = map(builder.view, node.inputs)
    shape, inner, picked = node.output.shape, data.strides[parameters.depth :], indices.strides[:-1]
    coordinates = (
        indices.restrided(shape, picked + (0,) * len(inner), k * indices.strides[-1]) for k in range(parameters.depth)
    )
    offsets = (checked_offset(load(view), data.shape[k], data.strides[k]) for k, view in enumerate(coordinates))
    rows = data.restrided(shape, (0,) * len(picked) + inner)
    builder.write(builder.destination(node.output), load(rows, reduce(Expr.__add__, offsets)))


def window_starts(indices: View, windows: IndexedWindows, shape: Shape) -> list[Expr]:
    """For each axis of the operand, where each window starts, not yet clamped. `shape` is the packed tensor's."""
    if windows.vector_axis == len(indices.shape):
        indices = indices.with_axis(windows.vector_axis)
    batch = (stride for axis, stride in enumerate(indices.strides) if axis != windows.vector_axis)
    strides = [0 if axis in windows.window_axes.values() else next(batch) for axis in range(len(shape))]
    starts = [literal(0, "int32")] * len(windows.sizes)
    for k, axis in enumerate(windows.start_axes):
        starts[axis] = as_index(load(indices.restrided(shape, strides, k * indices.strides[windows.vector_axis])))
    return starts


@rule(GatherWindowsParameters, _accepts_gather)
def _lower_gather_windows(builder: Builder, node: Node, parameters: GatherWindowsParameters) -> None:
    (data, indices), windows, shape = map(builder.view, node.inputs), parameters.windows, node.output.shape
    offset, strides = literal(0, "int32"), [0] * len(shape)
    for axis, start in enumerate(window_starts(indices, windows, shape)):
        offset += clamp(start, 0, data.shape[axis] - windows.sizes[axis]) * parameter(data.strides[axis])
        if axis in windows.window_axes:
            strides[windows.window_axes[axis]] = data.strides[axis]
    builder.write(builder.destination(node.output), load(data.restrided(shape, strides), offset))


def _accepts_lookup(node: Node, parameters: EmbeddingParameters) -> bool:
    ids, table = node.inputs
    if parameters.scales is not None:
        return ids.type in INDEX_TYPES and table.is_constant and node.output.type == "float32"
    return ids.type in INDEX_TYPES and table.type == node.output.type and table.type in VALUE_TYPES


@rule(EmbeddingParameters, _accepts_lookup)
def _lower_embedding_lookup(builder: Builder, node: Node, parameters: EmbeddingParameters) -> None:
    (ids, table), blocks = node.inputs, parameters.scales.shape[1] if parameters.scales is not None else 1
    rows = table.shape[0]
    source = constant(as_signed(builder.view(table).as_constant())) if parameters.is_signed else builder.view(table)
    block_size = table.size // rows // blocks
    fields = packed_form(builder.reshaped(source, (rows, blocks, block_size)))
    per_item = 8 // fields.bits if fields else 1
    shape = (ids.size, blocks, block_size // per_item, per_item)
    index = broadcast(builder.reshaped(builder.view(ids), (ids.size, 1, 1, 1)), shape)

    def picked(by_row: View) -> Expr:
        return load(by_row.restrided(shape, (0, *by_row.strides[1:])), checked_offset(index, rows, by_row.strides[0]))

    def of_block(values: Array) -> Expr:
        return picked(constant(as_type(builder.constant(values).as_constant(), "float32")).with_axis(2).with_axis(2))

    value = picked(builder.reshaped(constant(fields.bytes) if fields else source, (rows, *shape[1:3], 1)))
    if fields:  # several values share a byte: each is shifted to the top, and comes down with its sign
        to_top = 32 - fields.bits * np.arange(1, per_item + 1, dtype=np.int32)
        value = (value << broadcast(constant(to_top), shape)) >> (32 - fields.bits)
    if parameters.scales is not None:
        value = value.to("float32")
        if parameters.zero_points is not None:
            value -= of_block(parameters.zero_points)
        value *= of_block(parameters.scales)
    builder.output(node.output, shape, lambda out: builder.write(out, value))


@rule(UpdateSliceParameters, lambda node, _: node.output.type in VALUE_TYPES and node.input(2).type in INDEX_TYPES)
def _lower_update_slice(builder: Builder, node: Node, parameters: UpdateSliceParameters) -> None:
    data, update, corner = map(builder.view, node.inputs)
    if not any(parameters.room):
        return builder.define(node.output, update)
    out, offset = builder.destination(node.output), literal(0, "int32")
    for axis, room in enumerate(parameters.room):
        if room:
            start = clamp(as_index(load(builder.reshaped(corner.sliced(0, axis, 1), ()))), 0, room)
            offset = start * parameter(out.strides[axis]) + offset
    builder.write(out, load(data))
    builder.update(out.restrided(update.shape, out.strides), offset, load(update))


@rule(SetItemParameters, lambda node, _: node.output.type in VALUE_TYPES)
def _lower_set_item(builder: Builder, node: Node, parameters: SetItemParameters) -> None:
    (items, item, position), out = map(builder.view, parameters), builder.destination(node.output)
    offset = builder.compute(checked_offset(load(builder.reshaped(position, ())), out.shape[0], out.strides[0]), ())
    builder.write(out, load(items))
    builder.update(out.sliced(0, 0, 1), load(offset), load(item))


@rule(UnusedParameters, lambda node, _: True, operands=lambda node: ())
def _lower_unused(builder: Builder, node: Node, parameters: UnusedParameters) -> None:
    """Nodes that were replaced by a list update have nothing to compute."""


@rule(
    OneHotParameters,
    lambda node, _: node.output.type in VALUE_TYPES and node.input(0).type in ("int8", "uint8", *INDEX_TYPES),
)
def _lower_one_hot(builder: Builder, node: Node, parameters: OneHotParameters) -> None:
    shape = node.output.shape
    indices = as_index(broadcast(builder.view(node.input(0)).with_axis(parameters.axis), shape))
    on, off = (broadcast(builder.reshaped(builder.view(tensor), ()), shape) for tensor in node.inputs[2:])
    builder.write(builder.destination(node.output), select(indices.equals(positions(parameters.axis, shape)), on, off))
