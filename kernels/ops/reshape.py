"""Ops that change a tensor's shape and keep its values in order, and ops that compute with shapes."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from ...schema import Array, Shape
from ..bases.movement import Rearrangement
from ..checks import (
    INDICES,
    known_int,
    known_ints,
    require,
    require_rank,
    require_same_type,
    require_type,
    resolve_axis,
)
from ..errors import KernelError
from ..node import Kernel, Node
from ..parameters.movement import ReshapeParameters
from ..registry import builtin
from ..tensor import Tensor


class Reshaping(Rearrangement):
    """An op whose output has the same bytes as its input."""

    def prepare(self, node: Node) -> None:
        require_same_type(node.input(0), node.output)
        node.output.resize(self.new_shape(node))

    def new_shape(self, node: Node) -> Shape:
        raise NotImplementedError

    def views(self, data: Array) -> Sequence[Array]:
        return [data.reshape(-1)]

    def describe(self, node: Node) -> ReshapeParameters:
        return ReshapeParameters(node.output.shape)


@builtin("RESHAPE")
class Reshape(Reshaping):
    """Gives a tensor a new shape, in which one size may be -1 to have it worked out."""

    def new_shape(self, node: Node) -> Shape:
        require(len(node.slots) <= 2, f"it has {len(node.slots)} inputs, and should have 1 or 2")
        data, wanted = node.input(0), _requested_shape(node)
        require(
            wanted.count(-1) <= 1 and min(wanted, default=0) >= -1,
            f"the new shape {list(wanted)} may hold one -1, and no other negative size",
        )
        shape = _fill_in(wanted, data.shape)
        if math.prod(shape) != data.size:
            raise KernelError(f"cannot reshape {list(data.shape)} to {list(wanted)}.{_batch_advice(data, wanted)}")
        return shape


def _requested_shape(node: Node) -> Shape:
    sizes = node.optional(1)
    if sizes is not None and sizes.rank == 1 and sizes.type in INDICES:
        return known_ints(sizes, "the new shape")
    stored: Shape = node.options.new_shape
    return () if stored == (0,) else stored  # early converters wrote a scalar's shape as [0]


def _fill_in(wanted: Shape, old: Shape) -> Shape:
    """Replaces a size of -1. If both shapes have an empty axis, the size follows from the other axes."""
    ignored = 0 if 0 in wanted else None
    missing = math.prod(size for size in old if size != ignored) // math.prod(size for size in wanted if size > 0)
    return tuple(missing if size == -1 else size for size in wanted)


def _batch_advice(data: Tensor, wanted: Shape) -> str:
    stored = data.spec.shape
    if not stored or data.shape == stored or data.shape[1:] != stored[1:] or math.prod(stored) != math.prod(wanted):
        return ""
    amount = "one sample" if stored[0] == 1 else f"{stored[0]} samples"
    return (
        f"\nThe model has batch size {stored[0]} built in; run {amount} at a time, or convert it with a dynamic batch."
    )


@builtin("SQUEEZE")
class Squeeze(Reshaping):
    """Drops axes of size 1: those listed, or all of them."""

    def new_shape(self, node: Node) -> Shape:
        (data,) = node.expect_inputs(1)
        ones = {axis for axis, size in enumerate(data.shape) if size == 1}
        dropped = {resolve_axis(axis, data.rank) for axis in node.options.squeeze_dims} or ones
        require(dropped <= ones, f"cannot squeeze axes {sorted(dropped - ones)} of {data}: their size is not 1")
        return tuple(size for axis, size in enumerate(data.shape) if axis not in dropped)


@builtin("EXPAND_DIMS")
class ExpandDims(Reshaping):
    """Inserts an axis of size 1."""

    def new_shape(self, node: Node) -> Shape:
        data, position = node.expect_inputs(2)
        axis = resolve_axis(known_int(position, "the axis"), data.rank + 1)
        return (*data.shape[:axis], 1, *data.shape[axis:])


@builtin("SHAPE")
class ShapeOf(Kernel):
    """Gives a tensor's shape, as a vector."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_type(node.output, INDICES, "the output")
        node.output.make_constant(data.shape)


@builtin("RANK")
class RankOf(Kernel):
    """Gives the number of axes of a tensor."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_type(node.output, INDICES, "the output")
        node.output.make_constant(data.rank)


@builtin("BROADCAST_ARGS")
class BroadcastArgs(Kernel):
    """Gives the shape to which two shapes broadcast."""

    def prepare(self, node: Node) -> None:
        first, second = node.expect_inputs(2)
        require_same_type(first, second, node.output)
        for sizes in node.inputs:
            require_type(sizes, INDICES, "a shape")
            require_rank(sizes, 1, "a shape")
        node.output.resize([max(first.size, second.size)])

    def eval(self, node: Node) -> None:
        first, second = (sizes.array.tolist() for sizes in node.inputs)
        pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=1))[::-1]
        require(all(a == b or 1 in (a, b) for a, b in pairs), f"the shapes {first} and {second} do not broadcast")
        node.output.array[...] = [b if a == 1 else a for a, b in pairs]
