"""GATHER and GATHER_ND. Indices are data, so each is checked, and clamped before it is used."""

from functools import reduce

from ...kernels import Node
from ...kernels.parameters import Parameters
from ...kernels.parameters.movement import GatherNdParameters, GatherParameters
from ..ir.expr import Expr, load
from .builder import Builder
from .loads import checked_offset
from .rules import INDEX_TYPES, VALUE_TYPES, rule


def _accepts(node: Node, parameters: Parameters) -> bool:
    return node.output.type in VALUE_TYPES and node.input(1).type in INDEX_TYPES


@rule(GatherParameters, _accepts)
def _lower_gather(builder: Builder, node: Node, parameters: GatherParameters) -> None:
    data, indices = map(builder.view, node.inputs)
    axis, batch, shape = parameters.axis, parameters.batch_dims, node.output.shape
    inner, picked = data.strides[axis + 1 :], indices.strides[batch:]
    index_strides = (*indices.strides[:batch], *[0] * (axis - batch), *picked, *[0] * len(inner))
    offset = checked_offset(load(indices.restrided(shape, index_strides)), data.shape[axis], data.strides[axis])
    rows = data.restrided(shape, (*data.strides[:axis], *[0] * len(picked), *inner))
    builder.write(builder.destination(node.output), load(rows, offset))


@rule(GatherNdParameters, _accepts)
def _lower_gather_nd(builder: Builder, node: Node, parameters: GatherNdParameters) -> None:
    data, indices = map(builder.view, node.inputs)
    shape, inner, picked = node.output.shape, data.strides[parameters.depth :], indices.strides[:-1]
    coordinates = (
        indices.restrided(shape, picked + (0,) * len(inner), k * indices.strides[-1]) for k in range(parameters.depth)
    )
    offsets = (checked_offset(load(view), data.shape[k], data.strides[k]) for k, view in enumerate(coordinates))
    rows = data.restrided(shape, (0,) * len(picked) + inner)
    builder.write(builder.destination(node.output), load(rows, reduce(Expr.__add__, offsets)))
