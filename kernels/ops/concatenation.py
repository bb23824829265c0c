"""Ops that join tensors along an axis, or split one along an axis."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ...schema import Array
from ..arithmetic.fixed_point import round_half_away
from ..arithmetic.indexing import with_size
from ..bases.movement import Rearrangement
from ..checks import (
    known_int,
    known_ints,
    require,
    require_quantized,
    require_same_quantization,
    require_same_type,
    require_shape,
    resolve_axis,
)
from ..errors import KernelError
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.movement import JoinParameters
from ..registry import builtin
from ..tensor import Tensor


class Joining(ParameterizedKernel[JoinParameters]):
    """An op that lays its inputs one after another along an axis of its output."""

    def expect_parts(self, node: Node) -> Tensor:
        """Checks the inputs' types, and returns the first input."""
        first = node.input(0)
        require_same_type(node.output, *node.expect_inputs(len(node.slots)))
        return first

    def parts(self, node: Node) -> list[Array]:
        pairs = zip(node.inputs, self.parameters.tables, strict=True)
        return [part.array if table is None else table.take(part.array) for part, table in pairs]


def _rescalings(node: Node) -> tuple[Array | None, ...]:
    return tuple(_rescaling(part, node.output) for part in node.inputs)


def _rescaling(part: Tensor, output: Tensor) -> Array | None:
    if part.type == "int8":
        require_same_quantization(part, output)
    if part.type != "uint8" or (part.scale, part.zero_point) == (output.scale, output.zero_point):
        return None
    require_quantized(part, output)
    ratio = np.float32(part.scale) * (np.float32(1) / np.float32(output.scale))
    steps = round_half_away(np.arange(256, dtype=np.float32) * ratio + np.float32(-part.zero_point) * ratio)
    return np.asarray(np.clip(steps + output.zero_point, 0, 255), np.uint8)


@builtin("CONCATENATION")
class Concatenation(Joining):
    """Joins tensors along an existing axis. uint8 inputs are rescaled to the output's scale."""

    def prepare(self, node: Node) -> None:
        first, tables = self.expect_parts(node), _rescalings(node)
        activation = node.options.fused_activation_function
        require(activation == "NONE", f"it cannot have a fused activation, and has {activation}")
        shapes = [part.shape or (1,) for part in node.inputs]  # scalars join into a vector
        axis = resolve_axis(node.options.axis, len(shapes[0]))
        for part, shape in zip(node.inputs, shapes, strict=True):
            if part.rank != first.rank or with_size(shape, axis, 0) != with_size(shapes[0], axis, 0):
                raise KernelError(f"cannot join {list(first.shape)} and {list(part.shape)} along axis {axis}")
        self.parameters = JoinParameters(axis, is_new_axis=first.rank == 0, tables=tables)
        node.output.resize(with_size(shapes[0], axis, sum(shape[axis] for shape in shapes)))

    def eval(self, node: Node) -> None:
        np.concatenate([np.atleast_1d(part) for part in self.parts(node)], self.parameters.axis, out=node.output.array)


@builtin("PACK")
class Pack(Joining):
    """Stacks tensors of one shape along a new axis."""

    def prepare(self, node: Node) -> None:
        parts = node.expect_inputs(node.options.values_count)
        first, tables = self.expect_parts(node), _rescalings(node)
        for part in parts:
            require_shape(part, first.shape, f"tensor {part.index}")
        axis = resolve_axis(node.options.axis, first.rank + 1)
        self.parameters = JoinParameters(axis, is_new_axis=True, tables=tables)
        node.output.resize((*first.shape[:axis], len(parts), *first.shape[axis:]))

    def eval(self, node: Node) -> None:
        np.stack(self.parts(node), self.parameters.axis, out=node.output.array)


class Splitting(Rearrangement):
    """An op whose outputs are consecutive slices along one axis."""

    def expect_parts(self, node: Node, count: int) -> None:
        require_same_type(node.input(self.data_slot), *node.expect_outputs(count))

    def cut(self, node: Node, axis: int, sizes: Sequence[int]) -> None:
        self.axis = axis
        self.edges = tuple(accumulate(sizes, initial=0))
        for output, size in zip(node.outputs, sizes, strict=True):
            output.resize(with_size(node.input(self.data_slot).shape, axis, size))

    def views(self, data: Array) -> Sequence[Array]:
        leading = (slice(None),) * self.axis
        return [data[(*leading, slice(start, stop))] for start, stop in pairwise(self.edges)]


@builtin("SPLIT")
class Split(Splitting):
    """Cuts a tensor into equal parts along one axis."""

    data_slot = 1

    def prepare(self, node: Node) -> None:
        position, data = node.expect_inputs(2)
        count = node.options.num_splits
        self.expect_parts(node, count)
        axis = resolve_axis(known_int(position, "the axis"), data.rank)
        require(count and data.shape[axis] % count == 0, f"axis {axis} of {data} does not divide into {count} parts")
        self.cut(node, axis, [data.shape[axis] // count] * count)


@builtin("SPLIT_V")
class SplitV(Splitting):
    """Cuts a tensor into parts of given sizes; one size may be -1, for the rest."""

    def prepare(self, node: Node) -> None:
        data, parts, position = node.expect_inputs(3)
        self.expect_parts(node, node.options.num_splits)
        require_shape(parts, (len(node.outputs),), "the list of sizes")
        axis = resolve_axis(known_int(position, "the axis"), data.rank)
        given = known_ints(parts, "the list of sizes")
        require(given.count(-1) <= 1, f"the sizes {list(given)} may hold only one -1")
        rest = data.shape[axis] - sum(size for size in given if size != -1)
        sizes = [rest if size == -1 else size for size in given]
        require(
            min(sizes, default=0) >= 0 and sum(sizes) == data.shape[axis],
            f"axis {axis} of {data} does not divide into parts of sizes {list(given)}",
        )
        self.cut(node, axis, sizes)


@builtin("UNPACK")
class Unpack(Splitting):
    """Gives one output for each position along an axis, without that axis."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        count = node.options.num
        self.expect_parts(node, count)
        axis = resolve_axis(node.options.axis, data.rank)
        require(data.shape[axis] == count, f"axis {axis} of {data} does not unpack into {count} tensors")
        self.cut(node, axis, [1] * count)
        for output in node.outputs:
            output.resize(data.shape[:axis] + data.shape[axis + 1 :])
