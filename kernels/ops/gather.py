"""Ops that read a tensor at positions given by another."""

import math

import numpy as np

from ..arithmetic.indexing import flat_positions, in_range
from ..checks import INTEGERS, require, require_rank_at_least, require_same_type, require_type, resolve_axis
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.movement import GatherNdParameters, GatherParameters
from ..registry import builtin


@builtin("GATHER")
class Gather(ParameterizedKernel[GatherParameters]):
    """Picks slices along one axis by index, optionally with separate indices for each batch item."""

    index_slot = 1  # the input that holds the indices, which eval checks first

    def prepare(self, node: Node) -> None:
        data, indices = node.expect_inputs(2)
        require_same_type(data, node.output)
        require_type(indices, INTEGERS, "the index tensor")
        axis = resolve_axis(node.options.axis, data.rank)
        given = node.options.batch_dims
        batch_dims: int = given + indices.rank if given < 0 else given
        require(
            0 <= batch_dims <= min(axis, indices.rank),
            f"batch_dims is {given}, and cannot exceed the axis ({axis}) or the indices' rank ({indices.rank})",
        )
        require(
            data.shape[:batch_dims] == indices.shape[:batch_dims],
            f"the input {data} and the indices {indices} should agree on their first {batch_dims} axes",
        )
        self.parameters = GatherParameters(axis, batch_dims)
        node.output.resize((*data.shape[:axis], *indices.shape[batch_dims:], *data.shape[axis + 1 :]))

    def eval(self, node: Node) -> None:
        data, output = node.input(0), node.output
        axis, batch_dims = self.parameters
        length = data.shape[axis]
        indices = in_range(node.input(1).array, length)
        if not batch_dims:
            data.array.take(indices, axis, output.array, mode="clip")  # the default mode would copy twice
        elif output.size:
            batch, outer = math.prod(data.shape[:batch_dims]), math.prod(data.shape[batch_dims:axis])
            rows = np.arange(batch * outer).reshape(batch, outer, 1) * length + indices.reshape(batch, 1, -1)
            output.array[...] = data.array.reshape(batch * outer * length, -1)[rows].reshape(output.shape)


@builtin("GATHER_ND")
class GatherNd(ParameterizedKernel[GatherNdParameters]):
    """Picks values or slices by their coordinates along the leading axes."""

    index_slot = 1  # the input that holds the indices, which eval checks first

    def prepare(self, node: Node) -> None:
        data, indices = node.expect_inputs(2)
        require_same_type(data, node.output)
        require_type(indices, INTEGERS, "the index tensor")
        require_rank_at_least(data, 1)
        require_rank_at_least(indices, 1, "the index tensor")
        depth = indices.shape[-1]
        require(depth <= data.rank, f"each index has {depth} coordinates, and the input is {data}")
        self.parameters = GatherNdParameters(depth)
        node.output.resize(indices.shape[:-1] + data.shape[depth:])

    def eval(self, node: Node) -> None:
        (data, indices), depth = node.inputs, self.parameters.depth
        leading = data.shape[:depth]
        positions = flat_positions(indices.array, leading)
        rows = data.array.reshape(math.prod(leading), *data.shape[depth:])
        rows.take(positions, 0, node.output.array, mode="clip")
