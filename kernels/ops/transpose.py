"""Ops that reorder or repeat a tensor's axes: transposes, tiles and broadcasts."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..bases.movement import Rearrangement
from ..checks import (
    INTEGERS,
    known_ints,
    require,
    require_rank,
    require_same_type,
    require_shape,
    require_type,
    resolve_axis,
)
from ..node import Node
from ..registry import builtin


@builtin("TRANSPOSE")
class Transpose(Rearrangement):
    """Reorders a tensor's axes."""

    def prepare(self, node: Node) -> None:
        data, order = node.expect_inputs(2)
        require_same_type(data, node.output)
        require_shape(order, (data.rank,), "the permutation")
        self.order = tuple(resolve_axis(axis, data.rank) for axis in known_ints(order, "the permutation"))
        require(len(set(self.order)) == data.rank, f"the permutation {list(self.order)} names one axis twice")
        node.output.resize(data.shape[axis] for axis in self.order)

    def views(self, data: Array) -> Sequence[Array]:
        return [data.transpose(self.order)]


class BlockShuffle(Rearrangement):
    """Trades square blocks of pixels for channels. Both directions swap the middle two of five axes."""

    split_shape: tuple[int, int, int, int, int]

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_rank(data, 4)
        require_same_type(data, node.output)
        block = node.options.block_size
        require(block > 0, f"the block size is {block}, and should be positive")
        self.arrange(node, block, *data.shape)

    def arrange(self, node: Node, block: int, batch: int, height: int, width: int, depth: int) -> None:
        raise NotImplementedError

    def views(self, data: Array) -> Sequence[Array]:
        return [data.reshape(self.split_shape).swapaxes(2, 3)]


@builtin("DEPTH_TO_SPACE")
class DepthToSpace(BlockShuffle):
    """Spreads each pixel's channels over a square block of pixels."""

    def arrange(self, node: Node, block: int, batch: int, height: int, width: int, depth: int) -> None:
        require(depth % block**2 == 0, f"{depth} channels do not divide among blocks of {block} x {block}")
        self.split_shape = batch, height, width, block, depth // block
        node.output.resize((batch, height * block, width * block, depth // block**2))


@builtin("SPACE_TO_DEPTH")
class SpaceToDepth(BlockShuffle):
    """Gathers each square block of pixels into the channels of one pixel."""

    def arrange(self, node: Node, block: int, batch: int, height: int, width: int, depth: int) -> None:
        require(height % block == width % block == 0, f"{height} x {width} pixels do not divide into blocks of {block}")
        self.split_shape = batch, height // block, block, width // block, block * depth
        node.output.resize((batch, height // block, width // block, depth * block**2))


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
