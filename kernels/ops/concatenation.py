"""Ops that join tensors."""

import numpy as np

from ...schema import Array
from ..arithmetic.fixed_point import round_half_away
from ..arithmetic.indexing import with_size
from ..checks import (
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
