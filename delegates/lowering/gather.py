"""GATHER and GATHER_ND. Indices are data, so each is checked, and clamped before it is used."""

from functools import reduce

from ...kernels import Node
from ...kernels.checks import STRAY_INDEX
from ...kernels.parameters import Parameters
from ...kernels.parameters.indexing import GatherNdParameters, GatherParameters
from ...schema import Shape
from ..ir.expr import Expr, as_index, check, clamp, load, parameter
from ..ir.memory import View
from .builder import Builder
from .rules import VALUE_TYPES, rule


def _accepts(node: Node, parameters: Parameters) -> bool:
    return node.output.type in VALUE_TYPES and node.input(1).type in ("int16", "int32", "int64")


def checked_offset(index: Expr, size: int, stride: int) -> Expr:
    index, failure = as_index(index), f"{STRAY_INDEX} for an axis of size {size}"
    return check(clamp(index, 0, size - 1), (index >= 0) & (index < parameter(size)), failure) * parameter(stride)


def rows_at(rows: View, index: Expr, shape: Shape) -> Expr:
    """Loads the rows with these indices, which must be in range. Each row is broadcast to the shape."""
    return load(rows.sliced(0, 0, 1).broadcast(shape), index * parameter(rows.strides[0]))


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
