"""Blockwise quantization: each run of values along a row has its own scale, kept in another tensor."""

import math

from ...schema import Array, BlockQuantization
from ..checks import require, require_type
from ..node import Node
from ..tensor import Tensor
from ..types import FLOATS


def block_parameters(node: Node, tensor: Tensor, blocks: BlockQuantization) -> tuple[Array, Array | None]:
    """The scales, and the zero points if there are any, as [rows, blocks in a row] views of their tensors."""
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
