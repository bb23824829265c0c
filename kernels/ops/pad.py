"""Ops that add a margin around a tensor."""

import numpy as np

from ..arithmetic.indexing import blank, part_of
from ..arithmetic.quantization import integer_range
from ..checks import (
    QUANTIZED,
    known_pairs,
    require,
    require_rank_in_limit,
    require_same_quantization,
    require_same_type,
    require_single,
)
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.movement import MirrorPadParameters, PadParameters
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
