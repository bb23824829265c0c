"""Blockwise quantization: each block of values has its own scale, kept in another tensor."""

import math

import numpy as np

from ...schema import Array, BlockQuantization, Shape
from ...system.records import record
from ..checks import FLOATS, INTEGERS, require, require_type
from ..node import Node
from ..tensor import Tensor
from .products import unit_chunks

_STEP_TYPES = ("int2", "int4", "uint4", "int8", "uint8", "int16")


def block_parameters(node: Node, tensor: Tensor, blocks: BlockQuantization) -> tuple[Array, Array | None]:
    """For runs of `block_size` along each row: the scales, and any zero points, as [rows, blocks in a row] views."""
    require(
        blocks.axes is None,
        f"{tensor} has multi-axis quantization, which LiteRT does not run either. Quantize it by channel or by block.",
    )
    width, size = math.prod(tensor.shape[1:]), blocks.block_size
    require(size > 0 and width % size == 0, f"rows of {width} values do not divide into blocks of {size}")
    require(blocks.scales >= 0, f"{tensor} has blocks, but no scales for them")
    scales, shape = node.graph_tensors[blocks.scales], (tensor.shape[0], width // size)
    require_type(scales, FLOATS, "the scale tensor")
    require(
        scales.is_constant and scales.size == math.prod(shape), f"the block scales should be a constant {list(shape)}"
    )
    offsets = node.graph_tensors[blocks.zero_points] if blocks.zero_points >= 0 else scales
    # A file with no zero points may leave their index at 0, which names some other tensor.
    has_offsets = offsets not in (scales, *node.inputs) and offsets.is_constant and offsets.size == scales.size
    return scales.array.reshape(shape), offsets.array.reshape(shape) if has_offsets else None


@record
class BlockGrid:
    """real = scale * (step - zero point), in blocks of any shape. The last block along an axis may be short."""

    block_shape: Shape
    scales: Array  # one for each block; along an axis of size 1, one for all
    zero_points: Array  # likewise; they need not be whole

    @classmethod
    def of(cls, node: Node, tensor: Tensor) -> "BlockGrid | None":
        """None unless the tensor has a `block_shape`, which overrides its `block_size`."""
        blocks = tensor.spec.block_quantization
        if not (blocks and blocks.block_shape):
            return None
        require_type(tensor, _STEP_TYPES, "the tensor with blocks")
        require(
            len(blocks.block_shape) == tensor.rank and min(blocks.block_shape) > 0,
            f"block_shape is {list(blocks.block_shape)}, and should have a positive size for each axis of {tensor}",
        )
        require(blocks.scales >= 0, f"{tensor} has blocks, but no scales for them")
        counts = [-(-size // block) for size, block in zip(tensor.shape, blocks.block_shape, strict=True)]

        def by_block(index: int, types: tuple[str, ...], role: str) -> Array:
            table = node.graph_tensors[index]
            require_type(table, types, f"the tensor of block {role}")
            fits = table.rank == tensor.rank and all(n in (1, counts[axis]) for axis, n in enumerate(table.shape))
            require(
                table.is_constant and fits,
                f"the block {role} are {table}, and should be a constant {counts}, or 1 along an axis",
            )
            return table.array

        scales, zero_points = by_block(blocks.scales, FLOATS, "scales"), np.zeros((1,) * tensor.rank, np.int8)
        if blocks.zero_points >= 0:
            zero_points = by_block(blocks.zero_points, FLOATS + INTEGERS, "zero points")
        return cls(blocks.block_shape, scales, zero_points)

    def real(self, steps: Array, rows: Array, dtype: type[np.floating] = np.float32) -> Array:
        """The real numbers that `steps[rows]` represent."""
        positions = (rows, *map(np.arange, steps.shape[1:]))

        def spread(table: Array) -> Array:
            for axis, (size, along) in enumerate(zip(self.block_shape, positions, strict=True)):
                table = table if table.shape[axis] == 1 else table.take(along // size, axis)
            return table.astype(dtype)

        return np.asarray((steps[rows].astype(dtype) - spread(self.zero_points)) * spread(self.scales))

    def store_rows(self, steps: Array, rows: Array, out: Array) -> None:
        """out = real(steps, rows), a few rows at a time."""
        if out.size:
            for part in unit_chunks(out.reshape(len(out), -1)):
                out[part] = self.real(steps, rows[part])
