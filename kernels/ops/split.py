"""Ops that cut a tensor into several along one axis."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from ...schema import Array
from ..arithmetic.indexing import with_size
from ..bases.movement import Rearrangement
from ..checks import known_int, known_ints, require, require_same_type, require_shape, resolve_axis
from ..node import Node
from ..registry import builtin


class Splitting(Rearrangement):
    """An op whose outputs are consecutive slices along one axis."""

    def expect_parts(self, node: Node, count: int) -> None:
        require_same_type(node.input(self.data_slot), *node.expect_outputs(count))

    def cut(self, node: Node, axis: int, sizes: Sequence[int]) -> None:
        self.axis = axis
        self.edges = tuple(accumulate(sizes, initial=0))
        for output, size in zip(node.outputs, sizes, strict=True):
            output.resize(with_size(node.input(self.data_slot).shape, axis, size))

    def views(self, data: Array) -> Sequence[Array]:
        leading = (slice(None),) * self.axis
        return [data[(*leading, slice(start, stop))] for start, stop in pairwise(self.edges)]


@builtin("SPLIT")
class Split(Splitting):
    """Cuts a tensor into equal parts along one axis."""

    data_slot = 1

    def prepare(self, node: Node) -> None:
        position, data = node.expect_inputs(2)
        count = node.options.num_splits
        self.expect_parts(node, count)
        axis = resolve_axis(known_int(position, "the axis"), data.rank)
        require(count and data.shape[axis] % count == 0, f"axis {axis} of {data} does not divide into {count} parts")
        self.cut(node, axis, [data.shape[axis] // count] * count)


@builtin("SPLIT_V")
class SplitV(Splitting):
    """Cuts a tensor into parts of given sizes; one size may be -1, for the rest."""

    def prepare(self, node: Node) -> None:
        data, parts, position = node.expect_inputs(3)
        self.expect_parts(node, node.options.num_splits)
        require_shape(parts, (len(node.outputs),), "the list of sizes")
        axis = resolve_axis(known_int(position, "the axis"), data.rank)
        given = known_ints(parts, "the list of sizes")
        require(given.count(-1) <= 1, f"the sizes {list(given)} may hold only one -1")
        rest = data.shape[axis] - sum(size for size in given if size != -1)
        sizes = [rest if size == -1 else size for size in given]
        require(
            min(sizes, default=0) >= 0 and sum(sizes) == data.shape[axis],
            f"axis {axis} of {data} does not divide into parts of sizes {list(given)}",
        )
        self.cut(node, axis, sizes)


@builtin("UNPACK")
class Unpack(Splitting):
    """Gives one output for each position along an axis, without that axis."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        count = node.options.num
        self.expect_parts(node, count)
        axis = resolve_axis(node.options.axis, data.rank)
        require(data.shape[axis] == count, f"axis {axis} of {data} does not unpack into {count} tensors")
        self.cut(node, axis, [1] * count)
        for output in node.outputs:
            output.resize(data.shape[:axis] + data.shape[axis + 1 :])
