"""What the CMSIS-NN kernels ask of the arena, where that is more than the reference kernels ask.

The sizes depend on the core: those with Helium (Cortex-M55, M85) use other buffers than those with the DSP extension.
Where they also depend on the compiler or on build options, these are the largest.
"""

from .nodes import MicroNode, elements
from .requests import Requests, aligned, requests_of

_HELIUM_CHANNEL_BLOCK = 124
# How many bytes each node's own structure grows by, rounded up to the arena's alignment.
_EXTRA_STATE = {
    "AVERAGE_POOL_2D": 16,
    "BATCH_MATMUL": 32,
    "FULLY_CONNECTED": 32,
    "MAX_POOL_2D": 16,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 256,
}


def cmsis_nn_requests(node: MicroNode, pointer: int, helium: bool) -> Requests:
    persistent, scratch = requests_of(node, pointer)
    persistent += (_EXTRA_STATE.get(node.op, 0),)
    if node.outputs and node.outputs[0].type in ("int8", "int16"):
        persistent += _kernel_sums(node, helium)
        is_replaced = node.op == "TRANSPOSE_CONV" and node.outputs[0].type == "int8"
        scratch = (() if is_replaced else scratch) + tuple(filter(None, _scratch(node, helium)))
    return Requests(persistent, scratch)


def _kernel_sums(node: MicroNode, helium: bool) -> tuple[int, ...]:
    """Sums over each row of the weights, which are computed once."""
    if node.op == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return ((4 if node.input(0).type == "int8" else 8) * elements(node.input(12)),) * 8
    if helium and node.op in ("FULLY_CONNECTED", "SVDF"):
        return (4 * _channels(node),)
    return ()


def _channels(node: MicroNode) -> int:
    return next(iter(node.input(1).shape), 1)


def _scratch(node: MicroNode, helium: bool) -> list[int]:
    output = node.outputs[0]
    item = 1 if output.type == "int8" else 2

    def columns(depth: int) -> int:
        """The im2col buffer: four columns on Helium, and otherwise two that are widened to int16."""
        return 4 * aligned(item * depth) if helium else 4 * aligned(depth, 4)

    if node.op == "CONV_2D":
        _, height, width, depth = node.input(1).shape
        is_pointwise = item == height == width == 1 and depth == node.input(0).shape[3]
        return [0 if is_pointwise and helium else columns(height * width * node.input(0).shape[3])]
    if node.op == "DEPTHWISE_CONV_2D":
        (_, height, width, channels), depth = node.input(1).shape, node.input(0).shape[3]
        window = height * width
        if helium and item == depth == 1 < channels:  # it runs as a convolution, on a transposed copy of the weights
            return [columns(window) + window * channels]
        if channels != depth:
            return []
        if helium:
            return [4 * _HELIUM_CHANNEL_BLOCK * window if item == 1 else 8 * window * depth + 8]
        return [0 if height == width == 3 and item == 1 and node.input(1).type == "int8" else 2 * window * depth]
    if node.op == "TRANSPOSE_CONV" and item == 1:
        channels, height, width, depth = node.input(1).shape
        down, across = node.options.stride_h, node.options.stride_w
        if max(down, across) <= 2 and depth > 16:  # it runs as a convolution, on a reversed copy of the weights
            return [columns(height * width * depth), elements(node.input(1))]
        return [4 * ((node.input(2).shape[2] - 1) * across + max(width, down)) * channels * max(height, down)]
    if node.op == "FULLY_CONNECTED" and len(output.shape) > 2:  # it runs as a 1x1 convolution
        return [8 * _channels(node), 0 if helium else 4 * elements(node.input(1)) // max(_channels(node), 1)]
    if node.op == ("BATCH_MATMUL" if helium else "AVERAGE_POOL_2D"):
        return [4 * max(output.shape[-2:] if helium else output.shape[-1:], default=1)]
    return []
