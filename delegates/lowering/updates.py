"""Ops that put values at a computed position: DYNAMIC_UPDATE_SLICE, setting one item of a list, and ONE_HOT."""

from ...kernels import Node
from ...kernels.parameters.movement import OneHotParameters, UpdateSliceParameters
from ...kernels.parameters.state import SetItemParameters, UnusedParameters
from ..ir.expr import as_index, clamp, literal, load, parameter, select
from .builder import Builder
from .loads import checked_offset, positions, spread
from .rules import INDEX_TYPES, VALUE_TYPES, rule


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
    """For the nodes that setting an item makes needless. There is nothing to compute."""


@rule(
    OneHotParameters,
    lambda node, _: node.output.type in VALUE_TYPES and node.input(0).type in ("int8", "uint8", *INDEX_TYPES),
)
def _lower_one_hot(builder: Builder, node: Node, parameters: OneHotParameters) -> None:
    shape = node.output.shape
    indices = as_index(spread(builder.view(node.input(0)).with_axis(parameters.axis), shape))
    on, off = (spread(builder.reshaped(builder.view(tensor), ()), shape) for tensor in node.inputs[2:])
    builder.write(builder.destination(node.output), select(indices.equals(positions(parameters.axis, shape)), on, off))
