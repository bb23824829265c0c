"""DYNAMIC_UPDATE_SLICE and ONE_HOT. Nothing stores at a computed place, so each element chooses its own value."""

from functools import reduce

import numpy as np

from ...kernels import Node
from ...kernels.parameters.indexing import OneHotParameters, UpdateSliceParameters
from ...schema import Shape
from ..ir.expr import Expr, clamp, load, parameter, select
from .builder import Builder, along, spread
from .rules import VALUE_TYPES, rule

INDEX_TYPES = ("int16", "int32", "int64")


def positions(axis: int, shape: Shape) -> Expr:
    """Each element's index along one axis."""
    return along(np.arange(shape[axis], dtype=np.int32), axis, shape)


@rule(UpdateSliceParameters, lambda node, _: node.output.type in VALUE_TYPES and node.input(2).type in INDEX_TYPES)
def _lower_update_slice(builder: Builder, node: Node, parameters: UpdateSliceParameters) -> None:
    data, update, corner = map(builder.view, node.inputs)
    shape, inside, offsets = data.shape, [], []
    for axis in (axis for axis, room in enumerate(parameters.room) if room):
        start = clamp(spread(builder.reshaped(corner.sliced(0, axis, 1), ()), shape), 0, parameters.room[axis])
        distance = positions(axis, shape) - start
        nearest = clamp(distance, 0, update.shape[axis] - 1)
        inside.append(distance.equals(nearest))
        offsets += [nearest * parameter(update.strides[axis])] if update.strides[axis] else []
    strides = [0 if room else stride for room, stride in zip(parameters.room, update.strides, strict=True)]
    new = load(update.restrided(shape, strides), reduce(Expr.__add__, offsets) if offsets else None)
    value = select(reduce(Expr.__and__, inside), new, load(data)) if inside else new
    builder.write(builder.destination(node.output), value)


@rule(
    OneHotParameters,
    lambda node, _: node.output.type in VALUE_TYPES and node.input(0).type in ("int8", "uint8", *INDEX_TYPES),
)
def _lower_one_hot(builder: Builder, node: Node, parameters: OneHotParameters) -> None:
    shape = node.output.shape
    indices = spread(builder.view(node.input(0)).with_axis(parameters.axis), shape)
    on, off = (spread(builder.reshaped(builder.view(tensor), ()), shape) for tensor in node.inputs[2:])
    builder.write(builder.destination(node.output), select(indices.equals(positions(parameters.axis, shape)), on, off))
