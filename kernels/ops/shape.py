"""Ops that compute with shapes."""

from itertools import zip_longest

from ..checks import INDICES, require, require_rank, require_same_type, require_type
from ..node import Kernel, Node
from ..registry import builtin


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
