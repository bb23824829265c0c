"""GATHER and GATHER_ND. Indices are data, so each is checked, and clamped before it is used."""

from functools import reduce

from ...kernels import Kernel, Node
from ...kernels.ops.gather import Gather, GatherNd
from ..ir.expr import Expr, Failure, check, clamp, load, parameter
from .builder import Builder
from .rules import VALUE_TYPES, rule


def _accepts(node: Node, kernel: Kernel) -> bool:
    return node.output.type in VALUE_TYPES and node.input(1).type in ("int16", "int32", "int64")


def checked_offset(node: Node, index: Expr, size: int, stride: int) -> Expr:
    failure = Failure(node, f"an index is out of range for an axis of size {size}")
    return check(clamp(index, 0, size - 1), (index >= 0) & (index < parameter(size)), failure) * parameter(stride)


@rule(Gather, _accepts)
def _(builder: Builder, node: Node, kernel: Gather) -> None:
    data, indices = map(builder.view, node.inputs)
    axis, batch, shape = kernel.axis, kernel.batch_dims, node.output.shape
    inner, picked = data.strides[axis + 1 :], indices.strides[batch:]
    index_strides = (*indices.strides[:batch], *[0] * (axis - batch), *picked, *[0] * len(inner))
    offset = checked_offset(node, load(indices.restrided(shape, index_strides)), data.shape[axis], data.strides[axis])
    rows = data.restrided(shape, (*data.strides[:axis], *[0] * len(picked), *inner))
    builder.write(builder.destination(node.output), load(rows, offset))


@rule(GatherNd, _accepts)
def _(builder: Builder, node: Node, kernel: GatherNd) -> None:
    data, indices = map(builder.view, node.inputs)
    shape, inner, picked = node.output.shape, data.strides[kernel.depth :], indices.strides[:-1]
    coordinates = (
        indices.restrided(shape, picked + (0,) * len(inner), k * indices.strides[-1]) for k in range(kernel.depth)
    )
    offsets = (checked_offset(node, load(view), data.shape[k], data.strides[k]) for k, view in enumerate(coordinates))
    rows = data.restrided(shape, (0,) * len(picked) + inner)
    builder.write(builder.destination(node.output), load(rows, reduce(Expr.__add__, offsets)))
