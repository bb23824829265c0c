"""Ops that join tensors."""

import numpy as np

from ...schema import Array
from ..arithmetic.fixed_point import round_half_away
from ..arithmetic.indexing import require_same_quantization, require_shape, with_size
from ..checks import KernelError, require, require_quantized, require_same_type, resolve_axis
from ..node import Kernel, Node
from ..registry import builtin
from ..tensor import Tensor


class Joining(Kernel):
    """An op that lays its inputs one after another along an axis of its output."""

    axis: int
    tables: tuple[Array | None, ...]
    """For each input, None if it is copied, or else what each of the 256 uint8 values becomes."""

    def expect_parts(self, node: Node) -> Tensor:
        """Checks the inputs' types and scales, and returns the first input."""
        first = node.input(0)
        require_same_type(node.output, *node.expect_inputs(len(node.slots)))
        self.tables = tuple(_rescaling(part, node.output) for part in node.inputs)
        return first

    def parts(self, node: Node) -> list[Array]:
        pairs = zip(node.inputs, self.tables, strict=True)
        return [part.array if table is None else table.take(part.array) for part, table in pairs]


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
    """Joins tensors along an existing axis; uint8 inputs are brought to the output's scale."""

    def prepare(self, node: Node) -> None:
        first = self.expect_parts(node)
        activation = node.options.fused_activation_function
        require(activation == "NONE", f"it cannot have a fused activation, and has {activation}")
        shapes = [part.shape or (1,) for part in node.inputs]  # scalars join into a vector
        self.axis = resolve_axis(node.options.axis, len(shapes[0]))
        for part, shape in zip(node.inputs, shapes, strict=True):
            if part.rank != first.rank or with_size(shape, self.axis, 0) != with_size(shapes[0], self.axis, 0):
                raise KernelError(f"cannot join {list(first.shape)} and {list(part.shape)} along axis {self.axis}")
        node.output.resize(with_size(shapes[0], self.axis, sum(shape[self.axis] for shape in shapes)))

    def eval(self, node: Node) -> None:
        np.concatenate([np.atleast_1d(part) for part in self.parts(node)], self.axis, out=node.output.array)


@builtin("PACK")
class Pack(Joining):
    """Stacks tensors of one shape along a new axis."""

    def prepare(self, node: Node) -> None:
        parts = node.expect_inputs(node.options.values_count)
        first = self.expect_parts(node)
        for part in parts:
            require_shape(part, first.shape, f"tensor {part.index}")
        self.axis = resolve_axis(node.options.axis, first.rank + 1)
        node.output.resize((*first.shape[: self.axis], len(parts), *first.shape[self.axis :]))

    def eval(self, node: Node) -> None:
        np.stack(self.parts(node), self.axis, out=node.output.array)
