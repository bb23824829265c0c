"""What the kernels of TensorFlow Lite Micro's Signal library share."""

import numpy as np

from ...schema import Array, Shape
from ..checks import integer_option, require, require_rank, require_type
from ..node import Kernel, Node
from ..tensor import Tensor

MAX_SAMPLES = 1 << 24
"""The limit on a length in an option, and on the samples that a node stores. No microcontroller holds this many."""


def option_in_range(node: Node, name: str, low: int = 0, high: int = MAX_SAMPLES) -> int:
    value = integer_option(node.options, name)
    require(low <= value <= high, f"the option {name} is {value}, and should be from {low} to {high}")
    return value


def require_vector(tensor: Tensor, type: str, role: str = "the input") -> None:
    require_type(tensor, [type], role)
    require_rank(tensor, 1, role)


def set_outputs(node: Node, *outputs: tuple[str, Shape]) -> None:
    """Checks each output's type, and gives it its shape."""
    for tensor, (type, shape) in zip(node.expect_outputs(len(outputs)), outputs, strict=True):
        require_type(tensor, [type], "the output")
        tensor.resize(shape)


def saturate_int16(values: Array) -> Array:
    return np.asarray(np.clip(values, -(2**15), 2**15 - 1), np.int16)


class StreamKernel(Kernel):
    """Keeps an array from one invoke to the next. `reset_all_variables` or a new input shape discards it."""

    stateful = True

    def recall(self, node: Node, at_first: Shape) -> Array:
        """What the last invoke kept, or else zeros of this shape."""
        shape, kept = node.context.resources.get(_key(node), (None, None))
        return np.asarray(kept) if shape == node.input(0).shape else np.zeros(at_first, node.input(0).dtype)

    def keep(self, node: Node, values: Array) -> None:
        node.context.resources[_key(node)] = node.input(0).shape, values.copy()


def _key(node: Node) -> tuple[str, int, int]:
    """The key is made of plain values, so that the state can be pickled with the interpreter."""
    return "signal", node.subgraph, node.index
