"""Ops that repeat a tensor."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..bases.movement import Rearrangement
from ..checks import INTEGERS, known_ints, require, require_same_type, require_type
from ..node import Node
from ..registry import builtin


@builtin("BROADCAST_TO")
class BroadcastTo(Rearrangement):
    """Repeats a tensor along its axes of size 1, and along new leading axes, to reach a shape."""

    def prepare(self, node: Node) -> None:
        data, sizes = node.expect_inputs(2)
        require_same_type(data, node.output)
        self.shape = known_ints(sizes, "the shape")
        pairs = zip(reversed(data.shape), reversed(self.shape), strict=False)
        require(
            data.rank <= len(self.shape) and all(size in (1, wanted) for size, wanted in pairs),
            f"cannot broadcast {list(data.shape)} to {list(self.shape)}",
        )
        node.output.resize(self.shape)

    def views(self, data: Array) -> Sequence[Array]:
        return [np.broadcast_to(data, self.shape)]


@builtin("TILE")
class Tile(Rearrangement):
    """Repeats a whole tensor a given number of times along each axis."""

    def prepare(self, node: Node) -> None:
        data, counts = node.expect_inputs(2)
        require_same_type(data, node.output)
        require(counts.size == data.rank, f"the input has rank {data.rank}, and there are {counts.size} repeats")
        require_type(counts, INTEGERS, "the list of repeats")
        self.repeats = tuple(counts.known().reshape(-1).tolist())  # a scalar serves for a vector
        require(min(self.repeats, default=0) >= 0, f"the repeats {list(self.repeats)} cannot be negative")
        node.output.resize(count * size for count, size in zip(self.repeats, data.shape, strict=True))

    def views(self, data: Array) -> Sequence[Array]:
        spaced = data.reshape([n for size in data.shape for n in (1, size)])
        return [np.broadcast_to(spaced, [n for pair in zip(self.repeats, data.shape, strict=True) for n in pair])]
