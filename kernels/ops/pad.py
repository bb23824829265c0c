"""Ops that add a margin around a tensor, or that move blocks of a padded tensor to and from the batch axis."""

import math

import numpy as np

from ...schema import Array
from ..arithmetic.indexing import blank, part_of
from ..arithmetic.quantization import integer_range
from ..checks import (
    QUANTIZED,
    known_ints,
    known_pairs,
    require,
    require_rank_at_least,
    require_rank_in_limit,
    require_same_quantization,
    require_same_type,
    require_single,
)
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.movement import BlockBatchParameters, MirrorPadParameters, PadParameters
from ..registry import builtin
from ..tensor import Tensor


def real_zero(tensor: Tensor) -> bytes | int:
    """The raw value that stands for zero."""
    if tensor.type not in QUANTIZED:
        return blank(tensor)
    lowest, highest = integer_range(tensor.type)
    require(lowest <= tensor.zero_point <= highest, f"the zero point {tensor.zero_point} does not fit {tensor.type}")
    return tensor.zero_point


@builtin("PAD", "PADV2")
class Pad(ParameterizedKernel[PadParameters]):
    """Surrounds a tensor with zeros, or with the value of its third input."""

    def prepare(self, node: Node) -> None:
        require(len(node.slots) <= 3, f"it has {len(node.slots)} inputs, and should have 2 or 3")
        data, value = node.input(0), node.optional(2)
        require_rank_in_limit(data)
        require_same_type(data, node.output)
        if value is not None:
            require_same_type(data, value)
            require_single(value, "the padding value")
            if data.type in QUANTIZED:
                require_same_quantization(value, node.output)
        zero = real_zero(node.output)
        paddings = known_pairs(node.input(1), data.rank, "the paddings")
        axes = list(zip(paddings, data.shape, strict=True))
        interior = tuple(slice(before, before + size) for (before, _), size in axes)
        self.parameters = PadParameters(paddings, zero, interior)
        node.output.resize(before + size + after for (before, after), size in axes)

    def eval(self, node: Node) -> None:
        value, output = node.optional(2), node.output.array
        output[...] = self.parameters.zero if value is None else value.array.reshape(())
        part_of(output, self.parameters.interior)[...] = node.input(0).array


@builtin("MIRROR_PAD")
class MirrorPad(ParameterizedKernel[MirrorPadParameters]):
    """Surrounds a tensor with its own reflection, with or without repeating the edge."""

    def prepare(self, node: Node) -> None:
        data, margins = node.expect_inputs(2)
        require_same_type(data, node.output)
        if data.type in QUANTIZED:
            require_same_quantization(data, node.output)
        paddings = known_pairs(margins, data.rank, "the paddings")
        skip = int(node.options.mode == "REFLECT")
        indices = []
        for (before, after), size in zip(paddings, data.shape, strict=True):
            most = max(size - skip, 0)
            require(
                max(before, after) <= most, f"an axis of size {size} can mirror {most} cells, not {max(before, after)}"
            )
            places = np.arange(-before, size + after)
            indices.append(np.minimum(np.maximum(places, skip - 1 - places), 2 * size - 1 - skip - places))
        self.parameters = MirrorPadParameters(paddings, tuple(indices))
        node.output.resize(map(len, indices))

    def eval(self, node: Node) -> None:
        values = node.input(0).array
        for axis, indices in enumerate(self.parameters.indices):
            if any(self.parameters.paddings[axis]):
                values = values.take(indices, axis)
        node.output.array[...] = values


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
