"""Ops that trade positions within blocks for batch items, as converters do around a dilated convolution."""

import math

import numpy as np

from ...schema import Array
from ..checks import (
    QUANTIZED,
    known_ints,
    known_pairs,
    require,
    require_rank_at_least,
    require_same_quantization,
    require_same_type,
)
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.movement import BlockBatchParameters
from ..registry import builtin
from ..tensor import Tensor
from .pad import real_zero


class BlockBatching(ParameterizedKernel[BlockBatchParameters]):
    """Relates a spatial tensor, with its margins, to one with a batch item for each position in a block."""

    def read_blocks(self, node: Node, to_batch: bool) -> Tensor:
        data, block_shape, margins = node.expect_inputs(3)
        require_same_type(data, node.output)
        if data.type in QUANTIZED:
            require_same_quantization(data, node.output)
        require_rank_at_least(data, block_shape.size + 1)
        blocks = known_ints(block_shape, "the block shape")
        require(min(blocks, default=1) > 0, f"the block shape {list(blocks)} should be positive")
        pairs = known_pairs(margins, len(blocks), "the paddings" if to_batch else "the crops")
        self.parameters = BlockBatchParameters(to_batch, blocks, pairs, real_zero(node.output) if to_batch else 0)
        return data

    def interior(self, whole: Array) -> Array:
        """A spatial array without its margins."""
        axes = zip(self.parameters.margins, whole.shape[1:], strict=False)
        return whole[(slice(None), *(slice(before, size - after) for (before, after), size in axes))]

    def spatial_shape(self, batched: Array) -> tuple[int, ...]:
        blocks = self.parameters.blocks
        sizes = (size * block for size, block in zip(batched.shape[1:], blocks, strict=False))
        return (len(batched) // math.prod(blocks), *sizes, *batched.shape[1 + len(blocks) :])

    def in_spatial_order(self, batched: Array) -> Array:
        """A view of a batched array whose C order is that of the spatial one."""
        blocks = self.parameters.blocks
        count = len(blocks)
        split = batched.reshape(*blocks, len(batched) // math.prod(blocks), *batched.shape[1:])
        return np.moveaxis(split, range(count), range(2, 2 * count + 1, 2))


@builtin("SPACE_TO_BATCH_ND")
class SpaceToBatch(BlockBatching):
    """Pads the spatial axes, cuts them into blocks, and makes a batch item of each position in a block."""

    def prepare(self, node: Node) -> None:
        data = self.read_blocks(node, to_batch=True)
        _, blocks, margins, _ = self.parameters
        padded = [size + sum(pair) for size, pair in zip(data.shape[1:], margins, strict=False)]
        axes = list(zip(padded, blocks, strict=True))
        require(
            not any(size % block for size, block in axes),
            f"the padded sizes {padded} do not divide into blocks of {list(blocks)}",
        )
        sizes = (size // block for size, block in axes)
        node.output.resize((data.shape[0] * math.prod(blocks), *sizes, *data.shape[1 + len(axes) :]))

    def eval(self, node: Node) -> None:
        padded = np.full(self.spatial_shape(node.output.array), self.parameters.zero, node.output.dtype)
        self.interior(padded)[...] = node.input(0).array
        target = self.in_spatial_order(node.output.array)
        target[...] = padded.reshape(target.shape)


@builtin("BATCH_TO_SPACE_ND")
class BatchToSpace(BlockBatching):
    """Interleaves batch items into blocks along the spatial axes, and crops the result."""

    def prepare(self, node: Node) -> None:
        data = self.read_blocks(node, to_batch=False)
        _, blocks, margins, _ = self.parameters
        batch, left_over = divmod(data.shape[0], math.prod(blocks))
        require(not left_over, f"a batch of {data.shape[0]} does not divide into blocks of {list(blocks)}")
        axes = zip(data.shape[1:], blocks, margins, strict=False)
        sizes = (size * block - sum(pair) for size, block, pair in axes)
        node.output.resize((batch, *sizes, *data.shape[1 + len(blocks) :]))

    def eval(self, node: Node) -> None:
        data = node.input(0).array
        node.output.array[...] = self.interior(self.in_spatial_order(data).reshape(self.spatial_shape(data)))
