"""How many multiply-adds a node does, computed from its tensors' shapes."""

import math
from collections.abc import Callable

from ...kernels import Node


def _weights_for_each_output(node: Node) -> int:
    """The first axis of the weights counts the output's channels."""
    return node.output.size * math.prod(node.input(1).shape[1:])


def _depthwise(node: Node) -> int:
    return node.output.size * math.prod(node.input(1).shape[:-1])


def _transposed(data_slot: int) -> Callable[[Node], int]:
    """Each input position is multiplied by all the weights."""
    return lambda node: math.prod(node.input(data_slot).shape[:-1]) * node.input(1).size


def _matrix_product(node: Node) -> int:
    return node.output.size * node.input(0).shape[-2 if node.options["adj_x"] else -1]


def _recurrent(node: Node) -> int:
    """Each time step of each batch is multiplied by every weight matrix."""
    matrices = (tensor for tensor in node.inputs[1:] if tensor.rank == 2 and not tensor.spec.is_variable)
    return math.prod(node.input(0).shape[:-1]) * sum(tensor.size for tensor in matrices)


_RECURRENT = (
    "LSTM",
    "RNN",
    "SVDF",
    *(f"{way}DIRECTIONAL_SEQUENCE_{op}" for way in ("UNI", "BI") for op in ("LSTM", "RNN")),
)
_RULES: dict[str, Callable[[Node], int]] = {
    "CONV_2D": _weights_for_each_output,
    "FULLY_CONNECTED": _weights_for_each_output,
    "DEPTHWISE_CONV_2D": _depthwise,
    "CONV_3D": _depthwise,  # its weights also end in the output's channels
    "TRANSPOSE_CONV": _transposed(2),
    "CONV_3D_TRANSPOSE": _transposed(2),
    "Convolution2DTransposeBias": _transposed(0),
    "BATCH_MATMUL": _matrix_product,
    **dict.fromkeys(_RECURRENT, _recurrent),
}


def multiply_adds(node: Node) -> int:
    """0 for an op without a matrix product or convolution, and for a node too malformed to tell."""
    try:
        return _RULES[node.op](node) if node.op in _RULES else 0
    except (IndexError, ValueError, RuntimeError):
        return 0
