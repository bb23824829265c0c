"""Ops that flip values along an axis."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..bases.movement import Rearrangement
from ..checks import (
    INDICES,
    require,
    require_rank_in_limit,
    require_same_type,
    require_shape,
    require_type,
    resolve_axis,
)
from ..node import Kernel, Node
from ..registry import builtin


@builtin("REVERSE_V2")
class Reverse(Rearrangement):
    """Flips a tensor along the axes that its second input lists."""

    def prepare(self, node: Node) -> None:
        data, axes = node.expect_inputs(2)
        require_rank_in_limit(data)
        require_type(axes, INDICES, "the list of axes")
        require_same_type(data, node.output)
        node.output.resize(data.shape)
        self.axes = tuple(resolve_axis(axis, data.rank) for axis in axes.known().flat)
        require(len(set(self.axes)) == len(self.axes), f"the axes {list(self.axes)} name one axis twice")

    def views(self, data: Array) -> Sequence[Array]:
        return [np.flip(data, self.axes) if self.axes else data]


@builtin("REVERSE_SEQUENCE")
class ReverseSequence(Kernel):
    """Flips the start of each sequence in a batch, up to that sequence's own length."""

    def prepare(self, node: Node) -> None:
        data, lengths = node.expect_inputs(2)
        require_same_type(data, node.output)
        require_type(lengths, INDICES, "the list of lengths")
        self.axes = resolve_axis(node.options.batch_dim, data.rank), resolve_axis(node.options.seq_dim, data.rank)
        require(self.axes[0] != self.axes[1], f"batch_dim and seq_dim both name axis {self.axes[0]}")
        require_shape(lengths, (data.shape[self.axes[0]],), "the list of lengths")
        node.output.resize(data.shape)

    def eval(self, node: Node) -> None:
        data, output = (np.moveaxis(tensor.array, self.axes, (0, 1)) for tensor in (node.input(0), node.output))
        lengths, longest = node.input(1).array[:, None], data.shape[1]
        require(((lengths >= 0) & (lengths <= longest)).all(), f"each length should be from 0 to {longest}")
        steps = np.arange(longest)
        output[...] = data[np.arange(len(data))[:, None], np.where(steps < lengths, lengths - 1 - steps, steps)]
