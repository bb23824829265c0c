"""Ops that read a tensor at positions given by another."""

import math

import numpy as np

from ..arithmetic.indexing import flat_positions, in_range, require_rank_at_least
from ..checks import require, require_same_type, require_type, resolve_axis
from ..node import Kernel, Node
from ..registry import builtin
from ..types import INTEGERS


@builtin("GATHER")
class Gather(Kernel):
    """Picks slices along one axis by index, optionally with separate indices for each batch item."""

    def prepare(self, node: Node) -> None:
        data, indices = node.expect_inputs(2)
        require_same_type(data, node.output)
        require_type(indices, INTEGERS, "the index tensor")
        self.axis = resolve_axis(node.options.axis, data.rank)
        given = node.options.batch_dims
        self.batch_dims: int = given + indices.rank if given < 0 else given
        require(
            0 <= self.batch_dims <= min(self.axis, indices.rank),
            f"batch_dims is {given}, and cannot pass the axis ({self.axis}) or the indices' rank ({indices.rank})",
        )
        require(
            data.shape[: self.batch_dims] == indices.shape[: self.batch_dims],
            f"the input {data} and the indices {indices} should agree on their first {self.batch_dims} axes",
        )
        node.output.resize((*data.shape[: self.axis], *indices.shape[self.batch_dims :], *data.shape[self.axis + 1 :]))

    def eval(self, node: Node) -> None:
        data, output = node.input(0), node.output
        length = data.shape[self.axis]
        indices = in_range(node.input(1).array, length)
        if not self.batch_dims:
            data.array.take(indices, self.axis, output.array, mode="clip")  # the default mode would copy twice
        elif output.size:
            batch, outer = math.prod(data.shape[: self.batch_dims]), math.prod(data.shape[self.batch_dims : self.axis])
            rows = np.arange(batch * outer).reshape(batch, outer, 1) * length + indices.reshape(batch, 1, -1)
            output.array[...] = data.array.reshape(batch * outer * length, -1)[rows].reshape(output.shape)


@builtin("GATHER_ND")
class GatherNd(Kernel):
    """Picks values or slices by their coordinates along the leading axes."""

    def prepare(self, node: Node) -> None:
        data, indices = node.expect_inputs(2)
        require_same_type(data, node.output)
        require_type(indices, INTEGERS, "the index tensor")
        require_rank_at_least(data, 1)
        require_rank_at_least(indices, 1, "the index tensor")
        self.depth = indices.shape[-1]
        require(self.depth <= data.rank, f"each index has {self.depth} coordinates, and the input is {data}")
        node.output.resize(indices.shape[:-1] + data.shape[self.depth :])

    def eval(self, node: Node) -> None:
        data, indices = node.inputs
        leading = data.shape[: self.depth]
        rows = data.array.reshape(math.prod(leading), *data.shape[self.depth :])
        rows.take(flat_positions(indices.array, leading), 0, node.output.array, mode="clip")
